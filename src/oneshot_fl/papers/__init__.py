"""A folder per paper. This file holds what planning must know of their targets and claims."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from oneshot_fl.config.base import Section
from oneshot_fl.config.targets import Target
from oneshot_fl.config.typed_yaml import read_yaml
from oneshot_fl.methods.probe import PROBED


class Entry(Section):
    """A figure or table of the report. A config's target is one with a single part."""

    title: str = ""
    caption: str = ""
    note: str = ""
    parts: list[Target] = []
    studies: list[str] = []

    @property
    def needs(self) -> list[str]:
        return self.studies or [self.parts[0].study]

    @property
    def is_table(self) -> bool:
        return all(part.is_table for part in self.parts)


_DECLARED = read_yaml(Path(__file__).with_name("targets.yaml"))
ENTRIES = {name: Entry.model_validate(entry) for name, entry in _DECLARED.items()}
PAPER_TARGETS = {name: entry.needs for name, entry in ENTRIES.items()}
"""Each figure and table, and the studies that it draws on."""
SCORED_STUDIES = {s for n in ENTRIES if not n.startswith("beyond_") for s in PAPER_TARGETS[n]}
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
