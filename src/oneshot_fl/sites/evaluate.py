"""Scores a model on labelled data, by site and overall."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.data.direct import open_directly
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import name_key, printable
from oneshot_fl.data.parts import composed
from oneshot_fl.data.source import Split
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.combine import combine
from oneshot_fl.sites.evaluation_page import OVERALL, write_page
from oneshot_fl.sites.files import CONTRIBUTIONS, Contribution, kind_of
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.reading import (
    batches,
    carried_range,
    check_images,
    existing,
    were_contributed,
)
from oneshot_fl.sites.receipts import check_outputs, mark_outputs, receipts, sample_digests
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
    thumbnails: np.ndarray | None = None
    rows: np.ndarray | None = None
    """Where the samples stand among a table's rows."""

    def part(self, chosen: np.ndarray) -> "_Data":
        arrays = {k: v[chosen] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays, images=self.images and self.images.part(chosen))

    def through(self, model: Classifier, step: Callable[[np.ndarray], Any], title: str) -> Any:
        """What `step` makes of each sample, in the form that `model` takes it."""
        if not self.images:
            rows = encoded_rows(model, self.path)[2]
            return np.concatenate([step(each) for each in rows])[self.rows]
        with batches(self.images, model.image_size, title) as images:
            return np.concatenate([step(pixels) for pixels, _ in images])

    def seen_by(self, model: Classifier) -> np.ndarray:
        """Whether the model was made from each sample."""
        if model.dataset:
            trained = set(sample_digests(model.dataset["train_images"]))
            return self.through(
                model, lambda batch: [each in trained for each in sample_digests(batch)], "Checking"
            )
        if self.thumbnails is None:
            return np.zeros(len(self.true), bool)
        return were_contributed(model, self.thumbnails)


def evaluate(
    model: Classifier | Path | str,
    data: Paths,
    out: Path | str | None = None,
    *,
    against: Paths = (),
    backbone: str | None = None,
    device: str = "auto",
    force: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """A row per figure, by site and overall. Each path in `data` is a site, or names its sites.

    Samples that a model was made from are left out. `out` gets the table and a page, as `out.csv`
    and `out.html`, and needs `force` to replace files that were edited. `against` has other models
    to compare with. A site's own file stands for the model that `combine` makes of it alone.
    `reading` is as for `contribute`, and `backbone` as for `load_model`.
    """
    outputs = [] if out is None else output_files(Path(out))
    check_outputs("evaluate", *outputs, force=force)
    paths, rivals = existing(data), existing(against)
    if not paths:
        raise UserError("No data was given. Name each site's labelled samples.")
    given = [Path("model") if isinstance(model, Classifier) else Path(model), *rivals]
    if not isinstance(model, Classifier):
        model = load_model(model, backbone=backbone, device=device)
    others = [_rival(path, backbone, device) for path in rivals]
    if any(bool(other.vectors) != bool(model.vectors) for other in others):
        raise UserError("One of these models takes images, and another does not. Leave one out.")
    models = dict(zip(_names(given), [model, *others], strict=True))
    exact = bool(reading.pop("exact_labels", False))
    if exact or len({*map(name_key, model.classes)}) < len(model.classes):
        exact, reading = True, reading | ({} if model.vectors else {"exact_labels": True})

    with ExitStack() as opened:
        parts = [
            _rows(model, path, name, reading)
            if model.vectors
            else _images(model, path, name, reading, opened)
            for path, name in zip(paths, _names(paths), strict=True)
        ]
        parts, notes = _unseen(parts, list(models.values()))
        true, sites = (np.concatenate([vars(p)[key] for p in parts]) for key in ("true", "sites"))
        if OVERALL in sites:
            raise UserError(f"A site is called {OVERALL}, which stands for all sites. Rename it.")
        spelt = model.spellings({*true, *(name for o in others for name in o.classes)}, exact)
        true = np.array([spelt.get(name, name) for name in true], object)
        notes += _lacking(model, set(true))
        for remark in notes:
            note(remark)
        answers = {
            name: Answers(
                each.classes if each is model else [spelt.get(own, own) for own in each.classes],
                np.vstack([part.through(each, each.probabilities, "Labelling") for part in parts]),
                true,
            )
            for name, each in models.items()
        }
    table = pd.DataFrame(_table(answers, sites), columns=COLUMNS).astype({"samples": "Int64"})
    if outputs:
        write_csv(outputs[0], table)
        write_page(outputs[1], table, notes)
        mark_outputs("evaluate", *outputs)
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
    if kind_of(path) not in CONTRIBUTIONS:
        return load_model(path, backbone=backbone, device=device)
    if len((site := Contribution.load(path)).header.classes) == 1:  # it can only say that one
        only = Classifier(site.header.classes, 16, lambda pixels: np.zeros((len(pixels), 1)))
        return replace(only, contributions=[site.digests()])
    with tempfile.TemporaryDirectory() as folder:
        try:
            alone = combine([path], Path(folder, path.name)).path
        except UserError as error:
            raise UserError(f"{path} gives no model to compare with. {error}") from None
        return load_model(alone, backbone=backbone, device=device)


def _own_range(model: Classifier, path: Path, reading: Mapping[str, Any]) -> Mapping[str, Any]:
    """`reading`, with the model's `pixel_range` where none is given and it fits these images."""
    if reading.get("pixel_range") or not any(model.pixel_ranges):
        return reading
    is_deep = True  # the readers refuse many such images that come without a range
    with suppress(UserError), open_directly(path, reading) as (source, _):
        is_deep = source.depth.highest is not None or source.is_range_guessed
    return {**reading, "pixel_range": carried_range(model, is_deep)}


def _images(
    model: Classifier, path: Path, name: str, reading: Mapping[str, Any], opened: ExitStack
) -> _Data:
    source, _ = opened.enter_context(open_directly(path, _own_range(model, path, reading)))
    split = source.test or source.train
    thumbnails = check_images(split, str(path), source.problems)
    for remark in ["Only its test images are used."] * bool(source.test) + source.notes:
        note(f"{name}: {remark}")
    named = split.groups or (source.clients if split is source.train else None)
    sites = [site or name for site in named or [name] * len(split.labels)]
    true = np.array([*map(composed, (*source.classes, *source.unseen))], object)[split.labels]
    return _Data(path, true, np.array(sites, object), split, thumbnails)


def _rows(model: Classifier, path: Path, name: str, reading: Mapping[str, Any]) -> _Data:
    if reading:
        raise UserError(f"This model reads tables as it was trained to. Unset `{min(reading)}`.")
    _, labels, _ = encoded_rows(model, path)
    true = np.array([composed(label) for label in labels if label is not None], object)
    if not len(true):
        raise UserError(f"No row of {path} has a label. Add them, or use `predict`.")
    if lacking := len(labels) - len(true):
        note(f"{name}: {lacking:,} rows have no label, and are left out.")
    rows = np.flatnonzero([label is not None for label in labels])
    return _Data(path, true, np.full(len(true), name, object), rows=rows)


def _unseen(parts: list[_Data], models: list[Classifier]) -> tuple[list[_Data], list[str]]:
    """The samples that none of the models was made from, and notes that name nobody."""
    seen = [np.any([part.seen_by(model) for model in models], axis=0) for part in parts]
    count, total = sum(int(own.sum()) for own in seen), sum(map(len, seen))
    which = "the model" if len(models) == 1 else "a model"
    if count == total:
        raise UserError(
            f"All {total:,} samples are left out, since {which} was made from them. "
            "Give samples that were kept back."
        )
    notes = [f"{count:,} of the {total:,} samples are left out, since {which} was made from them."]
    if not count:
        digests = [site["sha256"] for site in models[0].contributions]
        notes = [
            "This machine has no record of the samples that the model was made from, so any of "
            "them among these are scored too."
        ] * (not (models[0].dataset or receipts(digests)))
    new = [np.flatnonzero(~own) for own in seen]
    return [part.part(own) for part, own in zip(parts, new, strict=True) if len(own)], notes


def _lacking(model: Classifier, present: set[str]) -> Iterator[str]:
    unknown = sorted(present - set(model.classes))
    listed = some_of([*map(printable, unknown)])
    if len(unknown) == len(present):
        raise UserError(
            f"The model knows none of the data's classes ({listed}). Its own are "
            f"{some_of([*map(printable, model.classes)])}. Check the names, or give `--levels`."
        )
    if unknown:
        yield f"The model lacks these classes, so their samples count as mistakes: {listed}."


def _table(answers: Mapping[str, Answers], sites: np.ndarray) -> Iterator[Row]:
    groups = {site: sites == site for site in dict.fromkeys(sites)}
    first = next(iter(answers.values()))
    for site, chosen in (groups | {OVERALL: np.ones(len(sites), bool)}).items():
        for name, own in answers.items():
            compared = [] if own is first else [gain(first.part(chosen), own.part(chosen))]
            for row in (*scores(own.part(chosen)), *compared):
                yield {"model": name, "site": site} | row
