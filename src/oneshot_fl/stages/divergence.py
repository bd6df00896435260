"""Divergence: the evidence that a result keeps of it, and candidates of `tune` that end in NaN."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from oneshot_fl.errors import DivergedError
from oneshot_fl.stages.job import Job, Product, parts_of
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume

# When a network explodes, so do its small layers, and those are read in no time.
SMALL_LAYER = 100_000


CANDIDATES = ("other_candidates", "other_validations")
"""The inputs among which a job chooses, so that it can do without some."""


def run_stage(job: Job, resume: Resume) -> Product:
    """The job's product. Where that is allowed, one that ended in NaN holds only why it did."""
    needed = {name: paths for name, paths in job.inputs.items() if name not in CANDIDATES}
    try:
        for _, path, _ in parts_of(needed):
            if reason := Result(path).info.get("diverged"):
                raise DivergedError(reason)
        return job.stage.run(job, resume)
    except DivergedError as error:
        if not job.execution.may_diverge:
            raise
        print(f"{error} `tune` will not choose this candidate.", flush=True)
        return Product({}, {"diverged": str(error)})


def ended_in_nan(info: Mapping[str, Any]) -> bool:
    return "diverged" in info or info.get("peak_weight") == np.inf


def largest(values: Iterable[np.ndarray | float | None]) -> float | None:
    """The largest magnitude, with NaN counted as infinite. None if there are no values."""
    peaks = [np.abs(each).max() for each in values if each is not None and np.size(each)]
    return float(np.nan_to_num(np.max(peaks), nan=np.inf, posinf=np.inf)) if peaks else None


def peak_loss(results: Iterable[Result]) -> float | None:
    """The highest mean loss of any epoch of any client behind these results."""
    trained = [result for result in results if "classes" in result.info]  # and not uploads
    own = (result["loss"] for result in trained if "loss" in result.names)
    return largest([*own, *(result.info.get("peak_loss") for result in trained)])


def peak_weight(weights: Mapping[str, np.ndarray]) -> float | None:
    """Of the small layers. Statistics and counts do not count, since they may well be large."""
    learnt = (w for name, w in weights.items() if name.rpartition(".")[2] in ("weight", "bias"))
    return largest(layer for layer in learnt if layer.size <= SMALL_LAYER)
