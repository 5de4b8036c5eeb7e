"""Checks that Lava computes a circuit as we do: it wraps and truncates without a word."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.circuit.network import CERTAIN, DEAD, FULL_LEAK, Circuit, Layer
from sffl_chip.circuit.parts import Events, Graded, Input, PoolingKind, Reset
from sffl_chip.errors import UserError

WEIGHT_LIMIT = 127
GRADED_LIMIT = 127  # of an input value
EVENT_LIMIT = 8  # of the events of one input in one frame
BIAS_LIMIT = 2**12 - 1  # 13 bits with the sign
SUM_LIMIT = 2**24 - 1  # before the synapses' shift: the integers that float32 holds
CURRENT_LIMIT = 2**17 - 1  # Lava's current wraps past this; also the largest threshold
PORT_LIMIT = 2**15 - 1  # what Lava declares for a neuron's input and a Dense's output
COUNT_LIMIT = 2**15 - 1  # of one output over a window
NOISE_LIMIT = 2**16 - 1
MAX_KERNEL = 127  # Lava keeps size, stride and padding in an int8
MAX_SHIFT = 15
MAX_POOL = 4  # in our blocks
MAX_STEPS = 4096
MAX_TRIALS = 1024


def kernel_reaches(weight: np.ndarray, signed: bool = False) -> np.ndarray:
    """The largest |sum| of each kernel [out, ...] over inputs of 0 or 1, and −1 too if `signed`."""
    flat = weight.reshape(len(weight), -1)
    up = np.maximum(flat, 0).sum(1, dtype=np.int64)
    down = up - flat.sum(1, dtype=np.int64)
    return up + down if signed else np.maximum(up, down)


def weight_reach(weight: np.ndarray, signed: bool = False) -> int:
    return int(kernel_reaches(weight, signed).max())


def peak_sum(layer: Layer) -> int:
    """The largest |weighted sum| that any input can cause."""
    return layer.input.limit * weight_reach(layer.weight, layer.input.signed)


def peak_current(layer: Layer) -> int:
    """The largest |current| that any input and any noise can cause."""
    return -(-peak_sum(layer) >> layer.synapses.shift) + layer.noise.peak


def check_ranges(circuit: Circuit) -> None:
    """Refuse a circuit whose shapes do not fit, or whose values Lava would wrap."""
    _within("The circuit", "number of steps", circuit.steps, circuit.encoder.shape[0], MAX_STEPS)
    _within("The circuit", "number of trials", circuit.trials, 1, MAX_TRIALS)
    for index, layer in enumerate(circuit.layers):
        name, before = f"Layer {index + 1}", circuit.layers[:index]
        given = before[-1].output if before else _from_the_host(circuit)
        if layer.input != given:
            raise UserError(f"{name} takes {layer.input}, but is given {given}.")
        if before and (layer.noise.quantum or layer.noise.dropout):
            raise UserError(f"{name} has input noise, which only the host's input can have.")
        check_layer(layer, name)
        _within(name, "largest count", layer.output.limit * circuit.steps, 1, COUNT_LIMIT)
    check_bins(bins := circuit.readout.bins, circuit.encoder.shape[0])
    for tap in circuit.readout.taps:
        _within("The readout", "layer", tap.layer + 1, 1, len(circuit.layers))
        name = f"The readout of layer {tap.layer + 1}"
        channels, height, width = circuit.layers[tap.layer].output_shape
        lowest, highest = (channels, 1, 1), (channels, height, width)
        for axis, *bounds in zip(tap.weight.shape[1:], lowest, highest, strict=True):
            _within(name, "weight axis", axis, *bounds)
        rows = len(circuit.classes) * len(bins)
        _within(
            name, "number of classes" + " times bins" * (len(bins) > 1), len(tap.weight), rows, rows
        )
        _within(name, "weight", tap.weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)


def check_bins(bins: Sequence[int], frames: int) -> None:
    if not len(bins) or bins[0] != 0 or np.any(np.diff(bins, append=frames) < 1):
        raise UserError(f"The time bins start at {bins}; they must rise from 0 to below {frames}.")


def _from_the_host(circuit: Circuit) -> Input:
    """The input that the encoder gives to the first layer."""
    taken, (frames, channels, height, width) = circuit.layers[0].input, circuit.encoder.shape
    if not isinstance(taken, Events):
        return replace(taken, shape=(channels, height, width))
    if circuit.steps % frames:
        raise UserError(
            f"A window of {circuit.steps} steps would give the {frames} frames of events unequal "
            f"weights. Make it a multiple of {frames}."
        )
    _within("The input", "number of events in a frame", taken.limit, 1, EVENT_LIMIT)
    _within("The input", "delay", taken.delays, 0, MAX_STEPS)
    return replace(taken, shape=(channels * len(taken.delays), height, width), signed=False)


def check_layer(layer: Layer, name: str = "The layer") -> None:
    _check_shapes(layer, name)
    neurons, noise = layer.neurons, layer.noise
    _one_of(name, "reset", neurons.reset, get_args(Reset))
    _within(name, "largest input", layer.input.limit, 1, GRADED_LIMIT)
    _within(name, "weight", layer.weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)
    _within(name, "shift", layer.synapses.shift, 0, MAX_SHIFT)
    _within(name, "bias", neurons.bias, -BIAS_LIMIT - 1, BIAS_LIMIT)
    _within(name, "threshold", neurons.threshold, 0, CURRENT_LIMIT)
    _within(name, "leak", neurons.leak, 0, FULL_LEAK)
    if neurons.thresholds is not None:
        _within(name, "mismatched threshold", neurons.thresholds, 0, DEAD)
    for source in ("phase", "membrane", "gaussian", "shared", "threshold"):
        _within(name, f"{source} noise", getattr(noise, source), 0, NOISE_LIMIT)
    _within(name, "failure chance", noise.failure, 0, CERTAIN)
    _within(name, "delay chance", noise.delay, 0, CERTAIN)
    coarsest = layer.input.limit if isinstance(layer.input, Graded) else 0
    _within(name, "input quantum", noise.quantum, 0, coarsest)
    _within(name, "input dropout", noise.dropout, 0, CERTAIN)
    _within(name, "worst-case current with noise", peak_current(layer), 0, CURRENT_LIMIT)
    if layer.synapses.shift:
        _within(name, "worst-case sum before the shift", peak_sum(layer), 0, SUM_LIMIT)


def _check_shapes(layer: Layer, name: str) -> None:
    synapses, pooling = layer.synapses, layer.pooling
    if layer.weight.ndim != 4 or layer.weight.shape[1] != layer.input.shape[0]:
        raise UserError(
            f"{name}: weights {layer.weight.shape} do not fit an input of {layer.input.shape}."
        )
    _within(name, "stride", synapses.stride, 1, MAX_KERNEL)
    _within(name, "padding", synapses.padding, 0, MAX_KERNEL)
    if not layer.dense:
        _within(name, "kernel size", synapses.size, 1, MAX_KERNEL)
    if pooling:
        _one_of(name, "pooling", pooling.kind, get_args(PoolingKind))
        _within(name, "pooling window", pooling.size, 1, MAX_KERNEL)
        _within(name, "pooling stride", pooling.stride, 1, MAX_KERNEL)
        for padding, size in zip(pooling.padding, pooling.size, strict=True):
            _within(name, "pooling padding", padding, 0, size // 2)
        _within(name, "number of spikes in a pooled sum", layer.output.limit, 1, GRADED_LIMIT)
    if min(layer.current_shape + layer.output_shape) < 1:
        raise UserError(f"{name}: an input of {layer.input.shape} is too small to give an output.")
    for array in (layer.bias, layer.neurons.thresholds):
        if array is not None and array.shape != layer.shape:
            raise UserError(
                f"{name} has neurons of {layer.shape}, but a bias or thresholds of {array.shape}."
            )


def _one_of(owner: str, quantity: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserError(f"{owner}: the {quantity} is {value!r}; choose {', '.join(choices)}.")


def _within(owner: str, quantity: str, values: ArrayLike, low: int, high: int) -> None:
    for value in (int(np.asarray(values).min()), int(np.asarray(values).max())):
        if not low <= value <= high:
            raise UserError(f"{owner}: the {quantity} is {value}; the limit is {low} to {high}.")
