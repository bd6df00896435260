"""Stored results with known numbers, in the shape that the workflow hands to `collect_metrics`."""

import zlib
from itertools import product

import numpy as np

from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.report.collect import collect_metrics
from oneshot_fl.store.results import save_result

SEEDS, ALPHAS, WEIGHTS = [90, 91, 92], [0.05, 0.1, 1], ["random", "imagenet"]
HOSTILE = ["<script>alert(1)</script>", "=1+1", "a_b&c%", "$x^$", "007", "NA", "'q|\\", "[é] *中*"]
PAPER = {
    "heterogeneity": {"weights": WEIGHTS, "alpha": [0.05, 1], "method": ["nn", "fedadam"]},
    "model_size": {"model": ["resnet18", "resnet50"], "weights": WEIGHTS, "alpha": ALPHAS},
    "resnet8": {"model": ["resnet8"], "weights": ["random"], "alpha": [0.05, 0.1]},
    "regularization": {
        "regularizer": ["base", "layer_lr_decay", "layer_weight_decay", "freeze"],
        "alpha": ALPHAS,
    },
    "affinity": {"affinity": [0.0, 0.01, 0.1, 1.0]},
    "checkpoints": {
        "weights": WEIGHTS,
        "alpha": ALPHAS,
        "checkpoint": ["final", "best_local"],
        "method": ["weighted_average", "nn"],
    },
}
_FIXED = {"dataset": "cifar10", "model": "resnet18", "weights": "imagenet", "clients": 20}
_FIXED |= {"alpha": 0.1, "seed": 90, "method": "nn", "variant": ""}


def planted(run):
    """Accuracy with the paper's effects planted in it, and a large shift for each seed."""
    pretrained, alpha = run["weights"] != "random", run["alpha"]
    gap = (14 if pretrained else 19) if run["method"] == "fedadam" else 10
    value = 68 + 10 * pretrained - gap * {0.05: 1, 0.1: 0.4}.get(alpha, 0)
    value += {90: 1, 91: -3, 92: 2}.get(run["seed"], 0)
    if run["model"] == "resnet50":
        value += {0.05: -1, 0.1: 1}.get(alpha, 3) if pretrained else -2
    value += 10 * (run["model"] == "resnet8") - 20 * run.get("affinity", 0) ** 0.5
    effects = {"layer_weight_decay": 0.5, "freeze": -1, "layer_lr_decay": -1.5}
    value += effects.get(run.get("regularizer"), 0) - 4 * (run.get("checkpoint") == "best_local")
    value -= {"weighted_average": 6, "average": 15}.get(run["method"], 0)
    return value + (zlib.crc32(repr(run).encode()) % 100) / 1000


def predicted(accuracy, samples):
    """Every run finds the same samples hard, so two differ on no more than their gap."""
    wrong = np.arange(samples) >= round(samples * accuracy / 100)
    return {"predictions": wrong[None].astype(np.uint8), "labels": np.zeros(samples, np.uint8)}


def _arrays(run, accuracy, classes):
    generator = np.random.default_rng(run["seed"])
    shares = generator.dirichlet([run["alpha"] or 1] * (run["clients"] or 1), len(classes))
    epochs = np.arange(1, 41)
    pace = 2 if run["weights"] != "random" else {0.05: 9, 0.1: 6}.get(run["alpha"], 3)
    progress = 1 - np.exp(-epochs / pace)
    curves = {"client_loss": (epochs, 2 - 1.9 * progress)}
    curves["client_accuracy"] = (epochs, (accuracy + 10) * progress)
    if run["method"] == "weighted_average":
        curves["ensemble_accuracy"] = (epochs[1::2], accuracy * progress[1::2])
    arrays = {"class_counts": (500 * shares.T).round().astype(np.int64)}
    for name, (steps, values) in curves.items():
        arrays |= {f"curve/{name}/step": steps, f"curve/{name}/value": values}
    return arrays


def make_study(
    results,
    name,
    vary,
    accuracy=planted,
    missing=None,
    settings=None,
    classes=None,
    peak_loss=None,
    test_size=None,
):
    """Store a result for each cell of `vary` and collect them. `missing(run)` gives a reason."""
    classes = classes or [f"class {index}" for index in range(10)]
    rows = {}
    for index, values in enumerate(product(*vary.values())):
        run = {"study": name} | _FIXED | dict(zip(vary, values, strict=True))
        if run["method"] == "central":
            run |= {"alpha": None, "clients": None}
        if run["method"] != "nn" and "nn.hidden" in run:
            run["nn.hidden"] = None
        reason = missing(run) if missing else None
        path = results / "runs" / name / f"{index}.safetensors"
        source = "torchvision/IMAGENET1K_V1" if run["weights"] == "imagenet" else run["weights"]
        if not reason:
            info = {"accuracy": accuracy(run), "accuracy_best_on_test": None, "classes": classes}
            info |= {"upload_bytes": 894_000_000, "download_bytes": 0, "rounds": 1, "seconds": 2.5}
            whole = BUILT_IN.get(run["dataset"], OWN_DATASET)
            info |= {"train_size": whole.train, "test_size": whole.test, "devices": ["Test CPU"]}
            info["weights_digest"] = None if source == "random" else "ab12" * 16
            info["provenance"] = {"versions": {"torch": "2.14"}, "code": "c0de"}
            info["peak_loss"] = peak_loss and peak_loss(run)
            info["test_size"] = test_size or info["test_size"] or 10_000
            arrays = _arrays(run, info["accuracy"], classes)
            save_result(path, arrays | predicted(info["accuracy"], info["test_size"]), info)
        used = {
            "image_size": 32,
            "epochs": 500,
            "train_size": None,
            "lr": 0.0025,
            "weights": source,
        }
        used |= {"clients": run["clients"]} if run["clients"] else {}
        row = {"columns": run, "settings": used | (settings or {}), "result": str(path)}
        rows[repr(run)] = row | {"missing": reason}
    axes = [axis for axis in vary if axis != "method"]
    collect_metrics(name, axes, list(rows.values()), results / name)
    return results / name


def make_paper_study(results, name, vary=None, **options):
    return make_study(results, name, PAPER[name] | {"seed": SEEDS} | (vary or {}), **options)
