"""Corrupts the clients' images or labels, once for all methods.

The result has the arrays of a dataset and of its split, and later jobs take it as both. So none
of them, and no plug-in, can read the clean samples by mistake.
"""

from typing import Any

import numpy as np

from oneshot_fl.config.identity import result_name, split_slug
from oneshot_fl.config.settings import SPLIT_KEYS, SplitSettings
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.stages.cost import cost_of_reading
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume

_OF_CLEAN_ONLY = ("groups", "test_groups", "seconds")


def _plan(run: Planner, clean: Inputs) -> Inputs:
    """What stands for the `dataset` and its `split`."""
    settings = run.only(SPLIT_KEYS)
    if settings.split.corruption == "none" and not settings.split.label_noise:
        return clean
    name = result_name(settings, [settings.data.dataset, *split_slug(settings)])
    inputs = {f"other_{key}": job for key, job in clean.items()}
    return dict.fromkeys(clean, run.add(skew_dataset, name, settings, inputs))


@register_stage("skewed_datasets", revision=1, plan=_plan, cost=cost_of_reading)
def skew_dataset(job: Job, resume: Resume) -> Product:
    from oneshot_fl.data.skew import noisy_labels

    settings, dataset = job.settings.split, job.input("other_dataset")
    arrays = dataset.under("") | job.input("other_split").under("")
    info = {key: value for key, value in dataset.info.items() if key not in _OF_CLEAN_ONLY}
    if settings.label_noise:
        owners, classes = arrays["owners"], len(info["classes"])
        labels = noisy_labels(arrays["train_labels"], owners, classes, settings)
        counts = np.zeros((2, settings.clients, classes), np.int64)
        np.add.at(counts, (arrays["held"], owners, labels), 1)
        arrays |= {"train_labels": labels, "class_counts": counts.sum(0), "train_counts": counts[0]}
    if settings.corruption != "none":
        info |= _corrupt(arrays, settings)
    return Product(arrays, info)


def _corrupt(arrays: dict[str, np.ndarray], settings: SplitSettings) -> dict[str, Any]:
    """Replaces the images and adds `test_groups`. Returns the names of the domains."""
    from oneshot_fl.data.skew import dealt, domains_of

    seed, tested = settings.seed, len(arrays["test_labels"])
    domains = domains_of(settings.corruption, settings.corruption_strength, settings.clients, seed)
    of_clients = dealt(settings.clients, len(domains), seed, "clients")
    arrays["test_groups"] = dealt(tested, len(domains), seed, "test samples")
    for part, groups in (("train", of_clients[arrays["owners"]]), ("test", arrays["test_groups"])):
        images, draw = arrays[f"{part}_images"].copy(), generator(seed, f"corruption of {part}")
        progress = Progress(f"{part} image", len(images))
        for index, group in enumerate(groups):
            images[index] = domains[group].corrupted(images[index], draw)
            progress.update(index + 1, domains[group].name)
        arrays[f"{part}_images"] = images
    names = [domain.name for domain in domains]
    return {"groups": names[:tested], "client_domains": [names[index] for index in of_clients]}
