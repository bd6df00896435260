"""The notes under tables and figures: scale, tuning, and missing or flagged runs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.registry import FROM_WEIGHTS
from oneshot_fl.report.appearance import cell_label, method_label, value_label
from oneshot_fl.report.csvfile import AT_CHANCE, DIVERGED, as_text, levels
from oneshot_fl.report.study import CollectedStudy


def scale(studies: Iterable[CollectedStudy]) -> dict[str, list[str]]:
    """The values that the runs took, for each thing that a reader needs to judge their size."""
    records = [record for study in studies for record in study.records]
    noun = "images" if all("image_size" in r["settings"] for r in records) else "samples"
    found = {
        "Dataset": [value_label("dataset", r["columns"]["dataset"]) for r in records],
        f"Training {noun}": [as_text(r.get("train_size")) for r in records],
        f"Test {noun}": [as_text(r.get("test_size")) for r in records],
        "Models": _models(records),
        "Clients": [r["columns"]["clients"] for r in records],
        "Local epochs": [
            as_text(r["settings"].get("epochs")) for r in records if r["columns"]["clients"]
        ],
        "Seeds": [r["columns"]["seed"] for r in records],
        "Hardware": [device for r in records for device in r.get("devices") or []],
    }
    return {name: levels(values) for name, values in found.items()}


def _models(records: list[dict[str, Any]]) -> list[str]:
    """A narrowed model says so, or it would pass for the full one."""
    full, widths = as_text(DEFAULTS["width"]), defaultdict(list)
    for record in records:
        model = record["columns"]["model"]
        if model in ("", FROM_WEIGHTS):  # as for a head, the backbone is the model
            model = record["columns"]["weights"]
        if model != "random":  # a head on vectors has none
            widths[value_label("model", model)].append(
                as_text(record["settings"].get("width", full))
            )
    return [
        model if set(seen) == {full} else f"{model} at width {' or '.join(levels(seen))}"
        for model, seen in widths.items()
    ]


def _sizes(found: dict[str, list[str]]) -> list[str]:
    names = ("Training images", "Training samples", "Clients", "Local epochs")
    sizes = [counted("/".join(found[name]), name.lower()) for name in names if found.get(name)]
    return [*filter(None, ["/".join(found["Models"]), *sizes])]


def scale_note(studies: Iterable[CollectedStudy]) -> str:
    """One line, such as `Digits, ResNet-18, 1437 training images, 5 clients, ..., 3 seeds.`"""
    found = scale(studies)
    parts = ["/".join(found["Dataset"]), *_sizes(found), counted(len(found["Seeds"]), "seeds")]
    return ", ".join(parts) + "." if found["Dataset"] else "No runs."


def scope(studies: Iterable[CollectedStudy], *, averaged: bool = True) -> str:
    """How a caption ends, as in `on Digits (CNN, 5 clients), as mean ± deviation over 3 seeds`."""
    found = scale(studies)
    spread = "as mean ± standard deviation over" if averaged and found["Seeds"][1:] else "with"
    data = f"on {listed(found['Dataset'])} ({', '.join(_sizes(found))})"
    return f"{data}, {spread} {counted(len(found['Seeds']), 'seeds')}"


def figure_notes(studies: Collection[CollectedStudy]) -> list[str]:
    """The small print: the scale, what the error bars are, and the runs to beware of."""
    several = any(study.runs["seed"].nunique() > 1 for study in studies)
    spread = ["Means over seeds, ± one standard deviation."] if several else []
    return [scale_note(studies), *spread, *caveats(studies, named=0)]


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def data_notes(studies: Iterable[CollectedStudy]) -> list[str]:
    """What looks wrong with a dataset, and what was done to it, such as a test split made."""
    notes = []
    for study in studies:
        notes += [(each["name"], each.get("warnings")) for each in study.inputs["datasets"]]
        notes += [(run["columns"]["dataset"], run.get("data_notes")) for run in study.records]
    return levels(f"{dataset}: {note}" for dataset, own in notes for note in own or ())


def warnings(studies: Iterable[CollectedStudy]) -> list[str]:
    records = (record for study in studies for record in study.records)
    return levels(warning for record in records for warning in record.get("warnings") or ())


def missing_notes(studies: Iterable[CollectedStudy]) -> list[str]:
    """One sentence for each reason that runs are missing."""
    records = [record for study in studies for record in study.records]
    reasons = Counter(record["missing"] for record in records if record["missing"])
    return [
        f"Missing, {count} of {counted(len(records), 'runs')}: {reason.rstrip('.')}."
        for reason, count in reasons.items()
    ]


def flag_notes(studies: Iterable[CollectedStudy], named: int) -> list[str]:
    """A sentence for each flag that some run has, which names the first few."""
    runs = [(study, record) for study in studies for record in study.records]
    several, notes = len({study.name for study, _ in runs}) > 1, []
    for flag, fate in ((DIVERGED, "left out of"), (AT_CHANCE, "kept in")):
        if found := [run for run in runs if run[1].get("run_flag") == flag]:
            names = [_flagged(*run, with_study=several) for run in found[:named]]
            names += ["see run_flag in metrics.csv"] * (len(found) > named)
            share = f"{len(found)} of {counted(len(runs), 'runs')}"
            notes.append(f"{flag.capitalize()}, {share}, {fate} the means: {'; '.join(names)}.")
    if any(not run["missing"] and "run_flag" not in run for _, run in runs):
        notes.append("Collected before runs were checked for divergence. The workflow checks them.")
    return notes


def _flagged(study: CollectedStudy, record: dict[str, Any], *, with_study: bool) -> str:
    columns = record["columns"]
    cell = {axis: columns[axis] for axis in (*study.factors[:-1], "seed")}
    method = method_label(columns["method"]) + f" in {study.name}" * with_study
    return f"{method}, {cell_label(cell)} ({record['flag_reason']})"


def caveats(studies: Iterable[CollectedStudy], named: int = 3) -> list[str]:
    """What must be said wherever their accuracies are shown."""
    studies = list(studies)
    return [*flag_notes(studies, named), *missing_notes(studies)]


def table_notes(study: CollectedStudy) -> list[str]:
    return [*tuning_notes(study), *data_notes([study]), *caveats([study])]


def counted(count: int | str, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if str(count) == '1' else plural}"


def candidate_counts(study: CollectedStudy) -> dict[str, list[int]]:
    """For each method, the numbers of candidates that its cells have."""
    counts = defaultdict(set)
    for record in study.records:
        counts[record["columns"]["method"]].add(record.get("candidates", 1))
    return {method: sorted(own) for method, own in counts.items()}


def tuning_notes(study: CollectedStudy) -> list[str]:
    """How many candidates each method had."""
    if not study.tuned:
        return []
    by_count = defaultdict(list)
    for method, counts in candidate_counts(study).items():
        by_count[" or ".join(map(str, counts))].append(method_label(method))
    each = [f"{count} for {', '.join(names)}" for count, names in by_count.items()]
    if len(by_count) == 1:
        each = [f"{count} for every method" for count in by_count]
    start = "The methods were tuned unequally." if is_unequal(study) else ""
    return [f"{start} Candidates, chosen per seed on hold-out data: {'; '.join(each)}.".strip()]


def is_unequal(study: CollectedStudy) -> bool:
    """Whether a method had fewer candidates than another, and something left to tune.

    One without settings of its own has only the shared ones, so it is held against its like.
    """
    keys = {key for record in study.records for key in record["settings"]}
    tunable = {key.partition(".")[0] for key in keys if "." in key}
    counts = {m: own for m, own in candidate_counts(study).items() if study.methods[m].competes}
    return any(
        min(counts[one]) < min(counts[other]) or max(counts[one]) < max(counts[other])
        for one in counts
        for other in counts
        if one in tunable or other not in tunable
    )


def tuning_warnings(studies: Iterable[CollectedStudy]) -> list[str]:
    return [f"{study.name}: {tuning_notes(study)[0]}" for study in studies if is_unequal(study)]
