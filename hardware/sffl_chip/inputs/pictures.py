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

from sffl_chip.batching import batches
from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, OffScale, to_bytes

Picture = str | Path | Image.Image

_THREADS = min(os.cpu_count() or 1, 8)  # Pillow decodes outside the GIL, but more gain little
_FILES_AT_ONCE = 32  # for one thread
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels
_VISIBLE = 32  # grey levels between a drawing and its background
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
_UNSPECIFIED_BAND = 0  # among the extra samples of a TIFF; the other kinds are alpha
_DEEP_COLOUR = re.compile(r"(RGB|R|G|B);16([BLN])")  # Pillow's names for 16-bit colours in a file
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_pictures(pictures: Sequence[Picture], input_format: InputFormat) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from image files or Pillow images.

    A few very dark or bright ones may seem to be on another scale than the network's. Only if most
    do are they refused.
    """
    frames, channels, _, _ = input_format.shape
    if frames != 1 or channels not in _MODES:
        raise UserError(
            f"An image file holds one grey or colour picture, but the network takes "
            f"{frames} frame(s) of {channels} channel(s). Give it arrays."
        )
    images = np.empty((len(pictures), *input_format.shape), np.uint8)
    off_scale: dict[int, OffScale] = {}

    def upright_in_8_bits(index: int) -> Image.Image:
        picture = pictures[index]
        with _opened(picture) as image:
            pixels = _deep_pixels(image, picture)
            if pixels is None:
                return ImageOps.exif_transpose(image)
        try:
            span = input_format.span_of(pixels, _name(picture), alone=True)
        except OffScale as error:
            off_scale[index] = error
            span = error.span
        return Image.fromarray(to_bytes(pixels, span))

    def decode(batch: slice) -> None:
        for index in range(batch.start, batch.stop):
            images[index, 0] = fit_picture(upright_in_8_bits(index), input_format)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(decode, batches(len(pictures), _FILES_AT_ONCE)))
    if len(off_scale) > len(pictures) / 2:
        raise off_scale[min(off_scale)]
    return images


def upright_size(path: Picture) -> tuple[int, int]:
    """Height and width as a viewer shows them."""
    with _opened(path) as image:
        image.load()  # some formats turn themselves upright as they load
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.width, image.height) if on_its_side else (image.height, image.width)


def deep_pixels(path: Picture) -> np.ndarray | None:
    """A training file's values if they have more than 8 bits, to fit a scale to."""
    with _opened(path) as image:
        if _UNSPECIFIED_BAND in _tiff_tags(image).get(ExifTags.Base.ExtraSamples, ()):
            raise UserError(
                f"{_name(path)} has bands beyond its colours, which Pillow would leave out. Give "
                "the images as arrays, or in a .npz file."
            )
        return _deep_pixels(image, path)


def fit_picture(image: Image.Image, input_format: InputFormat) -> np.ndarray:
    """uint8 [channel, y, x]. A picture of another size loses its bars, and is stretched to fit.

    Transparency is kept if a channel is free.
    """
    _, channels, height, width = input_format.shape
    keeps_alpha = channels in (2, 4)
    if image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data and not keeps_alpha:
        image = _on_a_background(image.convert("RGBA"))
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    if image.size != (width, height):
        if input_format.framing and not keeps_alpha:
            image = input_format.framing.trimmed(image)
        resampling = Image.Resampling[input_format.resampling.upper()]
        # Pillow weights colours by alpha as it resizes, which is not done to a network's arrays.
        bands = image.split() if keeps_alpha else [image]
        resized = [band.resize((width, height), resampling, reducing_gap=3) for band in bands]
        image = Image.merge(image.mode, resized) if keeps_alpha else resized[0]
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _on_a_background(image: Image.Image) -> Image.Image:
    """Over white, or over black if white would hide it."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    is_visible = np.asarray(on_white).min() <= 255 - _VISIBLE
    is_empty = not image.getbbox()
    if is_visible or is_empty:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def _deep_pixels(image: Image.Image, picture: Picture) -> np.ndarray | None:
    """Upright values of more than 8 bits, which Pillow's conversions would clip or cut short.

    `image` is the opened `picture`.
    """
    if image.mode.startswith(("I", "F")):
        return _deep_greys(image)
    if picture is not image and _has_deep_colours(image):
        return _deep_colours(image, picture)
    return None


def _deep_greys(image: Image.Image) -> np.ndarray:
    white_is_zero = _tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == 0
    pixels = np.asarray(ImageOps.exif_transpose(image))
    if image.mode == "F":
        return 1 - pixels if white_is_zero else pixels
    if pixels.min() >= 0 and pixels.max() <= 65535:
        pixels = pixels.astype(np.uint16)
    return ~pixels if white_is_zero else pixels


def _has_deep_colours(image: Any) -> bool:
    """Only a file's tiles, which tell Pillow how to decode it, show that."""
    return image.mode == "RGB" and any(_DEEP_COLOUR.search(str(args)) for *_, args in image.tile)


def _deep_colours(image: Image.Image, path: Picture) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colours. Told the other byte order, it keeps the low."""
    high_bytes = np.asarray(ImageOps.exif_transpose(image))
    again: Any
    with _opened(path) as again:
        again.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in again.tile]
        low_bytes = np.asarray(ImageOps.exif_transpose(again))
    return high_bytes.astype(np.uint16) << 8 | low_bytes


def _in_other_byte_order(arguments: Any) -> Any:
    """A tile's arguments are a name such as RGB;16B, or a tuple that starts with one."""
    if isinstance(arguments, tuple):
        return _in_other_byte_order(arguments[0]), *arguments[1:]
    return arguments[:-1] + _OTHER_BYTE_ORDER[arguments[-1]]


def _tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


@contextmanager
def _opened(path: Picture) -> Iterator[Image.Image]:
    """The picture as a Pillow image. Errors in opening or decoding it become messages."""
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
