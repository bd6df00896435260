"""Gather a study's stored results into the few flat files that everything later reads."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import DIVERGED, IDENTITY, MEASURES, RESERVED, as_text, write_csv
from oneshot_fl.report.flags import flag_of
from oneshot_fl.report.inputs import describe_inputs
from oneshot_fl.report.metrics import (
    GROUP_COLUMNS,
    accuracy_by_group,
    groups_used,
    model_costs,
    pack_scores,
)
from oneshot_fl.report.sharing import frame_with_labels, local_paths, shareable, without_paths
from oneshot_fl.report.study_file import INPUTS, write_study_file
from oneshot_fl.store.files import write_text
from oneshot_fl.store.results import Result

Run = dict[str, Any]
Split = tuple[tuple[str, ...], tuple[tuple[int, ...], ...]]
"""The classes, and each client's count of each."""
_FACTS = ["train_size", "test_size", "devices", "weights_digest", "data_notes", "warnings"]
_SCORE_COLUMNS = ["holdout_accuracy", "holdout_samples", "chosen"]


def collect_metrics(
    study: str,
    axes: list[str],
    rows: list[dict],
    folder: Path,
    methods: dict[str, dict] | None = None,
    tuned: Sequence[str] = (),
    samples: bool = False,
    grid: dict[str, Any] | None = None,
) -> None:
    """Write `metrics.csv`, the CSV files of details beside it, and the two JSON files.

    `grid` says how the config lays the study out, so that its parts can be joined.
    """
    if taken := RESERVED.intersection([*axes, *tuned]):
        raise UserError(
            f"Study {study!r} varies {min(taken)!r}, which is also the name of an output column. "
            "Rename it under `vary`; nothing needs to train again."
        )
    keys = [*dict.fromkeys([*IDENTITY, *axes, *tuned])]
    paths = local_paths(each for row in rows for each in (row, *row.get("candidates", ())))
    runs, finished, groups, scores, used = [], [], [], [], []
    for run_id, row in enumerate(rows):
        count = row.get("candidate_count", 1)
        result = None if row["missing"] else Result(row["result"])
        diverged = result.info.get("diverged") if result else None
        missing = row["missing"] or diverged
        if result and count > 1:
            scores += [{"run_id": run_id} | each for each in _scores(row, result, keys)]
        if missing:
            result = None
        elif result and count > 1:
            row = row["candidates"][result.info["chosen"]]
            # From here on the copy stands for the chosen candidate's own result.
            result.path, result.info = Path(row["result"]), result.info["result"]
        run = {
            "run_id": run_id,
            "columns": {key: _column(row, key) for key in keys},
            "settings": row["settings"],
            "missing": missing,
            "candidates": count,
        }
        if result:
            run |= _describe(run, result, row.get("own_model", False))
            flag = flag_of(result, row.get("inputs", ()), own_loss=row.get("own_loss", False))
            run["run_flag"], run["flag_reason"] = flag
            grouped = groups_used(result, row.get("dataset"), row.get("split"))
            if "predictions" in result.names:
                correct = result["predictions"] == result["labels"]
                run["test_scores"] = pack_scores(correct, grouped[0] if grouped else None)
            if grouped:
                own = accuracy_by_group(result, grouped)
                run["measures"]["worst_group_accuracy"] = min(each["accuracy"] for each in own)
                groups += [{"run_id": run_id} | run["columns"] | each for each in own]
            finished.append((run, result))
            used.append((row, result))
        elif diverged or "Training diverged" in (missing or ""):  # the words of a failed job
            run["run_flag"], run["flag_reason"] = DIVERGED, "it ended in NaN or infinity"
        runs.append(run)

    splits = [(run, _split(result)) for run, result in finished if _has_split(run, result)]
    tables = {
        "metrics.csv": metrics_table(runs, keys),
        "curves.csv": _curves(finished, keys),
        "splits.csv": splits_table(splits, axes),
        "confusion.csv": _confusion(finished),
        "groups.csv": _with_run_columns(groups, keys, GROUP_COLUMNS),
        "tuning.csv": _with_run_columns(scores, keys, _SCORE_COLUMNS),
    }
    for name, frame in tables.items():
        write_csv(folder / name, frame_with_labels(frame, paths))
    inputs = describe_inputs(used, samples=samples)
    runs, inputs = shareable(runs, inputs, paths, samples=samples)
    write_text(folder / INPUTS, json.dumps(inputs) + "\n")
    record: dict[str, Any] = {"study": study, "axes": axes, "methods": methods or {}, "runs": runs}
    record |= {"tuned": tuned, "grid": without_paths(grid)}
    write_study_file(folder, record, [*tables, INPUTS])


def metrics_table(runs: list[Run], keys: list[str]) -> pd.DataFrame:
    columns = [*IDENTITY, "accuracy", *keys[len(IDENTITY) :], *MEASURES[1:]]
    return pd.DataFrame(
        [run | run["columns"] | run["measures"] for run in runs if not run["missing"]],
        columns=[*columns, "run_id", "result_folder", "run_flag"],
    )


def skew(class_counts: np.ndarray) -> float:
    """The share of a class that its largest holder has, in %, averaged over the classes."""
    present = class_counts[:, class_counts.sum(axis=0) > 0]
    return float(100 * np.mean(present.max(axis=0) / present.sum(axis=0)))


def balanced_accuracy(confusion: np.ndarray) -> float:
    """The mean of the recalls of the classes in the test set, in %."""
    true, predicted, count = confusion.T
    totals, right = np.bincount(true, count), np.bincount(true, count * (true == predicted))
    return float(100 * np.mean(right[totals > 0] / totals[totals > 0]))


def _column(row: dict, key: str) -> str:
    """Empty where the method ignores the setting, which differs from using it unset."""
    value = row["columns"].get(key)
    return "unset" if value is None and key in row["settings"] else as_text(value)


def _scores(row: dict, choice: Result, keys: list[str]) -> list[dict[str, Any]]:
    """A row for each candidate of `tune`. It has no test score, so that none is picked by one."""
    rows, info = [], choice.info
    for number, candidate in enumerate(row["candidates"]):
        values = info["scores"][number], info["samples"], number == info["chosen"]
        columns = {key: _column(candidate, key) for key in keys}
        rows.append(columns | dict(zip(_SCORE_COLUMNS, values, strict=True)))
    return rows


def _with_run_columns(rows: list[dict], keys: list[str], own: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=[*dict.fromkeys(["run_id", *keys, *own])])


def _has_split(run: Run, result: Result) -> bool:
    return "clients" in run["settings"] and "class_counts" in result.names


def _describe(run: Run, result: Result, own_model: bool) -> Run:
    measures = {name: result.info.get(name) for name in MEASURES}
    measures["skew"] = skew(result["class_counts"]) if _has_split(run, result) else None
    if "confusion" in result.names:
        measures["balanced_accuracy"] = balanced_accuracy(result["confusion"])
    if "footprint" in result.info:
        measures |= result.info["footprint"]
    elif "class_counts" in result.names and (not own_model or "model_size" in result.info):
        method, counts = run["columns"]["method"], result["class_counts"]
        measures |= model_costs(method, run["settings"], counts, result.info)
    provenance = result.info.get("provenance", {})
    return {
        "measures": measures,
        "result_folder": "/".join(result.path.parts[-5:-1]),
        "fingerprint": result.info.get("fingerprint"),
        **{name: result.info.get(name) for name in _FACTS},
        "versions": provenance.get("versions"),
        "code": provenance.get("code"),
        "dataset_digest": provenance.get("settings", {}).get("dataset_digest"),
    }


def _curves(finished: list[tuple[Run, Result]], keys: list[str]) -> pd.DataFrame:
    parts = []
    for run, result in finished:
        for name in result.names:
            if name.startswith("curve/") and name.endswith("/step"):
                curve = name.removeprefix("curve/").removesuffix("/step")
                points = {"step": result[name], "value": result[f"curve/{curve}/value"]}
                where = {"run_id": run["run_id"], **run["columns"], "curve": curve}
                parts.append(pd.DataFrame(where | points))
    columns = ["run_id", *keys, "curve", "step", "value"]
    return pd.concat(parts) if parts else pd.DataFrame(columns=columns)


def _confusion(finished: list[tuple[Run, Result]]) -> pd.DataFrame:
    """Only the pairs that occur. Results from before these counts were kept have none."""
    parts = []
    for run, result in finished:
        if "confusion" in result.names:
            names, (true, predicted, count) = (
                np.array(result.info["classes"]),
                result["confusion"].T,
            )
            pairs = {"true": names[true], "predicted": names[predicted], "count": count}
            parts.append(pd.DataFrame({"run_id": run["run_id"], **pairs}))
    columns = ["run_id", "true", "predicted", "count"]
    return pd.concat(parts) if parts else pd.DataFrame(columns=columns)


def _split(result: Result) -> Split:
    return tuple(result.info["classes"]), tuple(map(tuple, result["class_counts"].tolist()))


def splits_table(splits: list[tuple[Run, Split]], axes: list[str]) -> pd.DataFrame:
    """Each distinct split once, however many runs share it. The runs get their `split_id`."""
    sharing, numbers = defaultdict(list), dict[Split, int]()
    for run, split in splits:
        sharing[split].append(run["columns"])
        run["split_id"] = numbers.setdefault(split, len(numbers))
    labels = _split_labels(list(sharing.values()), axes)
    return pd.DataFrame(
        [
            (split_id, label, client, str(name), count)
            for split_id, ((classes, counts), label) in enumerate(zip(sharing, labels, strict=True))
            for client, held in enumerate(counts)
            for name, count in zip(classes, held, strict=True)
        ],
        columns=["split_id", "split", "client", "class", "count"],
    )


def _split_labels(splits: list[list[dict[str, str]]], axes: list[str]) -> list[str]:
    """Name the splits by α and seed, and by whichever other axes it takes to tell them apart."""

    def label(runs: list[dict[str, str]], keys: list[str]) -> str:
        values = {key: {run[key] for run in runs} - {""} for key in keys}
        return ", ".join(f"{key} {min(seen)}" for key, seen in values.items() if len(seen) == 1)

    keys = ["alpha", "seed"]
    for axis in axes:
        before, after = ({label(runs, k) for runs in splits} for k in (keys, [*keys, axis]))
        if len(after) > len(before):
            keys.append(axis)
    return [label(runs, keys) for runs in splits]
