"""Checks that Lava computes a graph as we do: it wraps and truncates without a word."""

from collections.abc import Sequence
from math import ceil
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_chip.graph.layers import INPUT, Connection, Graph, Layer, Output, Quantity, Reduction
from sffl_chip.graph.parts import (
    CERTAIN,
    DEAD,
    FULL_LEAK,
    NOISE_IN_CURRENTS,
    Events,
    Graded,
    Noise,
    Pooling,
    Reset,
)

_MAX_PARTS = 4096  # layers of a graph, and connections of a layer
WEIGHT_LIMIT = 127
GRADED_LIMIT = 127  # of an input value
EVENT_LIMIT = 8  # of the events of one input in one frame
BIAS_LIMIT = 2**12 - 1  # 13 bits with the sign
SUM_LIMIT = 2**24 - 1  # before the synapses' shift: the integers that float32 holds
CURRENT_LIMIT = 2**17 - 1  # Lava's current wraps past this; also the largest threshold
PORT_LIMIT = 2**15 - 1  # what Lava declares for a neuron's input and a Dense's output
COUNT_LIMIT = 2**15 - 1  # of one output over a window
NOISE_LIMIT = 2**16 - 1  # a draw's span, twice this, must stay within 17 bits
MAX_KERNEL = 127  # Lava keeps size, stride and padding in an int8
MIN_SHIFT = -7  # of the synapses' sums
MAX_SHIFT = 15
MAX_POOL = 4  # in our blocks
MAX_STEPS = 4096  # of a window, and of a delay
MAX_TRIALS = 1024
MAX_RANK = 32  # spikes of a neuron in one step


def kernel_reaches(weight: np.ndarray, signed: bool = False) -> np.ndarray:
    """The largest |sum| of each kernel [out, ...] over inputs of 0 or 1, and −1 too if `signed`."""
    flat = weight.reshape(len(weight), -1)
    excitation = np.maximum(flat, 0).sum(1, dtype=np.int64)
    inhibition = excitation - flat.sum(1, dtype=np.int64)
    return excitation + inhibition if signed else np.maximum(excitation, inhibition)


def weight_reach(weight: np.ndarray, signed: bool = False) -> int:
    """The largest of the `kernel_reaches`."""
    return int(kernel_reaches(weight, signed).max())


def peak_sum(connection: Connection) -> int:
    """The largest |weighted sum| that any input can cause."""
    signal = connection.signal
    return signal.limit * weight_reach(connection.synapses.weight, signal.signed)


def peak_input(layer: Layer) -> int:
    """The largest |current| that can arrive in one step, from any input and any noise."""
    peak = layer.noise.peak
    if layer.neurons.current_bias is not None:
        peak += int(np.abs(layer.neurons.current_bias.astype(int)).max())
    for connection in layer.connections:
        peak += ceil(peak_sum(connection) / 2**connection.synapses.shift)
    return peak


def peak_current(layer: Layer) -> int:
    """The same after any number of steps: a current that keeps a share α grows by 1 / (1 − α)."""
    return ceil(peak_input(layer) * FULL_LEAK / max(np.min(layer.neurons.current_leak), 1))


def check_graph(graph: Graph, steps: int = 1) -> None:
    """Refuse a graph whose shapes do not fit, or whose values Lava would wrap in so many steps."""
    within("The circuit", "number of layers", len(graph.layers), 1, _MAX_PARTS)
    if isinstance(graph.input, Events):
        within("The input", "number of events in a frame", graph.input.limit, 1, EVENT_LIMIT)
        within("The input", "delay", graph.input.delays, 0, MAX_STEPS)
    for index, layer in enumerate(graph.layers):
        name = f"Layer {index + 1}"
        for connection in layer.connections:
            _check_source(graph, index, connection, name)
        if index and (layer.noise.quantum or layer.noise.dropout):
            raise UserError(f"{name} has input noise, which only the host's input can have.")
        check_layer(layer, name)
        within(name, "largest count", layer.output.limit * steps, 1, COUNT_LIMIT)
    # Stochastic input is rounded at random to multiples of a quantum.
    coarsest = graph.input.limit if isinstance(graph.input, Graded) else 0
    within("Layer 1", "input quantum", graph.layers[0].noise.quantum, 0, coarsest)
    for output in graph.outputs:
        _check_output(graph, output, steps)


def check_layer(layer: Layer, name: str = "The layer") -> None:
    """The same for a layer by itself. Messages call it by this `name`."""
    neurons = layer.neurons
    within(name, "number of connections", len(layer.connections), 1, _MAX_PARTS)
    for connection in layer.connections:
        _check_connection(layer, connection, name)
    for field, array in vars(neurons).items():
        if isinstance(array, np.ndarray) and array.shape != layer.shape:
            raise UserError(f"{name} has neurons of {layer.shape}, but {field} of {array.shape}.")
    if layer.pooling:
        _check_pooling(layer.pooling, ("or", "sum"), name)
        within(name, "number of spikes in a pooled sum", layer.output.limit, 1, GRADED_LIMIT)
        if min(layer.output_shape) < 1:
            raise UserError(f"{name}: neurons of {layer.shape} are too few for its pooling.")
    _one_of(name, "reset", neurons.reset, get_args(Reset))
    if neurons.ranks is not None:
        _one_of(name, "reset of neurons with ranks", neurons.reset, ("subtract",))
        within(name, "rank", neurons.ranks, 1, MAX_RANK)
    for bias in (neurons.bias, neurons.current_bias):
        within(name, "bias", 0 if bias is None else bias, -BIAS_LIMIT - 1, BIAS_LIMIT)
    within(name, "threshold", layer.threshold, 0, CURRENT_LIMIT)
    within(name, "mismatched threshold", neurons.own_threshold, 0, DEAD)
    within(name, "leak", neurons.leak, 0, FULL_LEAK)
    within(name, "leak of the current", neurons.current_leak, 1, FULL_LEAK)
    _check_noise(layer.noise, name)
    if neurons.wraps:  # Lava's current wraps once in a step, and no further
        within(name, "worst-case input with noise", peak_input(layer), 0, 2 * CURRENT_LIMIT)
    else:
        within(name, "worst-case current with noise", peak_current(layer), 0, CURRENT_LIMIT)


def _check_source(graph: Graph, target: int, connection: Connection, name: str) -> None:
    source = connection.source
    within(name, "source layer", source + 1, INPUT + 1, len(graph.layers))
    if source >= target and not connection.delay:
        raise UserError(f"{name} takes layer {source + 1}'s output without a delay.")
    given = graph.signal(source, target)
    if connection.signal != given:
        raise UserError(f"{name} takes {connection.signal}, but is given {given}.")


def _check_noise(noise: Noise, name: str) -> None:
    for source in NOISE_IN_CURRENTS:
        within(name, f"{source} noise", getattr(noise, source), 0, NOISE_LIMIT)
    within(name, "failure chance", noise.failure, 0, CERTAIN)
    within(name, "delay chance", noise.delay, 0, CERTAIN)
    within(name, "input dropout", noise.dropout, 0, CERTAIN)


def _check_connection(layer: Layer, connection: Connection, name: str) -> None:
    synapses = connection.synapses
    signal = connection.signal
    weight = synapses.weight
    groups = synapses.channels
    channels_seen = signal.shape[0] if groups is None else groups.shape[1]
    if weight.ndim != 4 or weight.shape[1] != channels_seen:
        raise UserError(f"{name}: weights {weight.shape} do not fit an input of {signal.shape}.")
    if groups is not None:
        within(name, "input channel of a group", groups, 0, signal.shape[0] - 1)
        if len(weight) % len(groups) or np.any(np.diff(groups) < 1):
            raise UserError(f"{name}: groups must be of one size, and their channels must rise.")
    within(name, "delay", connection.delay, 0, MAX_STEPS)
    within(name, "stride", synapses.stride, 1, MAX_KERNEL)
    within(name, "padding", synapses.padding, 0, MAX_KERNEL)
    if not connection.dense:
        within(name, "kernel size", synapses.size, 1, MAX_KERNEL)
    if synapses.pooling:
        _check_pooling(synapses.pooling, ("max",), name)
    given = synapses.output_shape(signal.shape)
    if min(given) < 1:
        raise UserError(f"{name}: an input of {signal.shape} is too small to give an output.")
    if given != layer.shape:
        raise UserError(f"{name} has neurons of {layer.shape}, but synapses that give {given}.")
    within(name, "largest input", signal.limit, 1, GRADED_LIMIT)
    within(name, "weight", weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)
    within(name, "shift", synapses.shift, MIN_SHIFT, MAX_SHIFT)
    if synapses.shift:
        within(name, "worst-case sum before the shift", peak_sum(connection), 0, SUM_LIMIT)


def _check_pooling(pooling: Pooling, kinds: tuple[str, ...], name: str) -> None:
    _one_of(name, "pooling", pooling.kind, kinds)
    within(name, "pooling window", pooling.size, 1, MAX_KERNEL)
    within(name, "pooling stride", pooling.stride, 1, MAX_KERNEL)
    for padding, size in zip(pooling.padding, pooling.size, strict=True):
        within(name, "pooling padding", padding, 0, size // 2)


def _check_output(graph: Graph, output: Output, steps: int) -> None:
    within("The readout", "layer", output.layer + 1, 1, len(graph.layers))
    name = f"The readout of layer {output.layer + 1}"
    layer = graph.layers[output.layer]
    _one_of(name, "quantity", output.quantity, get_args(Quantity))
    _one_of(name, "reduction", output.over, get_args(Reduction))
    check_bins(output.starts, max(steps, output.starts[-1] + 1))
    channels, *sides = layer.output_shape if output.quantity == "sent" else layer.shape
    for cells, side in zip(output.cells or (), sides, strict=False):
        within(name, "weight axis", cells, 1, side)
    if output.weight is not None:
        _one_of(name, "weighted quantity", output.quantity, ("sent",))
        _one_of(name, "weighted reduction", output.over, ("sum", "each"))
        within(name, "weight axis", output.weight.shape[1], channels, channels)
        within(name, "weight", output.weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)


def check_bins(bins: Sequence[int], end: int) -> None:
    """Refuse starts of time bins that do not rise from 0 to below `end`."""
    if not len(bins) or bins[0] != 0 or np.any(np.diff(bins, append=end) < 1):
        raise UserError(f"The time bins start at {bins}; they must rise from 0 to below {end}.")


def _one_of(owner: str, quantity: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"{owner}: the {quantity} is {value!r}; choose {', '.join(choices)}.")


def within(owner: str, quantity: str, values: ArrayLike, low: int, high: int) -> None:
    """Refuse values outside [low, high], naming their owner and the quantity."""
    for value in (int(np.asarray(values).min()), int(np.asarray(values).max())):
        if not low <= value <= high:
            raise UserError(f"{owner}: the {quantity} is {value}; the limit is {low} to {high}.")
