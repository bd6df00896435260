"""A study's CSV files: their columns, and text that stays text in a spreadsheet."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from oneshot_fl.store.files import atomic_path

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
# Spreadsheets run cells that start with these. The apostrophe is here so that it round-trips.
_RISKY_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    guarded = frame.rename(columns=_guard)
    for name in guarded.select_dtypes(exclude="number"):
        guarded[name] = guarded[name].map(_guard)
    with atomic_path(path) as temporary:
        guarded.to_csv(temporary, index=False, float_format="%.12g")


def read_csv(path: Path, numbers: Iterable[str] = ()) -> pd.DataFrame:
    """Read every column as text, so that `007` and `NA` survive, except those in `numbers`."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False).rename(columns=_unguard)
    for name in frame:
        frame[name] = frame[name].str.removeprefix("'")
    for name in numbers:
        frame[name] = pd.to_numeric(frame[name]).astype(float)
    return frame


def _guard(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_RISKY_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _unguard(cell: str) -> str:
    return cell.removeprefix("'")


IDENTITY = ["study", "dataset", "model", "weights", "clients", "alpha", "seed", "method", "variant"]
COSTS = ["upload_bytes", "download_bytes", "rounds", "seconds"]
FOOTPRINT = ["parameters", "inference_macs", "training_macs"]
MEASURES = ["accuracy", *COSTS, "accuracy_best_on_test", "skew", *FOOTPRINT]
MEASURES += ["balanced_accuracy", "holdout_score", "worst_group_accuracy"]
OUTCOMES = [name for name in MEASURES if name != "skew"]  # which is the split's
DIVERGED, AT_CHANCE = "diverged", "at chance"
FLAG_COUNTS = {DIVERGED: "seeds_diverged", AT_CHANCE: "seeds_at_chance"}
SEED_COUNTS = ["seeds", "planned", *FLAG_COUNTS.values()]
SUMMARY = ["mean", "std", *SEED_COUNTS]
# Names that the output files use, and that a bundle of settings therefore cannot take.
RESERVED = {*MEASURES, *SUMMARY, "run_id", "missing", "curve", "step", "value", "study", "variant"}
RESERVED |= {"result_folder", "run_flag"}


def as_text(value: object) -> str:
    """One spelling for each value: 1 and 1.0 are both `1`, and an unused setting is empty."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return json.dumps(value, default=str)


def levels(values: Iterable[str]) -> list[str]:
    """The distinct values that are not empty: numbers ascending, names in order of appearance."""
    distinct = [value for value in dict.fromkeys(values) if value]
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return distinct
