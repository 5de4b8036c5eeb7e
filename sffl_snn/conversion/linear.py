"""All that is linear between two layers of neurons, folded into one convolution."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.circuit.parts import Input, Pair


class Unsupported(Exception):
    """Why a module has no place in a circuit, and the way out. The message follows its name."""


@dataclass(frozen=True, eq=False)
class Filter:
    """The arguments of `conv2d`."""

    weight: Tensor
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1


class LinearMap:
    """From a layer's integer input to floats: filters(gain · input) + `rest`."""

    def __init__(self, taken: Input, gain: float = 1.0, origin: float = 0.0) -> None:
        self.input = taken
        self.gain = torch.full((taken.shape[0], 1, 1), gain, dtype=torch.float64)
        self.rest = torch.full(taken.shape, origin, dtype=torch.float64)  # for an input of zeros
        self.filters: list[Filter] = []
        self._paddable = True  # whether padding the output is the same as padding the input

    def scale(self, gain: Tensor, offset: Tensor | float = 0.0) -> None:
        """Both broadcast to [channel, y, x]."""
        self.rest = self.rest * gain + offset
        if not self.filters:
            self.gain = self.gain * gain
            return
        last, gain = self.filters[-1], per_channel(gain.expand_as(self.rest))
        self.filters[-1] = replace(last, weight=last.weight * gain[:, None, None, None])

    def convolve(self, step: Filter, bias: Tensor | None = None) -> None:
        if any(step.padding) and not self._paddable:
            raise Unsupported(
                "pads the output of another convolution or pooling, with no neuron between them. "
                "Put a neuron there, or leave out the padding."
            )
        sides, self.rest = self.rest.shape[1:], F.conv2d(self.rest, bias=bias, **vars(step))
        reach = (np.array(step.weight.shape[2:]) - 1) * step.dilation + 1
        before = reach <= np.add(step.stride, step.padding)
        after = np.multiply(self.rest.shape[1:], step.stride) >= np.add(sides, step.padding)
        self._paddable &= bool((before & after).all())
        self.filters.append(step)

    def folded(self) -> Filter:
        """One plain convolution without the `rest`. It covers the input if it has one position."""
        *earlier, last = self.filters or [_identity(len(self.gain))]
        if last.groups > 1 or last.dilation != (1, 1):
            earlier, last = self.filters, _identity(len(last.weight))
        weight, stride, padding = last.weight, np.array(last.stride), np.array(last.padding)
        for step in reversed(earlier):
            weight = F.conv_transpose2d(
                weight, step.weight, stride=step.stride, dilation=step.dilation, groups=step.groups
            )
            stride, padding = stride * step.stride, padding * step.stride + step.padding
        (down, across), (top, left) = stride.tolist(), padding.tolist()
        if self.rest[0].numel() > 1:
            weight = weight * per_channel(self.gain)[:, None, None]
            return Filter(weight, (down, across), (top, left))
        (_, height, width), (rows, columns) = self.input.shape, weight.shape[2:]
        margins = -left, width + left - columns, -top, height + top - rows
        return Filter(F.pad(weight, margins) * self.gain)


def per_channel(values: Tensor) -> Tensor:
    """[channel] from [channel, y, x]."""
    if not torch.allclose(values, values[:, :1, :1]):
        raise Unsupported(
            "has a gain or threshold that varies with position, which a shared kernel cannot "
            "hold. Use one for each channel."
        )
    return values[:, 0, 0]


def _identity(channels: int) -> Filter:
    return Filter(torch.eye(channels, dtype=torch.float64)[..., None, None])
