"""Which axis of a user's array is which."""

import math

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import ImageShape

Size = tuple[int, int]  # height, width

_FEW = 4  # an axis this short holds channels: grey, two polarities, RGB or RGBA
_CLEARLY_ROUGHER = 1.25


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
        last = _channels_last(stack.shape[1:], size, name)
        return (np.moveaxis(stack, -1, 1) if last else stack)[:, None]
    channels, height, width = stack.shape[2:]
    if width > _FEW or channels <= _FEW or size == (height, width):
        return stack
    if size == (channels, height):
        return np.moveaxis(stack, -1, 2)
    if height > _FEW and (width > 1 or channels == height):
        raise UserError(
            f"{name} has images of shape {stack.shape[1:]}, which as [frame, channel, y, x] have "
            f"{channels} channels. If the channels are last, move them with "
            f"np.moveaxis(x, -1, -3); if not, give the size as ({height}, {width})."
        )
    return stack


def is_one_image(array: np.ndarray, shape: ImageShape) -> bool:
    """Whether an array for a network of this shape is one image, and not a stack of them."""
    frames, channels, height, width = shape
    if frames > 1:
        return array.ndim < 5
    if array.ndim == 2:
        return array.shape == (height, width) or array.shape[1] != math.prod(shape)
    if array.ndim != 3:
        return array.ndim < 2
    if channels == 1:
        return array.shape[2] <= _FEW and array.shape[1:] != (height, width)
    return min(array.shape[0], array.shape[2]) <= max(channels, _FEW)


def _channels_last(axes: tuple[int, ...], size: Size | None, name: str) -> bool:
    first, middle, last = axes
    for if_first, if_last in (
        (first <= _FEW, last <= _FEW),
        (middle == last, first == middle),
        ((middle, last) == size, (first, middle) == size),
    ):
        if if_first != if_last:
            return if_last
    raise UserError(
        f"{name} has images of shape {axes}, whose channels could be first or last. Give the array "
        "as [image, frame, channel, y, x]."
    )


def _unflatten(rows: np.ndarray, size: Size | None, name: str) -> np.ndarray:
    """[image, channel, y, x] from [image, value]."""
    values = rows.shape[1]
    squares = [(math.isqrt(values // channels),) * 2 for channels in (1, 3)]
    for height, width in ([size] if size else []) + squares:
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
    roughness = [
        np.nansum(np.abs(np.diff(images[:256].astype(np.float32), axis=2)))
        for images in (planes, triples)
    ]
    if 0 < max(roughness) < _CLEARLY_ROUGHER * min(roughness):
        raise UserError(
            f"{name} has rows of colour values that could be in the order RGBRGB… or RR…GG…BB…. "
            "Give the images as an array or .npz of [image, y, x, channel]."
        )
    return planes if roughness[0] <= roughness[1] else triples
