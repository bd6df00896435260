"""A run's metrics that no job stores: accuracy by group, and the counted costs of its model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from oneshot_fl.data.partition import groups_of, uploading
from oneshot_fl.errors import UserError
from oneshot_fl.methods import DEFAULTS, METHODS
from oneshot_fl.models.sizes import Counted, ModelSizes, Shape, Size, model_size
from oneshot_fl.storage.results import Result


def model_costs(
    name: str, settings: Mapping[str, Any], counts: np.ndarray, info: Mapping[str, Any]
) -> dict[str, int]:
    """`counts` is samples per client and class. `info` has any sizes that a job measured."""
    values, (clients, classes) = DEFAULTS | dict(settings), counts.shape
    if "model_size" in info:
        each = [Size(**info["model_size"])] * (clients + 1)
    else:
        numbers = uploading(values) if values["absent_clients"] else range(clients)
        each = [model_size(Shape.of(values, classes, client)) for client in (*numbers, None)]
    sizes, method = ModelSizes(values, classes, each[:-1], each[-1]), METHODS.get(name)
    if "deployed_size" in info:
        deployed, per_sample = Size(**info["deployed_size"]), sizes.per_sample
    elif method and method.count:
        deployed, per_sample = _checked(name, method.call(method.count, values, sizes), clients)
    else:
        return {}
    samples = counts.sum(axis=1) * (1 - values["holdout"])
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


GROUP_COLUMNS = ["group", "accuracy", "test_samples"]

_log = logging.getLogger(__name__)


def accuracy_by_group(
    result: Result, dataset: str | None, split: str | None
) -> list[dict[str, Any]]:
    """A row for each group. `dataset` and `split` are the paths of what the run was made from."""
    if not (dataset and split):
        return []
    try:
        data, dealt = _as_used(dataset, result), _as_used(split, result)
        if not (found := groups_of(data, dealt)):
            return []
        if "predictions" not in result.names:
            raise UserError("It has no predictions per test sample.")
        if not np.array_equal(result["labels"], data["test_labels"]):
            raise UserError("Its method scored the test samples in another order.")
    except UserError as error:
        _log.warning("groups.csv has no rows for %s. %s", result.path.parent, error)
        return []
    groups, names = found
    right = np.bincount(groups, (result["predictions"] == result["labels"]).mean(axis=0))
    sizes = np.bincount(groups)
    rows = zip(names, (100 * right / sizes).tolist(), sizes.tolist(), strict=True)
    return [dict(zip(GROUP_COLUMNS, row, strict=True)) for row in rows]


def _as_used(path: str, result: Result) -> Result:
    stored = Result(path)
    if stored.info["fingerprint"] not in result.info["made_from"].values():
        raise UserError(f"{path} is not the version that it used.")
    return stored
