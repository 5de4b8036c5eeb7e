"""How large data may be, and the size at which a network sees it."""

import math
from numbers import Integral

import psutil

from sffl_chip.errors import UserError
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.inputs.format import ImageShape
from sffl_snn.data.parts import log

MAX_SIDE = 1024
MAX_CHANNELS = 64
MAX_NEURONS = 2**14  # unordered ones, which are the channels of a single position
MAX_CLASSES = 10_000
KEPT_AREA = 128 * 128  # larger images shrink to the working area, unless a size is given
WORKING_AREA = 64 * 64
KEPT_BANDS, WORKING_BANDS = 128, 64


def working_size(name: str, height: int, width: int, row: bool = False) -> tuple[int, int]:
    """The default size. A `row` is one of frequency bands."""
    if row and width > KEPT_BANDS:
        size = 1, WORKING_BANDS
    elif height * width > KEPT_AREA:
        factor = math.sqrt(WORKING_AREA / (height * width))
        size = max(1, round(height * factor)), max(1, round(width * factor))
    else:
        return height, width
    log.warning(
        "%s: %d×%d shrinks to %d×%d. Give a size to choose another.", name, height, width, *size
    )
    return size


def check_size(size: object) -> None:
    pair = size if isinstance(size, tuple | list) else ()
    if len(pair) != 2 or not all(isinstance(n, Integral) and 1 <= int(n) <= MAX_SIDE for n in pair):
        raise UserError(
            f"The image size is {size}; it must be (height, width), each 1 to {MAX_SIDE:,} pixels."
        )


def check_shape(name: str, images: int, shape: ImageShape) -> None:
    check_size(shape[2:])
    channels = MAX_NEURONS if shape[2:] == (1, 1) else MAX_CHANNELS
    for axis, value, limit in ("frames", shape[0], MAX_STEPS), ("channels", shape[1], channels):
        if value > limit:
            raise UserError(f"{name} has {value:,} {axis} to an image; the limit is {limit:,}.")
    check_memory(f"{name}, as {images:,} images of {shape},", images * math.prod(shape))


def check_memory(name: str, size: int, fewer: str = "or smaller images") -> None:
    limit = psutil.virtual_memory().total // 2
    if size > limit:
        raise UserError(
            f"{name} needs {size / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB, half of this "
            f"machine's memory. Use fewer {fewer}."
        )
