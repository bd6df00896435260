"""Gathers the clients' predictions, and scores their ensembles at each checkpoint."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from oneshot_fl.config.identity import run_name
from oneshot_fl.config.registry import BUILT_IN_MODULES
from oneshot_fl.data.partition import split_of_uploading, units_of
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import cost_of_gathering
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.method import fixed_mixes
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    settings = run.client_settings.changed(**run.only({"absent_clients"}))
    return run.add(
        ensemble_checkpoints,
        run_name(settings),
        settings,
        lambda: partition_dataset.plan(run) | {"clients": train_client.plan(run)},
        parts={f"method/{name}": BUILT_IN_MODULES[f"method/{name}"] for name in fixed_mixes()},
    )


# The copies are the final and the best checkpoint, each listed, stacked and saved.
@register_stage("ensembles", revision=1, plan=_plan, cost=partial(cost_of_gathering, copies=6))
def ensemble_checkpoints(job: Job, resume: Resume) -> Product:
    dataset, whole = data_of(job)
    split = split_of_uploading(whole, job.settings)
    held, test_labels = split["held"] == 1, dataset["test_labels"]
    weights = {name: rule(split["train_counts"]) for name, rule in fixed_mixes().items()}
    combined: dict[str, Any] = defaultdict(float)
    gathered: dict[str, list[np.ndarray]] = defaultdict(list)
    seconds, devices, model_bytes = 0.0, [], []
    for index, path in enumerate(job.inputs["clients"]):  # one at a time: there may be thousands
        client = Result(path)
        for name, weight in weights.items():
            combined[name] += weight[index] * client["checkpoints/test"][..., : weight.shape[1]]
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
    for name in ("final/holdout", "best_local/holdout"):  # clients scored absent ones' samples too
        arrays[name] = arrays[name][:, held[whole["held"] == 1]]
    # A client that was scored on a new test set may have its last checkpoint alone.
    has_curve = len(client["checkpoints/test"]) == len(client["checkpoint_epochs"])
    for name, logits in combined.items() if has_curve else ():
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
    if (units := units_of(dataset, held)) is not None:
        arrays["holdout_units"] = units
    totals = {"seconds": seconds, "devices": devices, "model_bytes": float(np.mean(model_bytes))}
    return Product(arrays, client.info | totals)
