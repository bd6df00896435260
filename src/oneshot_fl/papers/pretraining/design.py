"""The design and the published numbers of the pre-training report (Limozin, 2025)."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.design import Design
from oneshot_fl.report.study import where

CITATION = "Alexis Limozin, Effects of Pre-Training on One-Shot Federated Learning, EPFL, 2025"

SEEDS = ["90", "91", "92"]
ALPHAS = ["0.05", "0.1", "1"]
WEIGHTS = ["random", "imagenet"]
MODELS = ["resnet18", "resnet50"]
AFFINITIES = ["0", "0.01", "0.1", "1"]
CHECKPOINTS = ["best_local", "final"]
REGULARIZERS = {  # our name, and the one in the published numbers
    "base": "base",
    "layer_weight_decay": "layerwise weight decay",
    "freeze": "freezing",
    "layer_lr_decay": "layerwise lr decay",
}

_COMMON = {"method": ["nn"], "alpha": ALPHAS, "seed": SEEDS}
_GRIDS = {
    "heterogeneity": _COMMON
    | {"method": ["fedadam", "nn"], "alpha": ["0.05", "1"], "weights": WEIGHTS},
    "model_size": _COMMON | {"model": MODELS, "weights": WEIGHTS},
    "resnet8": _COMMON | {"alpha": ["0.05", "0.1"], "model": ["resnet8"], "weights": ["random"]},
    "regularization": _COMMON | {"regularizer": list(REGULARIZERS)},
    "affinity": _COMMON | {"alpha": ["0.1"], "affinity": AFFINITIES},
    "checkpoints": _COMMON
    | {"method": ["weighted_average", "nn"], "weights": WEIGHTS, "checkpoint": CHECKPOINTS},
}

# The paper's value comes first; what follows is another way to ask for the same.
_RECIPE: dict[str, list[Any]] = {
    "dataset": ["cifar10"],
    "train_size": [50000, None],
    "test_size": [10000, None],
    "image_size": [32, None],
    "augment": ["crop_flip", "auto"],
    "normalize": ["half"],
    "clients": [20],
    "partition": ["dirichlet"],
    "holdout": [0.1],
    "spurious_clients": [0],
    "corruption": ["none"],
    "label_noise": [0],
    "absent_clients": [0],
    "model": ["resnet18"],
    "stem": ["imagenet"],
    "width": [64],
    "norm": ["group"],
    "finetune": ["full"],
    "rescale": [None],
    "same_init": [False],
    "epochs": [500],
    "batch_size": [16],
    "optimizer": ["sgd"],
    "lr": [0.0025],
    "momentum": [0],
    "schedule": ["cosine"],
    "checkpoint_every": [20],
    "checkpoint": ["final"],
    "precision": ["fp32"],
    "weight_decay": [0],
    "layer_lr_decay": [1],
    "classifier_lr_factor": [1],
    "layer_weight_decay": [1],
    "freeze": [0],
    "affinity": [0],
    "softmax": ["all"],
    "soup_members": [0],
    "nn.hidden": [80],
    "nn.epochs": [300],
    "nn.lr": [5e-5],
    "nn.lr_decay": [0.999],
    "nn.batch_size": [16],
    "fedadam.rounds": [100],
    "fedadam.local_epochs": [2],
    "fedadam.lr": [0.01],
    "fedadam.schedule": ["constant"],
    "fedadam.server_lr": [0.01],
    "fedadam.beta1": [0.9],
    "fedadam.beta2": [0.99],
    "fedadam.tau": [1e-3],
}
_REGULARIZED: dict[str, dict[str, list[Any]]] = {
    "layer_lr_decay": {"layer_lr_decay": [0.9]},
    "layer_weight_decay": {"weight_decay": [0.01], "layer_weight_decay": [0.9]},
    "freeze": {"freeze": [0.25]},
}


def _settings(columns: Mapping[str, str]) -> dict[str, list[Any]]:
    study = columns["study"]
    settings = _RECIPE | _REGULARIZED.get(columns.get("regularizer", ""), {})
    if columns["model"] == "resnet8":  # FENS's network, which the paper quotes
        settings |= {"stem": ["cifar"], "norm": ["batch"]}
    # What a study varies is compared as a grid, and not run by run.
    settings = {key: value for key, value in settings.items() if key not in _GRIDS.get(study, {})}
    if columns["weights"] != "random" or study in ("regularization", "affinity"):
        # The paper names torchvision, but not which release.
        settings["weights"] = ["torchvision/IMAGENET1K_V1", "torchvision/IMAGENET1K_V2"]
        settings["weights"] += [f"timm/{model}.tv_in1k" for model in MODELS]  # copies of V1
    return settings


DESIGN = Design(_GRIDS, _settings)


@cache
def published() -> pd.DataFrame:
    """The report's numbers, one per row. They are Limozin's; ResNet-8's are quoted from FENS."""
    return read_csv(Path(__file__).with_name("limozin2025.csv"), numbers=["value"])


def published_mean(item: str, **cell: str) -> float:
    """The mean of an item's published numbers in `cell`, or NaN if there are none."""
    return float(where(published(), item=item, **cell)["value"].mean())
