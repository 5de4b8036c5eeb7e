"""Image files to pixels. Training and deployment share this, so both see the same picture."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sffl_chip.errors import UserError

ImageShape = tuple[int, int, int, int]  # frames, channels, height, width
Picture = str | Path | Image.Image

_THREADS = min(os.cpu_count() or 1, 8)
_FILES_AT_ONCE = 32


def read_images(paths: Sequence[Picture], shape: ImageShape) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from image files or Pillow images."""
    frames, channels, *_ = shape
    if frames != 1 or channels not in (1, 3):
        raise UserError(
            f"An image file holds one grey or colour frame, but the network takes {frames} "
            f"frame(s) of {channels} channel(s). Give it arrays."
        )
    images = np.empty((len(paths), *shape), np.uint8)

    def decode(start: int) -> None:
        for index in range(start, min(start + _FILES_AT_ONCE, len(paths))):
            with _opened(paths[index]) as image:
                upright = ImageOps.exif_transpose(image)
            images[index, 0] = fit_picture(_eight_bit(upright, _name(paths[index])), shape)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(decode, range(0, len(paths), _FILES_AT_ONCE)))
    return images


def upright_size(path: Picture) -> tuple[int, int]:
    """Height and width as a viewer shows them."""
    with _opened(path) as image:
        image.load()  # some formats turn themselves upright as they load
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if on_its_side else (image.height, image.width)


def fit_picture(image: Image.Image, shape: ImageShape) -> np.ndarray:
    """uint8 [channel, y, x]: over a white ground, in grey or colour, stretched to the size."""
    _, channels, height, width = shape
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def white_level(dtype: np.dtype, low: float, high: float, name: str, *, alone: bool) -> int:
    """The value that stands for white among pixels of this type and range: 1, 255 or 65,535.

    A whole data set is never nearly black, but an image `alone` may be.
    """
    if dtype == np.uint8 or high == low == 0:
        return 255
    if dtype == np.bool_:
        return 1
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name} has pixels that are NaN or infinite.")
    white = 65535 if dtype == np.uint16 and high > 255 else 255 if high >= 2 else 1
    rounding = white / 510
    if low < -rounding or high > white + rounding:
        raise UserError(
            f"{name} has pixels from {low:g} to {high:g}; they must span 0 to 1 or 0 to 255. "
            "Leave out any normalisation: the network does its own."
        )
    if alone and dtype == np.uint16 and high <= 255:
        raise UserError(
            f"{name} has 16 bits, but its brightest pixel is {high:g} of 65,535: it is nearly "
            "black, or holds 8-bit values. Convert it to 8 bits."
        )
    return white


def to_bytes(pixels: np.ndarray, white: int) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return np.rint(pixels.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def _eight_bit(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips deeper pixels instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = np.asarray(image)
    low, high = float(pixels.min()), float(pixels.max())
    sixteen_bit = image.mode != "F" and low >= 0 and high <= 65535
    dtype = np.dtype(np.uint16) if sixteen_bit else pixels.dtype
    return Image.fromarray(to_bytes(pixels, white_level(dtype, low, high, name, alone=True)))


@contextmanager
def _opened(path: Picture) -> Iterator[Image.Image]:
    try:
        if isinstance(path, Image.Image):
            yield path
        else:
            with Image.open(path) as image:
                yield image
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{path} is damaged, or is not in an image format that Pillow reads, such as PNG, "
            "JPEG, TIFF or WebP."
        ) from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise UserError(f"Cannot read {_name(path)}: {cause}.") from error


def _name(path: Picture) -> str:
    if isinstance(path, Image.Image):
        return getattr(path, "filename", "") or "A Pillow image"
    return str(path)
