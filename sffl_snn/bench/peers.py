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
from sffl_chip.graph import Events, Graph, Layer, Pooling
from sffl_chip.graph.features import check_features
from sffl_chip.graph.parts import FULL_LEAK, Shape

Drive = Callable[[Tensor], Tensor]  # a block's inputs to its currents, in thresholds

_WRITTEN_FOR = {
    *("synapses.padding", "synapses.channels[]", "pooling.kind=or", "pooling.padding"),
    *("neurons.threshold", "neurons.leak", "noise.phase", "noise.membrane"),
}


class PeerLayer(nn.Module):
    """All of a layer but its neurons. A `drive` takes the place of the integer synapses."""

    weight: Tensor
    bias: Tensor

    def __init__(self, layer: Layer, layout: torch.memory_format, drive: Drive | None) -> None:
        super().__init__()
        check_features(Graph.chain([layer]), _WRITTEN_FOR, "the peers")
        unit = layer.threshold if drive else 1
        self.drive, self.layout = drive, layout
        self.shape, self.output_shape = layer.shape, layer.output_shape
        # Halfway between two integers, where > and ≥ agree.
        self.threshold, self.beta = (
            (layer.threshold + 0.5) / unit,
            1 - layer.neurons.leak / FULL_LEAK,
        )
        self.phase, self.membrane = layer.noise.phase / unit, layer.noise.membrane / unit
        pooling = layer.pooling or Pooling("or", (1, 1), (1, 1))
        self.pool = nn.MaxPool2d(pooling.size, pooling.stride, pooling.padding)
        seen = layer.connection.synapses.channels
        self.groups = 1 if seen is None else len(seen)
        self.seen: Any = slice(None) if seen is None else seen.ravel()
        for name, array in (("weight", layer.weight), ("bias", layer.neurons.bias[None])):
            self.register_buffer(name, torch.tensor(array).float().clone(memory_format=layout))

    def forward(self, inputs: Tensor) -> Tensor:
        """Currents from inputs, both [window, channel, y, x]."""
        if self.drive:
            return self.drive(inputs)
        padding, seen = self.weight.shape[-1] // 2, inputs[:, self.seen]
        return F.conv2d(seen, self.weight, padding=padding, groups=self.groups).add_(self.bias)

    def empty(self, windows: int, shape: Shape) -> Tensor:
        return torch.empty((windows, *shape), device=self.bias.device, memory_format=self.layout)

    def first_potential(self, windows: int) -> Tensor:
        return self.empty(windows, self.shape).uniform_(0, self.phase * (self.beta == 1))

    def first_current(self, windows: int) -> Tensor:
        """A potential would leak before the first step, so leaky neurons get their phase here."""
        return self.empty(windows, self.shape).uniform_(0, self.phase * (self.beta < 1))

    def noise(self, windows: int) -> Tensor:
        return self.empty(windows, self.shape).uniform_(-self.membrane, self.membrane)


class Peer(nn.Module, ABC):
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
        self.input, self.leaky = (
            layers[0].connection.signal,
            any(layer.neurons.leak for layer in layers),
        )
        self.layers: Any = nn.ModuleList(stack)
        self.neurons: Any = nn.ModuleList(map(self.make_neuron, stack))

    def forward(self, inputs: Tensor, steps: int, trials: int) -> list[Tensor]:
        """Each layer's counts [trial, image, channel, y, x] for inputs [image, frame, ...]."""
        counts = self.window(self.currents(inputs, steps, trials), trials * len(inputs))
        return [each.unflatten(0, (trials, -1)) for each in counts]

    def currents(self, inputs: Tensor, steps: int, trials: int) -> Iterator[Tensor]:
        """The first layer's at each step, [window, channel, y, x]."""
        frames, delays = (
            inputs.shape[1],
            self.input.delays if isinstance(self.input, Events) else (0,),
        )
        if steps % frames:
            raise UserError("The peers are written for frames that last equally long.")
        for frame in range(frames):
            seen = [inputs[:, frame - d] if d <= frame else inputs[:, 0] * 0 for d in delays]
            current = self.layers[0](
                torch.cat(seen, 1).float().contiguous(memory_format=self.layout)
            )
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
        counts = [layer.empty(windows, layer.output_shape).zero_() for layer in self.layers]
        for step, current in enumerate(currents):
            counts = self.step(current, counts, self.leaky and step == 0)
        return counts

    def step(self, current: Tensor, counts: list[Tensor], phased: bool) -> list[Tensor]:
        outputs: list[Tensor] = []
        for layer, neuron in zip(self.layers, self.neurons, strict=True):
            if outputs:
                current = layer(outputs[-1])
            if layer.membrane:
                current = layer.noise(len(current)).add_(current)
            if phased:
                current = layer.first_current(len(current)).add_(current)
            outputs.append(layer.pool(neuron(current)))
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
        steps, counts, outputs = len(first), [], None
        by_step = steps, windows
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
