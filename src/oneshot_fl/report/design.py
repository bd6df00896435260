"""A paper's experimental design, and how a run compares with it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import as_text, levels
from oneshot_fl.report.study import CollectedStudy, Studies


class ExtraAxisError(UserError):
    """A paper's study varies something that the paper's figures have no place for."""


@dataclass(frozen=True)
class Difference:
    setting: str
    paper: str
    ours: str
    studies: list[str]


def _short_of_the_dataset(record: Mapping[str, Any]) -> dict[str, int]:
    """A copy on disk may hold only a part of the dataset, with no setting to say so."""
    facts = BUILT_IN.get(record["columns"]["dataset"])
    whole = {"train_size": facts.train, "test_size": facts.test} if facts else {}
    return {key: record[key] for key, size in whole.items() if (record.get(key) or size) < size}


@dataclass(frozen=True)
class Design:
    grids: Mapping[str, Mapping[str, Sequence[str]]]  # per study, the values of each column
    # Given a run's columns: per setting, the paper's value and then its other spellings.
    settings: Callable[[Mapping[str, str]], Mapping[str, Sequence[Any]]]

    def runs(self, study: CollectedStudy) -> pd.DataFrame:
        """The study's runs, with each column of the paper's grid and no other axis."""
        grid = self.grids[study.name]
        if extra := [factor for factor in study.factors if factor not in grid]:
            raise ExtraAxisError(
                f"Study {study.name} also varies {' and '.join(extra)}, which the paper holds "
                "fixed, and a mean over it would mislead. Vary it in a study of your own. "
                f"{study.name}/summary.md has every cell."
            )
        runs = study.runs.copy()
        for key in grid.keys() - set(runs):  # an overlay turned this axis into a fixed setting
            runs[key] = [as_text(record["settings"].get(key)) for record in study.records]
        pretrained = set(runs["weights"]) - {"random"}
        if len(pretrained) == 1:  # whichever its source, this is the pre-trained arm
            runs["weights"] = runs["weights"].replace(pretrained.pop(), "imagenet")
        return runs

    def is_departed_by(self, study: CollectedStudy) -> bool:
        """Whether some run is not the paper's. Fewer cells, or other seeds, are no departure."""
        runs, grid = self.runs(study), self.grids[study.name]
        axes = grid.keys() - {"seed", "method"}
        is_outside = any(set(levels(runs[axis])) - set(grid[axis]) for axis in axes)
        return is_outside or bool(self.setting_differences([study]))

    def setting_differences(self, studies: Sequence[CollectedStudy]) -> list[Difference]:
        """Each setting that some run has at another value than the paper's."""
        found = defaultdict(list)
        for study in studies:
            for record in study.records:
                columns = record["columns"]
                ours = {key: value for key, value in columns.items() if value} | record["settings"]
                ours |= _short_of_the_dataset(record)
                for key, accepted in self.settings(columns).items():
                    spellings = [as_text(value) for value in accepted]
                    if key in ours and as_text(ours[key]) not in spellings:
                        found[key, spellings[0]].append((as_text(ours[key]), study.name))
        return [
            Difference(
                key,
                paper or "unset",
                ", ".join(levels(value or "unset" for value, _ in cases)),
                levels(name for _, name in cases),
            )
            for (key, paper), cases in found.items()
        ]

    def grid_differences(self, studies: Studies) -> list[Difference]:
        """Each axis that a study of the paper runs at other values than the paper's."""
        found = defaultdict(list)
        for name, grid in self.grids.items():
            if not studies[name].records:
                continue
            runs = studies[name].runs
            for key in dict.fromkeys([*grid, *studies[name].factors]):
                paper, ours = grid.get(key, ["one value"]), levels(runs.get(key, []))
                if set(ours) != set(paper):
                    found[key, ", ".join(paper), ", ".join(ours) or "not varied"].append(name)
        return [Difference(*difference, names) for difference, names in found.items()]
