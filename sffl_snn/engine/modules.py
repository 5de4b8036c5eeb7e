"""A graph as torch modules, stepped one tick at a time: readable, and for any device.

The neurons are `snntorch.Leaky` to any hook or tool, but compute in Lava's fixed point.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.graph import INPUT, Connection, Graph, Layer, Pooling, State, Stimulus
from sffl_chip.graph.dynamics import wrapped
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.graph.hashing import Source, neuron_table
from sffl_chip.graph.layers import Quantity
from sffl_chip.graph.parts import FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.graph.stimulus import frame_of_step
from sffl_snn.engine.draws import as_bits, device_keys, draw, draw_bell, draw_centred, transmit
from sffl_snn.engine.tensors import Signals, TensorEngine

Step = dict[tuple[int, Quantity], Tensor]  # by layer: [window, channel, y, x]


class IntegerLIF(snntorch.Leaky):
    """`dynamics.fire` with its noise. Its state has snnTorch's names, `mem` and `syn`."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        def constant(values: np.ndarray | int) -> Tensor:
            return torch.tensor(values, dtype=torch.int32, device=device)

        neurons = layer.neurons
        super().__init__(1.0, threshold=constant(neurons.own_threshold), init_hidden=True)
        # snnTorch's list of all neurons would keep this one, and its state, alive for ever.
        self.instances[:] = [other for other in self.instances if other is not self]
        self.neurons = neurons
        self.noise = layer.noise
        self.table = as_bits(neuron_table(layer.shape)).to(device)
        self.firing_level = constant(neurons.firing_level)
        self.bias = constant(neurons.bias)
        self.current_bias = constant(0 if neurons.current_bias is None else neurons.current_bias)
        self.kept = constant(FULL_LEAK - neurons.leak)
        self.current_kept = constant(FULL_LEAK - neurons.current_leak)
        self.rest()

    def rest(self) -> None:
        """Begin a new window."""
        self.mem = self.syn = self.reached = self.table.new_zeros(())
        self.spikes = self.mem > 0

    def forward(self, arriving: Tensor, keys: Tensor, step: int) -> Tensor:
        """Spikes from currents, both [window, channel, y, x]. `keys` are [window, source]."""
        neurons = self.neurons
        threshold = self.threshold << STATE_SHIFT
        current = self._with_noise(arriving + self.current_bias, keys, step)
        current <<= STATE_SHIFT
        if neurons.lingers or neurons.wraps:
            current = self.syn = wrapped(current + _leaked(self.syn, self.current_kept))
        before = _leaked(self.mem, self.kept) if np.any(neurons.leak) else self.mem
        reached = (current + before).add_(self.bias << STATE_SHIFT)
        owed = self.mem > threshold if neurons.reset == "subtract_ahead" else self.spikes
        if neurons.reset in ("subtract_delayed", "subtract_ahead"):
            reached -= owed * threshold
        elif neurons.reset == "zero_delayed":
            reached *= ~owed
        self.mem = self.reached = reached.clamp_(-STATE_LIMIT, STATE_LIMIT)
        self.spikes = reached > self._with_jitter(self.firing_level << STATE_SHIFT, keys)
        if neurons.ranks is not None:
            for _ in range(neurons.spikes_a_step):
                self.mem = self.mem - (self.mem > threshold) * threshold
        elif neurons.reset == "zero":
            self.mem = reached * ~self.spikes
        elif neurons.reset == "subtract":
            self.mem = reached - self.spikes * threshold
        elif neurons.reset == "subtract_ahead":
            self.mem = reached - self.spikes * threshold + owed * threshold
        return self.spikes.float()

    def _with_noise(self, current: Tensor, keys: Tensor, step: int) -> Tensor:
        """In place."""
        noise = self.noise
        if noise.phase and step == 0:
            current += draw(self.table, keys[:, Source.PHASE], noise.phase)
        if noise.membrane:
            current += draw_centred(self.table, keys[:, Source.MEMBRANE], noise.membrane)
        if noise.gaussian:
            current += draw_bell(self.table, keys[:, Source.GAUSSIAN], noise.gaussian)
        if noise.shared:
            one_neuron = self.table.new_zeros(1, 1, 1)
            current += draw_centred(one_neuron, keys[:, Source.SHARED], noise.shared)
        return current

    def _with_jitter(self, threshold: Tensor, keys: Tensor) -> Tensor:
        if not self.noise.threshold:
            return threshold
        jitter = draw_centred(self.table, keys[:, Source.THRESHOLD], self.noise.threshold)
        return threshold + (jitter << STATE_SHIFT)


class ConnectionModule(nn.Module):
    """From a signal [window, channel, y, x] to its int32 current."""

    def __init__(self, connection: Connection, device: torch.device) -> None:
        super().__init__()
        self.synapses = synapses = connection.synapses
        self.channels = None  # the input channels of all groups, one group after another
        groups = 1
        if synapses.channels is not None:
            self.channels = torch.tensor(synapses.channels, device=device).flatten()
            groups = len(synapses.channels)
        out, inputs = synapses.weight.shape[:2]
        geometry = synapses.size, synapses.stride, synapses.padding
        self.conv = nn.Conv2d(
            groups * inputs, out, *geometry, groups=groups, bias=False, device="meta"
        )
        weight = torch.tensor(synapses.weight, dtype=torch.float32, device=device)
        # Not `to`: with one input channel, its strides make oneDNN miscompute narrow outputs.
        weight = weight.contiguous(memory_format=torch.channels_last)
        self.conv.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, signal: Tensor) -> Tensor:
        if self.channels is not None:
            signal = signal[:, self.channels]
        # cuDNN and NNPACK may choose a transform that is not exact on integers.
        with (
            torch.backends.cudnn.flags(enabled=False),
            torch.backends.nnpack.flags(enabled=False),
            torch.autocast(signal.device.type, enabled=False),
        ):
            sums = self.conv(signal.float()).round_()
        if self.synapses.shift:
            sums = (sums / 2**self.synapses.shift).floor_()
        return _pool(self.synapses.pooling, sums).int()


class LayerModule(nn.Module):
    """One step of a layer: from each connection's signal to what the layer sends."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        super().__init__()
        self.layer = layer
        self.neuron = IntegerLIF(layer, device)
        self.connections = nn.ModuleList(
            ConnectionModule(connection, device) for connection in layer.connections
        )
        self.table = as_bits(neuron_table(layer.transmitted_shape)).to(device)

    def rest(self) -> None:
        """Begin a new window."""
        self.neuron.rest()
        self.late = self.table.new_zeros((), dtype=torch.bool)  # spikes that noise holds back

    def forward(self, signals: Sequence[Tensor], keys: Tensor, step: int) -> Tensor:
        layer = self.layer
        currents = [
            module(signal) for module, signal in zip(self.connections, signals, strict=True)
        ]
        spikes = self.neuron(reduce(torch.add, currents), keys, step)
        sent = _pool(layer.pools("or"), spikes)
        if layer.noise.failure or layer.noise.delay:
            arrived, self.late = transmit(layer.noise, self.table, keys, sent.bool(), self.late)
            sent = arrived.float()
        if layer.pools("sum"):
            return _pool(layer.pooling, sent).to(torch.uint8)
        return sent.bool()


class GraphModule(nn.Module):
    """A graph's layers, with the state of some windows."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        super().__init__()
        self.graph = graph
        self.device = device
        self.layers: Any = nn.ModuleList(LayerModule(layer, device) for layer in graph.layers)
        self.past: list[Step] = []  # the newest first, as far back as a delay reaches

    def forward(self, stimulus: Stimulus, first: int = 0) -> Iterator[Step]:
        """Each step's signals. From step 0, the windows begin at rest."""
        frames = torch.tensor(stimulus.frames, device=self.device)
        keys = device_keys(stimulus, len(self.layers), first, self.device)
        if first == 0:
            for module in self.layers:
                module.rest()
        for offset, frame in enumerate(frame_of_step(frames.shape[1], stimulus.steps)):
            step = first + offset
            now: Step = {(INPUT, "sent"): frames[:, frame]}
            self.past = [now, *self.past[: min(self.graph.longest_delay, step)]]
            for index, module in enumerate(self.layers):
                signals = [self._arriving(each, index) for each in module.layer.connections]
                now[index, "sent"] = module(signals, keys[index, ..., offset], step)
                now[index, "spikes"] = module.neuron.spikes
                now[index, "potential"] = module.neuron.reached
            yield now

    def _arriving(self, connection: Connection, target: int) -> Tensor:
        """The signal on a connection at this step: silence, if it would be from before step 0."""
        if connection.delay >= len(self.past):
            frame = self.past[0][INPUT, "sent"]
            return frame.new_zeros(len(frame), *connection.signal.shape)
        quantity: Quantity = "spikes" if connection.source == target else "sent"
        return self.past[connection.delay][connection.source, quantity]


class ModuleEngine(TensorEngine):
    """Runs a graph as a `GraphModule`."""

    name = "the snnTorch engine"
    computes = FORMAT_3 | RANKS

    def _signals(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, Signals]:
        state = state or State()
        module = state.held or GraphModule(graph, self.device)
        by_step: dict[tuple[int, Quantity], list[Tensor]] = {
            (output.layer, output.quantity): [] for output in graph.outputs
        }
        for now in module(stimulus, state.step):
            for name, values in by_step.items():
                values.append(now[name])
        return module, {name: torch.stack(values, 1) for name, values in by_step.items()}


def _leaked(values: Tensor, kept: Tensor) -> Tensor:
    return (values.long() * kept).div_(FULL_LEAK, rounding_mode="trunc").int()


def _pool(pooling: Pooling | None, values: Tensor) -> Tensor:
    if pooling is None:
        return values
    geometry = pooling.size, pooling.stride, pooling.padding
    if pooling.kind == "sum":
        return F.avg_pool2d(values, *geometry, divisor_override=1)
    return F.max_pool2d(values, *geometry)
