"""One layer, one step at a time, on lanes of windows: in NumPy, or with the fused kernels.

Signals between layers are bytes, in a layout that all steppers of one kind share.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from sffl_chip.graph import INPUT, Connection, Graph, Output
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.reference import LayerState, advance

if TYPE_CHECKING:
    from sffl_chip.fused.layer import Fired

_WORTH_NUMBA = 2**26  # products in a round, since numba takes about a second to start


class Stepper:
    """In NumPy, where a signal is [lane, channel, y, x]."""

    connections: Sequence[Connection]  # those whose signals `step` takes
    spikes: np.ndarray  # of the neurons, for a connection to itself
    sent: np.ndarray

    def __init__(self, graph: Graph, index: int, lanes: int) -> None:
        self.layer = graph.layers[index]
        self.lanes = lanes
        # The graph's outputs of this layer, each with its value for a single step.
        self.outputs = {
            output: replace(output, over="each", starts=(0,), grid=None)
            for output in graph.outputs
            if output.layer == index
        }
        self.connections = self.layer.connections
        self.latest = LayerState()
        self.spikes = np.zeros((lanes, *self.layer.shape), bool)
        self.sent = np.zeros((lanes, *self.layer.output_shape), np.uint8)

    def step(self, signals: Sequence[np.ndarray], keys: np.ndarray, step: int) -> None:
        """`keys` are [lane, source]. At step 0 the neurons begin from rest."""
        before = self.latest if step else LayerState()
        self.latest = advance(self.layer, before, signals, keys, step)
        self.spikes = self.latest.membrane.spikes
        self.sent = self.latest.sent

    def read(self, output: Output) -> np.ndarray:
        """The latest step's [lane, channel, y, x], or weighted sums [lane, bin · row]."""
        values = self.latest.read(output.quantity)
        return reduced(self.outputs[output], values[:, None])[:, 0]


class FusedStepper(Stepper):
    """With the fused engine's kernels, where a signal is bits."""

    def __init__(self, graph: Graph, index: int, lanes: int) -> None:
        from sffl_chip.fused.layer import FusedLayer
        from sffl_chip.fused.outputs import Gatherer

        super().__init__(graph, index, lanes)
        self.index = index
        self.fused = FusedLayer(self.layer, index)
        self.connections = self.fused.connections
        self.carried = self.fused.at_rest(lanes)
        self.reads_potentials = any(output.quantity == "potential" for output in self.outputs)
        self.gatherers = {
            output: Gatherer(graph, [one_step], {index: self.fused.channels}, lanes, range(1))
            for output, one_step in self.outputs.items()
        }
        self._keep(self.fused.silence(lanes, 1))

    def step(self, signals: Sequence[np.ndarray], keys: np.ndarray, step: int) -> None:
        begins = step == 0
        if begins:
            self.carried.forget_spikes()
        sources = [
            signal[:, None] if connection.source == INPUT else signal  # as a window of one frame
            for connection, signal in zip(self.connections, signals, strict=True)
        ]
        keys = keys[..., None].copy()
        self._keep(self.fused.run(sources, keys, begins, self.carried, self.reads_potentials))

    def read(self, output: Output) -> np.ndarray:
        gatherer = self.gatherers[output]
        gatherer.add(slice(0, self.lanes), {self.index: self.fired})
        return gatherer.results()[0][:, 0]

    def _keep(self, fired: "Fired") -> None:
        self.fired = fired
        self.spikes = fired.spikes
        self.sent = fired.sent


def steppers(graph: Graph, lanes: int, steps: int) -> list[Stepper]:
    """For all layers. They are fused if numba is installed, and the work is worth its start."""
    products_a_step = sum(
        connection.synapses.weight.size * prod(connection.sum_shape[1:])
        for layer in graph.layers
        for connection in layer.connections
    )
    worthwhile = lanes * steps * products_a_step >= _WORTH_NUMBA
    kind = FusedStepper if worthwhile and find_spec("numba") else Stepper
    return [kind(graph, index, lanes) for index in range(len(graph.layers))]
