"""From float weights to an integer Layer: the one rounding, for training and for `convert`."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.graph import INPUT, Connection, Layer, Neurons, Pooling, Synapses
from sffl_chip.graph.parts import FULL_LEAK, Pair, Reset, Signal
from sffl_chip.graph.ranges import BIAS_LIMIT, PORT_LIMIT, SUM_LIMIT, WEIGHT_LIMIT

MAX_THRESHOLD = 2**13
# Thresholds of current kept free for noise. They are fixed, so that noise changes no weight.
_PORT_ROOM = 2  # within the 16 bits of a chip's neuron input
_MAX_SHIFT = SUM_LIMIT.bit_length() - PORT_LIMIT.bit_length()


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """A layer whose current, in thresholds, is weight ⋆ (input − centre) + bias."""

    input: Signal
    weight: Tensor  # [out, in, y, x]
    bias: Tensor | float  # for all neurons, or [channel, y, x]
    centre: Tensor | None = None  # [in], subtracted before the input is padded with zeros
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    leak: float = 0.0  # the share of the potential that is lost at each step
    reset: Reset = "zero"
    pooling: Pooling | None = None
    channels: np.ndarray | None = None  # as in `Synapses`

    def centre_current(self, weight: Tensor) -> Tensor:
        """[channel, y, x] for an input at the centre: smaller where the kernel leaves the image."""
        if self.centre is None:
            return weight.new_zeros(())
        centre = self.centre[None] if self.channels is None else self.centre[self.channels]
        by_group = weight.unflatten(0, (len(centre), -1)) * centre[:, None, :, None, None]
        kernel = by_group.flatten(0, 1).sum(1, keepdim=True).double()
        ones = kernel.new_ones(1, *self.input.shape[1:])
        return F.conv2d(ones, kernel, stride=self.stride, padding=self.padding)


@torch.no_grad()
def quantise(layer: FloatLayer, shifted: bool = False, source: int = INPUT) -> Layer:
    """Without noise, at the largest threshold that keeps weights, bias and current in range.

    The current is bounded for every possible input, so no image can overflow a chip's neuron.
    With `shifted`, the synapses may divide their sums, so that the weights keep all 8 bits.
    """
    weight, taken = layer.weight, layer.input
    up, down = weight.clamp(min=0).sum((1, 2, 3)), -weight.clamp(max=0).sum((1, 2, 3))
    peak = taken.limit * (up + down if taken.signed else up.maximum(down))
    # Rounding can at most double a weight, and moves it by at most a half.
    slack = min(0.5 * weight[0].numel() * taken.limit, PORT_LIMIT / 2)
    finest, *rooms = torch.stack([
        WEIGHT_LIMIT / weight.abs().max(),
        (PORT_LIMIT - slack) / (peak.max() + _PORT_ROOM),
        0.95 * BIAS_LIMIT / (layer.bias - layer.centre_current(weight)).abs().max(),
    ]).tolist()  # fmt: skip
    room = min(*rooms, MAX_THRESHOLD)
    shift = math.ceil(min(math.log2(max(finest / room, 1)), _MAX_SHIFT)) if shifted else 0
    largest = min(finest / 2**shift, room)
    threshold = max(int(largest), 1)  # below 1 only on a constant input, where the gain must give

    weight = (weight * (min(threshold, largest) * 2**shift)).round_()
    # From the rounded weights, so that their errors do not add up to an offset.
    bias = layer.bias * threshold - layer.centre_current(weight) / 2**shift
    bias += (1 - 2**-shift) / 2  # what the shift rounds away, on average
    bias = bias.round_().clamp_(-BIAS_LIMIT, BIAS_LIMIT)
    levels = weight.to(torch.int8).contiguous().cpu().numpy()
    leak = round(layer.leak * FULL_LEAK)
    return Layer(
        (
            Connection(
                source, taken, Synapses(levels, layer.stride, layer.padding, shift, layer.channels)
            ),
        ),
        Neurons(bias.short().contiguous().cpu().numpy(), threshold, leak, layer.reset),
        layer.pooling,
    )
