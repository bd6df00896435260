"""The `summarize_client` rule: what one client uploads for a head. It needs no torch."""

import numpy as np

from oneshot_fl.config.heads import FeatureSettings
from oneshot_fl.config.keys import own_settings
from oneshot_fl.data.seeds import generator
from oneshot_fl.heads.features import labelled_batches
from oneshot_fl.heads.statistics import Statistics
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result


def summarize_client(task: Task, resume: Resume) -> Product:
    values, dataset = task.settings, task.input("dataset")
    own, labels = own_settings("gaussian_head", values), dataset["train_labels"]
    parts = {"trained": task.input("split")["owners"] == values["client"]}
    if own["tune_shrinkage"]:
        # Drawn per sample and not per client, so that the choice is the same for any split.
        held = generator(values["seed"], "head hold-out").random(len(labels)) < values["holdout"]
        parts = {"trained": parts["trained"] & ~held, "held": parts["trained"] & held}
    views = [Result(path).under("train/") for path in task.inputs["features"]]
    arrays: dict[str, np.ndarray] = {}
    for part, chosen in parts.items():
        rows, settings = np.flatnonzero(chosen), FeatureSettings.pick(own)
        batches = labelled_batches(views, labels, rows, settings, values["seed"])
        upload = Statistics.of(batches, len(dataset.info["classes"])).upload()
        arrays |= {f"{part}/{name}": value for name, value in upload.items()}
    return Product(arrays, {"upload_bytes": sum(value.nbytes for value in arrays.values())})
