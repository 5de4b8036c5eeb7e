"""Keeps a layer within its checked ranges while its weights move."""

from dataclasses import replace

import numpy as np

from sffl_chip.graph import Layer
from sffl_chip.graph.parts import DEAD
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
from sffl_chip.plasticity.fixed import TAG, divide

_HEADROOM = 2  # the factor by which every kernel can grow
_SMALLEST_THRESHOLD = 32  # below this, coarser units would change what the neurons do
_NOISE_CURRENTS = ("phase", "membrane", "gaussian", "shared", "threshold")


def reach_limit(layer: Layer) -> int:
    """For `kernel_reaches`. A layer whose current fits a chip's 16 bits goes on fitting them."""
    current = PORT_LIMIT if peak_current(layer) <= PORT_LIMIT else CURRENT_LIMIT
    room = int((current - layer.noise.peak) * 2.0**layer.connection.synapses.shift)
    return min(room, SUM_LIMIT) // layer.connection.signal.limit


def bounded(synapses: np.ndarray, reach: int, signed: bool) -> np.ndarray:
    """A kernel with too large a weight or reach shrinks as a whole, and so keeps its shape."""
    synapses, suspects = synapses.copy(), np.arange(len(synapses))
    while True:
        weight = divide(synapses[suspects], TAG)
        over = (np.abs(weight).max(1) > WEIGHT_LIMIT) | (kernel_reaches(weight, signed) > reach)
        suspects = suspects[over]
        if not len(suspects):
            return synapses
        synapses[suspects] -= divide(synapses[suspects], 32)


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

    own = layer.neurons.thresholds
    if own is not None:
        own = np.where(own == DEAD, own, scaled(own))
    currents = scaled(np.array([getattr(layer.noise, name) for name in _NOISE_CURRENTS])).tolist()
    return replace(
        layer.with_weight(scaled(layer.weight)),
        neurons=replace(
            layer.neurons, bias=scaled(layer.neurons.bias), threshold=threshold, thresholds=own
        ),
        noise=replace(layer.noise, **dict(zip(_NOISE_CURRENTS, currents, strict=True))),
    )
