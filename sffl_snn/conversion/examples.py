"""The user's examples, checked and laid out in one way."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError


def as_examples(given: Any, time_axis: int | None) -> tuple[Tensor, int | None]:
    """float32 [input, frame, *features], and `time_axis` counted from the front."""
    if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
        given = torch.from_numpy(given.astype(np.float32))
    if not isinstance(given, Tensor):
        raise UserError("The examples must be one batch, as a tensor or an array of numbers.")
    values = given.detach().cpu().float()
    if values.ndim < 2 or not values.numel():
        shape = list(values.shape)
        raise UserError(f"The examples have the shape {shape}. Give a batch of inputs.")
    if time_axis not in (None, *range(-values.ndim, values.ndim)):
        raise UserError(f"time_axis is {time_axis!r}, but the examples have {values.ndim} axes.")
    low, high = values.aminmax()
    if not (low.isfinite() and high.isfinite()):
        raise UserError("The examples have values that are NaN or infinite.")
    if low == high == 0:
        raise UserError("The examples are all zero, which gives no range.")
    if time_axis is None:
        return values[:, None], None
    return values.movedim(time_axis, 1), time_axis % values.ndim
