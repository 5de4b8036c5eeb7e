"""The float network that every model is read into, before it is rounded."""

from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.circuit.returns import ModelReadout
from sffl_chip.graph import INPUT, Pooling
from sffl_chip.graph.parts import Pair, Reset, Shape
from sffl_snn.model.levels import NoiseLevels

ZERO = torch.zeros(())


class FloatState(NamedTuple):
    """Neurons after a step, or at rest."""

    spikes: Tensor = ZERO
    potential: Tensor = ZERO
    current: Tensor = ZERO
    reached: Tensor = ZERO  # the potential before any reset


@dataclass(frozen=True, eq=False)
class Dynamics:
    """`sffl_chip.graph.dynamics.fire` in floats. The tensors broadcast to the neurons."""

    beta: Tensor  # the share of the potential that a step keeps
    threshold: Tensor  # infinite for integrators
    reset: Reset = "none"
    alpha: Tensor = ZERO  # the share of the current that a step keeps
    drift: Tensor = ZERO  # added to the potential at each step
    ranks: Tensor | None = None  # of the copies of a neuron that fires several times in a step
    noise: NoiseLevels = field(default_factory=NoiseLevels)
    shows_reset: bool = False  # whether the model sees the potential after its reset

    @property
    def firing_level(self) -> Tensor:
        return self.threshold if self.ranks is None else self.threshold * self.ranks

    def step(self, before: FloatState, arriving: Tensor) -> FloatState:
        threshold = self.threshold
        current = self.alpha * before.current + arriving
        reached = self.beta * before.potential + current + self.drift

        paid_ahead = ZERO
        if self.reset == "subtract_ahead":
            paid_ahead = (before.potential > threshold) * threshold
            reached = reached - paid_ahead
        elif self.reset == "subtract_delayed":
            reached = reached - before.spikes * threshold
        elif self.reset == "zero_delayed":
            reached = reached * (1 - before.spikes)

        spikes = (reached > self.firing_level).to(reached)
        potential = reached
        if self.ranks is not None:
            passed = (reached / threshold).ceil() - 1
            potential = reached - passed.clamp(0, float(self.ranks.max())) * threshold
        elif self.reset == "zero":
            potential = reached * (1 - spikes)
        elif self.reset in ("subtract", "subtract_ahead"):
            potential = reached - spikes * threshold + paid_ahead
        return FloatState(spikes, potential, current, reached)


@dataclass(frozen=True, eq=False)
class Link:
    """A `Connection` in floats."""

    weight: Tensor  # [out, in, y, x]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    pooling: Pooling | None = None  # of its currents
    source: int = INPUT  # or a layer's index
    delay: int = 0

    def is_dense(self, taken: tuple[int, ...]) -> bool:
        return self.weight.shape[1:] == taken and not any(self.padding)

    def __call__(self, signal: Tensor) -> Tensor:
        """The currents for a signal. Both are [input, channel, y, x]."""
        if self.is_dense(signal.shape[1:]):
            sums = F.linear(signal.flatten(1), self.weight.flatten(1))[..., None, None]
        else:
            sums = F.conv2d(signal, self.weight, None, self.stride, self.padding)
        return max_pooled(self.pooling, sums)


@dataclass(frozen=True, eq=False)
class Population:
    """A `Layer` in floats, in the model's own units."""

    name: str
    observed: int  # the model's neurons that it stands for, counted in the order of their calls
    links: tuple[Link, ...]
    bias: Tensor  # [channel, y, x], of the current
    dynamics: Dynamics  # with tensors of that shape
    pooling: Pooling | None = None  # of its spikes
    shows_current: bool = False  # its potential stands for those neurons' synaptic current

    @property
    def shape(self) -> Shape:
        channels, height, width = self.bias.shape
        return channels, height, width

    @property
    def output_shape(self) -> Shape:
        return self.pooling.output_shape(self.shape) if self.pooling else self.shape


class Tap(NamedTuple):
    """What an output reads of a layer: the spikes that it sends, or its potentials."""

    layer: int
    potentials: bool


class InputLayout(NamedTuple):
    """How the features of one step lie in the signal that the first layers take."""

    shape: Shape
    order: Tensor | None = None  # the flat feature at each place, if they differ

    def arrange(self, flat: Tensor) -> Tensor:
        """[..., channel, y, x] from [..., feature]."""
        ordered = flat if self.order is None else flat[..., self.order]
        return ordered.unflatten(-1, self.shape)


@dataclass(frozen=True, eq=False)
class FloatNetwork:
    """The `output` of each of the readout's terms is an index into `taps`."""

    input: InputLayout
    layers: tuple[Population, ...]
    taps: tuple[Tap, ...]
    readout: ModelReadout
    steps: int  # of the examples
    any_length: bool = False  # whether it also holds for other numbers of steps
    longest: int | None = None  # the most for which it holds, if there is a limit

    @property
    def neurons(self) -> int:
        return sum(prod(layer.shape) for layer in self.layers)


def max_pooled(pooling: Pooling | None, values: Tensor) -> Tensor:
    if pooling is None:
        return values
    return F.max_pool2d(values, pooling.size, pooling.stride, pooling.padding)
