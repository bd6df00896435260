"""Scores a model on labelled data, by site and overall."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.data.direct import open_directly
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import printable
from oneshot_fl.data.parts import composed
from oneshot_fl.data.source import Split
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.combine import combine
from oneshot_fl.sites.evaluation_page import OVERALL, PAGE_START, write_page
from oneshot_fl.sites.files import CONTRIBUTIONS, Contribution, check_output, has_kind, starts_with
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.reading import batches, check_images, data_digest, existing
from oneshot_fl.sites.rows import encoded_rows
from oneshot_fl.sites.scoring import Answers, Row, gain, scores

COLUMNS = ["model", "site", "metric", "class", "predicted", "bin"]
COLUMNS += ["value", "low", "high", "samples"]
Paths = Iterable[Path | str] | Path | str


@dataclass(frozen=True)
class _Data:
    """The labelled samples of one path."""

    path: Path
    true: np.ndarray
    sites: np.ndarray
    images: Split | None = None
    digest: str | None = None

    def probabilities(self, model: Classifier) -> np.ndarray:
        if not self.images:
            _, true, rows = encoded_rows(model, self.path)
            return np.vstack([model.probabilities(each) for each in rows])[pd.notna(true)]
        with batches(self.images, model.image_size, "Labelling") as images:
            return np.vstack([model.probabilities(pixels) for pixels, _ in images])


def evaluate(
    model: Classifier | Path | str,
    data: Paths,
    out: Path | str | None = None,
    *,
    against: Paths = (),
    backbone: str | None = None,
    device: str = "auto",
    **reading: Any,
) -> pd.DataFrame:
    """A row per figure, by site and overall. Each path in `data` is a site, or names its sites.

    `out` gets the table and a page, as `out.csv` and `out.html`. `against` has other models to
    compare with. A site's own file stands for the model that `combine` makes of it alone.
    `reading` is as for `contribute`, and `backbone` as for `load_model`.
    """
    outputs = [] if out is None else output_files(Path(out))
    for file, start in zip(outputs, (",".join(COLUMNS) + "\n", PAGE_START), strict=False):
        check_output(file, starts_with(file, start.encode()))
    paths, rivals = existing(data), existing(against)
    if not paths:
        raise UserError("No data was given. Name each site's labelled samples.")
    given = [Path("model") if isinstance(model, Classifier) else Path(model), *rivals]
    if not isinstance(model, Classifier):
        model = load_model(model, backbone=backbone, device=device)
    others = [_rival(path, backbone, device) for path in rivals]
    if any(bool(other.vectors) != bool(model.vectors) for other in others):
        raise UserError("One of these models takes images, and another does not. Leave one out.")
    models, notes = dict(zip(_names(given), [model, *others], strict=True)), list[str]()

    with ExitStack() as opened:
        parts = [
            _rows(model, path, name, reading, notes)
            if model.vectors
            else _images(path, name, reading, opened, notes)
            for path, name in zip(paths, _names(paths), strict=True)
        ]
        true, sites = (np.concatenate([vars(p)[key] for p in parts]) for key in ("true", "sites"))
        if OVERALL in sites:
            raise UserError(f"A site is called {OVERALL}, which stands for all sites. Rename it.")
        notes += _warnings(model, parts, set(true))
        for remark in notes:
            note(remark)
        answers = {
            name: Answers(
                [*map(composed, each.classes)],
                np.vstack([part.probabilities(each) for part in parts]),
                true,
            )
            for name, each in models.items()
        }
    table = pd.DataFrame(_table(answers, sites), columns=COLUMNS).astype({"samples": "Int64"})
    if outputs:
        write_csv(outputs[0], table)
        write_page(outputs[1], table, notes)
    return table


def output_files(out: Path) -> list[Path]:
    out = out / "evaluation" if out.name in ("", "..") else out
    stem = out.stem if out.suffix.lower() in (".csv", ".html") else out.name
    return [out.with_name(f"{stem}{suffix}") for suffix in (".csv", ".html")]


def _names(paths: list[Path]) -> list[str]:
    """As few of their last parts as tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100
    if twice := [path for path, own in zip(paths, parts, strict=True) if parts.count(own) > 1]:
        raise UserError(f"{twice[0]} is given twice. Give it once.")
    depth = next(n for n in range(1, 999) if len({own[-n:] for own in parts}) == len(parts))
    return [composed(str(Path(*own[-depth:]))) for own in parts]


def _rival(path: Path, backbone: str | None, device: str) -> Classifier:
    if not has_kind(path, CONTRIBUTIONS):
        return load_model(path, backbone=backbone, device=device)
    if len(classes := Contribution.load(path).header.classes) == 1:  # it can only say that one
        return Classifier(classes, 16, lambda pixels: np.zeros((len(pixels), 1)))
    with tempfile.TemporaryDirectory() as folder:
        alone = combine([path], Path(folder, path.name)).path
        return load_model(alone, backbone=backbone, device=device)


def _images(
    path: Path, name: str, reading: Mapping[str, Any], opened: ExitStack, notes: list[str]
) -> _Data:
    source, _ = opened.enter_context(open_directly(path, reading))
    split = source.test or source.train
    thumbnails = check_images(split, str(path), source.problems)
    notes += [f"{name}: only its test images are used."] * bool(source.test)
    notes += [f"{name}: {remark}" for remark in source.notes]
    named = split.groups or (source.clients if split is source.train else None)
    sites = [site or name for site in named or [name] * len(split.labels)]
    true = np.array([*map(composed, (*source.classes, *source.unseen))], object)[split.labels]
    return _Data(path, true, np.array(sites, object), split, data_digest(thumbnails))


def _rows(
    model: Classifier, path: Path, name: str, reading: Mapping[str, Any], notes: list[str]
) -> _Data:
    if reading:
        raise UserError(f"This model reads tables as it was trained to. Unset `{min(reading)}`.")
    _, labels, _ = encoded_rows(model, path)
    true = np.array([composed(label) for label in labels if label is not None], object)
    if not len(true):
        raise UserError(f"No row of {path} has a label. Add them, or use `predict`.")
    if lacking := len(labels) - len(true):
        notes.append(f"{name}: {lacking:,} rows have no label, and are left out.")
    return _Data(path, true, np.full(len(true), name, object))


def _warnings(model: Classifier, parts: list[_Data], present: set[str]) -> Iterator[str]:
    unknown = sorted(present - {*map(composed, model.classes)})
    listed = some_of([*map(printable, unknown)])
    if len(unknown) == len(present):
        raise UserError(
            f"The model knows none of the data's classes ({listed}). Its own are "
            f"{some_of([*map(printable, model.classes)])}. Check the names, or give `--levels`."
        )
    if unknown:
        yield f"The model lacks these classes, so their samples count as mistakes: {listed}."
    sent = {site["data_digest"]: site["name"] for site in model.contributions}
    for part in (part for part in parts if part.digest and part.digest in sent):
        yield (
            f"Warning: {composed(str(part.path))} has the very images of {sent[part.digest]}, "
            "which the model was made from. Its figures are too good. Use images kept back."
        )


def _table(answers: Mapping[str, Answers], sites: np.ndarray) -> Iterator[Row]:
    groups = {site: sites == site for site in dict.fromkeys(sites)}
    first = next(iter(answers.values()))
    for site, chosen in (groups | {OVERALL: np.ones(len(sites), bool)}).items():
        for name, own in answers.items():
            compared = [] if own is first else [gain(first.part(chosen), own.part(chosen))]
            for row in (*scores(own.part(chosen)), *compared):
                yield {"model": name, "site": site} | row
