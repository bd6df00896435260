"""A folder per paper. This file holds what planning must know of their targets and claims."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from oneshot_fl.methods.probe import PROBED
from oneshot_fl.papers import beyond, fusefl, pretraining

PAPER_TARGETS = pretraining.TARGETS | fusefl.TARGETS | beyond.TARGETS
"""Each figure and table, and the studies that it draws on. Planning needs no more than this."""
SCORED_STUDIES = {
    study for paper in (pretraining, fusefl) for needs in paper.TARGETS.values() for study in needs
}
"""The studies of the papers whose claims the scorecard judges."""


Columns = Mapping[str, Any]


def _from_random_weights(run: Columns) -> bool:
    return bool(run["weights"] == "random")


def _with_clients_curves(run: Columns) -> bool:
    return run["method"] == "weighted_average" and run.get("checkpoint", "final") == "final"


_SHOWN: dict[str, Callable[[Columns], bool]] = {
    "pretraining_fig2": _from_random_weights,
    "pretraining_fig3": lambda run: not _from_random_weights(run),
    "pretraining_fig6": _with_clients_curves,
    "pretraining_table1": _from_random_weights,
    "pretraining_table4": _with_clients_curves,
}


def shown_in(target: str, runs: list[Columns]) -> list[bool]:
    """For each run of one of the target's studies, whether the target has a gap without it."""
    if target == "pretraining_table5":
        alphas = {0.05, min((run["alpha"] for run in runs if run["alpha"]), default=None)}
        return [run["alpha"] in alphas for run in runs]
    return [target not in _SHOWN or _SHOWN[target](run) for run in runs]


def curve_lengths(settings: Mapping[str, Any]) -> dict[str, int]:
    """The curves that claims read, each with its number of points in a run that has it."""
    epochs = settings.get("epochs", 1)
    checkpoints = math.ceil(epochs / settings.get("checkpoint_every", epochs or 1))
    probes = dict.fromkeys(["input_information", "label_information", "separability"], len(PROBED))
    return {
        "ensemble_accuracy": checkpoints,
        "client_loss": epochs,
        "client_accuracy": epochs,
    } | probes
