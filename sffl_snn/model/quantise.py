"""From a block's float weights to an integer Layer. Training rounds so at each update."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.graph import INPUT, Connection, Layer, Neurons, Pooling, Synapses
from sffl_chip.graph.parts import FULL_LEAK, Pair, Signal
from sffl_chip.graph.ranges import BIAS_LIMIT, PORT_LIMIT, WEIGHT_LIMIT

MAX_THRESHOLD = 2**13
NOISE_ROOM = 2  # thresholds of current kept free. It is fixed, so that noise changes no weight.
_LEEWAY = 1 + 1e-9  # so that weights which were rounded before get their threshold back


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


def peak_currents(weight: Tensor, signal: Signal) -> Tensor:
    """[out]: the largest that any input can cause."""
    up = weight.clamp(min=0).sum((1, 2, 3))
    down = -weight.clamp(max=0).sum((1, 2, 3))
    return signal.limit * (up + down if signal.signed else up.maximum(down))


@torch.no_grad()
def quantise(layer: FloatLayer, source: int = INPUT, most: int = MAX_THRESHOLD) -> Layer:
    """Without noise, at the largest threshold up to `most` that keeps all values in range.

    The current is bounded for every possible input, so no image can overflow a chip's neuron.
    """
    weight = layer.weight
    signal = layer.input
    # Rounding can at most double a weight, and moves it by at most a half.
    slack = min(0.5 * weight[0].numel() * signal.limit, PORT_LIMIT / 2)
    limits = torch.stack([
        WEIGHT_LIMIT / weight.abs().max(),
        (PORT_LIMIT - slack) / (peak_currents(weight, signal).max() + NOISE_ROOM),
        0.95 * BIAS_LIMIT / (layer.bias - layer.centre_current(weight)).abs().max(),
    ]).tolist()  # fmt: skip
    largest = min(min(limits) * _LEEWAY, most)
    threshold = max(int(largest), 1)  # below 1 only on a constant input, where the gain must give

    weight = (weight * min(threshold, largest)).round_()
    # From the rounded weights, so that their errors do not add up to an offset.
    bias = layer.bias * threshold - layer.centre_current(weight)
    biases = bias.round_().clamp_(-BIAS_LIMIT, BIAS_LIMIT).short().contiguous().cpu().numpy()
    levels = weight.to(torch.int8).contiguous().cpu().numpy()
    synapses = Synapses(levels, layer.stride, layer.padding, channels=layer.channels)
    neurons = Neurons(biases, threshold, round(layer.leak * FULL_LEAK))
    return Layer((Connection(source, signal, synapses),), neurons, layer.pooling)
