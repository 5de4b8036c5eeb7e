"""The mapping of a circuit onto Lava's processes, with our fast ones or with stock ones only."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.lif.process import LIFReset
from lava.proc.sparse.process import Sparse
from lava.utils.weightutils import SignMode
from scipy.sparse import csr_matrix

from sffl_chip.circuit import Circuit, Graded, Layer, Pooling
from sffl_chip.circuit.network import STATE_SHIFT
from sffl_chip.circuit.noise import happens, noise_current
from sffl_chip.circuit.partial_sums import assign_parts
from sffl_chip.circuit.parts import Input, Shape
from sffl_chip.circuit.stream import Source
from sffl_chip.lava.processes.clock import Clock, Keys, port_table
from sffl_chip.lava.processes.neuron import NoisyLIF
from sffl_chip.lava.processes.pool import CurrentPool, SpikePool
from sffl_chip.lava.processes.synapses import FastConv, FastDense

_MEMORYLESS = 4095  # the `du` that drops the whole current after each step
_MAX_GROUPS = 127  # stock Conv keeps the number in an int8


@dataclass(frozen=True, eq=False)
class Outlet:
    """An OutPort, at which a window's first step appears `delay` steps after it went in."""

    port: Any
    delay: int
    shape: tuple[int, ...]  # of the signal; the port may be flat, or have lanes or parts besides
    dtype: type = np.bool_


@dataclass
class Graph:
    input: Any = None  # an InPort
    spikes: list[Outlet] = field(default_factory=list)  # for each layer
    outputs: list[Outlet] = field(default_factory=list)
    # Each step's share of the readout's sums: [bin · class], in parts from stock processes.
    taps: list[Outlet] = field(default_factory=list)
    # Stock neurons have no noise: the InPorts that the host must feed, and each step's current.
    noise: list[tuple[Any, Iterator[np.ndarray]]] = field(default_factory=list)
    processes: list[Any] = field(default_factory=list)

    @property
    def latency(self) -> int:
        return max(outlet.delay for outlet in self.outputs + self.taps)


def build_graph(circuit: Circuit, keys: Keys, *, stock: bool) -> Graph:
    """Each layer takes two steps, one in its synapses and one in its pool.

    Stock processes have no lanes, so their `keys` must be [window].
    """
    graph, lanes = Graph(), np.shape(keys[0])
    make_conv = Conv if stock else partial(FastConv, lanes=lanes)
    make_dense = Dense if stock else partial(FastDense, lanes=lanes)
    for index, layer in enumerate(circuit.layers):
        clock = Clock(circuit.steps, keys, index, delay=2 * index + 1)
        synapses = _dense(make_dense, layer) if layer.dense else _convolution(make_conv, layer)
        graph.processes.append(synapses)
        if graph.outputs:
            connect(graph.outputs[-1].port, synapses.s_in)
        else:
            graph.input = synapses.s_in
        spikes, output = (_stock_units if stock else _fast_units)(graph, layer, clock, synapses)
        graph.spikes.append(Outlet(spikes, clock.delay, layer.shape[::-1]))
        sent = layer.output
        graph.outputs.append(Outlet(output, clock.delay + 1, sent.shape[::-1], sent.dtype))
    for tap in circuit.readout.taps:
        source, signal = graph.outputs[tap.layer], circuit.layers[tap.layer].output
        weights, bits = _by_port(tap.spread(signal.shape)), _message_bits(signal)
        if stock:
            dense = Sparse(**exact_weights(_in_parts(weights, signal)), num_message_bits=bits)
        else:
            dense = make_dense(**exact_weights(weights), num_message_bits=bits)
        connect(source.port, dense.s_in)
        graph.processes.append(dense)
        graph.taps.append(Outlet(dense.a_out, source.delay + 1, (len(weights),), np.int32))
    return graph


def connect(source: Any, target: Any) -> None:
    """Dense processes have flat ports."""
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def exact_weights(weights: Any, shift: int = 0) -> dict[str, Any]:
    """Arguments with which a Dense keeps int8 weights: it drops their lowest bit, so double them.

    Left to guess the sign mode, it would clip −256 in a matrix that has no positive weight.
    """
    doubled = 2 * weights.astype(np.int32)
    return {"weights": doubled, "weight_exp": -1 - shift, "sign_mode": SignMode.MIXED}


def _dense(make: Callable[..., Any], layer: Layer) -> Any:
    weights = exact_weights(_by_port(layer.weight), layer.synapses.shift)
    return make(**weights, num_message_bits=_message_bits(layer.input))


def _convolution(make: Callable[..., Any], layer: Layer) -> Any:
    return make(
        weight=layer.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
        weight_exp=-layer.synapses.shift,
        input_shape=layer.input.shape[::-1],
        stride=layer.synapses.stride[::-1],
        padding=layer.synapses.padding[::-1],
        num_message_bits=_message_bits(layer.input),
    )


def _by_port(weight: np.ndarray) -> np.ndarray:
    """Weights [out, channel, y, x] as a matrix over a flattened port."""
    return weight.swapaxes(1, 3).reshape(len(weight), -1)


def _message_bits(signal: Input) -> int:
    """With 0, a synapse turns its input into spikes."""
    return signal.limit.bit_length() + 1 if isinstance(signal, Graded) else 0


def _in_parts(weights: np.ndarray, signal: Input) -> csr_matrix:
    """A tap's weights as [part · class, input], so that each sum keeps within Lava's 16 bits."""
    classes, inputs = np.indices(weights.shape).reshape(2, -1)
    rows = assign_parts(weights, signal.limit).ravel() * len(weights) + classes
    shape = (rows.max() // len(weights) + 1) * len(weights), weights.shape[1]
    return csr_matrix((weights.ravel(), (rows, inputs)), shape)


def _fast_units(graph: Graph, layer: Layer, clock: Clock, synapses: Any) -> tuple[Any, Any]:
    """Adds all that follows the synapses. Returns the ports of the spikes and of the output."""
    current = synapses.a_out
    if layer.pools("max_current"):
        largest = CurrentPool(layer=layer, lanes=clock.lanes)
        connect(current, largest.a_in)
        graph.processes.append(largest)
        current = largest.a_out
    neurons = NoisyLIF(
        bias=layer.bias.T,
        vth=np.atleast_1d(layer.neurons.own_threshold).T,
        dv=layer.neurons.leak,
        reset=layer.neurons.reset,
        noise=layer.noise,
        clock=clock,
    )
    pool = SpikePool(layer=layer, clock=clock)
    connect(current, neurons.a_in)
    neurons.s_out.connect(pool.s_in)
    graph.processes += [neurons, pool]
    return neurons.s_out, pool.s_out


def _stock_units(graph: Graph, layer: Layer, clock: Clock, synapses: Any) -> tuple[Any, Any]:
    """A kernel of ones sums spikes. An OR is a neuron behind it, which a failure inhibits."""
    noise, pooled = layer.noise, layer.output_shape[::-1]
    shape = synapses.a_out.shape  # a port that the host feeds cannot also reshape its input
    pooling = layer.pooling or Pooling("or", (1, 1), (1, 1))
    neurons = LIFReset(
        shape=shape,
        du=_MEMORYLESS,
        dv=layer.neurons.leak,
        vth=layer.threshold,
        bias_mant=layer.bias.T.reshape(shape),
        bias_exp=STATE_SHIFT,
        reset_interval=clock.steps,
        reset_offset=clock.delay + 1,  # Lava counts steps from 1
    )
    gather = _pooling_conv(pooling, layer.shape)
    synapses.a_out.connect(neurons.a_in)
    connect(neurons.s_out, gather.s_in)
    graph.processes += [neurons, gather]
    if noise.peak:
        table = port_table(shape)
        currents = (noise_current(noise, table, keys, step) for step, keys in clock)
        graph.noise.append((neurons.a_in, currents))
    if pooling.kind == "sum":
        return neurons.s_out, gather.a_out
    pool = LIFReset(shape=pooled, du=_MEMORYLESS, vth=0, reset_interval=1)
    gather.a_out.connect(pool.a_in)
    graph.processes.append(pool)
    if noise.failure:
        pooled_table, later = port_table(pooled), replace(clock, delay=clock.delay + 1)
        failures = (happens(noise.failure, pooled_table, keys, Source.FAILURE) for _, keys in later)
        graph.noise.append((pool.a_in, (failed * -pooling.area for failed in failures)))
    return neurons.s_out, pool.s_out


def _pooling_conv(pooling: Pooling, shape: Shape) -> Any:
    """Sums each channel's window. Past 127 channels, several share a group, unconnected."""
    channels = shape[0]
    groups = max(count for count in range(1, _MAX_GROUPS + 1) if channels % count == 0)
    own_channel = np.tile(np.eye(channels // groups, dtype=np.int8), (groups, 1))
    return Conv(
        weight=np.tile(own_channel[:, None, None], (1, *pooling.size[::-1], 1)),
        input_shape=shape[::-1],
        stride=pooling.stride[::-1],
        padding=pooling.padding[::-1],
        groups=groups,
    )
