"""The design and the published numbers of FuseFL (Tang et al., 2024)."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.methods import DEFAULTS
from oneshot_fl.report.csvfile import read_csv
from oneshot_fl.report.design import Design

CITATION = (
    "Zhenheng Tang et al., FuseFL: One-Shot Federated Learning through the Lens of Causality "
    "with Progressive Model Fusion, NeurIPS 2024"
)

SEEDS = ["90", "91", "92"]
ALPHAS = ["0.1", "0.3", "0.5"]
DATASETS = ["mnist", "fashion_mnist", "cifar10", "svhn", "cifar100", "tiny_imagenet"]
STAGES = ["2", "4", "8"]
EARLIER_STUDENTS = ["feddf", "dafl", "adi", "dense"]
BASELINES = ["fedavg_oneshot", *EARLIER_STUDENTS, "coboosting", "average"]
OTHERS = [
    "isolated",
    "size_weighted",
    "weighted_average",
    "nn",
    "fens",
    "fedavg",
    "fedadam",
    "central",
]

_COMMON = {"dataset": ["cifar10"], "alpha": ALPHAS, "seed": SEEDS}
_GRIDS = {
    "fusefl_datasets": _COMMON
    | {"dataset": DATASETS, "method": [*BASELINES, "fusefl"], "fusefl.stages": STAGES},
    "fusefl_depths": _COMMON
    | {"method": ["average", "fusefl"], "model": ["resnet18", "mixed"]}
    | {"fusefl.adapter": ["conv1x1", "average"]},
    "fusefl_probes": _COMMON
    | {"alpha": ["0.1"], "method": ["probe"], "probe.of": ["isolated", "fused"]}
    | {"fusefl.stages": ["1", "8"]},
    "fusefl_ablation": _COMMON
    | {"method": ["fusefl"], "fusefl.stages": ["1", *STAGES]}
    | {"fusefl.calibrate": ["false", "true"]},
    "fusefl_spurious": _COMMON
    | {"alpha": ["0.5"], "method": ["isolated", "average", "fusefl"]}
    | {"fusefl.stages": ["1", "4"], "spurious_clients": ["0", "1", "2", "4"]},
    "fusefl_costs": _COMMON | {"alpha": ["0.1"], "method": [*BASELINES, "fusefl", *OTHERS]},
}

# The methods' own defaults are their full-size recipes.
_OWN_RECIPES = (*EARLIER_STUDENTS, "coboosting", "fusefl", "probe")
_RECIPE: dict[str, list[Any]] = {
    **{key: [value] for key, value in DEFAULTS.items() if key.partition(".")[0] in _OWN_RECIPES},
    **{key: [DEFAULTS[key]] for key in ("train_size", "test_size", "spurious_clients", "model")},
    **{key: [DEFAULTS[key]] for key in ("weights", "weight_decay", "freeze", "affinity")},
    **{key: [DEFAULTS[key]] for key in ("layer_lr_decay", "checkpoint", "precision")},
    **{key: [DEFAULTS[key]] for key in ("partition", "softmax", "soup_members", "optimizer")},
    **{key: [DEFAULTS[key]] for key in ("corruption", "label_noise", "absent_clients")},
    **{key: [DEFAULTS[key]] for key in ("finetune", "classifier_lr_factor")},
    "clients": [5],
    "stem": ["cifar"],
    "norm": ["batch"],
    "same_init": [True],
    "normalize": ["none"],
    "epochs": [200],
    "batch_size": [128],
    "momentum": [0.9],
    "schedule": ["constant"],
    "fusefl.width": [32],
    "dafl.lr": [0.1],
    "adi.lr": [0.1],
}


def _settings(columns: Mapping[str, str]) -> dict[str, list[Any]]:
    study, dataset, method = columns["study"], columns["dataset"], columns["method"]
    slow = dataset == "mnist" or (
        dataset in ("fashion_mnist", "svhn") and columns["alpha"] == "0.1"
    )
    augment = {"cifar10": "crop_flip", "cifar100": "crop_flip", "tiny_imagenet": "rotate_flip"}
    own: dict[str, list[Any]] = {
        "lr": [0.001 if slow else 0.01],
        "augment": [augment.get(dataset, "none")],
        "image_size": [64 if dataset == "tiny_imagenet" else 32],
        "holdout": [0.1 if method in ("nn", "fens") else 0],
        "feddf.dataset": ["cifar10" if dataset == "cifar100" else "cifar100"],
        "fusefl.stages": [4],
    }
    if method != "fusefl":  # whose `width` is its `fusefl.width`
        own["width"] = [64]
    return {
        key: value for key, value in (_RECIPE | own).items() if key not in _GRIDS.get(study, {})
    }


DESIGN = Design(_GRIDS, _settings)


@cache
def published(item: str) -> pd.DataFrame:
    """One of Tang et al.'s tables, in the columns of our runs."""
    table = read_csv(Path(__file__).with_name("tang2024.csv"), numbers=["value"])
    table = table[table["item"] == item].rename(columns={"value": "accuracy"})
    variant = table["variant"].str
    table["fusefl.stages"] = variant.extract(r"K=(\d)")[0].fillna("")
    table["fusefl.adapter"] = variant.extract(r"(conv1x1|average)")[0].fillna("")
    table["model"] = table["model"].mask(variant.contains("mixed"), "mixed")
    return table.assign(study=item)
