"""Finds the layers that some input could drive out of their range. The circuit watches those."""

import numpy as np

from sffl_chip.circuit.guards import Guard
from sffl_chip.graph import Layer
from sffl_chip.graph.parts import FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.graph.ranges import CURRENT_LIMIT, kernel_reaches


def guard_for(layer: Layer, name: str, output: int) -> Guard | None:
    """One that reads the layer's potentials from that output, if it needs any."""
    neurons = layer.neurons
    if neurons.wraps:
        # One step adds at most a quarter of its range to the current. So before the current
        # overflows, it drives the potential past half of the same range.
        return Guard(output, name, limit=STATE_LIMIT // 2)
    if neurons.threshold is None or (_worst_potential(layer) < CURRENT_LIMIT).all():
        return None  # an integrator matters only where it is returned, and is guarded there
    levels = np.broadcast_to(neurons.firing_level, layer.shape).astype(np.int32)
    return Guard(output, name, thresholds=levels.ravel() << STATE_SHIFT)


def _worst_potential(layer: Layer) -> np.ndarray:
    """The farthest from zero that any input of any length can take each neuron."""
    neurons = layer.neurons
    arriving = (
        np.abs(0 if neurons.current_bias is None else neurons.current_bias) + layer.noise.peak
    )
    for connection in layer.connections:
        signal = connection.signal
        sums = signal.limit * kernel_reaches(connection.synapses.weight, signal.signed)
        arriving = arriving + np.ceil(sums / 2.0**connection.synapses.shift)[:, None, None]
    added = arriving * FULL_LEAK / neurons.current_leak + np.abs(neurons.bias)
    without_resets = added * FULL_LEAK / np.maximum(neurons.leak, 1e-9)
    return without_resets + np.minimum(without_resets, neurons.own_threshold)
