"""A record of what a circuit did: its sums and, if asked for, every spike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sffl_chip.circuit.circuit import Circuit
from sffl_chip.graph import Graph, Output


@dataclass(frozen=True, eq=False)
class Trace:
    """Spikes are bool [trial, input, step, channel, y, x] for each layer, or () if not recorded."""

    sums: np.ndarray  # int64 [trial, input, class]: the readout's weighted spikes over the window
    spikes: tuple[np.ndarray, ...] = ()  # of the neurons
    outputs: tuple[np.ndarray, ...] = ()  # after pooling and transmission; uint8 after sum pooling

    @classmethod
    def of(
        cls, circuit: Circuit, trials: int, read: Sequence[np.ndarray], spikes: Sequence[np.ndarray]
    ) -> "Trace":
        """From an executor's results for the graph's own outputs, and for `every_spike` if any."""
        arrays = circuit.readout.sums(read), *spikes
        sums, *spikes = (array.reshape(trials, -1, *array.shape[1:]) for array in arrays)
        depth = len(circuit.layers)
        return cls(sums, tuple(spikes[:depth]), tuple(spikes[depth:]))

    @classmethod
    def joined(cls, traces: Sequence["Trace"]) -> "Trace":
        """Of the inputs of several."""

        def layers(parts: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
            return tuple(np.concatenate(layer, axis=1) for layer in zip(*parts, strict=True))

        sums = np.concatenate([trace.sums for trace in traces], axis=1)
        spikes = layers([trace.spikes for trace in traces])
        return cls(sums, spikes, layers([trace.outputs for trace in traces]))

    def part(self, trials: range, inputs: np.ndarray) -> "Trace":
        def chosen(array: np.ndarray) -> np.ndarray:
            return array[trials.start : trials.stop, inputs]

        spikes = tuple(map(chosen, self.spikes))
        return Trace(chosen(self.sums), spikes, tuple(map(chosen, self.outputs)))


def every_spike(graph: Graph) -> list[Output]:
    """Every layer's spikes at each step, and then all that the layers send."""
    return [*graph.of_each_layer("spikes", "each"), *graph.of_each_layer("sent", "each")]
