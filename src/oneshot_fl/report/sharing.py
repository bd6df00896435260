"""Takes out of a study's records what must stay at home: images, and the names of sites and files.

It is applied when a study is collected, and again when one is redrawn, since its folder may have
been collected with them in.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.config.identity import digest
from oneshot_fl.config.weights import FILE_SUFFIXES

HOME_ONLY = "groups.csv"
"""The one file of a study that names its clients and groups."""
HIDDEN = "…"

_DATASET_KEYS = {"name", "folder", "gone", "fingerprint", "noun", "features", "image_size"}
_DATASET_KEYS |= {"pixel_range", "classes", "counts", "class_counts", "client_counts", "copies"}
# A path may have spaces in it, so it runs to its last slash within the sentence.
_PATH = re.compile(r"(?<![\w:/<])(?:~|\.\.?)?/(?=[\w.])(?:(?:[^,:;.]|\.(?! ))*/)?\S*[^\s.,:;)]")
_END = r"(?=\.(?: [A-Z]|$)|$)"
_NAMES_IN_NOTES = re.compile(
    rf"(?:(?<=not read: )|(?<=read from )|(?<=all zeros: )).+?{_END}"  # the lists that readers give
    rf"|(?<=such as ).+?(?=, are )"
    r"""|(?<!column )(?<!\w)(?:'[^']*'|"[^"]*")"""  # a cell's value
    r"|(?<![\w`.])[\w.-]*(?:/[\w.-]*\w|\w\.[A-Za-z]\w{1,10}\b)+(?![\w.]*`)"  # a file
)


def is_local(value: object) -> bool:
    """Whether a setting's value is a path. The file need not be on this machine."""
    if not isinstance(value, str) or value.startswith("file:"):
        return False
    is_weights = value.partition("#")[0].endswith(FILE_SUFFIXES)
    return is_weights or value.startswith(("/", "~", "./", "../"))


def file_labels(path: str) -> tuple[str, str]:
    """What stands for a path, and a longer form for where two files have one name."""
    file, mark, choice = path.partition("#")
    label = f"file:{Path(file).stem}{mark}{choice}"
    return label, f"{label}-{digest(path, 4)}"


def shareable_figures(figures: Mapping[str, Any]) -> dict[str, Any]:
    """A `figures` section, in which a path that gets a label or a colour is named as in tables."""
    named = {
        key: {
            name: value
            for given, value in figures[key].items()
            for name in (file_labels(given) if _is_local_weights(given) else [given])
        }
        for key in ("labels", "colours")
        if key in figures
    }
    return {**figures, **named}


def without_paths(value: Any) -> Any:
    """Settings as a config gives them, with each path named as in tables."""
    if isinstance(value, dict):
        return {without_paths(key): without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(without_paths, value)]
    return file_labels(value)[0] if isinstance(value, str) and _is_local_weights(value) else value


def _is_local_weights(value: str) -> bool:
    """A Hub id has one slash, and so may a folder."""
    is_here = "/" in value and os.path.exists(value)  # noqa: PTH110 (Path's raises if too long)
    return is_local(value) or is_here or value.count("/") > 1


def local_paths(runs: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The paths among these runs' settings, each with its label. The longest is first."""
    paths = {
        value
        for run in runs
        for part in ("columns", "settings")
        for key, value in run[part].items()
        if is_local(value) or (key == "weights" and value and _is_local_weights(value))
    }
    labels = {path: file_labels(path) for path in sorted(paths, key=lambda p: (-len(p), p))}
    uses = Counter(short for short, _ in labels.values())
    return {path: short if uses[short] == 1 else long for path, (short, long) in labels.items()}


def shareable(
    runs: list[dict[str, Any]],
    inputs: Mapping[str, list],
    paths: Mapping[str, str],
    *,
    samples: bool,
) -> tuple[list[dict[str, Any]], dict[str, list]]:
    """What `study.json` and `inputs.json` may hold. `paths` are the runs' `local_paths`."""
    datasets = inputs["datasets"]
    names = {name for own in datasets for key in ("clients", "groups") for name in own.get(key, ())}
    runs = [_run(run, names) for run in _with_labels(runs, paths)]
    return runs, _inputs(_with_labels(inputs, paths), names, samples=samples)


def frame_with_labels(frame: pd.DataFrame, paths: Mapping[str, str]) -> pd.DataFrame:
    if not paths:
        return frame
    cells = {cell for key in frame.select_dtypes(exclude="number") for cell in frame[key].unique()}
    return frame.replace(
        {
            old: new
            for old in cells
            if (new := _with_labels(old, paths)) != old and isinstance(old, str)
        }
    )


def _with_labels(value: Any, paths: Mapping[str, str]) -> Any:
    """Plain data, with each of the `local_paths` in its text replaced by its label."""
    if isinstance(value, dict):
        return {key: _with_labels(each, paths) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_labels(each, paths) for each in value]
    if isinstance(value, str) and paths:
        pattern = rf"(?<![\w:/.-])(?:{'|'.join(map(re.escape, paths))})(?![\w/-])"
        return re.sub(pattern, lambda found: paths[found[0]], value)
    return value


def _without_names(note: str, names: Iterable[str] = ()) -> str:
    for name in sorted(names, key=len, reverse=True):
        if len(name) > 2 and not name.isdigit():  # others would be mistaken for words and counts
            note = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", HIDDEN, note)
    return _NAMES_IN_NOTES.sub(HIDDEN, _PATH.sub(HIDDEN, note))


def _run(run: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    cleaned = dict(run)
    if run["missing"]:
        cleaned["missing"] = _without_names(run["missing"], names)
    if run.get("data_notes"):
        cleaned["data_notes"] = [_without_names(note, names) for note in run["data_notes"]]
    if run.get("warnings"):
        cleaned["warnings"] = [_PATH.sub(HIDDEN, note) for note in run["warnings"]]
    return cleaned


def _inputs(inputs: Mapping[str, list], names: set[str], *, samples: bool) -> dict[str, list]:
    """Only what is listed here is kept of a dataset. Its clients are told apart by number."""
    datasets, weights, keys = [], [], _DATASET_KEYS | ({"samples"} if samples else set())
    for each in inputs["datasets"]:
        kept = {key: each[key] for key in each if key in keys}
        for key in ("notes", "warnings"):
            kept[key] = [_without_names(note, names) for note in each.get(key, ())]
        if "columns" in each:  # categories are the values of cells
            kept["columns"] = [
                [name, "categories" if holds.startswith("categories") else holds, missing]
                for name, holds, missing in each["columns"]
            ]
        datasets.append(kept)
    for each in inputs["weights"]:
        kept, source = dict(each), each.get("source") or ""
        if _is_local_weights(source):
            kept["source"] = None
        for key in ("notes", "account"):
            kept[key] = [_PATH.sub(HIDDEN, note) for note in each.get(key, ())]
        weights.append(kept)
    return {"datasets": datasets, "weights": weights}
