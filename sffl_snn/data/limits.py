"""How large data may be, and the size at which a network sees it."""

import math
from numbers import Integral
from typing import Any

import psutil

from sffl_chip.errors import UserError
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.inputs.format import ImageShape
from sffl_snn.data.layout import Size
from sffl_snn.data.parts import log

MAX_SIDE = 1024
MAX_CHANNELS = 64
MAX_NEURONS = 2**14  # unordered ones, which are the channels of a single position
MAX_CLASSES = 10_000

# Unless a size is given, larger inputs than are kept shrink to the working size, to train quickly.
_KEPT_AREA = 128 * 128
_WORKING_AREA = 64 * 64
_KEPT_BANDS = 128
_WORKING_BANDS = 64


def working_size(name: str, height: int, width: int, *, is_row_of_bands: bool = False) -> Size:
    """The default size for inputs of this height and width. It keeps their proportions."""
    if is_row_of_bands and width > _KEPT_BANDS:
        size = 1, _WORKING_BANDS
    elif height * width > _KEPT_AREA:
        factor = math.sqrt(_WORKING_AREA / (height * width))
        size = max(1, round(height * factor)), max(1, round(width * factor))
    else:
        return height, width
    log.warning(
        "%s: %d×%d shrinks to %d×%d. Give a size to choose another.", name, height, width, *size
    )
    return size


_SURELY_FITS = 2**18  # bytes; asking the system would slow the prediction of one picture


def check_size(size: Any) -> None:
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not (
        is_pair and all(isinstance(side, Integral) and 0 < int(side) <= MAX_SIDE for side in size)
    ):
        raise UserError(
            f"The image size is {size}; it must be (height, width), each 1 to {MAX_SIDE:,} pixels."
        )


def check_shape(name: str, images: int, shape: ImageShape) -> None:
    """Refuse a shape that no network takes, or so many images of it that memory would run out."""
    frames, channels, height, width = shape
    check_size((height, width))
    most_channels = MAX_NEURONS if height == width == 1 else MAX_CHANNELS
    for axis, value, limit in ("frames", frames, MAX_STEPS), ("channels", channels, most_channels):
        if value > limit:
            raise UserError(f"{name} has {value:,} {axis} to an image; the limit is {limit:,}.")
    check_memory(f"{name}, as {images:,} images of {shape},", images * math.prod(shape))


def check_memory(name: str, size: int, fewer: str = "or smaller images") -> None:
    """Refuse to take `size` bytes if that is too much. `fewer` ends the advice "Use fewer"."""
    if size < _SURELY_FITS:
        return
    limit = psutil.virtual_memory().total // 2
    if size > limit:
        raise UserError(
            f"{name} needs {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB, half of this "
            f"machine's memory. Use fewer {fewer}."
        )
