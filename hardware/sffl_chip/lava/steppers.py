"""One layer, one step at a time, on lanes of windows: in NumPy, or with the fused kernels.

Signals between layers are bytes, in a layout that all steppers of one kind share.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import prod

import numpy as np

from sffl_chip.graph import INPUT, Connection, Graph, Output
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.reference import LayerState, advance

_WORTH_NUMBA = 2**26  # products in a round, since numba takes about a second to start


class Stepper:
    """In NumPy, where a signal is [lane, channel, y, x]."""

    connections: Sequence[Connection]  # those whose signals `step` takes
    spikes: np.ndarray  # of the neurons, for a connection to itself
    sent: np.ndarray

    def __init__(self, graph: Graph, index: int, lanes: int) -> None:
        self.layer, self.lanes = graph.layers[index], lanes
        self.outputs = {each: _at_each_step(each) for each in graph.outputs if each.layer == index}
        self.connections, self.moment = self.layer.connections, LayerState()
        self.spikes = np.zeros((lanes, *self.layer.shape), bool)
        self.sent = np.zeros((lanes, *self.layer.output_shape), np.uint8)

    def step(self, signals: Sequence[np.ndarray], keys: np.ndarray, step: int) -> None:
        """`keys` are [lane, source]. At step 0 the neurons begin from rest."""
        self.moment = advance(
            self.layer, self.moment if step else LayerState(), signals, keys, step
        )
        self.spikes, self.sent = self.moment.membrane.spikes, self.moment.sent

    def read(self, output: Output) -> np.ndarray:
        """[lane, channel, y, x], or weighted sums [lane, bin · row]."""
        return reduced(self.outputs[output], self.moment.read(output.quantity)[:, None])[:, 0]


class FusedStepper(Stepper):
    """Spikes are bits."""

    def __init__(self, graph: Graph, index: int, lanes: int) -> None:
        from sffl_chip.fused.layer import FusedLayer
        from sffl_chip.fused.outputs import Gatherer

        super().__init__(graph, index, lanes)
        self.fused = FusedLayer(self.layer, index)
        self.connections = self.fused.connections
        self.carried, self.fired = self.fused.at_rest(lanes), self.fused.silence(lanes, 1)
        self.spikes, self.sent = self.fired.spikes, self.fired.sent
        self.probed = any(each.quantity == "potential" for each in self.outputs)
        channels = [self.fused.channels] * (index + 1)
        self.index = index
        self.gatherers = {
            output: Gatherer(graph, [each], channels, lanes, range(1))
            for output, each in self.outputs.items()
        }

    def step(self, signals: Sequence[np.ndarray], keys: np.ndarray, step: int) -> None:
        if not step:  # the neurons themselves then begin from rest
            self.carried.late[:] = self.carried.own[:] = 0
        pairs = zip(self.connections, signals, strict=True)
        sources = [signal[:, None] if each.source == INPUT else signal for each, signal in pairs]
        keys = keys[..., None].copy()
        self.fired = self.fused.run(sources, keys, not step, self.carried, self.probed)
        self.spikes, self.sent = self.fired.spikes, self.fired.sent

    def read(self, output: Output) -> np.ndarray:
        self.gatherers[output].add(slice(0, self.lanes), {self.index: self.fired})
        return self.gatherers[output].results()[0][:, 0]


def steppers(graph: Graph, lanes: int, steps: int) -> list[Stepper]:
    """For all layers. They are fused if numba is installed, and the work is worth its start."""
    products = sum(
        each.synapses.weight.size * prod(each.sum_shape[1:])
        for layer in graph.layers
        for each in layer.connections
    )
    fused = lanes * steps * products >= _WORTH_NUMBA and find_spec("numba")
    return [
        (FusedStepper if fused else Stepper)(graph, index, lanes)
        for index in range(len(graph.layers))
    ]


def _at_each_step(output: Output) -> Output:
    return replace(output, over="each", starts=(0,), grid=None)
