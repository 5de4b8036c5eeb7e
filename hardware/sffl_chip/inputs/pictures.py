"""Image files to pixels."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, OffScale, to_bytes

Picture = str | Path | Image.Image

_THREADS = min(os.cpu_count() or 1, 8)
_FILES_AT_ONCE = 32
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by channels
_VISIBLE = 32  # grey levels between a drawing and its background
_DEEP_COLOUR = re.compile(r"(RGB|R|G|B);16([BLN])")


def read_pictures(paths: Sequence[Picture], taken: InputFormat) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from image files or Pillow images."""
    frames, channels, *_ = taken.shape
    if frames != 1 or channels not in _MODES:
        raise UserError(
            f"An image file holds one grey or colour picture, but the network takes "
            f"{frames} frame(s) of {channels} channel(s). Give it arrays."
        )
    images = np.empty((len(paths), *taken.shape), np.uint8)
    strays: dict[int, OffScale] = {}

    def in_bytes(index: int) -> Image.Image:
        with _opened(paths[index]) as image:
            pixels = _deep_pixels(image, paths[index])
            if pixels is None:
                return ImageOps.exif_transpose(image)
        try:
            span = taken.span_of(pixels, _name(paths[index]), alone=True)
        except OffScale as error:  # a few very dark or bright files do not make another scale
            strays[index], span = error, error.span
        return Image.fromarray(to_bytes(pixels, span))

    def decode(start: int) -> None:
        for index in range(start, min(start + _FILES_AT_ONCE, len(paths))):
            images[index, 0] = fit_picture(in_bytes(index), taken)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(decode, range(0, len(paths), _FILES_AT_ONCE)))
    if 2 * len(strays) > len(paths):
        raise strays[min(strays)]
    return images


def upright_size(path: Picture) -> tuple[int, int]:
    """Height and width as a viewer shows them."""
    with _opened(path) as image:
        image.load()  # some formats turn themselves upright as they load
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if on_its_side else (image.height, image.width)


def deep_pixels(path: Picture) -> np.ndarray | None:
    """A training file's values if they have more than 8 bits, to fit a scale to."""
    with _opened(path) as image:
        if 0 in getattr(image, "tag_v2", {}).get(ExifTags.Base.ExtraSamples, ()):
            raise UserError(
                f"{_name(path)} has bands beyond its colours, which Pillow would leave out. Give "
                "the images as arrays, or in a .npz file."
            )
        return _deep_pixels(image, path)


def fit_picture(image: Image.Image, taken: InputFormat) -> np.ndarray:
    """uint8 [channel, y, x], stretched to the size. Transparency is kept if a channel is free."""
    _, channels, height, width = taken.shape
    if image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data and channels in (1, 3):
        image = _on_a_background(image.convert("RGBA"))
    image = image.convert(_MODES[channels])
    # Pillow weights colours by alpha as it resizes, which it does not do to a network's arrays.
    parts = [image] if channels in (1, 3) else image.split()
    resampling = Image.Resampling[taken.resampling.upper()]
    resized = [part.resize((width, height), resampling, reducing_gap=3) for part in parts]
    return np.dstack([np.asarray(part) for part in resized]).transpose(2, 0, 1)


def _on_a_background(image: Image.Image) -> Image.Image:
    """Over white, or over black if white would hide it."""
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(shown).min() <= 255 - _VISIBLE or not image.getbbox():
        return shown
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def _deep_pixels(image: Image.Image, path: Picture) -> np.ndarray | None:
    """Upright values of more than 8 bits, which Pillow's conversions would clip or cut short."""
    if not image.mode.startswith(("I", "F")):
        return None if path is image else _deep_colours(image, path)
    tags = getattr(image, "tag_v2", {})
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    pixels = np.asarray(ImageOps.exif_transpose(image))
    if image.mode == "F":
        return 1 - pixels if white_is_zero else pixels
    if pixels.min() >= 0 and pixels.max() <= 65535:
        pixels = pixels.astype(np.uint16)
    return ~pixels if white_is_zero else pixels


def _deep_colours(image: Any, path: Picture) -> np.ndarray | None:
    """Pillow keeps the high byte of 16-bit colours. Told the other byte order, it keeps the low."""
    if image.mode != "RGB" or not any(_DEEP_COLOUR.search(str(tile[3])) for tile in image.tile):
        return None
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, tuple):
            return swapped(arguments[0]), *arguments[1:]
        return arguments[:-1] + other[arguments[-1]]

    again: Any
    with _opened(path) as again:
        again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
        high, low = (np.asarray(ImageOps.exif_transpose(half)) for half in (image, again))
    return high.astype(np.uint16) << 8 | low


@contextmanager
def _opened(path: Picture) -> Iterator[Image.Image]:
    try:
        if isinstance(path, Image.Image):
            yield path
        else:
            with Image.open(path) as image:
                yield image
    except UserError:
        raise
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
