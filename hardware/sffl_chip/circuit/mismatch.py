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

_SHRINKAGE = 0.995  # at each try: so little that the largest weight moves by less than a level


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
            factors = for_thresholds.normal(1, threshold_spread, layer.shape)
            layer = _with_thresholds(layer, factors, for_dead.random(layer.shape) < dead_share)
        if weight_spread:
            inexact = [
                weight * for_weights.normal(1, weight_spread, weight.shape)
                for weight in _weights(layer)
            ]
            layer = _with_weights(layer, inexact, spacing=1)
        layers.append(layer)
    return circuit.with_layers(layers)


def with_weight_bits(circuit: Circuit, bits: int) -> Circuit:
    """Round the layers' weights to 2^bits − 1 even levels across ±127. The readout keeps 8 bits."""
    check_ranges(circuit)
    if bits not in range(2, 9):
        raise UserError(f"The number of weight bits is {bits}; the limit is 2 to 8.")
    spacing = WEIGHT_LIMIT / (2 ** (bits - 1) - 1)
    return circuit.with_layers(
        _with_weights(layer, _weights(layer), spacing) for layer in circuit.layers
    )


def _with_thresholds(layer: Layer, factors: np.ndarray, dead: np.ndarray) -> Layer:
    """Each neuron's threshold times its factor. Those that were dead already stay so."""
    ideal = layer.neurons.own_threshold
    actual = np.rint(ideal * factors).clip(0, DEAD - 1)
    thresholds = np.where(dead | (ideal == DEAD), DEAD, actual).astype(np.int32)
    return replace(layer, neurons=replace(layer.neurons, thresholds=thresholds))


def _weights(layer: Layer) -> list[np.ndarray]:
    return [connection.synapses.weight for connection in layer.connections]


def _with_weights(layer: Layer, weights: Sequence[np.ndarray], spacing: float) -> Layer:
    """Each connection's weights, rounded. They share the current that the layer has to spare."""
    accumulation = max(peak_current(layer), 1) / max(peak_input(layer), 1)  # if the current lingers
    spare_input = max(CURRENT_LIMIT - peak_current(layer), 0) / accumulation
    connections = [
        _rounded(connection, weight, spacing, spare_input // len(weights))
        for connection, weight in zip(layer.connections, weights, strict=True)
    ]
    return replace(layer, connections=tuple(connections))


def _rounded(
    connection: Connection, weight: np.ndarray, spacing: float, spare_input: float
) -> Connection:
    """With int8 weights `spacing` apart. A kernel whose current could wrap shrinks to fit."""
    signal = connection.signal
    unit = 2.0**connection.synapses.shift  # of the sums, in a unit of current
    largest_sum = min((np.ceil(peak_sum(connection) / unit) + spare_input) * unit, SUM_LIMIT)
    weight = weight.astype(float)
    while True:
        levels = np.rint(np.rint(weight / spacing) * spacing)
        levels = levels.clip(-WEIGHT_LIMIT - 1, WEIGHT_LIMIT).astype(np.int8)
        too_large = signal.limit * kernel_reaches(levels, signal.signed) > largest_sum
        if not too_large.any():
            return replace(connection, synapses=replace(connection.synapses, weight=levels))
        weight[too_large] *= _SHRINKAGE


def _for_each_layer(circuit: Circuit, name: str, levels: Levels) -> np.ndarray:
    values = np.asarray(levels, float)
    depth = len(circuit.layers)
    if values.shape not in ((), (depth,)):
        raise UserError(f"The {name} has {values.size} values; give one, or {depth}: one a layer.")
    if not ((values >= 0) & (values <= 1)).all():
        raise UserError(f"The {name} is {levels}; the limit is 0 to 1.")
    return np.broadcast_to(values, depth)
