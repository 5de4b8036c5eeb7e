"""The mapping of a circuit onto Lava's processes, with our fast ones or with stock ones only."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from lava.proc.conv.process import Conv
from lava.proc.lif.process import LIFReset
from lava.proc.sparse.process import Sparse
from lava.utils.weightutils import SignMode
from scipy.sparse import csr_matrix

from sffl_chip.circuit import Circuit, Layer
from sffl_chip.circuit.network import STATE_SHIFT
from sffl_chip.circuit.noise import happens, noise_current
from sffl_chip.circuit.partial_sums import assign_parts
from sffl_chip.circuit.stream import Source
from sffl_chip.lava.processes.clock import Clock, Keys, port_table
from sffl_chip.lava.processes.neuron import NoisyLIF
from sffl_chip.lava.processes.pool import OrPool
from sffl_chip.lava.processes.synapses import FastConv, FastDense

GRADED_BITS = 24  # any number above 0 stops a synapse from turning its input into spikes
_MEMORYLESS = 4095  # the `du` that drops the whole current after each step
_MAX_GROUPS = 127  # stock Conv keeps the number in an int8


@dataclass(frozen=True, eq=False)
class Outlet:
    """An OutPort, at which a window's first step appears `delay` steps after it went in."""

    port: Any
    delay: int


@dataclass
class Graph:
    input: Any = None  # an InPort
    spikes: list[Outlet] = field(default_factory=list)  # for each layer
    outputs: list[Outlet] = field(default_factory=list)
    # Each step's share of the readout's sums: [class], or [part · class] from stock processes.
    taps: list[Outlet] = field(default_factory=list)
    # Stock neurons have no noise: the InPorts that the host must feed, and each step's current.
    noise: list[tuple[Any, Iterator[np.ndarray]]] = field(default_factory=list)
    processes: list[Any] = field(default_factory=list)

    @property
    def latency(self) -> int:
        return max(outlet.delay for outlet in self.outputs + self.taps)


def build_graph(circuit: Circuit, keys: Keys, *, stock: bool) -> Graph:
    """Each layer takes two steps, one in its convolution and one in its pool.

    Stock processes have no lanes, so their `keys` must be [window].
    """
    graph, lanes = Graph(), np.shape(keys[0])
    make_conv = Conv if stock else partial(FastConv, lanes=lanes)
    shape = circuit.encoder.shape[1:]
    for index, layer in enumerate(circuit.layers):
        clock = Clock(circuit.steps, keys, index, delay=2 * index + 1)
        conv = make_conv(
            weight=layer.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
            input_shape=shape[::-1],
            padding=layer.weight.shape[-1] // 2,
            num_message_bits=0 if index else GRADED_BITS,
        )
        neurons, pool = (_stock_units if stock else _fast_units)(graph, layer, clock)
        if index:
            graph.outputs[-1].port.connect(conv.s_in)
        else:
            graph.input = conv.s_in
        conv.a_out.connect(neurons.a_in)
        graph.processes += [conv, neurons, pool]
        graph.spikes.append(Outlet(neurons.s_out, clock.delay))
        graph.outputs.append(Outlet(pool.s_out, clock.delay + 1))
        shape = layer.output_shape
    for tap in circuit.readout.taps:
        source = graph.outputs[tap.layer]
        weights = tap.spread(circuit.layers[tap.layer].output_shape).swapaxes(1, 3)
        weights = weights.reshape(len(weights), -1)
        dense = _split_tap(weights) if stock else FastDense(lanes=lanes, **exact_weights(weights))
        source.port.reshape(dense.s_in.shape).connect(dense.s_in)
        graph.processes.append(dense)
        graph.taps.append(Outlet(dense.a_out, source.delay + 1))
    return graph


def _split_tap(weights: np.ndarray) -> Any:
    """Sends [part · class] partial sums, each within the 16 bits that Lava declares."""
    classes, inputs = np.indices(weights.shape).reshape(2, -1)
    rows = assign_parts(weights).ravel() * len(weights) + classes
    shape = (rows.max() // len(weights) + 1) * len(weights), weights.shape[1]
    return Sparse(**exact_weights(csr_matrix((weights.ravel(), (rows, inputs)), shape)))


def exact_weights(weights: Any) -> dict[str, Any]:
    """Arguments with which a Dense keeps int8 weights: it drops their lowest bit, so double them.

    Left to guess the sign mode, it would clip −256 in a matrix that has no positive weight.
    """
    return {"weights": 2 * weights.astype(np.int32), "weight_exp": -1, "sign_mode": SignMode.MIXED}


def _fast_units(graph: Graph, layer: Layer, clock: Clock) -> tuple[Any, Any]:
    vth = layer.threshold if layer.thresholds is None else layer.thresholds.T
    neurons = NoisyLIF(bias=layer.bias.T, vth=vth, dv=layer.leak, noise=layer.noise, clock=clock)
    pool = OrPool(layer=layer, clock=clock)
    neurons.s_out.connect(pool.s_in)
    return neurons, pool


def _stock_units(graph: Graph, layer: Layer, clock: Clock) -> tuple[Any, Any]:
    """The pool is a neuron with threshold 0 behind a kernel of ones. A failure inhibits it."""
    noise, shape, pooled = layer.noise, layer.shape[::-1], layer.output_shape[::-1]
    neurons = LIFReset(
        shape=shape,
        du=_MEMORYLESS,
        dv=layer.leak,
        vth=layer.threshold,
        bias_mant=layer.bias.T,
        bias_exp=STATE_SHIFT,
        reset_interval=clock.steps,
        reset_offset=clock.delay + 1,  # Lava counts steps from 1
    )
    gather = _pooling_conv(layer)
    pool = LIFReset(shape=pooled, du=_MEMORYLESS, vth=0, reset_interval=1)
    neurons.s_out.connect(gather.s_in)
    gather.a_out.connect(pool.a_in)
    graph.processes.append(gather)
    if noise.phase or noise.membrane or noise.shared:
        table = port_table(shape)
        currents = (noise_current(noise, table, keys, step) for step, keys in clock)
        graph.noise.append((neurons.a_in, currents))
    if noise.failure:
        pooled_table, later = port_table(pooled), replace(clock, delay=clock.delay + 1)
        failures = (happens(noise.failure, pooled_table, keys, Source.FAILURE) for _, keys in later)
        graph.noise.append((pool.a_in, (failed * -(layer.pool**2) for failed in failures)))
    return neurons, pool


def _pooling_conv(layer: Layer) -> Any:
    """Sums each channel's window. Past 127 channels, several share a group, unconnected."""
    channels = layer.shape[0]
    groups = max(count for count in range(1, _MAX_GROUPS + 1) if channels % count == 0)
    own_channel = np.tile(np.eye(channels // groups, dtype=np.int8), (groups, 1))
    return Conv(
        weight=np.tile(own_channel[:, None, None], (1, layer.pool, layer.pool, 1)),
        input_shape=layer.shape[::-1],
        stride=layer.pool_stride,
        padding=layer.pool_padding[::-1],
        groups=groups,
    )
