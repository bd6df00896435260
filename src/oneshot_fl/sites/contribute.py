"""A site's side: its images into the one file that it sends."""

import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from oneshot_fl.config.base import Integer, Section, checked_section
from oneshot_fl.config.heads import (
    DEFAULT_BACKBONE,
    RESNET_IMAGE_SIZE,
    FeatureSettings,
    PrivacySettings,
)
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import DataSettings, ModelSettings, TrainingSettings
from oneshot_fl.config.weights import is_transformers_model, named_resnet
from oneshot_fl.data.direct import open_directly
from oneshot_fl.data.messages import note, progress
from oneshot_fl.data.prepare import refuse_problems
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.summary import dark_warnings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.privacy import SENSITIVITY, from_system, noise_deviation, noised
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.models.architectures import ARCHITECTURES
from oneshot_fl.models.backbones import Backbone, describe_backbone
from oneshot_fl.sites.class_list import agreed_classes
from oneshot_fl.sites.disclosure import UndecidedError, spent
from oneshot_fl.sites.files import CONTRIBUTIONS, Contribution, Header, Privacy
from oneshot_fl.sites.reading import batches, check_images, data_digest, features_of
from oneshot_fl.sites.receipts import (
    Receipt,
    receipts,
    remember_backbone,
    sample_digests,
    start_receipts,
)
from oneshot_fl.sites.selection import FEW_IMAGES, Labels, class_names, per_sample, without_small
from oneshot_fl.sites.setup import fetch_backbone, start_device
from oneshot_fl.sites.site_model import train_site_model
from oneshot_fl.store.files import atomic_path, check_output, file_digest

_EMPTY = ["It has no training images."]


class _Smallest(Section):
    min_class_size: Integer = Field(ge=1)


def contribute(
    data: Path | str,
    out: Path | str,
    *,
    kind: str = "statistics",
    backbone: str = DEFAULT_BACKBONE,
    model: str | None = None,
    image_size: int | None = None,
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
    force: bool = False,
    **reading: Any,
) -> Contribution:
    """Write the statistics of a site's images or, with `kind="model"`, a model trained on them.

    It writes nothing without `exact` or `epsilon`. An exact file lets anyone test whether an image
    is among the site's, and leaves out classes of under `min_class_size` images, or five. With
    `epsilon`, the file is differentially private, and needs the `classes` that the sites agreed
    on, as names or a file. `model` is the ResNet that `backbone` fits, where its name does not
    tell. `reading` takes the settings of an entry under `datasets`, such as `levels`, `columns` or
    `pixel_range`. `force` replaces a file that could not be made again.
    """
    data, out, backbone = Path(data).expanduser(), Path(out), str(backbone)
    options = {"depths": depths, "flips": flips, "random_features": random_features}
    features = checked_section(FeatureSettings, **options, quadrants=quadrants and depths > 1)
    training = checked_section(TrainingSettings, epochs=epochs, lr=lr, augment="none")
    shape = checked_section(ModelSettings, model=model or named_resnet(backbone) or "resnet18")
    size = checked_section(DataSettings, image_size=image_size).image_size
    if min_class_size is None:
        min_class_size = FEW_IMAGES if epsilon is None else 1
    fewest = checked_section(_Smallest, min_class_size=min_class_size).min_class_size
    if exact and epsilon is not None:
        raise UserError("`--exact` adds no noise, and `--epsilon` does. Give one of them.")
    privacy = _privacy(epsilon, delta, kind, fewest, classes)
    _check_kind(kind, backbone, features, shape)
    if not (exact or privacy):
        with open_directly(data, reading) as (source, _):
            refuse_problems(
                str(data), source.problems + _EMPTY * (not len(source.train.labels)), []
            )
        raise UndecidedError(data, out, kind, np.bincount(source.train.labels))
    exact_labels = bool(reading.get("exact_labels"))
    agreed = None if classes is None else agreed_classes(classes, exact_labels)
    start_receipts()
    earlier, place = receipts(), _place(data, reading)
    replaced = _replaced(out, place, earlier, force)
    where = start_device(device)

    # Which spellings are joined, and whether -1 is a class, would depend on the other images.
    with open_directly(data, reading | ({"exact_labels": True} if privacy else {})) as opened:
        source, format = opened
        labels = class_names(source, agreed, exact_labels)
        if privacy and agreed:
            labels = per_sample(labels, source, format, data, reading, agreed)
        thumbnails = check_images(source.train, str(data), source.problems)
        _describe(source, data, thumbnails)
        labels = labels if privacy else without_small(labels, fewest)
        names = agreed if privacy and agreed else sorted(set(filter(None, labels)))
        split, kept = _kept(source.train, labels, names)
        refuse_problems(str(data), _EMPTY * (not len(kept)), [])
        images = frozenset(sample_digests(thumbnails[kept]))
        check_output(out, force=not replaced or replaced.images <= images)
        if privacy and privacy.delta * len(kept) >= 1:
            note(f"Warning: δ should be well below 1 / {len(kept):,} images. Lower `--delta`.")

        weights, info = fetch_backbone(backbone, shape.model)
        size = size or (None if is_transformers_model(backbone) else RESNET_IMAGE_SIZE)
        description = describe_backbone(RunSettings(shape.model_dump(), image_size=size), info)
        shared = {"backbone": description, "features": features, "unit_length": bool(privacy)}
        recipe = Recipe.model_validate(shared | {"seed": 0, "stored_size": description.image_size})
        if kind == "model":
            pixels = split.load(np.arange(len(kept)), recipe.stored_size)
            arrays, held_out = train_site_model(
                pixels, split.labels, split.groups, recipe, weights, training, where
            )
        else:
            network, held_out = Backbone(description, weights, where), None
            arrays = _statistics(split, len(names), network, recipe, privacy)

    own: dict[str, float] = {"epochs": epochs, "lr": lr} if kind == "model" else {}
    own |= {"min_class_size": fewest} if fewest > 1 else {}
    own |= {"exact_labels": 1} if exact_labels else {}
    origin = next((old.origin for old in earlier if old.data == place), secrets.token_hex(16))
    header = {"kind": kind, "classes": names, "recipe": recipe.without_path(), "options": own}
    header |= {"origin": origin, "pixel_range": ReadOptions.pick(reading).pixel_range}
    sharing = [old for old in earlier if not old.images.isdisjoint(images)]
    if privacy:
        header |= {"privacy": privacy}
    else:
        # `data_digest` covers exact files of the very same images, so a rerun changes no byte.
        repeats = [old.sha256 for old in sharing if old.epsilon or old.images != images]
        header |= {"counts": np.bincount(split.labels).tolist(), "held_out": held_out}
        header |= {"data_digest": data_digest(thumbnails[kept]), "repeats": repeats or None}
    contribution = Contribution(out, Header.model_validate(header), arrays)
    if description.digest and contribution.header.recipe != recipe:
        remember_backbone(description.digest, backbone)
    receipt = _save_with_receipt(contribution, place, images)
    for remark in spent(receipt, [old for old in sharing if old.sha256 != receipt.sha256]):
        note(remark)
    return contribution


def _kept(split: Split, labels: Labels, classes: list[str]) -> tuple[Split, np.ndarray]:
    """The images that have a class, numbered as in `classes`, and where they stood."""
    numbers = {name: number for number, name in enumerate(classes)}
    own = np.array([numbers[name] if name else -1 for name in labels], np.int64)
    kept = np.flatnonzero(own >= 0)
    return replace(split, labels=own).part(kept), kept


def _save_with_receipt(site: Contribution, place: str, images: frozenset[bytes]) -> Receipt:
    """The file appears last, so that it is never without its receipt."""
    origin, privacy = site.header.origin, site.header.privacy
    assert origin
    epsilon, delta = (privacy.epsilon, privacy.delta) if privacy else (None, None)
    with atomic_path(site.path) as temporary:
        replace(site, path=temporary).save()
        file = str(site.path.absolute())
        receipt = Receipt(file_digest(temporary), file, place, origin, epsilon, delta, images)
        receipt.save()
    return receipt


def _place(data: Path, reading: dict[str, Any]) -> str:
    """Says where the images came from, and depends on none of them."""
    part = ReadOptions.pick(reading).model_dump(include={"splits", "label_files"})
    return json.dumps([os.path.realpath(data), part], sort_keys=True)


def _replaced(out: Path, place: str, earlier: list[Receipt], force: bool) -> Receipt | None:
    """The receipt of `out`, if it is an exact file of the same data. Noise cannot be made again."""
    own = None
    if not force and os.access(out, os.R_OK) and out.is_file():
        remade = {old.sha256: old for old in earlier if old.data == place and not old.epsilon}
        own = remade.get(file_digest(out))
    check_output(out, force=force or bool(own))
    return own


def _describe(source: Source, data: Path, thumbnails: np.ndarray) -> None:
    if source.test is not None:
        note(f"Only the training images of {data} are used.")
    if (clients := len(set(source.clients or ()))) > 1:
        note(f"Its {clients:,} clients are pooled into this one site.")
    for remark in (*source.notes, *(f"Warning: {dark}" for dark in dark_warnings([thumbnails]))):
        note(remark)


def _privacy(
    epsilon: float | None, delta: float | None, kind: str, fewest: int, classes: object
) -> Privacy | None:
    if epsilon is None:
        if delta is not None:
            raise UserError("`--delta` alone adds no noise. Give `--epsilon` too, or leave it out.")
        return None
    given = checked_section(
        PrivacySettings, epsilon=epsilon, **{"delta": delta} if delta is not None else {}
    )
    if kind == "model":
        raise UserError("Only statistics can be private. Leave out `--kind model` or `--epsilon`.")
    if classes is None:
        raise UserError(
            "A site's own list of classes would give its images away. With `--epsilon`, give "
            "`--classes FILE`: all the classes that the sites agreed on, one on each line."
        )
    if fewest > 1:
        raise UserError(
            "With `--min-class-size`, one image could bring a whole class in, which would break "
            "the guarantee. Leave it out: the noise already hides small classes."
        )
    deviation = noise_deviation(given.epsilon, given.delta)
    return Privacy(**given.model_dump(), sensitivity=SENSITIVITY, deviation=deviation)


def _check_kind(kind: str, backbone: str, features: FeatureSettings, shape: ModelSettings) -> None:
    if kind not in CONTRIBUTIONS:
        raise UserError(f"kind is {kind!r}. Choose from: {', '.join(CONTRIBUTIONS)}.")
    if shape.model not in ARCHITECTURES:
        raise UserError(f"model is {shape.model}. Choose from: {', '.join(ARCHITECTURES)}.")
    if kind == "model" and (
        is_transformers_model(backbone) or features != FeatureSettings.pick({})
    ):
        raise UserError(
            "A trained model takes a ResNet, and none of the options for features. "
            "Leave those out, or contribute statistics."
        )


def _statistics(
    split: Split, classes: int, backbone: Backbone, recipe: Recipe, privacy: Privacy | None
) -> dict[str, np.ndarray]:
    with batches(split, recipe.stored_size, "Summing") as images:
        features = ((features_of(pixels, backbone, recipe), labels) for pixels, labels in images)
        total = Statistics.of(features, classes)
    if not privacy:
        return {"sums": total.sums, "triangle": total.triangle}
    with progress("Adding noise", sum(each.size for each in vars(total).values())) as advance:
        return vars(noised(total, privacy.deviation, from_system(advance)))
