"""Scores a model on labelled data, by site and overall."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import name_key, printable
from oneshot_fl.data.parts import composed
from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import write_csv
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.combine import combine
from oneshot_fl.sites.evaluation_page import OVERALL, write_page
from oneshot_fl.sites.files import CONTRIBUTIONS, Contribution, kind_of
from oneshot_fl.sites.kinds import KINDS
from oneshot_fl.sites.loading import load_model
from oneshot_fl.sites.receipts import (
    check_outputs,
    mark_outputs,
    receipts,
)
from oneshot_fl.sites.samples import Paths, existing
from oneshot_fl.sites.scoring import Answers, Row, gain, scores

COLUMNS = ["model", "site", "metric", "class", "predicted", "bin"]
COLUMNS += ["value", "low", "high", "samples"]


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
    others = [_rival(path, model, backbone, device) for path in rivals]
    if other := next((other for other in others if other.noun != model.noun), None):
        raise UserError(f"One model takes {model.noun}s, and another {other.noun}s. Leave one out.")
    models = dict(zip(_names(given), [model, *others], strict=True))
    has_lookalikes = len({*map(name_key, model.classes)}) < len(model.classes)
    if exact := bool(reading.pop("exact_labels", False)) or has_lookalikes:
        reading["exact_labels"] = True

    with ExitStack() as opened:
        read, seen = [], []
        for path, name in zip(paths, _names(paths), strict=True):
            part = KINDS[model.noun].to_score(path, reading, model, opened)
            read.append(replace(part, groups=part.sites(name)))
            seen.append(np.any([part.seen_by(each, reading) for each in models.values()], axis=0))
        notes = _about_seen(np.concatenate(seen), model, bool(others))
        parts = [part.part(~own) for part, own in zip(read, seen, strict=True) if not own.all()]
        true = np.concatenate([part.labels for part in parts])
        sites = np.concatenate([part.groups for part in parts])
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
                np.vstack([part.probabilities(each) for part in parts]),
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


def _rival(path: Path, like: Classifier, backbone: str | None, device: str) -> Classifier:
    if kind_of(path) not in CONTRIBUTIONS:
        return load_model(path, backbone=backbone, device=device)
    if len((site := Contribution.load(path)).header.classes) == 1:  # it can only say that one
        only = replace(like, classes=site.header.classes, scores=lambda x: np.zeros((len(x), 1)))
        return replace(only, dataset=None, contributions=[site.digests()])
    with tempfile.TemporaryDirectory() as folder:
        try:
            alone = combine([path], Path(folder, path.name)).path
        except UserError as error:
            raise UserError(f"{path} gives no model to compare with. {error}") from None
        return load_model(alone, backbone=backbone, device=device)


def _about_seen(seen: np.ndarray, model: Classifier, has_rivals: bool) -> list[str]:
    """Notes that name nobody."""
    why = f"samples are left out, since {'a' if has_rivals else 'the'} model was made from them."
    if seen.all():
        raise UserError(f"All {len(seen):,} {why} Give samples that were kept back.")
    if seen.any():
        return [f"{seen.sum():,} of the {len(seen):,} {why}"]
    return [
        "This machine has no record of the samples that the model was made from, so any of them "
        "among these are scored too."
    ] * (not (model.dataset or receipts(site["sha256"] for site in model.contributions)))


def _lacking(model: Classifier, present: set[str]) -> Iterator[str]:
    unknown = sorted(present - set(model.classes))
    listed = some_of([*map(printable, unknown)])
    if len(unknown) == len(present):
        raise UserError(
            f"The model knows none of the data's classes ({listed}). Its own are "
            f"{some_of([*map(printable, model.classes)])}. Check them, `--levels` or `--label`."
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
