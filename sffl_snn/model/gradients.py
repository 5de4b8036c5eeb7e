"""Gradients that autograd would lack, or would take more passes over memory for."""

from typing import Any

import torch
from torch import Tensor

_SHARPNESS = 5.0  # of the softplus that stands in for the firing rate


def straight_through(value: Tensor, smooth: Tensor) -> Tensor:
    """`value`, with the gradient of `smooth`."""
    return value + (smooth - smooth.detach())


def with_rate_gradient(counts: Tensor, drive: Tensor, steps: int) -> Tensor:
    """`counts`, with the gradient of steps · softplus(drive). They may have a trial axis more."""
    return _RateGradient.apply(counts, drive, steps)


def sum_of_squares(values: Tensor) -> Tensor:
    """[channel] from [place, channel]."""
    return _SumOfSquares.apply(values)


class _RateGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, counts: Tensor, drive: Tensor, steps: int) -> Tensor:
        context.save_for_backward(drive)
        context.steps = steps
        return counts.to(drive.dtype, copy=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, None]:  # type: ignore[override]
        (drive,) = context.saved_tensors
        slope = (drive * _SHARPNESS).sigmoid_().mul_(context.steps)
        trials = gradient.unbind() if gradient.ndim > drive.ndim else (gradient,)
        return None, slope.mul_(sum(trials[1:], trials[0])), None


class _SumOfSquares(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        rows = max(1, 2**18 // values.shape[1]) if values.is_cpu else len(values)  # in the cache
        return torch.stack([part.square().sum(0) for part in values.split(rows)]).sum(0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return context.saved_tensors[0] * (2 * gradient)
