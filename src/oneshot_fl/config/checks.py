"""Refuses settings that the data cannot meet."""

from oneshot_fl.config.base import suggest
from oneshot_fl.config.datasets import BUILT_IN, MAX_CLIENTS, MIN_CLIENT_SAMPLES
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError


def check_dataset(key: str, name: str, config: Config) -> None:
    if name not in BUILT_IN and name not in config.datasets:
        raise UserError(
            f"{key} is {name!r}, which is neither built in nor listed under `datasets`. "
            + suggest(name, [*BUILT_IN, *config.datasets])
        )


def check_size(key: str, size: int | None, dataset: str, part: str, config: Config) -> None:
    if dataset in config.datasets:  # a copy on disk may have any size; its jobs check it
        return
    if (size or 0) > (available := getattr(BUILT_IN[dataset], part)):
        raise UserError(f"{key} is {size}, but {dataset} has only {available}. Lower or unset it.")


def check_sizes(run: RunSettings, config: Config) -> None:
    name, samples, clients = run.data.dataset, run.data.train_size, run.split.clients
    check_size("train_size", samples, name, "train", config)
    check_size("test_size", run.data.test_size, name, "test", config)
    if name not in config.datasets:
        samples = samples or BUILT_IN[name].train
    is_dealt = run.split.partition != "natural"
    if is_dealt and samples and clients * MIN_CLIENT_SAMPLES > samples:
        raise UserError(
            f"clients is {clients}, but {samples} training samples allow at most "
            f"{samples // MIN_CLIENT_SAMPLES} clients of {MIN_CLIENT_SAMPLES} samples each. "
            "Lower `clients`, or use more data."
        )
    if run.split.spurious_clients > clients:
        raise UserError(
            f"spurious_clients is {run.split.spurious_clients}, but there are only {clients} "
            "clients. Lower it."
        )


def check_holdout(what: str, run: RunSettings) -> None:
    if not run.split.holdout:
        raise UserError(f"holdout is 0, but `{what}` needs hold-out samples. Set it to 0.1, say.")


def check_own_clients(dataset: str, count: int) -> int:
    if not count:
        raise UserError(
            f"partition is natural, but {dataset} names no clients. Use a manifest with "
            "a `client` column, folders with `levels: [client, class]` or an .npz with `clients`, "
            "or choose another partition."
        )
    if count > MAX_CLIENTS:
        raise UserError(
            f"{dataset} names {count:,} clients, and the limit is {MAX_CLIENTS:,}. "
            "Check that the column names sites, and not single images."
        )
    return count
