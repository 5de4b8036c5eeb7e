"""A circuit as an imperfect chip would hold it. Unlike noise, these errors never change."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import Connection, Layer
from sffl_chip.graph.parts import DEAD
from sffl_chip.graph.ranges import (
    CURRENT_LIMIT,
    SUM_LIMIT,
    WEIGHT_LIMIT,
    kernel_reaches,
    peak_current,
    peak_input,
    peak_sum,
)

Levels = float | Sequence[float]  # one for all layers, or one for each


def with_mismatch(
    circuit: Circuit,
    *,
    thresholds: Levels = 0.0,
    weights: Levels = 0.0,
    dead: Levels = 0.0,
    chip_seed: int = 0,
) -> Circuit:
    """One chip's copy of a circuit. The readout stays exact.

    `thresholds` and `weights` are the relative standard deviations of Gaussian errors in each
    neuron's threshold and each stored weight; `dead` is the share of neurons that never fire.
    A chip seed fixes the pattern of each error, whatever the levels.
    """
    check_ranges(circuit)
    if chip_seed < 0:
        raise UserError(f"The chip seed is {chip_seed}; it must be 0 or more.")
    levels = zip(
        circuit.layers,
        _for_each_layer(circuit, "threshold mismatch", thresholds),
        _for_each_layer(circuit, "weight mismatch", weights),
        _for_each_layer(circuit, "share of dead neurons", dead),
        strict=True,
    )
    layers = []
    for index, (layer, threshold_spread, weight_spread, dead_share) in enumerate(levels):
        for_thresholds, for_weights, for_dead = np.random.default_rng([chip_seed, index]).spawn(3)
        if (threshold_spread or dead_share) and layer.neurons.threshold is not None:
            ideal = layer.neurons.own_threshold
            actual = np.rint(ideal * for_thresholds.normal(1, threshold_spread, layer.shape))
            died = (ideal == DEAD) | (for_dead.random(layer.shape) < dead_share)
            actual = np.where(died, DEAD, actual.clip(0, DEAD - 1))
            neurons = replace(layer.neurons, thresholds=actual.astype(np.int32))
            layer = replace(layer, neurons=neurons)
        if weight_spread:
            exact = (each.synapses.weight for each in layer.connections)
            wanted = [each * for_weights.normal(1, weight_spread, each.shape) for each in exact]
            layer = _store(layer, wanted, spacing=1)
        layers.append(layer)
    return circuit.with_layers(layers)


def with_weight_bits(circuit: Circuit, bits: int) -> Circuit:
    """Round the layers' weights to 2^bits − 1 even levels across ±127. The readout keeps 8 bits."""
    check_ranges(circuit)
    if bits not in range(2, 9):
        raise UserError(f"The number of weight bits is {bits}; the limit is 2 to 8.")
    spacing = WEIGHT_LIMIT / (2 ** (bits - 1) - 1)
    return circuit.with_layers(
        _store(layer, [each.synapses.weight for each in layer.connections], spacing)
        for layer in circuit.layers
    )


def _store(layer: Layer, weights: Sequence[np.ndarray], spacing: float) -> Layer:
    """Round to int8 levels `spacing` apart. A kernel whose current could wrap shrinks to fit.

    The connections share the room that the layer has left.
    """
    growth = max(peak_current(layer), 1) / max(peak_input(layer), 1)
    room = max(CURRENT_LIMIT - peak_current(layer), 0) / growth // len(weights)

    def stored(connection: Connection, weight: np.ndarray) -> Connection:
        signal, unit = connection.signal, 2.0**connection.synapses.shift
        limit = min((np.ceil(peak_sum(connection) / unit) + room) * unit, SUM_LIMIT)
        weight = weight.astype(float)
        while True:
            levels = np.rint(np.rint(weight / spacing) * spacing)
            levels = levels.clip(-WEIGHT_LIMIT - 1, WEIGHT_LIMIT).astype(np.int8)
            over = signal.limit * kernel_reaches(levels, signal.signed) > limit
            if not over.any():
                return replace(connection, synapses=replace(connection.synapses, weight=levels))
            weight[over] *= 0.995

    return replace(layer, connections=tuple(map(stored, layer.connections, weights)))


def _for_each_layer(circuit: Circuit, name: str, levels: Levels) -> np.ndarray:
    values, depth = np.asarray(levels, float), len(circuit.layers)
    if values.shape not in ((), (depth,)):
        raise UserError(f"The {name} has {values.size} values; give one, or {depth}: one a layer.")
    if not ((values >= 0) & (values <= 1)).all():
        raise UserError(f"The {name} is {levels}; the limit is 0 to 1.")
    return np.broadcast_to(values, depth)
