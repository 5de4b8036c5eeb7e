"""A circuit as a user of snnTorch or SpikingJelly would write it, in float32.

Noise comes from torch's generator. On a still image, the first convolution runs once for all steps
and trials.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graph, Layer
from sffl_chip.graph.features import check_features, named
from sffl_chip.graph.parts import FULL_LEAK

Drive = Callable[[Tensor], Tensor]  # a block's inputs to its currents, in thresholds

_WRITTEN_FOR = (
    named("synapses", "padding stride channels[]")
    | named("pooling", "kind=or padding")
    | named("neurons", "threshold leak")
    | named("noise", "phase membrane")
)


class PeerLayer(nn.Module):
    """All of a layer but its neurons. A `drive` takes the place of the integer synapses."""

    weight: Tensor
    bias: Tensor
    channels: Tensor | None  # the inputs of all groups, one group after another

    def __init__(self, layer: Layer, layout: torch.memory_format, drive: Drive | None) -> None:
        super().__init__()
        check_features(Graph.chain([layer]), _WRITTEN_FOR, "the peers")
        self.drive = drive
        self.layout = layout
        self.shape = layer.shape
        self.synapses = layer.connection.synapses
        unit = layer.threshold if drive else 1  # of its currents
        self.threshold = (layer.threshold + 0.5) / unit  # between two integers, > and ≥ agree
        self.beta = 1 - layer.neurons.leak / FULL_LEAK
        self.phase = layer.noise.phase / unit
        self.membrane = layer.noise.membrane / unit
        self.pool: nn.Module = nn.Identity()
        if pooling := layer.pooling:
            self.pool = nn.MaxPool2d(pooling.size, pooling.stride, pooling.padding)
        for name, array in (("weight", layer.weight), ("bias", layer.neurons.bias[None])):
            self.register_buffer(name, torch.tensor(array).float().clone(memory_format=layout))
        channels = self.synapses.channels
        self.groups = 1 if channels is None else len(channels)
        # A tensor, since torch.compile fails on a NumPy index in inference mode.
        self.register_buffer(
            "channels", None if channels is None else torch.tensor(channels.ravel())
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Currents from inputs, both [window, channel, y, x]."""
        if self.drive:
            return self.drive(inputs)
        seen = inputs if self.channels is None else inputs[:, self.channels]
        seen = seen.contiguous(memory_format=self.layout)
        geometry: dict[str, Any] = {
            "stride": self.synapses.stride,
            "padding": self.synapses.padding,
        }
        return F.conv2d(seen, self.weight, groups=self.groups, **geometry).add_(self.bias)

    def uniform(self, windows: int, low: float, high: float) -> Tensor:
        """A random value for each neuron."""
        shape = windows, *self.shape
        values = torch.empty(shape, device=self.bias.device, memory_format=self.layout)
        return values.uniform_(low, high) if high else values.zero_()

    def first_potential(self, windows: int) -> Tensor:
        """The phase noise of neurons that do not leak."""
        return self.uniform(windows, 0, self.phase if self.beta == 1 else 0)

    def first_current(self, windows: int) -> Tensor:
        """A potential would leak before the first step, so leaky neurons get their phase here."""
        return self.uniform(windows, 0, self.phase if self.beta < 1 else 0)

    def noise(self, windows: int) -> Tensor:
        return self.uniform(windows, -self.membrane, self.membrane)


class Peer(nn.Module, ABC):
    """A chain of layers with one library's neurons. With `drives` it can learn."""

    def __init__(
        self,
        layers: Sequence[Layer],
        channels_last: bool = True,
        drives: Sequence[Drive] | None = None,
    ) -> None:
        super().__init__()
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        stack = [
            PeerLayer(layer, self.layout, drives[index] if drives else None)
            for index, layer in enumerate(layers)
        ]
        self.input = layers[0].connection.signal
        self.leaky = any(layer.neurons.leak for layer in layers)
        self.layers: Any = nn.ModuleList(stack)
        self.neurons: Any = nn.ModuleList(map(self.make_neuron, stack))

    def forward(self, inputs: Tensor, steps: int, trials: int) -> list[Tensor]:
        """Each layer's counts [trial, image, channel, y, x] for inputs [image, frame, ...]."""
        counts = self.window(self.currents(inputs, steps, trials), trials * len(inputs))
        return [count.unflatten(0, (trials, -1)) for count in counts]

    def currents(self, inputs: Tensor, steps: int, trials: int) -> Iterator[Tensor]:
        """The first layer's at each step, [window, channel, y, x]."""
        frames = inputs.shape[1]
        delays = self.input.delays if isinstance(self.input, Events) else (0,)
        if steps % frames:
            raise UserError("The peers are written for frames that last equally long.")
        silence = torch.zeros_like(inputs[:, 0])
        for frame in range(frames):
            delayed = [inputs[:, frame - delay] if delay <= frame else silence for delay in delays]
            seen = torch.cat(delayed, 1).float().contiguous(memory_format=self.layout)
            current = self.layers[0](seen)
            current = torch.cat([current] * trials) if trials > 1 else current
            yield from repeat(current.contiguous(memory_format=self.layout), steps // frames)

    @abstractmethod
    def make_neuron(self, layer: PeerLayer) -> nn.Module: ...

    @abstractmethod
    def window(self, currents: Iterable[Tensor], windows: int) -> list[Tensor]:
        """Each layer's counts from the first one's currents, all [window, channel, y, x]."""


class SnnTorch(Peer):
    """All layers take a step, then all take the next."""

    def make_neuron(self, layer: PeerLayer) -> nn.Module:
        neuron = snntorch.Leaky(
            layer.beta, layer.threshold, reset_mechanism="zero", init_hidden=True
        )
        snntorch.SpikingNeuron.instances.pop()  # or its state would stay in memory for ever
        return neuron

    def window(self, currents: Iterable[Tensor], windows: int) -> list[Tensor]:
        for layer, neuron in zip(self.layers, self.neurons, strict=True):
            neuron.mem = layer.first_potential(windows)
        counts: list[Tensor] = []
        for step, current in enumerate(currents):
            counts = self.step(current, counts, self.leaky and step == 0)
        return counts

    def step(self, current: Tensor, counts: list[Tensor], phased: bool) -> list[Tensor]:
        """Each layer's counts after one more step. `phased` adds leaky neurons' phase noise."""
        outputs: list[Tensor] = []
        for layer, neuron in zip(self.layers, self.neurons, strict=True):
            if outputs:
                current = layer(outputs[-1])
            if layer.membrane:
                current = layer.noise(len(current)).add_(current)
            if phased:
                current = layer.first_current(len(current)).add_(current)
            outputs.append(layer.pool(neuron(current)))
        if not counts:
            return outputs
        return [count + spikes for count, spikes in zip(counts, outputs, strict=True)]


class CompiledSnnTorch(SnnTorch):
    """One step of the whole network is one graph."""

    def step(self, current: Tensor, counts: list[Tensor], phased: bool) -> list[Tensor]:
        return _compiled_step(current.is_cpu)(self, current, counts, phased)


@cache
def _compiled_step(on_cpu: bool) -> Callable[..., list[Tensor]]:
    # On a CPU, the compiler's own random numbers are slower than torch's usual ones.
    return torch.compile(SnnTorch.step, dynamic=False, options={"fallback_random": on_cpu})


class SpikingJelly(Peer):
    """Multi-step mode: a layer takes all steps at once. On a GPU it picks its Triton kernels."""

    @staticmethod
    def kernels(device: str) -> str:
        """The name of the back end that it picked."""
        from spikingjelly.activation_based.functional import neuron_implementation

        return str(neuron_implementation("if", torch.device(device))["implementation"])

    def make_neuron(self, layer: PeerLayer) -> nn.Module:
        from spikingjelly.activation_based import neuron, surrogate

        options = {
            "v_threshold": layer.threshold,
            "surrogate_function": surrogate.ATan(),
            "detach_reset": True,
            "step_mode": "m",
        }
        if layer.beta == 1:
            return neuron.IFNode(**options)
        return neuron.LIFNode(tau=1 / (1 - layer.beta), decay_input=False, **options)

    def window(self, currents: Iterable[Tensor], windows: int) -> list[Tensor]:
        first = list(currents)
        steps = len(first)
        by_step = steps, windows
        counts = []
        outputs = None
        for layer, neuron in zip(self.layers, self.neurons, strict=True):
            if outputs is None:
                still = first[0] is first[-1]
                current = first[0].expand(*by_step, *layer.shape) if still else torch.stack(first)
            else:
                current = layer(outputs).unflatten(0, by_step)
            if layer.membrane:
                current = layer.noise(steps * windows).unflatten(0, by_step) + current
            if self.leaky:
                current = current.contiguous() if 0 in current.stride() else current
                current[0] += layer.first_current(windows)
            neuron.v = layer.first_potential(windows)
            spikes = neuron(current).flatten(0, 1)
            neuron.reset()
            outputs = layer.pool(spikes.contiguous(memory_format=self.layout))
            counts.append(outputs.unflatten(0, by_step).sum(0))
        return counts
