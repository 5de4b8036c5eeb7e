"""The NumPy executor. It is the definition: every other executor is tested against it."""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.batching import batches_within
from sffl_chip.graph.dynamics import Membrane, convolve, fire, pool, transmit
from sffl_chip.graph.executor import Executor, State
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.graph.hashing import layer_keys, neuron_table
from sffl_chip.graph.layers import INPUT, Connection, Graph, Layer, Quantity
from sffl_chip.graph.noise import noise_current, threshold_jitter
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.stimulus import Stimulus, frame_of_step

_VALUES_AT_ONCE = 2**22  # of one step's patches and currents, over the windows of a batch
_SILENCE = np.zeros(1, bool)


class LayerState(NamedTuple):
    """A layer after a step, or at rest."""

    membrane: Membrane = Membrane()
    late: np.ndarray = _SILENCE  # spikes held back by the delay noise
    sent: np.ndarray = _SILENCE

    def read(self, quantity: Quantity) -> np.ndarray:
        if quantity == "sent":
            return self.sent
        return self.membrane.spikes if quantity == "spikes" else self.membrane.reached


# The latest steps, oldest first. Each has the layers' states and then the input's, at index INPUT.
History = list[list[LayerState]]


def advance(
    layer: Layer,
    before: LayerState,
    signals: Sequence[np.ndarray | None],
    keys: np.ndarray,
    step: int,
) -> LayerState:
    """One step, for each connection's signal [..., channel, y, x] and the keys [..., source]."""
    noise = layer.noise
    table = neuron_table(layer.shape)
    arriving = noise_current(noise, table, keys, step)
    for connection, signal in zip(layer.connections, signals, strict=True):
        if signal is not None:
            arriving = arriving + convolve(connection.synapses, signal)
    membrane = fire(layer.neurons, before.membrane, arriving, threshold_jitter(noise, table, keys))
    spikes = pool(layer.pools("or"), membrane.spikes)
    table = neuron_table(layer.transmitted_shape)
    arrived, late = transmit(noise, table, keys, spikes, before.late)
    return LayerState(membrane, late, pool(layer.pools("sum"), arrived))


class Reference(Executor):
    """Plain and slow: every layer takes a step, and then every layer takes the next."""

    name = "the NumPy reference"
    computes = FORMAT_3 | RANKS

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        values = _values_a_window(graph, stimulus.steps)
        batches = batches_within(len(stimulus.keys), values, _VALUES_AT_ONCE)
        if state or len(batches) <= 1:
            return _run_batch(graph, stimulus, state or State())
        by_batch = [_run_batch(graph, stimulus.part(batch), State())[1] for batch in batches]
        return None, [np.concatenate(parts) for parts in zip(*by_batch, strict=True)]


def _run_batch(graph: Graph, stimulus: Stimulus, state: State) -> tuple[History, list[np.ndarray]]:
    layers = graph.layers
    steps = stimulus.steps
    history: History = state.held or [[LayerState() for _ in layers]]
    remembered = max(graph.longest_delay, 1)
    keys = layer_keys(stimulus.keys, len(layers), steps, state.step)
    readings: dict[int, list[np.ndarray]] = {number: [] for number in range(len(graph.outputs))}
    for offset, frame in enumerate(frame_of_step(stimulus.frames.shape[1], steps)):
        step = state.step + offset
        before = history[-1]
        now = [LayerState()] * (len(layers) + 1)
        now[INPUT] = LayerState(sent=stimulus.frames[:, frame])
        history = [*history[-remembered:], now]
        for index, layer in enumerate(layers):
            signals = [_arriving(each, index, history, step) for each in layer.connections]
            now[index] = advance(layer, before[index], signals, keys[index][..., offset], step)
        for number, output in enumerate(graph.outputs):
            readings[number].append(now[output.layer].read(output.quantity))
    results = [
        reduced(output, np.stack(readings[number], axis=1), state.step)
        for number, output in enumerate(graph.outputs)
    ]
    return history, results


def _arriving(
    connection: Connection, target: int, history: History, step: int
) -> np.ndarray | None:
    """The signal on a connection at this step. None if it would be from before the window."""
    if connection.delay > step:
        return None
    source = history[-1 - connection.delay][connection.source]
    return source.read("spikes" if connection.source == target else "sent")


def _values_a_window(graph: Graph, steps: int) -> int:
    """The most that one window needs at once: a convolution's patches, or a layer's spikes."""
    sizes = [1]
    for layer in graph.layers:
        sizes.append(prod(layer.shape) * ceil(steps / 8))  # a spike is an eighth of a float64
        for connection in layer.connections:
            sizes.append(prod(connection.sum_shape[1:]) * connection.synapses.weight[0].size)
    return max(sizes)
