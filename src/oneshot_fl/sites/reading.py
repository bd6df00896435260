"""Images in batches, for the commands that never hold a whole dataset."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from oneshot_fl.config.reading import PixelRange
from oneshot_fl.data.decode import UnreadableImagesError
from oneshot_fl.data.messages import note, progress, some_of
from oneshot_fl.data.pixels import fits_8_bits
from oneshot_fl.data.prepare import refuse_problems
from oneshot_fl.data.source import Split
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.features import head_features
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.models.backbones import Backbone
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.receipts import receipts, sample_digests

_BATCH_SIZE = 256
_WIDEST_OF_FLOATS = 16


def existing(paths: Iterable[Path | str] | Path | str) -> list[Path]:
    given = [Path(p).expanduser() for p in ([paths] if isinstance(paths, Path | str) else paths)]
    if missing := [str(path) for path in given if not path.exists()]:
        raise UserError(f"These do not exist: {some_of(missing, 100)}. Check the paths.")
    return given


@contextmanager
def batches(
    split: Split, size: int, title: str
) -> Iterator[Iterator[tuple[np.ndarray, np.ndarray]]]:
    """Pixels and labels, with progress shown."""
    count = len(split.labels)
    with progress(f"{title} {count:,} images", count) as advance:

        def each() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for indices in np.split(np.arange(count), range(_BATCH_SIZE, count, _BATCH_SIZE)):
                yield split.load(indices, size), split.labels[indices]
                advance(len(indices))

        yield each()


def check_images(split: Split, what: str, problems: list[str]) -> np.ndarray:
    """Read every image once, so that no long work precedes a refusal. Returns thumbnails."""
    thumbnails, unreadable = np.empty(0), []
    try:
        thumbnails = split.load(np.arange(len(split.labels)), 8)
    except UnreadableImagesError as error:
        unreadable = error.failures
    refuse_problems(what, problems + ["It has no images."] * (not len(split.labels)), unreadable)
    return thumbnails


def data_digest(thumbnails: np.ndarray) -> str:
    each = sorted(hashlib.sha256(image.tobytes()).digest() for image in thumbnails)
    return hashlib.sha256(b"".join(each)).hexdigest()


def were_contributed(model: Classifier, thumbnails: np.ndarray) -> np.ndarray:
    """Whether each image is in one of the model's files, as far as this machine's receipts say."""
    if data_digest(thumbnails) in {site["data_digest"] for site in model.contributions}:
        return np.ones(len(thumbnails), bool)
    own = receipts(site["sha256"] for site in model.contributions)
    sent = frozenset[bytes]().union(*(receipt.images for receipt in own))
    return np.array([digest in sent for digest in sample_digests(thumbnails)], bool)


def carried_range(model: Classifier, is_deep: bool) -> PixelRange:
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


def features_of(pixels: np.ndarray, backbone: Backbone, recipe: Recipe) -> np.ndarray:
    """What a head sees of these images."""
    parts = np.split(pixels, range(backbone.batch_size, len(pixels), backbone.batch_size))
    views = []
    for mirrored in (False, True) if recipe.features.flips else (False,):
        pooled = [backbone(part, mirrored=mirrored) for part in parts]
        views.append({name: np.vstack([one[name] for one in pooled]) for name in pooled[0]})
    return head_features(
        views, recipe.features, recipe.seed, slice(None), unit_length=recipe.unit_length
    )
