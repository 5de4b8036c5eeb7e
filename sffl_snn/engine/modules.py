"""A Circuit as snnTorch modules, stepped one tick at a time: readable, and for any device."""

from collections.abc import Iterator, Sequence

import numpy as np
import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.circuit import Layer, Pooling
from sffl_chip.circuit.network import FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.circuit.noise import frame_of_step
from sffl_chip.circuit.stream import Source, neuron_table, step_keys
from sffl_snn.engine.base import Engine, Response
from sffl_snn.engine.stream import as_bits, draw, draw_bell, draw_centred, transmit

_NEURONS_AT_ONCE = {"cpu": 2**20, "cuda": 2**26}  # keeps a CPU's tensors in its cache


class IntegerLIF(snntorch.Leaky):
    """snnTorch's neuron in Lava's fixed point, drawing from the Circuit's noise stream.

    `start` begins a window.
    """

    bias: Tensor
    table: Tensor

    def __init__(self, layer: Layer) -> None:
        neurons = layer.neurons
        super().__init__(
            1 - neurons.leak / FULL_LEAK,
            threshold=torch.as_tensor(neurons.own_threshold, dtype=torch.int32),
            init_hidden=True,
            reset_mechanism="zero" if neurons.reset == "zero" else "subtract",
            reset_delay=neurons.reset == "subtract_delayed",
        )
        # snnTorch's list of all neurons would keep this one, and its state, alive for ever.
        self.instances[:] = [other for other in self.instances if other is not self]
        self.noise, self.leak = layer.noise, neurons.leak
        self.register_buffer("bias", torch.from_numpy(layer.bias.astype(np.int32)))
        self.register_buffer("table", as_bits(neuron_table(layer.shape)))

    def start(self, keys: Tensor) -> None:
        """`keys` are [window, source, step]."""
        self.keys, self.step = keys, 0
        self.mem = self.owed = self.bias.new_zeros(())

    def forward(self, current: Tensor) -> Tensor:
        noise, keys, threshold = self.noise, self.keys[..., self.step], self.threshold
        current, potential = current.int().add_(self.bias), self.mem
        if noise.phase and self.step == 0:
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
            threshold = threshold + jitter
        if self.leak:
            kept = potential.long() * (FULL_LEAK - self.leak)
            potential = kept.div_(FULL_LEAK, rounding_mode="trunc")
        if self.reset_delay:
            potential = potential - self.owed
        potential = current.mul_(1 << STATE_SHIFT).add_(potential.int())
        spikes = potential.clamp_(-STATE_LIMIT, STATE_LIMIT) > threshold << STATE_SHIFT
        if self.reset_mechanism == "zero":
            self.mem = potential.masked_fill_(spikes, 0)
        else:
            self.owed = spikes * (self.threshold << STATE_SHIFT)
            self.mem = potential if self.reset_delay else potential - self.owed
        self.step += 1
        return spikes.float()


class LayerModule(nn.Module):
    """One step of a layer: inputs [window, channel, y, x] to its pooled, transmitted spikes."""

    table: Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer, synapses, (out, channels) = layer, layer.synapses, layer.weight.shape[:2]
        geometry = synapses.size, synapses.stride, synapses.padding
        self.conv = nn.Conv2d(channels, out, *geometry, bias=False, device="meta")
        self.conv.weight = nn.Parameter(torch.from_numpy(layer.weight.astype(np.float32)), False)
        self.neuron = IntegerLIF(layer)
        self.register_buffer("table", as_bits(neuron_table(layer.sent_shape)))

    def start(self, keys: Tensor) -> None:
        self.neuron.start(keys)
        self.late = torch.zeros((), dtype=torch.bool, device=keys.device)

    def forward(self, inputs: Tensor) -> Tensor:
        layer, noise, keys = self.layer, self.layer.noise, self.neuron.keys[..., self.neuron.step]
        # cuDNN and NNPACK may choose a transform that is not exact on integers.
        with (
            torch.backends.cudnn.flags(enabled=False),
            torch.backends.nnpack.flags(enabled=False),
            torch.autocast(inputs.device.type, enabled=False),
        ):
            current = self.conv(inputs).round_()
        if layer.synapses.shift:
            current = (current / 2**layer.synapses.shift).floor_()
        self.spikes = self.neuron(_pool(layer.pools("max_current"), current))
        outputs = _pool(layer.pools("or"), self.spikes)
        if noise.failure or noise.delay:
            arrived, self.late = transmit(noise, self.table, keys, outputs.bool(), self.late)
            outputs = arrived.float()
        return _pool(layer.pools("sum"), outputs)


def _pool(pooling: Pooling | None, values: Tensor) -> Tensor:
    if pooling is None:
        return values
    geometry = pooling.size, pooling.stride, pooling.padding
    if pooling.kind == "sum":
        return F.avg_pool2d(values, *geometry, divisor_override=1)
    return F.max_pool2d(values, *geometry)


class CircuitModule(nn.Module):
    """A circuit's layers. Call `start`, then the module once for each step."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self.layers = [LayerModule(layer) for layer in layers]
        self.stack = nn.ModuleList(self.layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def start(self, keys: np.ndarray, steps: int) -> None:
        """Begin one window for each of `keys`, which come from `stream.window_keys`."""
        for index, layer in enumerate(self.layers):
            layer.start(as_bits(step_keys(keys, index, steps)).to(layer.table.device))

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """One step of float inputs [window, channel, y, x]: every layer's output spikes."""
        outputs = []
        for layer in self.layers:
            inputs = layer(inputs)
            outputs.append(inputs)
        return outputs

    def window(self, shown: np.ndarray, keys: np.ndarray, steps: int) -> Iterator[list[Tensor]]:
        """The outputs at each step, for inputs [window, frame, channel, y, x]."""
        self.start(keys, steps)
        frames = torch.tensor(shown, device=self.layers[0].table.device)
        for frame in frame_of_step(shown.shape[1], steps):
            yield self(frames[:, frame].float())


class ModuleEngine(Engine):
    def __init__(self, device: torch.device) -> None:
        self.device = device

    @torch.no_grad()
    def _run(
        self,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
    ) -> Response:
        module = CircuitModule(layers).to(self.device)
        response = Response.zeros(layers, len(keys), edges, record, self.device)
        counts = [each.unflatten(0, (len(keys), -1)) for each in response.counts]
        steps, bins = int(edges[-1]), np.repeat(range(len(edges) - 1), np.diff(edges))
        chunk = max(1, _NEURONS_AT_ONCE[self.device.type] // max(each.bias.size for each in layers))
        for start in range(0, len(keys), chunk):
            part = slice(start, start + chunk)
            for step, outputs in enumerate(module.window(shown[part], keys[part], steps)):
                for index, layer in enumerate(module.layers):
                    counts[index][part, bins[step]] += outputs[index].short()
                    response.fired[index][part] += layer.spikes.sum((1, 2, 3)).long()
                    if record:
                        response.spikes[index][part, step] = layer.spikes
                        response.outputs[index][part, step] = outputs[index]
        return response
