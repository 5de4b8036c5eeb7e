"""Folds a block's normalisation, convolutions and gain into one integer Layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.circuit import Layer, block_layer
from sffl_chip.circuit.encoding import INPUT_LIMIT
from sffl_chip.circuit.network import FULL_LEAK
from sffl_chip.circuit.ranges import BIAS_LIMIT, PORT_LIMIT, WEIGHT_LIMIT
from sffl_snn.model.blocks import NeuronBlock, inverse_spread

MAX_THRESHOLD = 2**13
# Thresholds of current kept free for noise. They are fixed, so that noise changes no weight.
NOISE_ROOM = 4  # within what Lava's simulator computes
_PORT_ROOM = 2  # within the 16 bits of a chip's neuron input


@torch.no_grad()
def quantise(block: NeuronBlock, size: tuple[int, int], graded: bool) -> Layer:
    """Without noise, at the largest threshold that keeps weights, bias and current in range.

    The current is bounded for every possible input, so no image can overflow a chip's neuron.
    """
    scale = block.gains(block.power)[:, None] * inverse_spread(block.variance)
    weight = block.kernel() * scale[:, :, None, None]

    excitation, inhibition = weight.clamp(min=0).sum((1, 2, 3)), weight.clamp(max=0).sum((1, 2, 3))
    peak = INPUT_LIMIT * (excitation - inhibition) if graded else excitation.maximum(-inhibition)
    # Rounding can at most double a weight, and moves it by at most a half.
    slack = min(0.5 * weight[0].numel() * (INPUT_LIMIT if graded else 1), PORT_LIMIT / 2)
    bias = block.offset - _mean_current(weight, block.mean, size)
    room = torch.stack([
        WEIGHT_LIMIT / weight.abs().max(),
        (PORT_LIMIT - slack) / (peak.max() + _PORT_ROOM),
        0.95 * BIAS_LIMIT / bias.abs().max(),
    ])  # fmt: skip
    largest = min(float(room.min()), MAX_THRESHOLD)
    threshold = max(int(largest), 1)  # below 1 only on a constant input, where the gain must give

    weight = (weight * min(threshold, largest)).round_()
    # From the rounded weights, so that their errors do not add up to a shift.
    bias = block.offset * threshold - _mean_current(weight, block.mean, size)
    return block_layer(
        weight.to(torch.int8).contiguous().cpu().numpy(),
        bias.round_().clamp_(-BIAS_LIMIT, BIAS_LIMIT).short().contiguous().cpu().numpy(),
        threshold,
        leak=round(block.leak * FULL_LEAK),
        pool=block.pool,
        graded=graded,
    )


def _mean_current(weight: Tensor, mean: Tensor, size: tuple[int, int]) -> Tensor:
    """[channel, y, x] under the mean input, which is smaller where the kernel leaves the image."""
    kernel = (weight * mean[:, None, None]).sum(1, keepdim=True).double()
    return F.conv2d(kernel.new_ones(1, *size), kernel, padding=kernel.shape[-1] // 2)
