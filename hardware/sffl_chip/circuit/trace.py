"""A circuit on a batch of images, on any executor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from sffl_chip.circuit.whole import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, Reference

_NEURONS_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Trace:
    """Spikes are bool [trial, image, step, channel, y, x] for each layer, or () if not recorded."""

    sums: np.ndarray  # int64 [trial, image, class]: the readout's weighted spikes over the window
    spikes: tuple[np.ndarray, ...] = ()  # of the neurons
    outputs: tuple[np.ndarray, ...] = ()  # after pooling and transmission; uint8 after sum pooling

    @classmethod
    def of(cls, circuit: Circuit, results: Sequence[np.ndarray]) -> "Trace":
        """From an executor's results for the circuit's graph, or for the `recorded` one."""
        own, depth = len(circuit.graph.outputs), len(circuit.layers)
        arrays = circuit.readout.sums(results[:own]), *results[own:]
        sums, *spikes = (each.reshape(circuit.trials, -1, *each.shape[1:]) for each in arrays)
        return cls(sums, tuple(spikes[:depth]), tuple(spikes[depth:]))


def recorded(graph: Graph) -> Graph:
    """With every layer's spikes, and then all that they send, after its own outputs."""
    spikes, sent = graph.of_each_layer("spikes", "each"), graph.of_each_layer("sent", "each")
    return graph.reading([*graph.outputs, *spikes, *sent])


def execute(
    circuit: Circuit,
    images: np.ndarray,
    *,
    seed: int = 0,
    trials: int | None = None,
    record: bool = False,
    executor: Executor | None = None,
) -> Trace:
    """Run images [image, frame, channel, y, x], by default with NumPy alone.

    `record` keeps every spike.
    """
    circuit = circuit if trials is None else replace(circuit, trials=trials)
    check_ranges(circuit)
    if not len(images):
        raise UserError("There are no images to run.")
    executor, graph = executor or Reference(), recorded(circuit.graph) if record else circuit.graph
    neurons = circuit.trials * sum(prod(layer.shape) for layer in circuit.layers)
    size = max(1, _NEURONS_AT_ONCE // neurons)
    parts = [
        Trace.of(
            circuit, executor.read(graph, circuit.stimulus(images[first : first + size], seed))
        )
        for first in range(0, len(images), size)
    ]
    arrays = zip(*((part.sums, *part.spikes, *part.outputs) for part in parts), strict=True)
    sums, *spikes = (np.concatenate(each, axis=1) for each in arrays)
    return Trace(sums, tuple(spikes[: len(graph.layers)]), tuple(spikes[len(graph.layers) :]))
