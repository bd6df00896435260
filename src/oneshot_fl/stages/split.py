"""Deals the samples to clients, and sets their hold-outs aside."""

import numpy as np

from oneshot_fl.config.identity import result_name, split_slug
from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.plugins import call_with
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import SKEW_KEYS, SPLIT_KEYS, SplitSettings
from oneshot_fl.data import partition
from oneshot_fl.data.partition import held_out, units_of
from oneshot_fl.errors import UserError
from oneshot_fl.stages.cost import START_SECONDS, Cost, Workload
from oneshot_fl.stages.dataset import prepare_dataset
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.skew import skew_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Inputs:
    """The `dataset` and its `split`, as the clients have them."""
    run = run.as_stored()
    # Pooled training uses none of these three, and gets one client that holds everything.
    whole = {"clients": 1, "partition": DEFAULTS["partition"], "alpha": DEFAULTS["alpha"]}
    settings = RunSettings(whole | run.only(SPLIT_KEYS - SKEW_KEYS))
    inputs = {"dataset": prepare_dataset.plan(run)}
    name = result_name(settings, [settings.data.dataset, *split_slug(run.settings)])
    split = run.add(partition_dataset, name, settings, inputs)
    return skew_dataset.plan(run, inputs | {"split": split})


def _cost(job: Job, device: str) -> Cost:
    return Cost(START_SECONDS, 5e8, 5 * Workload(job).train)


@register_stage("splits", revision=1, plan=_plan, cost=_cost, runs=("partition",))
def partition_dataset(job: Job, resume: Resume) -> Product:
    """Each sample's client, whether it is held out, and the counts per client and class."""
    settings, dataset = job.settings.split, job.input("dataset")
    labels = dataset["train_labels"]
    owners, parts = np.empty(len(labels), np.int32), _deal(settings, dataset)
    for client, indices in enumerate(parts):
        owners[indices] = client
    held = held_out(parts, owners, units_of(dataset), settings.holdout, settings.seed)
    held = held.astype(np.uint8)
    counts = np.zeros((2, settings.clients, len(dataset.info["classes"])), np.int64)
    np.add.at(counts, (held, owners, labels), 1)
    arrays = {"class_counts": counts.sum(axis=0), "train_counts": counts[0]}
    return Product(arrays | {"owners": owners, "held": held}, {})


def _deal(settings: SplitSettings, dataset: Result) -> list[np.ndarray]:
    name, labels, offered = settings.partition, dataset["train_labels"], settings.model_dump()
    if name == "natural":
        offered["owners"] = owners = dataset["train_clients"]
        if (left := len(np.unique(owners))) < settings.clients:
            empty = [c for i, c in enumerate(dataset.info["clients"]) if i not in owners]
            raise UserError(
                f"These clients have no training image left: {', '.join(empty)}. "
                "Raise `train_size`, or give the data a `split` column."
                if empty
                else f"Only {left} of the {settings.clients} clients have a sample to train on, "
                "since the others' are tested on or left out. `oneshot-fl inspect` lists those "
                "that remain. Remove the others, or give them training samples."
            )
    plugin = PLUGINS.get(f"partition/{name}")
    deal = plugin.function if plugin else getattr(partition, name)
    parts = [np.asarray(part) for part in call_with(deal, labels=labels.copy(), **offered)]
    sound = all(part.ndim == 1 and part.size and part.dtype.kind in "iu" for part in parts)
    if not (sound and len(parts) == settings.clients) or not np.array_equal(
        np.sort(np.concatenate(parts)), np.arange(len(labels))
    ):
        raise UserError(
            f"The partition `{name}` must return {settings.clients} arrays of indices, none empty, "
            f"that hold each of the {len(labels):,} samples exactly once."
        )
    return parts
