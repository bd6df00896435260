"""Labels for new images."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from oneshot_fl.config.base import checked_section
from oneshot_fl.config.reading import PixelRange, ReadOptions
from oneshot_fl.data.decode import file_split
from oneshot_fl.data.depth import check_depth, depth_of_files
from oneshot_fl.data.direct import NAME, speaking_of_flags
from oneshot_fl.data.entries import without_sidecars
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.parts import composed, role_of
from oneshot_fl.data.trees import Folder
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.reading import (
    batches,
    carried_range,
    check_images,
    existing,
    were_contributed,
)
from oneshot_fl.sites.receipts import check_outputs, mark_outputs
from oneshot_fl.sites.rows import label_rows

COLUMNS = ["path", "label", "confidence"]


def predict(
    model: Classifier | Path | str,
    paths: Iterable[Path | str] | Path | str,
    out: Path | str | None = None,
    *,
    pixel_range: PixelRange = None,
    exact_labels: bool = False,
    force: bool = False,
) -> pd.DataFrame:
    """A row per image: `path`, `label`, `confidence`, and the `true_label` that its folder names.

    `out` gets the first three, as CSV, and needs `force` to replace a file that was edited.
    `pixel_range` is the model's own unless it is given. A model of a table or of vectors takes
    such files, and gives a row for each of theirs.
    """
    outputs = [] if out is None else [Path(out)]
    check_outputs("predict", *outputs, force=force)
    given = existing(paths)
    model = model if isinstance(model, Classifier) else load_model(model)
    if model.vectors:
        frame = label_rows(model, given)
        spelt = model.spellings(frame["true_label"].dropna(), exact_labels)
        frame["true_label"] = [spelt.get(name, name) for name in frame["true_label"]]
    else:
        frame = _label_images(model, given, pixel_range, exact_labels)
    for file in outputs:
        write_csv(file, frame[COLUMNS])
        mark_outputs("predict", file)
    return frame


def _label_images(
    model: Classifier, paths: list[Path], pixel_range: PixelRange, exact: bool
) -> pd.DataFrame:
    files = _image_files(paths)
    here, limits = Folder(Path()), checked_section(ReadOptions, pixel_range=pixel_range).pixel_range
    depth = depth_of_files(here, list(files))
    limits = limits or carried_range(model, is_deep=depth.highest is not None)
    with speaking_of_flags():
        for remark in check_depth(NAME, "these files", depth, limits):
            note(remark)
    split = file_split(here, list(files), [0] * len(files), limits)
    if sent := were_contributed(model, check_images(split, "These images", [])).sum():
        note(
            f"The model was made from {sent:,} of these images. `evaluate` scores it without them."
        )
    with batches(split, model.image_size, "Labelling") as images:
        labels, confidences = model.labelled(pixels for pixels, _ in images)
    known = model.spellings((name for folders in files.values() for name in folders), exact)
    rows = {
        "path": [os.fsencode(file).decode(errors="backslashreplace") for file in files],
        "label": labels,
        "confidence": confidences,
        "true_label": [
            next((known[name] for name in folders if name in known), None)
            for folders in files.values()
        ],
    }
    return pd.DataFrame(rows)


def _image_files(given: list[Path]) -> dict[str, list[str]]:
    """Each file once, with the folders that may name its class, the likeliest first."""
    files: dict[str, list[str]] = {}
    for path in given:
        if not path.is_dir():
            files.setdefault(str(path), [composed(path.absolute().parent.name)])
            continue
        found, own = list(Folder(path).walk("")), Path(os.path.abspath(path)).name  # noqa: PTH100
        images = without_sidecars(found)
        if skipped := sorted(set(found) - set(images)):
            note(f"Skipped, as they are not images: {some_of(skipped)}")
        for file in images:
            folders = file.split("/")[:-1]
            if len(folders) > 1 and role_of(folders[0]):  # `train` may be a class as well
                folders = folders[1:] + folders[:1]
            files.setdefault(str(path / file), [composed(name) for name in (*folders, own)])
    if not files:
        raise UserError(f"There is no image in {some_of([*map(str, given)])}. Check the paths.")
    return files


def describe_accuracy(frame: pd.DataFrame) -> str:
    labelled = frame.dropna(subset="true_label")
    if labelled.empty:
        return "No image is in a folder named after one of the model's classes, so no accuracy."
    right = labelled["label"] == labelled["true_label"]
    balanced = right.groupby(labelled["true_label"]).mean().mean()
    text = f"Accuracy: {right.mean():.2%} on {len(labelled):,} images ({balanced:.2%} balanced)."
    if others := sorted({str(Path(p).parent) for p in frame["path"][frame["true_label"].isna()]}):
        text += (
            f"\nThat leaves out {len(frame) - len(labelled):,} images whose folder is not one of "
            f"the model's classes: {some_of(others)}."
        )
    return text
