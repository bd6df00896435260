"""What a run's model costs to keep, to use and to train. Counted from its settings, not timed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.methods import METHODS
from oneshot_fl.models.cuts import stage_epochs
from oneshot_fl.models.sizes import Shape, Size, classifier_size, linear, model_size, module_sizes

FORWARD_AND_BACK = 3  # a backward pass costs about two forward ones


def footprint(method: str, settings: Mapping[str, Any], counts: np.ndarray) -> dict[str, int]:
    """`counts` is samples per client and class. Training counts only what is done on those."""
    values = DEFAULTS | dict(settings)
    if method not in METHODS or not METHODS[method].module:
        return {}  # a plug-in
    if (rule := METHODS[method].rule) == "train_probes":
        return {}
    clients, classes = counts.shape
    shapes = [Shape.of(values, classes, client) for client in range(clients)]
    samples = counts.sum(axis=1) * (1 - values["holdout"])
    if rule == "finish_fusion":
        deployed, per_sample = _fused(shapes, values)
    else:
        own = [model_size(shape) for shape in shapes]
        epochs = values["epochs"]
        if f"{method}.local_epochs" in values:
            epochs = values[f"{method}.rounds"] * values[f"{method}.local_epochs"]
        per_sample = [FORWARD_AND_BACK * epochs * size.multiply_adds for size in own]
        deployed = model_size(Shape.of(values, classes))
        if rule == "train_aggregator" and method != "isolated":
            deployed = sum(own, Size())
        if hidden := values.get(f"{method}.hidden"):
            deployed += linear(clients * classes, hidden) + linear(hidden, classes)
    return {
        "parameters": deployed.parameters,
        "inference_macs": deployed.multiply_adds,
        "training_macs": round(samples @ per_sample),
    }


def _fused(shapes: list[Shape], values: Mapping[str, Any]) -> tuple[Size, list[int]]:
    """The deployed model, and each client's multiply-adds per sample over all stages."""
    stages, classifier = values["fusefl.stages"], classifier_size(shapes[0])
    adapted = len(shapes) if values["fusefl.adapter"] == "conv1x1" else 0
    modules = [module_sizes(shape, stages, adapted) for shape in shapes]
    frozen, per_sample = Size(), [0] * len(shapes)
    for stage in range(stages):
        epochs = len(stage_epochs(values["epochs"], stages, stage))
        prefix = frozen.multiply_adds * (1 if values["augment"] == "none" else epochs)
        for client, own in enumerate(modules):
            trained = sum((units for _, units in own[stage:]), own[stage][0] + classifier)
            per_sample[client] += prefix + FORWARD_AND_BACK * epochs * trained.multiply_adds
        frozen = sum((size for own in modules for size in own[stage]), frozen)
    calibration = frozen.multiply_adds * values["fusefl.calibrate"]
    return frozen + classifier, [total + calibration for total in per_sample]
