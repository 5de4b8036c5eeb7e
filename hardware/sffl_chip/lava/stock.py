"""A graph in Lava's own, unmodified processes. The host feeds in the input, noise and gates."""

from collections.abc import Callable
from functools import cache, partial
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

from sffl_chip.graph import INPUT, Connection, Graph, Output, Pooling
from sffl_chip.graph.hashing import Source, neuron_table, step_keys
from sffl_chip.graph.noise import happens, noise_current
from sffl_chip.graph.outputs import assign_parts
from sffl_chip.graph.parts import DEAD, FULL_LEAK, STATE_SHIFT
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
        self.graph, self.lags = graph, layer_lags(graph)
        self.neurons: list[list[Any]] = []  # of each layer: its own, and any twin for a probe
        self.sent: list[Any] = []
        for index, layer in enumerate(graph.layers):
            self.neurons.append([self._neurons(index, layer.neurons.own_threshold)])
            self.sent.append(self._transmission(index))
        self._probe_of = cache(self._probe)
        self.outlets = [self._outlet(output) for output in graph.outputs]
        for index, layer in enumerate(graph.layers):
            currents = [self._connection(each, index) for each in layer.connections]
            for neurons in self.neurons[index]:
                for current in currents:
                    current.connect(neurons.a_in)
                if layer.noise.peak or layer.neurons.current_bias is not None:
                    self._feed(neurons.a_in, partial(self._own_current, index), self.lags[index])

    def _neurons(self, index: int, threshold: Any) -> Any:
        layer = self.graph.layers[index]
        flat = all(each.dense for each in layer.connections)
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
        source, delay, synapses = connection.source, connection.delay, connection.synapses
        weight, shift = synapses.ungrouped(connection.signal.shape[0]), synapses.shift
        if connection.dense:
            last, shift = Dense(**_exact_weights(_by_port(weight), shift)), 0
        else:
            last = Conv(
                weight=weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1),
                input_shape=connection.signal.shape[::-1],
                stride=synapses.stride[::-1],
                padding=synapses.padding[::-1],
                **_GRADED,
            )
        lag, shape = self.lags[target], self.neurons[target][0].a_in.shape
        waiting = lag + delay - 1 - source_lag(self.graph, self.lags, source, target)
        entry = self._delay_line(last.s_in, waiting)
        if source == INPUT:
            self._feed(entry, lambda tick: tick.input[0].T, 0)
        else:
            _connect(
                self.neurons[source][0].s_out if source == target else self.sent[source], entry
            )
        if not delay and not shift and last.a_out.shape == shape:  # a fed port cannot reshape
            return last.a_out
        gain = np.full(shape, 1 << max(-shift, 0))
        return self._gate(last.a_out, shape, lambda tick: gain * (tick.step >= delay), lag, shift)

    def _delay_line(self, port: Any, steps: int) -> Any:
        """The InPort from which values reach `port` so many steps later."""
        for start in range(0, steps, _LONGEST_LINE):
            wires = identity(prod(port.shape), int, "csr")
            delays = wires * (min(steps - start, _LONGEST_LINE) - 1)
            line = DelaySparse(weights=wires, delays=delays, **_GRADED)
            _connect(line.a_out, port)
            port = line.s_in
        return port

    def _transmission(self, index: int) -> Any:
        """The port of what a layer sends. An OR is a neuron behind a sum."""
        layer, port, lag = self.graph.layers[index], self.neurons[index][0].s_out, self.lags[index]
        if pooling := layer.pools("or"):
            shape = layer.output_shape[::-1]
            union = LIFReset(shape=shape, du=FULL_LEAK - 1, vth=0, reset_interval=1)
            self._summed(port, pooling, layer.shape).connect(union.a_in)
            port, lag = union.s_out, lag + 1
        if layer.noise.failure:
            port = self._gate(port, port.shape, partial(self._released, index), lag)
        return self._summed(port, pooling, layer.shape) if (pooling := layer.pools("sum")) else port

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
        gate = ProdNeuron(shape=shape, vth=0, exp=max(shift, 0))
        _connect(port, gate.a_in1)
        self._feed(gate.a_in2, factor, lag)
        return gate.s_out

    def _outlet(self, output: Output) -> Outlet:
        index, signal = output.layer, self.graph.layers[output.layer].output
        port, lag = self.neurons[index][0].s_out, self.lags[index]
        shape = self.graph.layers[index].shape
        dtype: type = bool
        if output.quantity == "sent":
            port, lag = self.sent[index], source_lag(self.graph, self.lags, index)
            shape, dtype = signal.shape, signal.dtype
        elif output.quantity == "potential":
            port, dtype = self._probe_of(index), np.int32
        if output.weight is not None:
            weights = _in_parts(_by_port(output.spread(signal.shape)), signal.limit)
            readout = Sparse(**_exact_weights(weights))
            _connect(port, readout.s_in)
            port, lag = readout.a_out, lag + 1

        def result(sent: np.ndarray, first: int) -> np.ndarray:
            values: np.ndarray
            if output.weight is None:
                values = sent.reshape(-1, *shape[::-1]).swapaxes(1, 3).astype(dtype)
            else:
                values = sent.reshape(len(sent), -1, len(output.weight)).sum(1, np.int64)
            return over_time(output, values[None], first)

        return Outlet([port], result, lag)

    def _probe(self, index: int) -> Any:
        own, twin = self.neurons[index][0], self._neurons(index, DEAD)
        probe = PotentialProbe(own.v.shape)
        probe.own.connect_var(own.v)
        probe.twin.connect_var(twin.v)
        self.neurons[index].append(twin)
        return probe.v_out

    def _own_current(self, index: int, tick: Tick) -> np.ndarray:
        layer, keys = self.graph.layers[index], _keys(tick, index)
        noise = noise_current(layer.noise, neuron_table(layer.shape), keys, tick.step)
        return (noise + (0 if (bias := layer.neurons.current_bias) is None else bias)).T

    def _released(self, index: int, tick: Tick) -> np.ndarray:
        layer, keys = self.graph.layers[index], _keys(tick, index)
        table = neuron_table(layer.transmitted_shape)
        return ~happens(layer.noise.failure, table, keys, Source.FAILURE).T

    def _feed(self, port: Any, value: Callable[[Tick], np.ndarray], lag: int) -> None:
        self.inlets.append(Inlet([port], value, lag))


def _connect(source: Any, target: Any) -> None:
    (source if source.shape == target.shape else source.reshape(target.shape)).connect(target)


def _keys(tick: Tick, layer: int) -> np.ndarray:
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
    rows = assign_parts(weights, limit).ravel() * len(weights) + rows
    shape = (rows.max() // len(weights) + 1) * len(weights), weights.shape[1]
    return csr_matrix((weights.ravel(), (rows, inputs)), shape)
