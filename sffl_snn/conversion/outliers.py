"""Keeps a few huge weights from taking all 8 bits.

Batch norm gives such weights to inputs that hardly vary. Their effect is nearly a constant, which
the bias can carry.
"""

from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.circuit.ranges import WEIGHT_LIMIT
from sffl_snn.conversion.linear import Filter

_ORDINARY = 16  # times the median weight: up to this, none is clipped


def without_outliers(kernel: Filter, rates: Tensor) -> tuple[Filter, Tensor]:
    """Clips the weights where that and their rounding disturb the examples' currents least.

    `rates` are their mean inputs [image, channel, y, x]. Also gives the mean current
    [channel, y, x] of what was clipped.
    """

    def current(inputs: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(inputs, weight.to(inputs), stride=kernel.stride, padding=kernel.padding)

    def error(limit: float) -> float:
        spacing = limit / WEIGHT_LIMIT
        lost = weight - (weight.clamp(-limit, limit) / spacing).round() * spacing
        return sum(float(current(some - mean, lost).abs().sum()) for some in rates.split(64))

    weight, mean, sizes = kernel.weight, rates.mean(0), kernel.weight.abs()
    limit = float(sizes.max())
    if limit > (ordinary := _ORDINARY * sizes[sizes > 0].median()):  # NaN if all are zero
        limit = min(np.geomspace(limit, float(ordinary), 10), key=error)
    kept = weight.clamp(-limit, limit)
    return replace(kernel, weight=kept), current(mean.double(), weight - kept)
