"""The `ensemble_checkpoints` rule: gathers the clients' predictions, and scores each checkpoint."""

from collections import defaultdict
from typing import Any

import numpy as np

from oneshot_fl.methods import average, size_weighted, weighted_average
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result

_UNTRAINED = {
    "average": average.client_weights,
    "size_weighted": size_weighted.client_weights,
    "weighted_average": weighted_average.client_weights,
}


def ensemble_checkpoints(task: Task, resume: Resume) -> Product:
    dataset, split = task.input("dataset"), task.input("split")
    held, test_labels = split["held"] == 1, dataset["test_labels"]
    weights = {name: rule(split["train_counts"]) for name, rule in _UNTRAINED.items()}
    combined: dict[str, Any] = defaultdict(float)
    gathered: dict[str, list[np.ndarray]] = defaultdict(list)
    seconds, devices, model_bytes = 0.0, [], []
    for index, path in enumerate(task.inputs["clients"]):  # one at a time: there may be thousands
        client = Result(path)
        for name, weight in weights.items():
            combined[name] += weight[index] * client["checkpoints/test"]
        for part in ("holdout", "test"):
            gathered[f"final/{part}"].append(client[f"checkpoints/{part}"][-1].copy())
        for name in (
            "best_local/holdout",
            "best_local/test",
            "loss",
            "holdout_accuracy",
            "best_epoch",
        ):
            gathered[name].append(client[name].copy())
        seconds += client.info["seconds"]
        devices += client.info["devices"]
        model_bytes.append(client.info["model_bytes"])

    arrays = {name: np.stack(values) for name, values in gathered.items()}
    for name, logits in combined.items():
        correct = np.sum(logits.argmax(-1) == test_labels, axis=1)
        arrays[f"checkpoint_accuracy/{name}"] = 100 * correct / len(test_labels)
    arrays |= {
        "checkpoint_epochs": client["checkpoint_epochs"],
        "holdout_labels": dataset["train_labels"][held],
        "holdout_owners": split["owners"][held],
        "test_labels": test_labels,
        "train_counts": split["train_counts"],
        "class_counts": split["class_counts"],
    }
    totals = {"seconds": seconds, "devices": devices, "model_bytes": float(np.mean(model_bytes))}
    return Product(arrays, client.info | totals)
