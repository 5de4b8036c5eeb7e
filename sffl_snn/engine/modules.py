"""A graph as torch modules, stepped one tick at a time: readable, and for any device.

The neurons are `snntorch.Leaky` to any hook or tool, but compute in Lava's fixed point.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.graph import INPUT, Connection, Graph, Layer, Pooling, State, Stimulus
from sffl_chip.graph.features import FORMAT_3
from sffl_chip.graph.hashing import Source, neuron_table, step_keys
from sffl_chip.graph.layers import Quantity
from sffl_chip.graph.parts import FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.graph.stimulus import frame_of_step
from sffl_snn.engine.draws import as_bits, draw, draw_bell, draw_centred, transmit
from sffl_snn.engine.tensors import Signals, TensorEngine

Step = dict[tuple[int, Quantity], Tensor]  # by layer: [window, channel, y, x]


class IntegerLIF(snntorch.Leaky):
    """`dynamics.fire` with its noise. It is made at rest, and keeps its state."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        def constant(values: np.ndarray | int) -> Tensor:
            return torch.tensor(values, dtype=torch.int32, device=device)

        neurons = layer.neurons
        super().__init__(1.0, threshold=constant(neurons.own_threshold), init_hidden=True)
        # snnTorch's list of all neurons would keep this one, and its state, alive for ever.
        self.instances[:] = [other for other in self.instances if other is not self]
        self.neurons, self.noise = neurons, layer.noise
        self.bias, self.table = (
            constant(neurons.bias),
            as_bits(neuron_table(layer.shape)).to(device),
        )
        self.current_bias = constant(0 if neurons.current_bias is None else neurons.current_bias)
        self.kept = constant(FULL_LEAK - neurons.leak)
        self.current_kept = constant(FULL_LEAK - neurons.current_leak)
        self.mem = self.syn = self.reached = constant(0)
        self.spikes = self.mem > 0

    def forward(self, arriving: Tensor, keys: Tensor, step: int) -> Tensor:
        """`keys` are this step's, [window, source]."""
        neurons, noise, threshold = self.neurons, self.noise, self.threshold << STATE_SHIFT
        current, passed = arriving + self.current_bias, threshold
        if noise.phase and step == 0:
            current += draw(self.table, keys[:, Source.PHASE], noise.phase)
        if noise.membrane:
            current += draw_centred(self.table, keys[:, Source.MEMBRANE], noise.membrane)
        if noise.gaussian:
            current += draw_bell(self.table, keys[:, Source.GAUSSIAN], noise.gaussian)
        if noise.shared:
            common = self.table.new_zeros(1, 1, 1)
            current += draw_centred(common, keys[:, Source.SHARED], noise.shared)
        if noise.threshold:
            jitter = draw_centred(self.table, keys[:, Source.THRESHOLD], noise.threshold)
            passed = threshold + (jitter << STATE_SHIFT)
        current <<= STATE_SHIFT
        if neurons.lingers or neurons.wraps:
            current = self.syn = (current + _leaked(self.syn, self.current_kept) - 1 << 8 >> 8) + 1
        before = _leaked(self.mem, self.kept) if np.any(neurons.leak) else self.mem
        reached = (current + before).add_(self.bias << STATE_SHIFT)
        owed = self.mem > threshold if neurons.reset == "subtract_ahead" else self.spikes
        if neurons.reset in ("subtract_delayed", "subtract_ahead"):
            reached -= owed * threshold
        elif neurons.reset == "zero_delayed":
            reached *= ~owed
        self.mem = self.reached = reached.clamp_(-STATE_LIMIT, STATE_LIMIT)
        self.spikes = reached > passed
        if neurons.reset == "zero":
            self.mem = reached * ~self.spikes
        elif neurons.reset == "subtract":
            self.mem = reached - self.spikes * threshold
        elif neurons.reset == "subtract_ahead":
            self.mem = reached - self.spikes * threshold + owed * threshold
        return self.spikes.float()


class ConnectionModule(nn.Module):
    """From a signal [window, channel, y, x] to its int32 current."""

    def __init__(self, connection: Connection, device: torch.device) -> None:
        super().__init__()
        self.synapses = synapses = connection.synapses
        (out, inputs, *size), seen = synapses.weight.shape, synapses.channels
        groups = 1 if seen is None else len(seen)
        self.seen = None if seen is None else torch.tensor(seen, device=device).flatten()
        geometry = tuple(size), synapses.stride, synapses.padding
        self.conv = nn.Conv2d(
            groups * inputs, out, *geometry, groups=groups, bias=False, device="meta"
        )
        weight = torch.tensor(synapses.weight, dtype=torch.float32, device=device)
        # Not `to`: with one input channel, its strides make oneDNN miscompute narrow outputs.
        self.conv.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), False)

    def forward(self, signal: Tensor) -> Tensor:
        # cuDNN and NNPACK may choose a transform that is not exact on integers.
        with (
            torch.backends.cudnn.flags(enabled=False),
            torch.backends.nnpack.flags(enabled=False),
            torch.autocast(signal.device.type, enabled=False),
        ):
            sums = self.conv(
                (signal if self.seen is None else signal[:, self.seen]).float()
            ).round_()
        if self.synapses.shift:
            sums = (sums / 2**self.synapses.shift).floor_()
        return _pool(self.synapses.pooling, sums).int()


class LayerModule(nn.Module):
    """One step of a layer: from each connection's signal to what the layer sends."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        super().__init__()
        self.layer, self.neuron = layer, IntegerLIF(layer, device)
        self.connections = nn.ModuleList(ConnectionModule(c, device) for c in layer.connections)
        self.table = as_bits(neuron_table(layer.transmitted_shape)).to(device)

    def rest(self) -> None:
        self.neuron.mem = self.neuron.syn = self.table.new_zeros(())
        self.late = self.neuron.spikes = self.neuron.mem > 0

    def forward(self, signals: Sequence[Tensor], keys: Tensor, step: int) -> Tensor:
        layer, noise = self.layer, self.layer.noise
        first, *others = (
            each(signal) for each, signal in zip(self.connections, signals, strict=True)
        )
        sent = _pool(layer.pools("or"), self.neuron(sum(others, first), keys, step))
        if noise.failure or noise.delay:
            arrived, self.late = transmit(noise, self.table, keys, sent.bool(), self.late)
            sent = arrived.float()
        return _pool(layer.pools("sum"), sent).to(torch.uint8 if layer.pools("sum") else torch.bool)


class GraphModule(nn.Module):
    """A graph's layers, with the state of some windows."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        super().__init__()
        self.graph, self.device = graph, device
        self.layers: Any = nn.ModuleList(LayerModule(layer, device) for layer in graph.layers)
        self.longest = max(each.delay for layer in graph.layers for each in layer.connections)
        self.past: list[Step] = []

    def forward(self, stimulus: Stimulus, first: int = 0) -> Iterator[Step]:
        """Each step's signals. From step 0, the windows begin at rest."""
        windows, steps = len(stimulus.keys), stimulus.steps
        frames = torch.tensor(stimulus.frames, device=self.device)
        hashes = [
            step_keys(stimulus.keys, index, steps, first) for index in range(len(self.layers))
        ]
        keys = as_bits(np.stack(hashes)).to(self.device)
        for layer in self.layers if first == 0 else ():
            layer.rest()
        for offset, frame in enumerate(frame_of_step(frames.shape[1], steps)):
            now: Step = {(INPUT, "sent"): frames[:, frame]}
            self.past = [now, *self.past[: min(self.longest, first + offset)]]
            for index, layer in enumerate(self.layers):
                signals = [
                    self.past[each.delay][each.source, "spikes" if each.source == index else "sent"]
                    if each.delay < len(self.past)
                    else frames.new_zeros(windows, *each.signal.shape)
                    for each in layer.layer.connections
                ]
                now[index, "sent"] = layer(signals, keys[index, ..., offset], first + offset)
                now[index, "spikes"], now[index, "potential"] = (
                    layer.neuron.spikes,
                    layer.neuron.reached,
                )
            yield now


class ModuleEngine(TensorEngine):
    name = "the snnTorch engine"
    computes = FORMAT_3

    def _signals(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, Signals]:
        module = state.held if state and state.held else GraphModule(graph, self.device)
        seen: dict[Any, list[Tensor]] = defaultdict(list)
        for now in module(stimulus, state.step if state else 0):
            for wanted in {(output.layer, output.quantity) for output in graph.outputs}:
                seen[wanted].append(now[wanted])
        return module, {wanted: torch.stack(values, 1) for wanted, values in seen.items()}


def _leaked(values: Tensor, kept: Tensor) -> Tensor:
    return (values.long() * kept).div_(FULL_LEAK, rounding_mode="trunc").int()


def _pool(pooling: Pooling | None, values: Tensor) -> Tensor:
    if pooling is None:
        return values
    geometry = pooling.size, pooling.stride, pooling.padding
    if pooling.kind == "sum":
        return F.avg_pool2d(values, *geometry, divisor_override=1)
    return F.max_pool2d(values, *geometry)
