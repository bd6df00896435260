"""From image files and raw pixels to square RGB arrays."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from oneshot_fl.config.datasets import MAX_PIXELS
from oneshot_fl.config.reading import PixelRange
from oneshot_fl.data.messages import track
from oneshot_fl.data.pixels import (
    FULL_RANGE,
    fits_8_bits,
    is_deep_colour,
    is_deep_grey,
    is_inverted,
    scaled,
    with_low_bytes,
)
from oneshot_fl.data.source import Split
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError

# Pillow knows many more, and hands some (EPS) to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


class UnreadableImagesError(UserError):
    def __init__(self, failures: list[str]) -> None:
        super().__init__("\n".join(failures))
        self.failures = failures


@contextmanager
def _no_pillow_limit() -> Iterator[None]:
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


@contextmanager
def open_image(content: bytes) -> Iterator[Image.Image]:
    """Whatever goes wrong with the image inside the block is a UserError that says why."""
    try:
        with _no_pillow_limit(), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:  # known from the header alone
                raise ValueError(
                    f"{image.width:,} × {image.height:,} pixels, over the limit of "
                    f"{MAX_PIXELS:,}; scale it down"
                )
            yield image
    except UnidentifiedImageError as error:
        expected = f"not one of {', '.join(_FORMATS)}"
        raise UserError(expected if content else "empty file") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise UserError(str(error) or type(error).__name__) from error


def stored_values(image: Image.Image, content: bytes) -> np.ndarray:
    """Upright, in all their depth and without alpha, for an image of more than 8 bits."""
    if is_deep_grey(image):
        return np.asarray(ImageOps.exif_transpose(image))
    high, low = (np.asarray(ImageOps.exif_transpose(i)) for i in (image, with_low_bytes(content)))
    return np.asarray(high[..., :3] * np.uint16(256) + low[..., :3])


def decode_image(content: bytes, size: int, pixel_range: PixelRange = None) -> np.ndarray:
    """An image file's bytes as upright uint8 RGB, size × size × 3. UserError says why not."""
    with open_image(content) as image:
        if is_deep_grey(image):
            inverted, values = is_inverted(image), stored_values(image, content)
            grey = scaled(values, pixel_range or _full_range(values))
            upright = Image.fromarray(255 - grey if inverted else grey)
        elif pixel_range and pixel_range != FULL_RANGE and is_deep_colour(image):
            upright = Image.fromarray(scaled(stored_values(image, content), pixel_range))
            if image.mode == "RGBA":
                upright.putalpha(ImageOps.exif_transpose(image).getchannel("A"))
        else:
            upright = _as_rgb(ImageOps.exif_transpose(image))
            if pixel_range and fits_8_bits(pixel_range):
                upright = Image.fromarray(scaled(np.asarray(upright), pixel_range))
        return _resized(_as_rgb(upright), size)


def _full_range(values: np.ndarray) -> tuple[float, float]:
    if values.dtype.kind == "f":
        raise ValueError("floating-point pixels have no fixed range; give it as `pixel_range`")
    if values.min() < 0 or values.max() > FULL_RANGE[1]:
        raise ValueError("pixels do not fit in 16 bits; give their range as `pixel_range`")
    return FULL_RANGE


def file_split(
    tree: Tree, files: Sequence[str], labels: Sequence[int], pixel_range: PixelRange = None
) -> Split:
    """A split whose images are files in `tree`."""

    def load(indices: np.ndarray, size: int) -> np.ndarray:
        rows = {files[index]: row for row, index in enumerate(indices)}
        images = np.empty((len(indices), size, size, 3), np.uint8)
        failures = []
        for file in track(tree.in_reading_order(rows), "Decoding images"):
            try:
                images[rows[file]] = decode_image(tree.read(file), size, pixel_range)
            except UserError as error:
                failures.append(f"{file}: {error}")
        if failures:
            raise UnreadableImagesError(sorted(failures))
        return images

    return Split(np.asarray(labels, np.int64), load, files)


def array_split(pixels: np.ndarray, labels: np.ndarray) -> Split:
    """A split whose images are in memory as uint8, N × H × W, with or without channels."""

    def load(indices: np.ndarray, size: int) -> np.ndarray:
        if pixels.shape[1:] == (size, size, 3):
            return np.ascontiguousarray(pixels[indices])
        images = np.empty((len(indices), size, size, 3), np.uint8)
        for row, index in enumerate(track(indices, "Resizing images")):
            images[row] = _resized(_as_rgb(Image.fromarray(pixels[index])), size)
        return images

    return Split(np.asarray(labels, np.int64), load, pixels)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        # Dropping alpha would show whatever colour hides under transparent pixels.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _resized(image: Image.Image, size: int) -> np.ndarray:
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(image)
