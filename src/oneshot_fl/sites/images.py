"""Images as a site's samples."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from oneshot_fl.config.heads import DEFAULT_BACKBONE
from oneshot_fl.config.reading import PixelRange
from oneshot_fl.data.decode import UnreadableImagesError, file_split
from oneshot_fl.data.depth import check_depth, depth_of_files
from oneshot_fl.data.direct import NAME, open_directly, speaking_of_flags
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.parts import composed, role_of
from oneshot_fl.data.pixels import fits_8_bits
from oneshot_fl.data.prepare import refuse_problems
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.summary import dark_warnings
from oneshot_fl.data.trees import Folder, without_sidecars
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.samples import Kinds, SampleSet, Settings, names, read_options
from oneshot_fl.sites.selection import as_agreed, per_sample
from oneshot_fl.sites.setup import Extractor, backbone_extractor

_WIDEST_OF_FLOATS = 16


@dataclass(frozen=True, kw_only=True)
class ImageSet(SampleSet):
    noun = "image"
    options = frozenset(
        {"kind", "backbone", "model", "image_size", "epochs", "lr"}
        | {"depths", "quadrants", "flips", "random_features"}
    )
    indices: np.ndarray
    """Where they stand in `split`."""
    split: Split
    thumbnails: Callable[[], np.ndarray]
    """Of all in `split`. The first call reads every image, and refuses those that it cannot."""

    @classmethod
    def _of(cls, split: Split, source: Source, what: object) -> Self:
        count = len(split.labels)

        @cache
        def thumbnails() -> np.ndarray:
            small, unreadable = np.empty(0), []
            try:
                small = split.load(np.arange(count), 8)
            except UnreadableImagesError as error:
                unreadable = error.failures
            empty = ["It has no images to use."] * (not count)
            refuse_problems(str(what), source.problems + empty, unreadable)
            for warning in dark_warnings([small]):
                note(f"Warning: {warning}")
            return small

        if source.problems or not count:
            thumbnails()
        labels = names(map(composed, (*source.classes, *source.unseen)))[split.labels]
        blank, clients = names([""] * count), split is source.train and source.clients
        groups = names(split.groups or clients or blank)
        are_clients = set(groups) <= set(source.clients or ())  # a test part names only groups
        return cls(
            places=blank,
            labels=labels,
            groups=groups,
            clients=names(clients or (groups if are_clients else blank)),
            indices=np.arange(count),
            split=split,
            thumbnails=thumbnails,
        )

    @classmethod
    def to_contribute(
        cls, path: Path, reading: Settings, options: Options, opened: ExitStack
    ) -> Self:
        # Which spellings are joined, and whether -1 is a class, would depend on the other images.
        apart = {"exact_labels": True} if options.privacy else {}
        source, format = opened.enter_context(open_directly(path, {**reading, **apart}))
        own = cls._of(source.train, source, path)
        labels = as_agreed(own.labels, options.classes, options.exact_labels)
        if options.privacy and options.classes:
            labels = per_sample(labels, source, format, path, reading, options.classes)
        if source.test is not None:
            note(f"Only the training images of {path} are used.")
        if (clients := len(set(source.clients or ()))) > 1:
            note(f"Its {clients:,} clients are pooled into this one site.")
        for remark in source.notes:
            note(remark)
        return replace(own, labels=names(labels))

    @classmethod
    def to_score(cls, path: Path, reading: Settings, model: Classifier, opened: ExitStack) -> Self:
        if any(model.pixel_ranges) and not reading.get("pixel_range"):
            is_deep = True  # the readers refuse many such images that come without a range
            with suppress(UserError), open_directly(path, reading) as (source, _):
                is_deep = source.depth.highest is not None or source.is_range_guessed
            reading = {**reading, "pixel_range": _carried_range(model, is_deep)}
        source, _ = opened.enter_context(open_directly(path, reading))
        for remark in ["Only its test images are used."] * bool(source.test) + source.notes:
            note(f"{path}: {remark}")
        return cls._of(source.test or source.train, source, path).checked()

    @classmethod
    def to_label(cls, paths: list[Path], reading: Settings, model: Classifier) -> list[Self]:
        """An image's label is the first of its folders that is named after one of the classes."""
        if idle := sorted(reading.keys() - {"pixel_range", "exact_labels"}):
            raise UserError(f"This model takes images, which have no use for `{idle[0]}`.")
        files, given = _image_files(paths), read_options(reading)
        depth = depth_of_files(here := Folder(Path()), list(files))
        limits = given.pixel_range or _carried_range(model, is_deep=depth.highest is not None)
        with speaking_of_flags():
            for remark in check_depth(NAME, "these files", depth, limits):
                note(remark)
        split = file_split(here, list(files), [0] * len(files), limits)
        own = cls._of(split, Source([""], split, None), "These images").checked()
        above = (name for folders in files.values() for name in folders)
        known = model.spellings(above, bool(given.exact_labels))
        labels = (next(filter(known.__contains__, folders), "") for folders in files.values())
        places = (os.fsencode(file).decode(errors="backslashreplace") for file in files)
        return [replace(own, places=names(places), labels=names(labels))]

    def checked(self) -> Self:
        self.thumbnails()
        return self

    def extractor(self, options: Options) -> tuple[Self, Extractor]:
        return self, backbone_extractor(options.backbone or DEFAULT_BACKBONE, options)

    def inputs(self, form: int) -> np.ndarray:
        return self.split.load(self.indices, form)

    def identities(self, columns: Kinds) -> np.ndarray:
        return self.thumbnails()[self.indices]


def _carried_range(model: Classifier, is_deep: bool) -> PixelRange:
    """The model's own `pixel_range`, for images of more than 8 bits or for ordinary ones."""
    ranges = set(model.pixel_ranges)
    if is_deep:
        ranges -= {None}
    else:  # one such as 0,1 was meant for floats, and would turn a photo white
        ranges = {r if r and fits_8_bits(r) and r[1] > _WIDEST_OF_FLOATS else None for r in ranges}
        ranges = {None if limits == (0, 255) else limits for limits in ranges}
    if len(ranges) > 1:
        listed = sorted("{:g},{:g}".format(*limits or (0, 255)) for limits in ranges)
        raise UserError(
            f"The model's sites read their pixels with several ranges: {' and '.join(listed)}. "
            "Give that of these images as `--pixel-range`."
        )
    if limits := next(iter(ranges), None):
        note("Pixels are read from {:g} to {:g}, as the model's own were.".format(*limits))
    return limits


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
