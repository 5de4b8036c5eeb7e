"""A graph in Lava's own, unmodified processes. The host feeds in the input, noise and gates."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.lif.process import LIFReset
from lava.proc.prodneuron.process import ProdNeuron
from lava.proc.sparse.process import DelaySparse, Sparse
from lava.utils.weightutils import SignMode
from scipy.sparse import csr_matrix, identity

from sffl_chip.batching import batches
from sffl_chip.graph import INPUT, Connection, Graph, Output, Pooling
from sffl_chip.graph.hashing import Source, neuron_table, step_keys
from sffl_chip.graph.noise import happens, noise_current
from sffl_chip.graph.outputs import assign_parts
from sffl_chip.graph.parts import DEAD, FULL_LEAK, STATE_SHIFT, Shape
from sffl_chip.lava.harness import Harness, Inlet, Outlet, Tick, over_time
from sffl_chip.lava.processes.probe import PotentialProbe
from sffl_chip.lava.stock_limits import layer_lags, source_lag

_GRADED = {"num_message_bits": 8}  # without these, synapses turn their input into spikes
_MAX_GROUPS = 127  # Conv keeps the number in an int8
_LONGEST_LINE = 64  # steps in one DelaySparse


class StockHarness(Harness):
    """Signals are [x, y, channel], or that flattened. Each layer trails the input by its lag."""

    def __init__(self, graph: Graph, steps: int) -> None:
        super().__init__(period=steps)
        self.graph = graph
        self.lags = layer_lags(graph)
        self.neurons: list[Any] = []  # each layer's LIFReset
        self.sent: list[Any] = []  # the port of what each layer sends
        self.probes: dict[int, Any] = {}  # of the layers whose potentials are read
        self.shadows: dict[int, Any] = {}  # for those probes: the same neurons, but never firing
        for index, layer in enumerate(graph.layers):
            self.neurons.append(self._neurons(index, layer.neurons.own_threshold))
            self.sent.append(self._transmission(index))
        self.outlets = [self._outlet(output) for output in graph.outputs]
        for index in range(len(graph.layers)):
            self._wire_currents(index)

    def _wire_currents(self, index: int) -> None:
        """Lead a layer's connections, noise and current bias into its neurons."""
        layer = self.graph.layers[index]
        currents = [self._connection(connection, index) for connection in layer.connections]
        populations = [self.neurons[index]]
        if index in self.shadows:
            populations.append(self.shadows[index])
        for neurons in populations:
            for current in currents:
                current.connect(neurons.a_in)
            if layer.noise.peak or layer.neurons.current_bias is not None:
                self._feed(neurons.a_in, partial(self._host_current, index), self.lags[index])

    def _neurons(self, index: int, threshold: Any) -> Any:
        layer = self.graph.layers[index]
        flat = all(connection.dense for connection in layer.connections)
        shape = (prod(layer.shape),) if flat else layer.shape[::-1]
        return LIFReset(
            shape=shape,
            du=layer.neurons.current_leak - 1,
            dv=layer.neurons.leak,
            vth=threshold,
            bias_mant=layer.neurons.bias.T.reshape(shape),
            bias_exp=STATE_SHIFT,
            reset_interval=self.period,
            reset_offset=self.lags[index] + 1,  # Lava counts steps from 1
        )

    def _connection(self, connection: Connection, target: int) -> Any:
        """The port of its current: a delay line, the synapses, and then a gate.

        The gate shuts out the window before, and shifts the sums of a Conv, which cannot.
        """
        source = connection.source
        delay = connection.delay
        lag = self.lags[target]
        synapses = _synapses(connection)
        steps_early = lag + delay - 1 - source_lag(self.graph, self.lags, source, target)
        entry = self._delay_line(synapses.s_in, steps_early)
        if source == INPUT:
            self._feed(entry, lambda tick: tick.input[0].T, 0)
        elif source == target:
            _connect(self.neurons[source].s_out, entry)
        else:
            _connect(self.sent[source], entry)
        shift = 0 if connection.dense else connection.synapses.shift
        shape = self.neurons[target].a_in.shape
        if not delay and not shift and synapses.a_out.shape == shape:  # a fed port cannot reshape
            return synapses.a_out
        gain = np.full(shape, 2 ** max(-shift, 0))
        return self._gate(
            synapses.a_out, shape, lambda tick: gain * (tick.step >= delay), lag, shift
        )

    def _delay_line(self, port: Any, steps: int) -> Any:
        """The InPort from which values reach `port` so many steps later."""
        for stretch in batches(steps, _LONGEST_LINE):
            wires = identity(prod(port.shape), int, "csr")
            delays = wires * (stretch.stop - stretch.start - 1)  # the process itself takes a step
            line = DelaySparse(weights=wires, delays=delays, **_GRADED)
            _connect(line.a_out, port)
            port = line.s_in
        return port

    def _transmission(self, index: int) -> Any:
        """The port of what a layer sends. An OR is a neuron behind a sum."""
        layer = self.graph.layers[index]
        port = self.neurons[index].s_out
        lag = self.lags[index]
        if pooling := layer.pools("or"):
            shape = layer.output_shape[::-1]
            union = LIFReset(shape=shape, du=FULL_LEAK - 1, vth=0, reset_interval=1)
            self._summed(port, pooling, layer.shape).connect(union.a_in)
            port = union.s_out
            lag += 1
        if layer.noise.failure:
            port = self._gate(port, port.shape, partial(self._released, index), lag)
        if pooling := layer.pools("sum"):
            port = self._summed(port, pooling, layer.shape)
        return port

    def _summed(self, port: Any, pooling: Pooling, shape: tuple[int, ...]) -> Any:
        """By a kernel of ones. Past 127 channels, several share a group, unconnected."""
        groups = max(count for count in range(1, _MAX_GROUPS + 1) if shape[0] % count == 0)
        own_channel = np.tile(np.eye(shape[0] // groups, dtype=np.int8), (groups, 1))
        sums = Conv(
            weight=np.tile(own_channel[:, None, None], (1, *pooling.size[::-1], 1)),
            input_shape=shape[::-1],
            stride=pooling.stride[::-1],
            padding=pooling.padding[::-1],
            groups=groups,
        )
        _connect(port, sums.s_in)
        return sums.a_out

    def _gate(self, port: Any, shape: tuple, factor: Callable, lag: int, shift: int = 0) -> Any:
        """The port of a signal times the host's `factor`, and then shifted down."""
        gate = ProdNeuron(shape=shape, vth=0, exp=max(shift, 0))
        _connect(port, gate.a_in1)
        self._feed(gate.a_in2, factor, lag)
        return gate.s_out

    def _outlet(self, output: Output) -> Outlet:
        index = output.layer
        layer = self.graph.layers[index]
        if output.quantity == "potential":
            result = partial(_map_result, output, layer.shape, np.int32)
            return Outlet([self._probe(index).v_out], result, self.lags[index])
        if output.quantity == "spikes":
            result = partial(_map_result, output, layer.shape, bool)
            return Outlet([self.neurons[index].s_out], result, self.lags[index])
        signal = layer.output
        lag = source_lag(self.graph, self.lags, index)
        if output.weight is None:
            result = partial(_map_result, output, signal.shape, signal.dtype)
            return Outlet([self.sent[index]], result, lag)
        weights = _in_parts(_by_port(output.spread(signal.shape)), signal.limit)
        readout = Sparse(**_exact_weights(weights))
        _connect(self.sent[index], readout.s_in)
        return Outlet([readout.a_out], partial(_weighted_result, output), lag + 1)

    def _probe(self, index: int) -> Any:
        if index not in self.probes:
            neurons = self.neurons[index]
            shadow = self.shadows[index] = self._neurons(index, DEAD)
            probe = self.probes[index] = PotentialProbe(neurons.v.shape)
            probe.neurons.connect_var(neurons.v)
            probe.shadow.connect_var(shadow.v)
        return self.probes[index]

    def _host_current(self, index: int, tick: Tick) -> np.ndarray:
        """A layer's noise and current bias, which Lava's neurons lack."""
        layer = self.graph.layers[index]
        table = neuron_table(layer.shape)
        current = noise_current(layer.noise, table, _keys(tick, index), tick.step)
        if layer.neurons.current_bias is not None:
            current = current + layer.neurons.current_bias
        return current.T

    def _released(self, index: int, tick: Tick) -> np.ndarray:
        """Where a layer's spikes do not fail in this step."""
        layer = self.graph.layers[index]
        table = neuron_table(layer.transmitted_shape)
        return ~happens(layer.noise.failure, table, _keys(tick, index), Source.FAILURE).T

    def _feed(self, port: Any, value: Callable[[Tick], np.ndarray], lag: int) -> None:
        self.inlets.append(Inlet([port], value, lag))


def _synapses(connection: Connection) -> Any:
    """A Dense or a Conv. Groups become ordinary kernels, with zeros."""
    synapses = connection.synapses
    weight = synapses.ungrouped(connection.signal.shape[0])
    if connection.dense:
        return Dense(**_exact_weights(_by_port(weight), synapses.shift))
    flipped = weight[:, :, ::-1, ::-1]  # Conv is a true convolution
    return Conv(
        weight=flipped.transpose(0, 3, 2, 1),
        input_shape=connection.signal.shape[::-1],
        stride=synapses.stride[::-1],
        padding=synapses.padding[::-1],
        **_GRADED,
    )


def _map_result(
    output: Output, shape: Shape, dtype: type, sent: np.ndarray, first: int
) -> np.ndarray:
    """From a value for each neuron at each step, in a port's order."""
    values: np.ndarray = sent.reshape(-1, *shape[::-1]).swapaxes(1, 3).astype(dtype)
    return over_time(output, values[None], first)


def _weighted_result(output: Output, sent: np.ndarray, first: int) -> np.ndarray:
    """From the partial sums [part · row] at each step."""
    assert output.weight is not None
    sums = sent.reshape(len(sent), -1, len(output.weight)).sum(1, np.int64)
    return over_time(output, sums[None], first)


def _connect(source: Any, target: Any) -> None:
    if source.shape != target.shape:
        source = source.reshape(target.shape)
    source.connect(target)


def _keys(tick: Tick, layer: int) -> np.ndarray:
    """A layer's noise keys [source] for the one window that a stock network runs."""
    return step_keys(tick.keys[0], layer, 1, tick.step)[:, 0]


def _exact_weights(weights: Any, shift: int = 0) -> dict[str, Any]:
    """Arguments with which a Dense keeps int8 weights: it drops their lowest bit, so double them.

    Left to guess the sign mode, it would clip −256 in a matrix that has no positive weight.
    """
    doubled = 2 * weights.astype(np.int32)
    return {"weights": doubled, "weight_exp": -1 - shift, "sign_mode": SignMode.MIXED, **_GRADED}


def _by_port(weight: np.ndarray) -> np.ndarray:
    """Weights [out, channel, y, x] as a matrix over a flattened port."""
    return weight.swapaxes(1, 3).reshape(len(weight), -1)


def _in_parts(weights: np.ndarray, limit: int) -> csr_matrix:
    """An output's weights as [part · row, input], so that each sum keeps within Lava's 16 bits."""
    rows, inputs = np.indices(weights.shape).reshape(2, -1)
    parts = assign_parts(weights, limit).ravel()
    shape = (parts.max() + 1) * len(weights), weights.shape[1]
    return csr_matrix((weights.ravel(), (parts * len(weights) + rows, inputs)), shape)
