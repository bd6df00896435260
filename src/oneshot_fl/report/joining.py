"""Joins the parts of a study that ran in several places, into the files of a run in one place."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.errors import UserError
from oneshot_fl.report.collect import Run, Split, metrics_table, splits_table
from oneshot_fl.report.csvfile import IDENTITY, as_text, levels, write_csv
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.study_file import INPUTS, write_study_file
from oneshot_fl.store.files import write_text

Parts = Mapping[str, CollectedStudy]
"""One study, by the folder or archive that each part of it came from."""
Placed = tuple[str, Run]
"""A run, after the name of its part."""
_log = logging.getLogger(__name__)


def join_study(parts: Parts, folder: Path) -> CollectedStudy:
    first = next(iter(parts.values()))
    axes = _axes(parts)
    keys = [*dict.fromkeys([*IDENTITY, *axes, *first.tuned])]
    every = [
        (source, run | {"columns": _columns(run, axes, keys)})
        for source, part in parts.items()
        for run in part.records
    ]
    _check_comparable(every, axes, parts)
    order = {key: _order(key, parts, every) for key in (*axes, "method")}
    placed = sorted(  # a run that ignores an axis stands at its first value
        _distinct(every, axes),
        key=lambda pair: [max(0, ["", *order[k]].index(pair[1]["columns"][k]) - 1) for k in order],
    )
    runs = [run | {"run_id": number} for number, (_, run) in enumerate(placed)]

    stored = {source: _splits(part) for source, part in parts.items()}
    splits = [
        (run, stored[source][run["split_id"]])
        for (source, _), run in zip(placed, runs, strict=True)
        if "split_id" in run
    ]
    tables = {"metrics.csv": metrics_table(runs, keys), "splits.csv": splits_table(splits, axes)}
    for name in ("curves.csv", "confusion.csv", "tuning.csv"):
        tables[name] = _details(name, parts, placed, axes, keys)
    for name, frame in tables.items():
        write_csv(folder / name, frame)
    used = [parts[source] for source in dict.fromkeys(source for source, _ in placed)]
    inputs = {
        kind: [
            *{(i["folder"], i.get("fingerprint")): i for p in used for i in p.inputs[kind]}.values()
        ]
        for kind in first.inputs
    }
    write_text(folder / INPUTS, json.dumps(inputs) + "\n")
    traits = {name: own for part in used for name, own in part.traits.items()}
    shared = {k: v for k, v in first.grid["set"].items() if k not in axes}
    record: dict[str, Any] = {"study": first.name, "axes": axes, "runs": runs, "tuned": first.tuned}
    record |= {"methods": traits, "grid": {"set": shared, "order": first.grid["order"]}}
    write_study_file(folder, record, [*tables, INPUTS])
    return CollectedStudy.load(folder)


def _axes(parts: Parts) -> list[str]:
    """Those of any part, and the settings to which the parts' configs give different values."""
    axes = {axis for part in parts.values() for axis in part.axes}
    name, first = next(iter(parts.items()))
    for source, part in parts.items():
        if not part.grid:
            raise UserError(
                f"The study {part.name} in {source} was collected by an earlier version, so it "
                "cannot be joined. Run the workflow there again, which trains nothing."
            )
        if bundles := [key for key in axes - {*part.axes} if not _is_setting(key)]:
            raise UserError(
                f"The study {part.name} in {source} lacks the axis `{min(bundles)}`, which another "
                "part has. Add it there with the bundle that was run, or rename one study."
            )
        if part.tuned != first.tuned:
            raise UserError(
                f"The study {part.name} has another `tune` in {name} than in {source}. "
                "Give it the same in both, or rename one study."
            )
    given = [part.grid["set"] for part in parts.values()]
    for key in {key for own in given for key in own} - {*first.tuned}:
        values = levels(_value(run, key) for part in parts.values() for run in part.records)
        if len(values) > 1 and any(own.get(key) != given[0].get(key) for own in given):
            axes.add(key)
    return sorted(axes, key=lambda key: (key == "seed", key == "alpha", key))


def _is_setting(axis: str) -> bool:
    """Otherwise it names bundles. A plug-in's settings are not known here, but have a dot."""
    return axis in DEFAULTS or "." in axis


def _value(run: Run, key: str) -> str:
    if key in run["columns"] or key not in run["settings"]:
        return run["columns"].get(key, "")
    return as_text(run["settings"][key]) or "unset"


def _columns(run: Run, axes: list[str], keys: list[str]) -> dict[str, str]:
    """As the plan of the whole study would have made them."""
    columns = {key: _value(run, key) for key in keys}
    shown = {axis: columns[axis] for axis in axes if axis not in IDENTITY and columns[axis]}
    if shown.keys() <= run["columns"].keys():
        return columns
    spelt = {"true": "True", "false": "False"}
    words = (f"{k}={spelt.get(v, v)}" if _is_setting(k) else v for k, v in shown.items())
    return columns | {"variant": ", ".join(words)}


def _order(key: str, parts: Parts, runs: list[Placed]) -> list[str]:
    """That of a part which has all values, or which names all before its `override`."""
    found = {s: [run["columns"][key] for own, run in runs if own == s] for s in parts}
    values = levels(value for own in found.values() for value in own)
    declared = (part.grid["order"].get(key, []) for part in parts.values())
    lists = [*found.values(), *([as_text(value) or "unset" for value in own] for own in declared)]
    whole = next((own for own in lists if {*values} <= {*own}), values)
    return [value for value in dict.fromkeys(whole) if value]


def _name(run: Run, axes: list[str]) -> str:
    columns = run["columns"]
    cell = (f"{axis} {columns[axis]}" for axis in axes if columns[axis])
    return f"{', '.join([columns['method'], *cell])} of study {columns['study']}"


def _candidates(part: CollectedStudy) -> dict[int, set[tuple[str, ...]]]:
    """Of each tuned run, by its `run_id`."""
    runs = part.read("tuning.csv", []).groupby("run_id")
    return {int(run): {*map(tuple, rows[part.tuned].to_numpy())} for run, rows in runs}


def _check_comparable(runs: list[Placed], axes: list[str], parts: Parts) -> None:
    """A cell's seeds are averaged, so they must differ in nothing else."""
    seen: dict[tuple[str, str], tuple[str, Any]] = {}
    warned, shared = set[str](), [axis for axis in axes if axis != "seed"]
    tried = {source: _candidates(part) for source, part in parts.items()}
    for source, run in (pair for pair in runs if not pair[1]["missing"]):
        cell, dataset = _name(run, shared), run["columns"]["dataset"]
        chosen = _name(run, [*shared, *parts[source].tuned])  # each seed may choose another
        about = {(chosen, f"`{k}`"): value for k, value in run["settings"].items() if k != "seed"}
        about[chosen, "code"] = run["code"]
        about[cell, "list of candidates"] = tried[source].get(run["run_id"])
        if (weights := run["columns"]["weights"]).startswith("file:"):
            start = f"{run['columns']['method']} from {weights}"
            about[start, "file of weights"] = run["weights_digest"]
        about[f"the dataset {dataset}", "content"] = run["dataset_digest"]
        for (what, key), value in about.items():
            other, earlier = seen.setdefault((what, key), (source, value))
            if other == source or earlier == value:
                continue
            differs = f"{what} has another {key} in {other} than in {source}"
            if key != "code":
                raise UserError(f"Not joined: {differs}. Run one part again, or rename its study.")
            if run["columns"]["method"] not in warned:
                warned.add(run["columns"]["method"])
                _log.warning("Warning: %s, and their seeds are averaged.", differs)


def _distinct(runs: list[Placed], axes: list[str]) -> list[Placed]:
    """Each run once. One that finished or diverged stands for one that is missing elsewhere."""

    def numbers(run: Run) -> str | None:
        if run["missing"]:
            return run.get("run_flag")
        return json.dumps([run["measures"] | {"seconds": 0}, run["fingerprint"]], sort_keys=True)

    kept: dict[tuple[str, ...], Placed] = {}
    for source, run in runs:
        key = tuple(run["columns"][key] for key in (*axes, "method"))
        other, earlier = kept.setdefault(key, (source, run))
        if numbers(run) and not numbers(earlier):
            kept[key] = source, run
        elif numbers(run) not in (None, numbers(earlier)):
            raise UserError(
                f"Not joined: {_name(run, axes)} has other numbers in {other} than in {source}. "
                "Leave it out of one part's config, and run the workflow there again."
            )
    return list(kept.values())


def _splits(part: CollectedStudy) -> dict[int, Split]:
    found = {}
    for number, rows in part.read("splits.csv", ["split_id", "count"]).groupby("split_id"):
        counts = rows["count"].to_numpy(int).reshape(rows["client"].nunique(), -1)
        classes = tuple(rows["class"].iloc[: counts.shape[1]])
        found[int(number)] = classes, tuple(map(tuple, counts.tolist()))
    return found


def _details(
    name: str, parts: Parts, placed: list[Placed], axes: list[str], keys: list[str]
) -> pd.DataFrame:
    """A table with rows for each run. Its numbers stay the text that they were."""
    frames = []
    for source, part in parts.items():
        own = {
            str(run["run_id"]): run["columns"] | {"run_id": number}
            for number, (origin, run) in enumerate(placed)
            if origin == source
        }
        rows = part.read(name, [])
        rows = rows[rows["run_id"].isin(own)]
        named = keys if "study" in rows else []
        new = ["run_id", *(key for key in named if key in (*axes, "variant"))]
        rows = rows.assign(**{k: [own[run][k] for run in rows["run_id"]] for k in new})
        frames.append(rows[[*dict.fromkeys(["run_id", *named, *rows])]].astype({"run_id": int}))
    return pd.concat(frames).sort_values("run_id", kind="stable")
