"""A circuit as any chip sees it: groups of neurons, the synapses into each, and the readout."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from sffl_chip.budget.bits import weight_bits
from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Connection, Events, Graph, Neurons, Output, Synapses
from sffl_chip.graph.activity import cell_areas, fan_out, output_neurons, shape_read, summed_on_chip
from sffl_chip.graph.parts import Shape, Spikes
from sffl_chip.lava.stock_limits import layer_lags, source_lag

HOST = "The input"  # as the source of synapses


@dataclass(frozen=True, eq=False)
class SynapseSet:
    """The non-zero synapses from one source through one kernel, at whatever delays.

    A dense connection is held as a 1×1 kernel, with a channel for each of its inputs.
    """

    source: str  # a group's name, or HOST
    source_lag: int  # the steps by which the source trails the input
    shape: Shape  # of the source, as the kernel sees it
    connection: Connection  # one of those that it was made from
    geometry: Synapses  # for the kernel's size, stride, padding and pooling
    kernels: sparse.csr_array  # [out, in · y · x]: how many synapses each tap has
    links: sparse.csr_array  # [out, in]: the same, over all taps
    kernel_sizes: np.ndarray  # [out]: the same, over all inputs
    weights: np.ndarray  # the non-zero ones, in no order
    weight_bits: int
    dense_size: int  # the weights of one kernel if it is stored with its zeros
    count: int  # of synapses, each use of a shared weight counted
    delays: Sequence[int]  # in steps, beyond the one step that every synapse takes

    @property
    def delay_bits(self) -> int:
        """Of each synapse. The delay that all have in common is the axon's."""
        return (max(self.delays) - min(self.delays)).bit_length()

    @property
    def convolutional(self) -> bool:
        """Whether its kernels are used at more than one position."""
        return prod(self.connection.sum_shape[1:]) > 1


@dataclass(frozen=True, eq=False)
class NeuronGroup:
    """A layer's neurons, or its pooling neurons. No core serves two groups."""

    name: str
    layer: int
    shape: Shape
    lag: int  # the steps by which it trails the input, since every synapse takes one
    inputs: tuple[SynapseSet, ...]
    neurons: Neurons | None  # None for pooling neurons, which are all alike


@dataclass(frozen=True, eq=False)
class OutputSynapses:
    """The synapses of one output of the readout. A cell's positions share their weights."""

    output: Output
    source: str
    source_lag: int
    neurons: int
    weights: np.ndarray  # the non-zero ones, in no order
    weight_bits: int
    dense_size: int  # the number of weights if they are stored with their zeros
    fan_out: np.ndarray  # [channel, cell y, cell x]: the synapses that leave a source neuron
    areas: np.ndarray  # [cell y, cell x]: the number of positions in each cell

    @property
    def count(self) -> int:
        """Of synapses, each use of a shared weight counted."""
        return int((self.fan_out * self.areas).sum())

    @property
    def source_neurons(self) -> int:
        """Those that have a synapse here."""
        return int(((self.fan_out > 0) * self.areas).sum())


@dataclass(frozen=True, eq=False)
class Netlist:
    """What is to be placed on a chip's cores."""

    groups: tuple[NeuronGroup, ...]  # for each layer: its neurons, then any pooling neurons
    readout: tuple[OutputSynapses, ...]

    @classmethod
    def of(cls, circuit: Circuit) -> "Netlist":
        graph = circuit.graph
        lags = _lags(graph)
        groups = []
        for index, layer in enumerate(graph.layers):
            groups.append(_layer_group(circuit, lags, index))
            if layer.pooling:
                groups.append(_pooling_group(graph, lags, index))
        readout = [_output_synapses(graph, lags, output) for output in summed_on_chip(graph)]
        return cls(tuple(groups), tuple(readout))

    @property
    def layers(self) -> list[NeuronGroup]:
        """The groups without those of pooling neurons."""
        return [group for group in self.groups if group.neurons]

    @property
    def lag(self) -> int:
        """The steps by which the last neurons trail the input."""
        readout = [synapses.source_lag + 1 for synapses in self.readout]
        return max([group.lag for group in self.groups] + readout)


def _lags(graph: Graph) -> list[int]:
    try:
        return layer_lags(graph)
    except UserError:  # a cycle too tight for Lava, which the budget's refusals name
        return [0] * len(graph.layers)


def _group_name(graph: Graph, source: int, *, pooled: bool) -> str:
    """Of a layer's neurons or, if it has them, of its `pooled` ones."""
    if source == INPUT:
        return HOST
    if pooled and graph.layers[source].pooling:
        return f"Layer {source + 1}'s pooling"
    return f"Layer {source + 1}"


def _layer_group(circuit: Circuit, lags: list[int], index: int) -> NeuronGroup:
    graph = circuit.graph
    layer = graph.layers[index]
    alike = defaultdict(list)
    for connection in layer.connections:
        alike[_all_but_delay(connection)].append(connection)
    inputs = []
    for connections in alike.values():
        source = connections[0].source
        name = _group_name(graph, source, pooled=source != index)
        lag = source_lag(graph, lags, source, index)
        delays = [
            max(lags[index] - lag - 1 + connection.delay, 0) + copy_delay
            for connection in connections
            for copy_delay in _copy_delays(circuit, connection)
        ]
        inputs.append(_synapse_set(name, lag, connections, delays))
    name = _group_name(graph, index, pooled=False)
    return NeuronGroup(name, index, layer.shape, lags[index], tuple(inputs), layer.neurons)


def _all_but_delay(connection: Connection) -> Hashable:
    """Equal for connections that are one set of synapses."""
    synapses = connection.synapses
    channels = None if synapses.channels is None else synapses.channels.tobytes()
    geometry = synapses.weight.shape, synapses.stride, synapses.padding, synapses.pooling
    return connection.source, channels, geometry


def _copy_delays(circuit: Circuit, connection: Connection) -> list[int]:
    """In steps, for each copy of its channels that the source's signal holds."""
    if not isinstance(connection.signal, Events):
        return [0]
    steps_a_frame = circuit.steps // circuit.encoder.shape[0]
    return [frames * steps_a_frame for frames in connection.signal.delays]


def _pooling_group(graph: Graph, lags: list[int], index: int) -> NeuronGroup:
    """Pooling is a kernel of ones on each channel."""
    layer = graph.layers[index]
    pooling = layer.pooling
    assert pooling
    channels = np.arange(layer.shape[0])[:, None]
    ones = np.ones((*channels.shape, *pooling.size), np.int8)
    synapses = Synapses(ones, pooling.stride, pooling.padding, channels=channels)
    connection = Connection(index, Spikes(layer.shape), synapses)
    source = _group_name(graph, index, pooled=False)
    inputs = (_synapse_set(source, lags[index], [connection], [0]),)
    name = _group_name(graph, index, pooled=True)
    return NeuronGroup(name, index, layer.output_shape, lags[index] + 1, inputs, None)


def _synapse_set(
    source: str, lag: int, connections: list[Connection], delays: list[int]
) -> SynapseSet:
    """`delays` has an entry for each connection and each delayed copy of the source in it."""
    geometry = connections[0].synapses
    channels, height, width = connections[0].signal.shape
    if connections[0].dense:
        channels *= height * width
        height = width = 1
        geometry = Synapses.dense(geometry.weight, (channels, 1, 1))
    copies = len(delays) // len(connections)
    channels //= copies
    out, seen = geometry.weight.shape[:2]
    taps = prod(geometry.size)

    weights = np.stack([connection.synapses.weight for connection in connections])
    _, target, channel, tap = np.nonzero(weights.reshape(-1, out, seen, taps))
    if geometry.channels is not None:
        group = target // (out // len(geometry.channels))
        channel = geometry.channels[group, channel]
    channel = channel % channels  # a delayed copy is the same source
    ones = np.ones(len(target), np.int32)
    kernels = sparse.csr_array((ones, (target, channel * taps + tap)), (out, channels * taps))
    most_delays = int(kernels.data.max(initial=1))  # between any one source and target
    return SynapseSet(
        source=source,
        source_lag=lag,
        shape=(channels, height, width),
        connection=connections[0],
        geometry=geometry,
        kernels=kernels,
        links=sparse.csr_array((ones, (target, channel)), (out, channels)),
        kernel_sizes=np.bincount(target, minlength=out),
        weights=weights[weights != 0],
        weight_bits=weight_bits(weights),
        dense_size=min(seen, channels) * taps * most_delays,
        count=sum(int(fan_out(connection).sum()) for connection in connections),
        delays=delays,
    )


def _output_synapses(graph: Graph, lags: list[int], output: Output) -> OutputSynapses:
    areas = cell_areas(graph, output)
    weight = output.weight
    if weight is None:  # each channel and cell has one synapse, to a neuron of its own
        weight = np.ones((1, shape_read(graph, output)[0], *areas.shape), np.int8)
    pooled = output.quantity == "sent"
    return OutputSynapses(
        output=output,
        source=_group_name(graph, output.layer, pooled=pooled),
        source_lag=source_lag(graph, lags, output.layer) if pooled else lags[output.layer],
        neurons=output_neurons(graph, output),
        weights=weight[weight != 0],
        weight_bits=weight_bits(weight),
        dense_size=weight.size,
        fan_out=np.count_nonzero(weight, axis=0),
        areas=areas,
    )
