"""A run's metrics that no job stores: its scores by sample and group, and its model's costs."""

import base64
import logging
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.data.partition import groups_of, uploading
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.models.sizes import Counted, ModelSizes, Shape, Size, model_size
from oneshot_fl.store.results import Result


def model_costs(
    name: str, settings: Mapping[str, Any], counts: np.ndarray, info: Mapping[str, Any]
) -> dict[str, int]:
    """`counts` is samples per client and class. `info` has any sizes that a job measured."""
    run, (clients, classes) = RunSettings(settings), counts.shape
    if "model_size" in info:
        each = [Size(**info["model_size"])] * (clients + 1)
    else:
        numbers = uploading(run) if run.ensemble.absent_clients else range(clients)
        each = [model_size(Shape.of(run, classes, client)) for client in (*numbers, None)]
    sizes, method = ModelSizes(run, classes, each[:-1], each[-1]), METHODS.get(name)
    if "deployed_size" in info:
        deployed, per_sample = Size(**info["deployed_size"]), sizes.per_sample
    elif method and method.count:
        deployed, per_sample = _checked(name, method.server.call(method.count, run, sizes), clients)
    else:
        return {}
    samples = counts.sum(axis=1) * (1 - run.split.holdout)
    return {
        "parameters": deployed.parameters,
        "inference_macs": deployed.multiply_adds,
        "training_macs": round(samples @ per_sample),
    }


def _checked(name: str, counted: Any, clients: int) -> Counted:
    fix = "Return a `Size`, and each client's multiply-adds per training sample."
    match counted:
        case (Size() as size, per_sample):
            if (shape := np.shape(per_sample)) != (clients,):
                raise UserError(
                    f"The `count` of `{name}` gave shape {shape}, and not {(clients,)}. {fix}"
                )
            if np.isfinite(np.array([*vars(size).values(), *per_sample], float)).all():
                return size, per_sample
    raise UserError(f"The `count` of `{name}` returned {counted!r:.80}. {fix} All must be finite.")


Groups = tuple[np.ndarray, list[str]]
"""Each test sample's group, and the groups' names."""
MANY_GROUPS = 20
GROUP_COLUMNS = ["group", "accuracy", "test_samples"]

_log = logging.getLogger(__name__)


def groups_used(result: Result, dataset: str | None, split: str | None) -> Groups | None:
    """The groups of a run's test samples. `dataset` and `split` are the paths of its inputs."""
    if not (dataset and split):
        return None
    try:
        data, dealt = _as_used(dataset, result), _as_used(split, result)
        if not (found := groups_of(data, dealt)):
            return None
        if "predictions" not in result.names:
            raise UserError("It has no predictions per test sample.")
        if not np.array_equal(result["labels"], data["test_labels"]):
            raise UserError("Its method scored the test samples in another order.")
    except UserError as error:
        _log.warning("groups.csv has no rows for %s. %s", result.path.parent, error)
        return None
    return found


def accuracy_by_group(result: Result, groups: Groups) -> list[dict[str, Any]]:
    numbers, names = groups
    right = np.bincount(numbers, (result["predictions"] == result["labels"]).mean(axis=0))
    sizes = np.bincount(numbers)
    rows = zip(names, (100 * right / sizes).tolist(), sizes.tolist(), strict=True)
    return [dict(zip(GROUP_COLUMNS, row, strict=True)) for row in rows]


def pack_scores(correct: np.ndarray, groups: np.ndarray | None = None) -> str:
    """How many predictions were right, of how many, for each independent part of the test set.

    `correct` has a row for each model that was scored. Many groups are taken for patients or the
    like, whose samples err together; among a few, each sample is a part.
    """
    if groups is None or len(np.unique(groups)) < MANY_GROUPS:
        groups = np.arange(correct.shape[1])
    counts = np.stack([np.bincount(groups, correct.sum(0)), len(correct) * np.bincount(groups)])
    size = np.min_scalar_type(int(counts.max())).itemsize
    content = bytes([size]) + counts.astype(f"<u{size}").tobytes()
    return base64.b64encode(zlib.compress(content)).decode()


def unpack_scores(packed: str) -> np.ndarray:
    content = zlib.decompress(base64.b64decode(packed))
    return np.frombuffer(content[1:], f"<u{content[0]}").reshape(2, -1).astype(float)


def _as_used(path: str, result: Result) -> Result:
    stored = Result(path)
    if stored.info["fingerprint"] not in result.info["made_from"].values():
        raise UserError(f"{path} is not the version that it used.")
    return stored
