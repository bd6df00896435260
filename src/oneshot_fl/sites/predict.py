"""Labels for new images, rows or texts."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.kinds import KINDS
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.receipts import check_outputs, mark_outputs
from oneshot_fl.sites.samples import Paths, existing, names

COLUMNS = ["path", "label", "confidence"]


def predict(
    model: Classifier | Path | str,
    paths: Paths,
    out: Path | str | None = None,
    *,
    force: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """A row per sample: `path`, `label`, `confidence`, any `true_label`, and `seen`.

    `seen` marks those that the model was made from, as `evaluate` knows them.
    A model takes what it was made from: images, whose folders name the true labels, or tables.
    `out` gets the first three columns, as CSV, and needs `force` to replace a file that was edited.
    `reading` is as for `contribute`. `pixel_range`, `label`, `text` and `missing` are the model's
    own unless they are given.
    """
    outputs = [] if out is None else [Path(out)]
    check_outputs("predict", *outputs, force=force)
    if not (given := existing(paths)):
        raise UserError("No file was given to label.")
    model = model if isinstance(model, Classifier) else load_model(model)
    parts = KINDS[model.noun].to_label(given, reading, model)
    seen = np.concatenate([part.seen_by(model, reading) for part in parts])
    probabilities = np.vstack([part.probabilities(model) for part in parts])
    true = np.concatenate([part.labels for part in parts])
    spelt = model.spellings(true, bool(reading.get("exact_labels"))) | {"": None}
    columns = {
        "path": np.concatenate([part.places for part in parts]),
        "label": names(model.classes)[probabilities.argmax(axis=1)],
        "confidence": probabilities.max(axis=1).round(6),
        "true_label": [spelt.get(name, name) for name in true],
        "seen": seen,
    }
    frame = pd.DataFrame(columns)
    for file in outputs:
        write_csv(file, frame[COLUMNS])
        mark_outputs("predict", file)
    return frame


def describe_accuracy(frame: pd.DataFrame, noun: str) -> str:
    if seen := frame["seen"].sum():
        rest = frame[~frame["seen"]]
        more = (
            "there is no accuracy."
            if rest.empty
            else f"they are not scored.\n{describe_accuracy(rest, noun)}"
        )
        return f"The model was made from {seen:,} of these {noun}s, so {more}"
    labelled = frame.dropna(subset="true_label")
    lack = "whose folder is not one of the model's classes" if noun == "image" else "with no label"
    if labelled.empty:
        return f"There are only {noun}s {lack}, so no accuracy."
    right = labelled["label"] == labelled["true_label"]
    balanced = right.groupby(labelled["true_label"]).mean().mean()
    text = f"Accuracy: {right.mean():.2%} on {len(labelled):,} {noun}s ({balanced:.2%} balanced)."
    if others := list(frame["path"][frame["true_label"].isna()]):
        where = sorted({str(Path(path).parent) for path in others}) if noun == "image" else others
        text += f"\nThat leaves out {len(others):,} {noun}s {lack}: {some_of(where)}."
    return text
