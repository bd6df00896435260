"""A study's results as DataFrames, for a user's own analysis."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import MEASURES, OUTCOMES
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.stages.stage import STAGES
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import Result

_NUMBERS = {*MEASURES, "run_id", "step", "value", "test_samples"}
_NUMBERS |= {"holdout_accuracy", "holdout_samples"}


def load_study(folder: Path | str) -> "StudyResults":
    """Open the results of a study, given its folder below `results_dir`.

    study = load_study("results/mine")
    study.metrics.groupby("method")["accuracy"].mean()
    study.predictions.query("predicted != true")
    """
    return StudyResults(CollectedStudy.load(Path(folder).expanduser().resolve()))


class StudyResults:
    """A study's results as DataFrames, which `run_id` joins. `load_study` makes one.

    Measures and numeric settings are numbers, with NaN where a method has none. Names stay text.
    A run that diverged is in no mean: it has no rows in `curves`, `groups` and `predictions`.
    """

    def __init__(self, study: CollectedStudy) -> None:
        self._study = study

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each finished run. One that diverged has NaN for its measures."""
        frame = self._read("metrics.csv")
        diverged = frame["run_id"].isin(self._study.left_out)
        return frame.assign(**{key: frame[key].mask(diverged) for key in OUTCOMES if key in frame})

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each point of each run's curves."""
        return self._of_sound_runs("curves.csv")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """A row for each run and group of test samples."""
        return self._of_sound_runs("groups.csv")

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """A row for each candidate of `tune`, with its `holdout_accuracy`."""
        frame = self._read("tuning.csv")
        return frame.assign(chosen=frame["chosen"] == "True")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each run and test `sample`, with its `true` and its `predicted` class.

        `member` tells apart the models of a method that scores several. It needs the store.
        """
        runs = [run for run in self._study.records if run["run_id"] not in self._study.left_out]
        results = {run["run_id"]: self._stored(run) for run in runs}
        kept = {key: result for key, result in results.items() if "predictions" in result.names}
        if lacking := [run for run in runs if run["run_id"] not in kept]:
            if not kept:
                raise UserError(_how_to_get(lacking, len(runs)))
            warnings.warn(_how_to_get(lacking, len(runs)), stacklevel=3)
        if not kept:
            raise UserError(f"{self._study.folder} has no run that finished without diverging.")
        names = (name for result in kept.values() for name in result.info["classes"])
        classes = pd.Index(dict.fromkeys(names))
        parts = (_per_sample(run_id, result, classes) for run_id, result in kept.items())
        return pd.concat(parts, ignore_index=True)

    def _of_sound_runs(self, name: str) -> pd.DataFrame:
        frame = self._read(name)
        return frame[~frame["run_id"].isin(self._study.left_out)].reset_index(drop=True)

    def _read(self, name: str) -> pd.DataFrame:
        frame = self._study.read(name, [])
        for key in frame:
            if key in _NUMBERS or self._is_numeric_setting(key, frame[key]):
                frame[key] = pd.to_numeric(frame[key])
        return frame

    def _is_numeric_setting(self, key: str, column: pd.Series) -> bool:
        """Not if it also has words, such as `unset`."""
        values = (run["settings"].get(key) for run in self._study.records)
        has_numbers = key in DEFAULTS or "." in key
        has_numbers &= any(type(value) in (int, float) for value in values)
        return has_numbers and pd.to_numeric(column[column != ""], errors="coerce").notna().all()

    def _stored(self, run: dict[str, Any]) -> Result:
        results = self._study.folder.parent
        places = [results, *[results.parent] * (results.name == "partial")]
        paths = (place / run["result_folder"] / RESULT for place in places)
        if not (path := next(filter(Path.exists, paths), None)):
            raise UserError(
                f"Predictions are kept in the store, and {results / run['result_folder']} has no "
                "result. Copy that folder too, or run the workflow again."
            )
        result = Result(path)
        if run.get("fingerprint") not in (None, result.info["fingerprint"]):
            raise UserError(f"{path} is newer than the study's metrics. Run the workflow again.")
        return result


def _per_sample(run_id: int, result: Result, classes: pd.Index) -> pd.DataFrame:
    predicted, codes = result["predictions"], classes.get_indexer(result.info["classes"])
    member, sample = np.indices(predicted.shape, np.int32).reshape(2, -1)
    return pd.DataFrame(
        {
            "run_id": run_id,
            "member": member,
            "sample": sample,
            "true": pd.Categorical.from_codes(codes[result["labels"][sample]], classes),
            "predicted": pd.Categorical.from_codes(codes[predicted.ravel()], classes),
        }
    )


def _how_to_get(lacking: list[dict[str, Any]], runs: int) -> str:
    methods = dict.fromkeys(run["columns"]["method"] for run in lacking)
    folders = {run["result_folder"].split("/")[1] for run in lacking}
    rules = sorted(stage.rule for stage in STAGES.values() if stage.folder in folders)
    return (
        f"{len(lacking)} of {runs} runs have no predictions per test sample, of these methods: "
        f"{', '.join(methods)}. Either an earlier version stored them, or the method does not "
        f"return `Outcome.of(...)`. For the first, add `--forcerun {' '.join(rules)}` to the "
        "workflow's command. That repeats each method's last step, and trains no client again; "
        "for a method that gets the samples, the last step is all of its training."
    )
