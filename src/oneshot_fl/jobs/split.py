"""The `partition_dataset` rule."""

import numpy as np

from oneshot_fl.config.settings import SplitSettings
from oneshot_fl.partition import dirichlet, hold_out
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def partition_dataset(task: Task, resume: Resume) -> Product:
    """Each sample's client, whether it is held out, and the counts per client and class."""
    settings, dataset = SplitSettings.pick(task.settings), task.input("dataset")
    labels = dataset["train_labels"]
    owners, held = np.empty(len(labels), np.int32), np.zeros(len(labels), np.uint8)
    parts = dirichlet(labels, settings.clients, settings.alpha, settings.seed)
    for client, indices in enumerate(parts):
        owners[indices] = client
        held[hold_out(indices, settings.holdout, settings.seed, client)[1]] = 1
    counts = np.zeros((2, settings.clients, len(dataset.info["classes"])), np.int64)
    np.add.at(counts, (held, owners, labels), 1)
    arrays = {"class_counts": counts.sum(axis=0), "train_counts": counts[0]}
    return Product(arrays | {"owners": owners, "held": held}, {})
