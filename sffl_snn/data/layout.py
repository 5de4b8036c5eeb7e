"""Which axis of a user's array of pictures is which."""

import math
from collections.abc import Sequence

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import ImageShape

Size = tuple[int, int]  # height, width

_FEW = 4  # an axis this short holds channels: grey, two polarities, RGB or RGBA
_CLEARLY_ROUGHER = 1.25  # times, between two ways to read the same rows
_IMAGES_COMPARED = 256  # for that


def standard_axes(stack: np.ndarray, size: Size | None, name: str) -> np.ndarray:
    """[image, frame, channel, y, x] from [image, ...]. `size` settles what is left open."""
    if stack.dtype.kind not in "buif" or not 2 <= stack.ndim <= 5 or stack.size == 0:
        raise UserError(
            f"{name} has images of type {stack.dtype} and shape {stack.shape[1:]}. An image is "
            "numbers as [y, x], [channel, y, x], [y, x, channel] or [frame, channel, y, x]."
            + (" Raw events need --kind events." if stack.dtype.names else "")
        )
    if stack.ndim == 2:
        return _unflatten(stack, size, name)[:, None]
    if stack.ndim == 3:
        return stack[:, None, None]
    if stack.ndim == 4:
        if _channels_are_last(stack.shape[1:], size, name):
            stack = np.moveaxis(stack, -1, 1)
        return stack[:, None]
    if _channels_are_last_in_frames(stack.shape[1:], size, name):
        return np.moveaxis(stack, -1, 2)
    return stack


def is_one_image(array: np.ndarray, shape: ImageShape) -> bool:
    """Whether an array for a network of this shape is one image, and not a stack of them."""
    frames, channels, height, width = shape
    if frames > 1:
        return array.ndim < 5
    if array.ndim == 2:  # [y, x], or flat rows [image, value]
        return array.shape == (height, width) or array.shape[1] != math.prod(shape)
    if array.ndim != 3:
        return array.ndim < 2
    if channels == 1:  # [y, x, channel], or [image, y, x]
        return array.shape[2] <= _FEW and array.shape[1:] != (height, width)
    return min(array.shape[0], array.shape[2]) <= max(channels, _FEW)


def median_by_proportions(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Of shapes (..., height, width), the middle one by its proportions, and then by its size."""
    in_order = sorted(shapes, key=lambda shape: (shape[-2] / shape[-1], shape[-2]))
    return in_order[len(in_order) // 2]


def _channels_are_last(axes: tuple[int, ...], size: Size | None, name: str) -> bool:
    """For one picture's three axes. The first sign that fits only one of the two orders decides."""
    first, middle, last = axes
    if (first <= _FEW) != (last <= _FEW):
        return last <= _FEW
    if (first == middle) != (middle == last):  # pictures are often square
        return first == middle
    if ((first, middle) == size) != ((middle, last) == size):
        return (first, middle) == size
    raise UserError(
        f"{name} has images of shape {axes}, whose channels could be first or last. Give the array "
        "as [image, frame, channel, y, x]."
    )


def _channels_are_last_in_frames(axes: tuple[int, ...], size: Size | None, name: str) -> bool:
    """Four axes are [frame, channel, y, x], unless `size` says otherwise or that is implausible."""
    _, channels, height, width = axes
    if width > _FEW or channels <= _FEW or size == (height, width):
        return False
    if size == (channels, height):
        return True
    if height > _FEW and (width > 1 or channels == height):
        raise UserError(
            f"{name} has images of shape {axes}, which as [frame, channel, y, x] have "
            f"{channels} channels. If the channels are last, move them with "
            f"np.moveaxis(x, -1, -3); if not, give the size as ({height}, {width})."
        )
    return False


def _unflatten(rows: np.ndarray, size: Size | None, name: str) -> np.ndarray:
    """[image, channel, y, x] from [image, value]: grey or colour, and of `size` or else square."""
    values = rows.shape[1]
    sizes = [(side, side) for side in (math.isqrt(values), math.isqrt(values // 3))]
    if size:
        sizes.insert(0, size)
    for height, width in sizes:
        if values == height * width:
            return rows.reshape(-1, 1, height, width)
        if values == 3 * height * width:
            planes = rows.reshape(-1, 3, height, width)
            triples = np.moveaxis(rows.reshape(-1, height, width, 3), -1, 1)
            return _smoother(planes, triples, name)
    raise UserError(
        f"{name} has rows of {values:,} pixel values, which make no square image. Remove any other "
        "columns, or give the size as (height, width)."
    )


def _smoother(planes: np.ndarray, triples: np.ndarray, name: str) -> np.ndarray:
    """The wrong order of colour values tears each row of a picture from the next."""
    as_planes = _roughness(planes)
    as_triples = _roughness(triples)
    if 0 < max(as_planes, as_triples) < _CLEARLY_ROUGHER * min(as_planes, as_triples):
        raise UserError(
            f"{name} has rows of colour values that could be in the order RGBRGB… or RR…GG…BB…. "
            "Give the images as an array or .npz of [image, y, x, channel]."
        )
    return planes if as_planes <= as_triples else triples


def _roughness(images: np.ndarray) -> float:
    """How much the neighbouring rows of [image, channel, y, x] differ."""
    differences = np.diff(images[:_IMAGES_COMPARED].astype(np.float32), axis=2)
    return np.nansum(np.abs(differences))
