"""The axes that the analyses take, and ratios that silent neurons leave undefined."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError

SPIKES = ("trial", "image", "step", "channel", "y", "x")
COUNTS = ("trial", "image", "channel", "y", "x")


def numbers(values: Any) -> np.ndarray:
    """Of an array, a tensor or nested lists."""
    with suppress(ValueError, TypeError):
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        is_whole = array.dtype.kind in "biu"  # which saves a pass over large arrays of spikes
        if array.ndim and (is_whole or np.isfinite(array).all()):
            return array
    raise UserError("This analysis takes an array of finite numbers, with rows of one length.")


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise UserError(f"{name} is {value!r}; it must be a whole number, {least} or more.")


def with_axes(values: ArrayLike, axes: tuple[str, ...], **least: int) -> np.ndarray:
    """`values` as a plain array, if it has these axes, each at least as long as `least` says."""
    array = numbers(values)
    if array.ndim != len(axes):
        raise UserError(
            f"This analysis takes an array of [{', '.join(axes)}], not one of shape {array.shape}. "
            "Select with lists or slices, which keep every axis."
        )
    for axis, length in zip(axes, array.shape, strict=True):
        if length < least.get(axis, 1):
            raise UserError(
                f"The {axis} axis has length {length}; this analysis needs {least.get(axis, 1)} "
                "or more."
            )
    return array


def labels_for(labels: ArrayLike, images: int) -> np.ndarray:
    array = np.asarray(labels)
    if array.shape != (images,):
        raise UserError(f"There are {images} images, but labels of shape {array.shape}.")
    return array


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ma.MaskedArray:
    """Masked where the denominator is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.ma.masked_invalid(numerator / denominator)
