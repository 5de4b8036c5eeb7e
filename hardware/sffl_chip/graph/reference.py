"""The NumPy executor. It is the definition: every other executor is tested against it."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.graph.dynamics import Membrane, convolve, fire, pool, transmit
from sffl_chip.graph.executor import Executor, State
from sffl_chip.graph.features import FORMAT_3
from sffl_chip.graph.hashing import neuron_table, step_keys
from sffl_chip.graph.layers import INPUT, Graph, Layer, Quantity
from sffl_chip.graph.noise import noise_current, threshold_jitter
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.stimulus import Stimulus, frame_of_step

_VALUES_AT_ONCE = 2**22  # of one step's patches and currents, over the windows of a chunk
_SILENCE = np.zeros(1, bool)


class Moment(NamedTuple):
    """A layer after a step, or at rest."""

    membrane: Membrane = Membrane()
    late: np.ndarray = _SILENCE  # spikes held back by the delay noise
    sent: np.ndarray = _SILENCE

    def of(self, quantity: Quantity) -> np.ndarray:
        membrane = self.membrane
        return {"sent": self.sent, "spikes": membrane.spikes, "potential": membrane.reached}[
            quantity
        ]


def advance(
    layer: Layer, before: Moment, signals: Sequence[np.ndarray | None], keys: np.ndarray, step: int
) -> Moment:
    """One step, for each connection's signal [..., channel, y, x] and the keys [..., source]."""
    noise, table = layer.noise, neuron_table(layer.shape)
    arriving = noise_current(noise, table, keys, step)
    for connection, signal in zip(layer.connections, signals, strict=True):
        if signal is not None:
            arriving = arriving + convolve(connection.synapses, signal)
    membrane = fire(layer.neurons, before.membrane, arriving, threshold_jitter(noise, table, keys))
    spikes, table = pool(layer.pools("or"), membrane.spikes), neuron_table(layer.transmitted_shape)
    arrived, late = transmit(noise, table, keys, spikes, before.late)
    return Moment(membrane, late, pool(layer.pools("sum"), arrived))


class Reference(Executor):
    name = "the NumPy reference"
    computes = FORMAT_3

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        windows = len(stimulus.keys)
        size = max(1, _VALUES_AT_ONCE // _widest(graph, stimulus.steps))
        if state or windows <= size:
            return _run_together(graph, stimulus, state or State())
        parts = (stimulus.part(slice(start, start + size)) for start in range(0, windows, size))
        results = [_run_together(graph, part, State())[1] for part in parts]
        return None, [np.concatenate(each) for each in zip(*results, strict=True)]


def _run_together(graph: Graph, stimulus: Stimulus, state: State) -> tuple[Any, list[np.ndarray]]:
    """`past` holds the latest steps, each with the layers' moments and then the input's."""
    layers, steps = graph.layers, stimulus.steps
    past = state.held or [[Moment() for _ in layers]]
    longest = max([1, *(each.delay for layer in layers for each in layer.connections)])
    keys = [step_keys(stimulus.keys, index, steps, state.step) for index in range(len(layers))]
    seen: list[list[np.ndarray]] = [[] for _ in graph.outputs]
    for offset, frame in enumerate(frame_of_step(stimulus.frames.shape[1], steps)):
        step, now = state.step + offset, [Moment() for _ in range(len(layers) + 1)]
        now[INPUT] = Moment(sent=stimulus.frames[:, frame])
        past = [*past[-longest:], now]
        for index, layer in enumerate(layers):
            signals = [
                past[-1 - each.delay][each.source].of("spikes" if each.source == index else "sent")
                if each.delay <= step
                else None
                for each in layer.connections
            ]
            now[index] = advance(layer, past[-2][index], signals, keys[index][..., offset], step)
        for output, values in zip(graph.outputs, seen, strict=True):
            values.append(now[output.layer].of(output.quantity))
    pairs = zip(graph.outputs, seen, strict=True)
    return past, [reduced(output, np.stack(values, 1), state.step) for output, values in pairs]


def _widest(graph: Graph, steps: int) -> int:
    """The most values that one window needs at once."""
    patches = (
        prod(each.sum_shape[1:]) * each.synapses.weight[0].size
        for layer in graph.layers
        for each in layer.connections
    )
    return max(*patches, 1, *(prod(layer.shape) * -(-steps // 8) for layer in graph.layers))
