"""Gradients that autograd would lack, or would take more passes over memory for."""

from typing import Any

import torch
from torch import Tensor

_SHARPNESS = 5.0  # of the softplus that stands in for the firing rate


def with_rate_gradient(counts: Tensor, drive: Tensor, steps: int) -> Tensor:
    """`counts`, with the gradient of steps · softplus(drive). One drive may serve all trials."""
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
        shared = gradient.shape != drive.shape
        trials = gradient.unbind() if shared else (gradient,)
        return None, slope.mul_(sum(trials[1:], trials[0])), None


class _SumOfSquares(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return torch.stack([part.square().sum(0) for part in values.split(_piece(values))]).sum(0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return context.saved_tensors[0] * (2 * gradient)


def _piece(matrix: Tensor) -> int:
    """How many of its rows to take at once."""
    return max(1, 2**18 // matrix.shape[1]) if matrix.is_cpu else len(matrix)
