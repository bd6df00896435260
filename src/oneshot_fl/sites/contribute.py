"""A site's side: its samples into the one file that it sends."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.config.base import checked_section
from oneshot_fl.config.heads import FeatureSettings
from oneshot_fl.config.settings import TrainingSettings
from oneshot_fl.config.weights import is_transformers_model
from oneshot_fl.data.messages import Progress, note
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import from_system, noised
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.sites.disclosure import UndecidedError, spent
from oneshot_fl.sites.files import Contribution, Header, Privacy
from oneshot_fl.sites.kinds import KINDS, kind_at
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.receipts import Members, Receipt, place_of, receipts, start_receipts
from oneshot_fl.sites.samples import SampleSet, existing, names, read_options
from oneshot_fl.sites.selection import without_small
from oneshot_fl.sites.setup import Extractor, start_device
from oneshot_fl.sites.site_model import train_site_model
from oneshot_fl.store.files import atomic_path, check_output, file_digest

_FOR_THE_MODEL = {"label", "text", "missing"}  # it reads new samples by these


def contribute(
    data: Path | str,
    out: Path | str,
    *,
    kind: str = "statistics",
    backbone: str | None = None,
    model: str | None = None,
    image_size: int | None = None,
    max_tokens: int | None = None,
    depths: int = 1,
    quadrants: bool = False,
    flips: bool = False,
    random_features: int = 0,
    epochs: int = 10,
    lr: float = 0.0025,
    device: str = "auto",
    min_class_size: int | None = None,
    exact: bool = False,
    epsilon: float | None = None,
    delta: float | None = None,
    classes: Iterable[str] | Path | str | None = None,
    ranges: Mapping[str, Sequence[Any]] | Path | str | None = None,
    force: bool = False,
    **reading: Any,
) -> Contribution:
    """Write the statistics of a site's images, rows or texts, or a model trained on its images.

    It writes nothing without `exact` or `epsilon`. An exact file lets anyone test whether a sample
    is among the site's, and leaves out classes and categories of under `min_class_size` samples, or
    five. With `epsilon`, the file is differentially private. It then needs the `classes` that the
    sites agreed on and, for a table, the `ranges` of its columns, each as values or a file. `model`
    is the ResNet that `backbone` fits, where its name does not tell. `reading` takes the settings
    of an entry under `datasets`: `label` makes `data` a table, and `text` a table of texts. `force`
    replaces a file that could not be made again.
    """
    given, (data,), out = dict(locals()), existing(data), Path(out)
    options = Options.of(given, bool(reading.get("exact_labels")))
    training = checked_section(TrainingSettings, epochs=epochs, lr=lr, augment="none")
    sample_kind, privacy = kind_at(data, reading), options.privacy
    _check_options(sample_kind, options, given)
    if not (exact or privacy):
        with ExitStack() as opened:
            samples = sample_kind.to_contribute(data, reading, options, opened)
        raise UndecidedError(data, out, kind, reading, samples.noun, samples.labels)
    start_receipts()
    earlier, place = receipts(), place_of(data, reading)
    replaced = _replaced(out, place, earlier, force)

    with ExitStack() as opened:
        samples = sample_kind.to_contribute(data, reading, options, opened)
        if not privacy:
            labels = without_small(samples.labels, options.min_class_size, samples.noun)
            samples = replace(samples, labels=names(labels))
        if not len(samples := samples.part(samples.labels != "")):
            raise UserError(f"{data} has no labelled {samples.noun}s for training.")
        members = samples.members()
        by_columns = cache(lambda columns: samples.digests(dict(columns)))
        digests = {old.sha256: by_columns(tuple(old.members.columns.items())) for old in earlier}
        check_output(
            out, force=not replaced or replaced.members.digests <= {*digests[replaced.sha256]}
        )
        if privacy and privacy.delta * len(samples) >= 1:
            note(f"Warning: δ should be well below 1 / {len(samples):,} samples. Lower `--delta`.")

        listed = options.classes if privacy and options.classes else sorted(set(samples.labels))
        numbers = np.searchsorted(names(listed), samples.labels)
        summed, extractor = samples.extractor(options)
        if kind == "model":
            pixels, groups = samples.inputs(extractor.form), samples.groups.tolist()
            arrays, held_out = train_site_model(
                pixels, numbers, groups, extractor, training, start_device(device)
            )
        else:
            arrays, held_out = _statistics(summed, listed, extractor, privacy), None

    own: dict[str, float] = {"epochs": epochs, "lr": lr} if kind == "model" else {}
    own |= {"min_class_size": options.min_class_size} if options.min_class_size > 1 else {}
    own |= {"exact_labels": 1} if options.exact_labels else {}
    origin = next((old.origin for old in earlier if old.data == place), secrets.token_hex(16))
    header: dict[str, Any] = {
        "kind": kind,
        "classes": listed,
        "recipe": extractor.recipe,
        "options": own,
    }
    header |= {"origin": origin, "pixel_range": reading.get("pixel_range"), "privacy": privacy}
    header |= {
        "reading": read_options(reading).model_dump(include=_FOR_THE_MODEL, exclude_none=True)
        or None
    }
    if not privacy:
        repeats = [
            old.sha256
            for old in earlier
            if old.is_repeated_in(digests[old.sha256], place)
            # `data_digest` covers exact files of the very same samples, so a rerun changes no byte.
            and (old.epsilon or old.members.digests != members.digests)
        ]
        header |= {"counts": np.bincount(numbers).tolist(), "held_out": held_out}
        header |= {"data_digest": samples.data_digest(members.columns), "repeats": repeats or None}
    contribution = Contribution(out, Header.model_validate(header), arrays)
    receipt = _save_with_receipt(contribution, place, members)
    sharing = []
    for old in (old for old in earlier if old.sha256 != receipt.sha256):
        if shared := old.shared(digests[old.sha256], place):
            sharing.append((old, [each in shared for each in digests[old.sha256]]))
    for remark in spent(receipt, sharing, samples.noun):
        note(remark)
    return contribution


def _check_options(kind: type[SampleSet], options: Options, given: dict[str, Any]) -> None:
    usual = signature(contribute).parameters
    for key in sorted({key for each in KINDS.values() for key in each.options} - kind.options):
        if given[key] != usual[key].default:
            raise UserError(f"`--{key.replace('_', '-')}` is not for {kind.noun}s. Leave it out.")
    if options.kind == "model" and (
        options.features != FeatureSettings.pick({})
        or (options.backbone and is_transformers_model(options.backbone))
    ):
        raise UserError(
            "A trained model takes a ResNet, and none of the options for features. "
            "Leave those out, or contribute statistics."
        )


def _save_with_receipt(site: Contribution, place: str, members: Members) -> Receipt:
    """The file appears last, so that it is never without its receipt."""
    origin, privacy = site.header.origin, site.header.privacy
    assert origin
    epsilon, delta = (privacy.epsilon, privacy.delta) if privacy else (None, None)
    with atomic_path(site.path) as temporary:
        replace(site, path=temporary).save()
        file = str(site.path.absolute())
        receipt = Receipt(file_digest(temporary), file, place, origin, epsilon, delta, members)
        receipt.save()
    return receipt


def _replaced(out: Path, place: str, earlier: list[Receipt], force: bool) -> Receipt | None:
    """The receipt of `out`, if it is an exact file of the same data. Noise cannot be made again."""
    own = None
    if not force and os.access(out, os.R_OK) and out.is_file():
        remade = {old.sha256: old for old in earlier if old.data == place and not old.epsilon}
        own = remade.get(file_digest(out))
    check_output(out, force=force or bool(own))
    return own


def _statistics(
    samples: SampleSet, classes: list[str], extractor: Extractor, privacy: Privacy | None
) -> dict[str, np.ndarray]:
    features = (
        (extractor.features(one.inputs(extractor.form)), names(classes).searchsorted(one.labels))
        for one in samples.batches("Summing")
    )
    total = Statistics.of(features, len(classes))
    if not privacy:
        return {"sums": total.sums, "triangle": total.triangle}
    with Progress("Adding noise", sum(each.size for each in vars(total).values())) as progress:
        return vars(noised(total, privacy.deviation, from_system(progress.advance)))
