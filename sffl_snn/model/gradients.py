"""Gradients that autograd would lack, or would take more passes over memory for."""

from typing import Any

import torch
from torch import Tensor

from sffl_snn.model.products import pieces

_SHARPNESS = 5.0  # of the softplus that stands in for the firing rate


def with_rate_gradient(counts: Tensor, drive: Tensor, steps: Tensor | int) -> Tensor:
    """`counts`, with the gradient of steps · softplus(drive). One drive may serve all trials."""
    return _RateGradient.apply(counts, drive, steps)


def sum_of_squares(values: Tensor) -> Tensor:
    """[channel] from [place, channel]."""
    return _SumOfSquares.apply(values)


def trial_moments(vectors: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Sums over places, for vectors [trial, place, k] less their `mean`, whose type they get.

    They are the symmetric products [k, k] of each trial with the next, and one trial's squares.
    """
    return _TrialMoments.apply(vectors, mean)


class _RateGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, counts: Tensor, drive: Tensor, steps: Tensor | int) -> Tensor:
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
        values = values.float() if values.dtype == torch.float16 else values  # it would overflow
        sums = torch.stack([values[piece].square().sum(0) for piece in pieces(values)])
        return sums.sum(0, dtype=torch.promote_types(sums.dtype, torch.float32))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        (values,) = context.saved_tensors
        return values * (2 * gradient).to(values.dtype)


class _TrialMoments(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        centred, trials = vectors - mean.to(vectors.dtype), len(vectors)
        context.save_for_backward(centred)
        firsts = range(trials if trials > 2 else 1)
        products = torch.stack([centred[a].T @ centred[(a + 1) % trials] for a in firsts])
        shared = products.to(mean.dtype).mean(0)
        power = sum_of_squares(centred.flatten(0, 1)).sum() / trials
        return (shared + shared.T) / 2, power

    @staticmethod
    def backward(context: Any, of_shared: Tensor, of_power: Tensor) -> Any:  # type: ignore[override]
        (centred,) = context.saved_tensors
        trials = len(centred)
        result = centred * (2 * of_power / trials)
        pull = ((of_shared + of_shared.T) / trials).to(centred.dtype)
        for a, own in enumerate(result):
            before, after = centred[a - 1], centred[(a + 1) % trials]
            own.addmm_((before + after) / 2 if trials > 2 else after, pull)
        return result, None
