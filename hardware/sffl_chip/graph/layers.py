"""Layers of neurons, the connections between them, and what is read from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import (
    Graded,
    Neurons,
    Noise,
    Pair,
    Pooling,
    PoolingKind,
    Shape,
    Signal,
    Spikes,
    Synapses,
)

INPUT = -1  # as a connection's source

Quantity = Literal["sent", "spikes", "potential"]
Reduction = Literal["sum", "each", "max", "last", "total"]


@dataclass(frozen=True, eq=False)
class Connection:
    """Synapses on what the `source` sent `delay` steps ago: nothing, before the window began.

    A layer's connection to itself takes its neurons' spikes, before pooling and transmission.
    One to itself or from a later layer needs a delay.
    """

    source: int  # a layer's index, or INPUT
    signal: Signal  # what the source sends
    synapses: Synapses
    delay: int = 0

    @property
    def dense(self) -> bool:
        """Whether each kernel covers the whole input, once."""
        synapses = self.synapses
        return synapses.weight.shape[1:] == self.signal.shape and not any(synapses.padding)

    @property
    def sum_shape(self) -> Shape:
        """Of its weighted sums, before any max pooling."""
        return self.synapses.sum_shape(self.signal.shape)


@dataclass(frozen=True, eq=False)
class Layer:
    """A population: connections → neurons → OR pooling → transmission noise → sum pooling."""

    connections: tuple[Connection, ...]
    neurons: Neurons
    pooling: Pooling | None = None
    noise: Noise = field(default_factory=Noise)

    def pools(self, kind: PoolingKind) -> Pooling | None:
        """Its pooling, if that is of this kind."""
        return self.pooling if self.pooling and self.pooling.kind == kind else None

    @property
    def shape(self) -> Shape:
        """Of the neurons."""
        return self.neurons.bias.shape  # type: ignore[return-value]

    @property
    def transmitted_shape(self) -> Shape:
        """Of the spikes on which transmission noise acts."""
        return self.shape if self.pools("sum") else self.output_shape

    @property
    def output_shape(self) -> Shape:
        """Of what it sends, after pooling."""
        return self.pooling.output_shape(self.shape) if self.pooling else self.shape

    @property
    def output(self) -> Signal:
        """What it sends to other layers."""
        if pooling := self.pools("sum"):
            return Graded(self.output_shape, pooling.area, signed=False)
        return Spikes(self.output_shape)

    @property
    def threshold(self) -> int:
        """The unit of its noise. An integrator has none."""
        return self.neurons.threshold or 0

    @property
    def connection(self) -> Connection:
        """The only one, as in a chain."""
        if len(self.connections) != 1:
            raise UserError(f"This needs a layer of one connection, not {len(self.connections)}.")
        return self.connections[0]

    @property
    def weight(self) -> np.ndarray:
        """Of its only connection."""
        return self.connection.synapses.weight

    def with_weight(self, weight: np.ndarray) -> "Layer":
        """With these weights in its only connection."""
        synapses = replace(self.connection.synapses, weight=weight)
        return replace(self, connections=(replace(self.connection, synapses=synapses),))


@dataclass(frozen=True, eq=False)
class Output:
    """Something to read from a layer. An executor gives it as [window, time, channel, y, x].

    The `quantity` is what the layer has "sent", its neurons' "spikes", or their "potential" before
    any reset. Time has "each" step, the "sum" in each time bin that the call reaches, or one entry:
    the "max" or the "last" of the call's steps. A "total" is one sum of everything: [window].
    """

    layer: int
    quantity: Quantity = "sent"
    over: Reduction = "sum"
    starts: tuple[int, ...] = (0,)  # the first step of each time bin; the last bin never ends
    grid: Pair | None = None  # the positions are summed in so many cells
    # int8 [bin · row, channel, cell y, cell x]: gives weighted sums of spikes, [window, time, row]
    weight: np.ndarray | None = None

    @property
    def cells(self) -> Pair | None:
        """The rows and columns of its grid, which weights imply. None keeps every position."""
        return self.grid if self.weight is None else (self.weight.shape[2], self.weight.shape[3])

    def bin_steps(self, first: int, steps: int) -> np.ndarray:
        """How many of `steps` steps, from step `first` on, lie in each time bin."""
        edges = [min(max(start - first, 0), steps) for start in self.starts]
        return np.subtract([*edges[1:], steps], edges)

    def spread(self, shape: Shape) -> np.ndarray:
        """One weight for each position of a signal: [bin · row, channel, y, x]."""
        assert self.weight is not None
        rows, columns = map(grid_cells, shape[1:], self.weight.shape[2:])
        return self.weight[:, :, rows[:, None], columns]


@dataclass(frozen=True, eq=False)
class Graph:
    """At each step the layers run in order. A layer's index is its key to the noise."""

    input: Signal
    layers: tuple[Layer, ...]
    outputs: tuple[Output, ...] = ()

    @classmethod
    def chain(cls, layers: Sequence[Layer]) -> "Graph":
        """Each layer's only connection comes from the layer before."""
        joined = []
        for index, layer in enumerate(layers):
            if layer.connection.source != index - 1:  # else the executors' caches still know it
                layer = replace(layer, connections=(replace(layer.connection, source=index - 1),))
            joined.append(layer)
        return cls(layers[0].connection.signal, tuple(joined))

    @property
    def longest_delay(self) -> int:
        """In steps, over all connections."""
        return max(connection.delay for layer in self.layers for connection in layer.connections)

    def reading(self, outputs: Iterable[Output]) -> "Graph":
        """With these outputs in place of its own."""
        return replace(self, outputs=tuple(outputs))

    def of_each_layer(self, quantity: Quantity, over: Reduction = "sum") -> list[Output]:
        """The same kind of output for every layer."""
        return [Output(index, quantity, over) for index in range(len(self.layers))]

    def signal(self, source: int, target: int | None = None) -> Signal:
        """What a connection from `source` to the layer `target` takes."""
        if source == INPUT:
            return self.input
        layer = self.layers[source]
        return Spikes(layer.shape) if source == target else layer.output

    def lockstep_groups(self) -> list[range]:
        """The layers in order. Each is alone, unless a cycle makes several take steps together."""
        groups: list[range] = []
        for index, layer in enumerate(self.layers):
            latest_source = max(connection.source for connection in layer.connections)
            stop = max(index, latest_source) + 1
            if groups and index in groups[-1]:
                groups[-1] = range(groups[-1].start, max(groups[-1].stop, stop))
            else:
                groups.append(range(index, stop))
        return groups


def block_layer(
    weight: np.ndarray,
    bias: np.ndarray,
    threshold: int,
    leak: int = 0,
    pool: int = 2,
    noise: Noise | None = None,
    thresholds: np.ndarray | None = None,
    *,
    graded: bool,
) -> Layer:
    """A layer as our blocks make it: an odd kernel that keeps the size, then an OR that halves it.

    `pool` is the side of the pooling window; 1 is no pooling. `Graph.chain` joins such layers.
    """
    _, height, width = bias.shape
    reach = weight.shape[-1] // 2
    signal = (Graded if graded else Spikes)((weight.shape[1], height, width))
    padding = pool_padding(height, pool), pool_padding(width, pool)
    return Layer(
        (Connection(INPUT, signal, Synapses(weight, padding=(reach, reach))),),
        Neurons(bias, threshold, leak, thresholds=thresholds),
        Pooling("or", (pool, pool), (2, 2), padding) if pool > 1 else None,
        noise or Noise(),
    )


def pooled_size(size: int, pool: int) -> int:
    """The side that a block's pooling leaves: half, rounded up."""
    return size if pool == 1 else (size + 1) // 2


def pool_padding(size: int, pool: int) -> int:
    """The padding on each side with which pooling leaves no row out."""
    return 0 if pool == 1 else (pool - 1 + size % 2) // 2


def grid_cells(size: int, cells: int) -> np.ndarray:
    """The cell of each of `size` positions."""
    return np.arange(size) * cells // size
