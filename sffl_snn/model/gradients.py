"""Gradients that autograd would lack, or would take more passes over memory for."""

from typing import Any

import torch
from torch import Tensor

from sffl_snn.model.products import pieces

_SHARPNESS = 5.0  # of the softplus that stands in for the firing rate


def with_rate_gradient(counts: Tensor, drive: Tensor, steps: Tensor | int) -> Tensor:
    """`counts`, with the gradient of steps · softplus(5 · drive) / 5.

    The drive is in thresholds a step, and one may serve all trials.
    """
    return _RateGradient.apply(counts, drive, steps)


def sum_of_squares(values: Tensor) -> Tensor:
    """[channel] from [place, channel]."""
    return _SumOfSquares.apply(values)


def trial_moments(vectors: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Sums over places, for vectors [trial, place, group, k] less their `mean` [group, k].

    They are the symmetric products [group, k, k] of each trial with the next, and one trial's
    squares [group]. Both have the type of the mean, which needs no gradient if it is their own.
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
        trials, _, groups, _ = vectors.shape
        centred = vectors - mean.to(vectors.dtype)
        squares = sum_of_squares(centred.flatten(0, 1).flatten(1))
        power = squares.view(groups, -1).sum(1) / trials
        by_group = centred.transpose(1, 2).contiguous()  # [trial, group, place, k]
        context.save_for_backward(by_group)
        firsts = range(trials if trials > 2 else 1)  # two trials are one pair
        products = [by_group[first].mT @ by_group[(first + 1) % trials] for first in firsts]
        shared = torch.stack(products).to(mean.dtype).mean(0)
        return (shared + shared.mT) / 2, power

    @staticmethod
    def backward(context: Any, of_shared: Tensor, of_power: Tensor) -> Any:  # type: ignore[override]
        (by_group,) = context.saved_tensors
        trials = len(by_group)
        result = by_group * (2 * of_power / trials).to(by_group.dtype)[:, None, None]
        of_products = ((of_shared + of_shared.mT) / trials).to(by_group.dtype)
        for trial, gradient in enumerate(result):
            before = by_group[trial - 1]
            after = by_group[(trial + 1) % trials]
            gradient.baddbmm_((before + after) / 2 if trials > 2 else after, of_products)
        return result.transpose(1, 2), None
