"""Keeps a layer within its checked ranges while its weights move."""

from dataclasses import replace

import numpy as np

from sffl_chip.graph import Layer
from sffl_chip.graph.parts import DEAD, NOISE_IN_CURRENTS
from sffl_chip.graph.ranges import (
    BIAS_LIMIT,
    CURRENT_LIMIT,
    PORT_LIMIT,
    SUM_LIMIT,
    WEIGHT_LIMIT,
    kernel_reaches,
    peak_current,
    weight_reach,
)
from sffl_chip.plasticity.fixed import WEIGHT_ONE, divide

_HEADROOM = 2  # the factor by which every kernel can grow
_SMALLEST_THRESHOLD = 32  # below this, coarser units would change what the neurons do
_SHRINKAGE = 32  # a kernel that is too large loses one part in so many, until it fits


def reach_limit(layer: Layer) -> int:
    """For `kernel_reaches`. A layer whose current fits a chip's 16 bits goes on fitting them."""
    current = PORT_LIMIT if peak_current(layer) <= PORT_LIMIT else CURRENT_LIMIT
    room = int((current - layer.noise.peak) * 2.0**layer.connection.synapses.shift)
    return min(room, SUM_LIMIT) // layer.connection.signal.limit


def bounded(synapses: np.ndarray, reach: int, signed: bool) -> np.ndarray:
    """A kernel with too large a weight or reach shrinks as a whole, and so keeps its shape."""
    synapses = synapses.copy()
    unchecked = np.arange(len(synapses))
    while len(unchecked):
        weight = divide(synapses[unchecked], WEIGHT_ONE)
        too_large = np.abs(weight).max(1) > WEIGHT_LIMIT
        too_large |= kernel_reaches(weight, signed) > reach
        unchecked = unchecked[too_large]
        synapses[unchecked] -= divide(synapses[unchecked], _SHRINKAGE)
    return synapses


def headroom_threshold(layer: Layer) -> int:
    """The threshold at which the layer, in coarser units, would use half of each range."""
    used = max(
        np.abs(layer.weight.astype(int)).max() / WEIGHT_LIMIT,
        np.abs(layer.neurons.bias.astype(int)).max() / BIAS_LIMIT,
        weight_reach(layer.weight, layer.connection.signal.signed) / max(reach_limit(layer), 1),
    )
    wanted = int(layer.threshold / max(_HEADROOM * used, 1))
    return max(wanted, min(layer.threshold, _SMALLEST_THRESHOLD))


def in_units_of(layer: Layer, threshold: int) -> Layer:
    """The same layer, but for rounding, with every current scaled to a lower threshold."""
    if threshold == layer.threshold:
        return layer

    def scaled(values: np.ndarray) -> np.ndarray:
        return divide(values.astype(np.int64) * threshold, layer.threshold).astype(values.dtype)

    thresholds = layer.neurons.thresholds
    if thresholds is not None:
        thresholds = np.where(thresholds == DEAD, thresholds, scaled(thresholds))
    bias = scaled(layer.neurons.bias)
    neurons = replace(layer.neurons, bias=bias, threshold=threshold, thresholds=thresholds)
    levels = {name: int(scaled(np.array(getattr(layer.noise, name)))) for name in NOISE_IN_CURRENTS}
    noise = replace(layer.noise, **levels)
    return replace(layer.with_weight(scaled(layer.weight)), neurons=neurons, noise=noise)
