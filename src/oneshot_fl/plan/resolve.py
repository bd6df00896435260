"""A cell of a study, reduced to the settings that its method uses."""

from collections.abc import Callable

from oneshot_fl.config.checks import check_dataset, check_own_clients, check_sizes
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.registry import PARTITION_KEYS, PARTITIONS
from oneshot_fl.config.resolve import pretraining_settings
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.weights import PRETRAINED, weights_kind
from oneshot_fl.errors import UserError
from oneshot_fl.plan.checks import (
    check_client_training,
    check_conditions,
    check_model,
    check_text,
    check_vectors,
)
from oneshot_fl.stages.method import METHODS, Method
from oneshot_fl.stages.sources import holds_text, holds_vectors


def resolve(cell: Values, config: Config, clients_in: Callable[[str], int]) -> RunSettings:
    """The settings that the cell's method uses, spelt so that equal work has equal settings."""
    given = RunSettings(DEFAULTS | cell)
    method, dataset, split = METHODS[given.role.method], given.data.dataset, given.split
    if split.partition == "natural" and method.uses("clients"):
        given = given.changed(clients=check_own_clients(dataset, clients_in(dataset)))
    check_dataset("dataset", dataset, config)
    idle = set(PARTITION_KEYS - PARTITIONS[split.partition])
    idle |= {"corruption_strength"} if split.corruption == "none" else set()
    idle |= set() if split.label_noise else {"noisy_clients"}
    if holds_text(dataset, config):
        check_text(method, given)
        idle |= {"image_size", "normalize"}
    else:
        idle |= {"max_tokens"}
    if holds_vectors(dataset, config):
        check_vectors(method, given)
        idle |= {"image_size", "normalize"}
    check_model(method, given)
    used = method.resolve(given, config)
    used = used.only({key for key in used if method.uses(key)} - idle)
    if weights_kind(used.model.weights) == "pretrained":
        own = _pretraining(used, method, config)
        used = used.changed(pretraining=own, image_size=used.data.image_size or own.data.image_size)
    check_sizes(used, config)
    check_client_training(method, used)
    check_conditions(method.name, given, used)
    return used


def _pretraining(used: RunSettings, method: Method, config: Config) -> RunSettings:
    """The settings of the job that makes the run's starting weights."""
    name = used.model.weights.removeprefix(PRETRAINED)
    own = pretraining_settings(name, config)
    if own.data.dataset == used.data.dataset:
        raise UserError(
            f"pretrained.{name} trains on {own.data.dataset}, the clients' own images, which "
            "nobody has in one place. Name another dataset."
        )
    shape = used.changed(width=method.client_width(used))
    for key in ("model", "stem", "width", *["norm"] * (own.model.norm == "group"), "normalize"):
        if key in shape and shape[key] != own[key]:
            raise UserError(
                f"{key} is {shape[key]}, but pretrained.{name}.{key} is {own[key]}. "
                "Make them equal."
            )
    return own
