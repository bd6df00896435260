"""What a method sees while a study's `tune` scores it: half of the hold-out, as its test set.

Such a job has the setting `validation`. The other half stays the method's hold-out, so nothing
is scored on a sample that it fitted, and the real test set is out of its reach.
"""

from dataclasses import replace

import numpy as np

from oneshot_fl.data.partition import VALIDATING, split_of_uploading, units_of
from oneshot_fl.data.seeds import generator
from oneshot_fl.data.units import redrawn_whole
from oneshot_fl.errors import UserError
from oneshot_fl.stages.job import Job
from oneshot_fl.store.results import Arrays, Result
from oneshot_fl.training.exchange import Ensemble


def scored_half(owners: np.ndarray, units: np.ndarray | None, seed: int) -> np.ndarray:
    """Whether each held-out sample is scored: half of each client's, in whole units."""
    scored = np.zeros(len(owners), bool)
    for client in np.unique(owners):
        own = np.flatnonzero(owners == client)
        # Drawn by size, since a client's number changes when others are absent.
        scored[generator(seed, "validation", len(own)).permutation(own)[: len(own) // 2]] = True
    if units is not None:
        order = generator(seed, "validating units").permutation(len(owners))
        scored = redrawn_whole(scored, units, owners, order)
    if not scored.any():
        raise UserError(
            "`tune` scores on half of each client's hold-out, but no client holds out two samples "
            "that can be parted, as copies and the samples of one group cannot. Raise `holdout`, "
            "or use more data."
        )
    return scored


class _Amended(Result):
    """A stored result with some arrays replaced, in memory."""

    def __init__(self, stored: Result, arrays: Arrays) -> None:
        vars(self).update(vars(stored))
        self._replaced = arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._replaced[name] if name in self._replaced else super().__getitem__(name)


def data_of(job: Job) -> tuple[Result, Result]:
    """The job's `dataset` and `split`, as its method may see them."""
    dataset, split = job.input("dataset"), job.input("split")
    if not job.settings.role.validation:
        return dataset, split
    held = split_of_uploading(split, job.settings)["held"]
    pooled = np.flatnonzero(held)
    owners, units = split["owners"][pooled], units_of(dataset, pooled)
    scored = pooled[scored_half(owners, units, job.settings.split.seed)]
    held[scored] = VALIDATING
    test = {f"test_{name}": dataset[f"train_{name}"][scored] for name in ("images", "labels")}
    return _Amended(dataset, test), _Amended(split, {"held": held})


def scored_samples(job: Job) -> tuple[str, np.ndarray]:
    """The part of the stored dataset that the job scores, and the samples' numbers in it."""
    dataset, split = data_of(job)
    if job.settings.role.validation:
        return "train", np.flatnonzero(split["held"] == VALIDATING)
    return "test", np.arange(len(dataset["test_labels"]))


def halved(ensemble: Ensemble, units: np.ndarray | None) -> Ensemble:
    """The same for clients that have already predicted their whole hold-out."""
    scored = scored_half(ensemble.holdout_owners, units, ensemble.seed)
    return replace(
        ensemble,
        holdout_logits=ensemble.holdout_logits.compress(~scored, axis=1),
        holdout_labels=ensemble.holdout_labels[~scored],
        holdout_owners=ensemble.holdout_owners[~scored],
        test_logits=ensemble.holdout_logits.compress(scored, axis=1),
        test_labels=ensemble.holdout_labels[scored],
    )
