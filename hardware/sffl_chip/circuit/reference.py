"""The NumPy executor. It is the definition: every other executor is tested against it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from sffl_chip.circuit.dynamics import Membrane, convolve, fire, pool, transmit
from sffl_chip.circuit.network import Circuit, Layer
from sffl_chip.circuit.noise import (
    frame_of_step,
    input_keys,
    noise_current,
    shown_inputs,
    threshold_jitter,
)
from sffl_chip.circuit.ranges import check_ranges
from sffl_chip.circuit.stream import neuron_table, step_keys
from sffl_chip.circuit.trace import Trace
from sffl_chip.errors import UserError

_VALUES_AT_ONCE = 2**22  # of one step's patches and currents, over the windows of a chunk


class State(NamedTuple):
    """All that a layer carries from one step to the next, and its output at that step."""

    membrane: Membrane
    late: np.ndarray  # spikes held back by the delay noise
    output: np.ndarray

    @classmethod
    def at_rest(cls) -> "State":
        return cls(Membrane.at_rest(), np.zeros(1, bool), np.zeros(1, bool))


def advance(layer: Layer, before: State, inputs: np.ndarray, keys: np.ndarray, step: int) -> State:
    """One step of a layer, for inputs [..., channel, y, x] and that step's keys [..., source]."""
    noise, table = layer.noise, neuron_table(layer.shape)
    current = pool(layer.pools("max_current"), convolve(layer.synapses, inputs))
    current = current + noise_current(noise, table, keys, step)
    membrane = fire(layer.neurons, before.membrane, current, threshold_jitter(noise, table, keys))
    spikes = pool(layer.pools("or"), membrane.spikes)
    arrived, late = transmit(noise, neuron_table(layer.sent_shape), keys, spikes, before.late)
    return State(membrane, late, pool(layer.pools("sum"), arrived))


def run_window(
    layers: Sequence[Layer], inputs: np.ndarray, *, steps: int, trials: int, seed: int
) -> Iterator[list[State]]:
    """Each layer's state [trial, image, ...] after each step, for encoded inputs."""
    windows = input_keys(layers[0].input, inputs, seed, trials)
    shown = shown_inputs(layers[0], inputs, windows, steps)
    keys = [step_keys(windows, index, steps) for index in range(len(layers))]
    states = [State.at_rest() for _ in layers]
    for step, frame in enumerate(frame_of_step(shown.shape[2], steps)):
        signal = shown[:, :, frame]
        for index, layer in enumerate(layers):
            states[index] = advance(layer, states[index], signal, keys[index][..., step], step)
            signal = states[index].output
        yield list(states)


def execute(
    circuit: Circuit,
    images: np.ndarray,
    *,
    seed: int = 0,
    trials: int | None = None,
    record: bool = False,
) -> Trace:
    """Run images [image, frame, channel, y, x] with NumPy alone. `record` keeps every spike."""
    circuit = circuit if trials is None else replace(circuit, trials=trials)
    check_ranges(circuit)
    if not len(images):
        raise UserError("There are no images to run.")
    widest = max(
        prod(layer.current_shape[1:]) * (layer.weight[0].size + len(layer.weight))
        for layer in circuit.layers
    )
    size = max(1, _VALUES_AT_ONCE // (widest * circuit.trials))
    chunks = [
        _execute_chunk(circuit, images[start : start + size], seed, record)
        for start in range(0, len(images), size)
    ]
    sums, *recorded = (np.concatenate(parts, axis=1) for parts in zip(*chunks, strict=True))
    return Trace(sums, tuple(recorded[::2]), tuple(recorded[1::2]))


def _execute_chunk(
    circuit: Circuit, images: np.ndarray, seed: int, record: bool
) -> list[np.ndarray]:
    """The readout's sums, then each layer's recorded spikes and outputs."""
    layers, steps, trials = circuit.layers, circuit.steps, circuit.trials
    bins, classes = len(circuit.readout.bins), len(circuit.classes)
    counts = [
        np.zeros((bins, trials, len(images), *each.output_shape), np.int32) for each in layers
    ]
    history = []
    window = run_window(layers, circuit.encoder(images), steps=steps, trials=trials, seed=seed)
    for own, states in zip(
        np.repeat(range(bins), circuit.bin_steps(0, steps)), window, strict=True
    ):
        for count, state in zip(counts, states, strict=True):
            count[own] += state.output
        if record:
            history.append([each for s in states for each in (s.membrane.spikes, s.output)])
    sums = np.zeros((trials, len(images), classes), np.int64)
    for tap in circuit.readout.taps:
        weight = tap.spread(layers[tap.layer].output_shape).astype(np.int64)
        by_bin = weight.reshape(bins, classes, *weight.shape[1:])
        sums += np.tensordot(counts[tap.layer], by_bin, axes=((0, 3, 4, 5), (0, 2, 3, 4)))
    return [sums, *(np.stack(each, axis=2) for each in zip(*history, strict=True))]
