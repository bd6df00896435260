"""The rules behind `checkpoint: learned`. Neither looks at a test label."""

import numpy as np

from oneshot_fl.methods.selector import describe_checkpoints, train_selector
from oneshot_fl.methods.weighted_average import client_weights
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result


def _features(task: Task) -> np.ndarray:
    counts = task.input("split")["train_counts"]
    pairs = zip(task.inputs["clients"], counts, strict=True)
    mean_size = counts.sum() / len(counts)
    return np.stack([describe_checkpoints(Result(path), own, mean_size) for path, own in pairs])


def score_checkpoints(task: Task, resume: Resume) -> Product:
    """What the weighted ensemble gains on the pooled hold-out when one client stops earlier."""
    split = task.input("split")
    labels = task.input("dataset")["train_labels"][split["held"] == 1]
    weights = client_weights(split["train_counts"])

    def weighted(client: int) -> np.ndarray:
        return weights[client] * Result(task.inputs["clients"][client])["checkpoints/holdout"]

    final, gains = sum(weighted(client)[-1] for client in range(len(weights))), []
    for own in map(weighted, range(len(weights))):
        accuracies = 100 * np.mean((final - own[-1] + own).argmax(-1) == labels, axis=1)
        gains.append(accuracies - accuracies[-1])
    return Product({"features": _features(task), "gains": np.stack(gains)}, {})


def select_checkpoints(task: Task, resume: Resume) -> Product:
    """Each client's logits at the checkpoint that a network, trained on other seeds, picks."""
    others = [Result(path) for path in task.inputs["other_scores"]]
    features, gains = (np.concatenate([o[name] for o in others]) for name in ("features", "gains"))
    expected = train_selector(features, gains, task.settings["seed"])(_features(task))
    # Where the other seeds tell the checkpoints apart by nothing, the last one stays.
    chosen = expected.shape[1] - 1 - expected.round(3)[:, ::-1].argmax(axis=1)
    picks = list(zip(task.inputs["clients"], chosen, strict=True))
    arrays = {
        f"learned/{part}": np.stack([Result(p)[f"checkpoints/{part}"][k].copy() for p, k in picks])
        for part in ("holdout", "test")
    }
    epochs = Result(task.inputs["clients"][0])["checkpoint_epochs"][chosen]
    print(f"Chosen epochs: {epochs.tolist()}", flush=True)
    return Product(arrays | {"epochs": epochs}, {})
