"""The float network that every model is read into, before it is rounded."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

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
    scale: Tensor | None = None  # the potential's natural unit, if not the threshold
    noise: NoiseLevels = field(default_factory=NoiseLevels)
    shows_reset: bool = False  # whether the model sees the potential after its reset

    def step(self, before: FloatState, arriving: Tensor) -> FloatState:
        threshold, reset = self.threshold, self.reset
        current = self.alpha * before.current + arriving
        reached = self.beta * before.potential + current + self.drift
        owed = (before.potential > threshold) * threshold if reset == "subtract_ahead" else ZERO
        if reset in ("subtract_delayed", "subtract_ahead"):
            reached = reached - (before.spikes * threshold if reset == "subtract_delayed" else owed)
        elif reset == "zero_delayed":
            reached = reached * (1 - before.spikes)
        spikes, potential = (reached > threshold).to(reached), reached
        if reset == "zero":
            potential = reached * (1 - spikes)
        elif reset in ("subtract", "subtract_ahead"):
            potential = reached - spikes * threshold + owed
        return FloatState(spikes, potential, current, reached)


@dataclass(frozen=True, eq=False)
class Link:
    """A `Connection` in floats."""

    source: int
    delay: int
    weight: Tensor  # [out, in, y, x]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    pooling: Pooling | None = None  # of its currents

    def __call__(self, signal: Tensor) -> Tensor:
        if self.weight.shape[1:] == signal.shape[1:] and not any(self.padding):
            sums = F.linear(signal.flatten(1), self.weight.flatten(1))[..., None, None]
        else:
            sums = F.conv2d(signal, self.weight, None, self.stride, self.padding)
        return pooled(self.pooling, sums)


@dataclass(frozen=True, eq=False)
class Population:
    """A `Layer` in floats, in the model's own units."""

    name: str
    observed: int  # the model's neurons that it stands for, counted in their order
    links: tuple[Link, ...]
    bias: Tensor  # [channel, y, x], of the current
    dynamics: Dynamics
    pooling: Pooling | None = None  # of its spikes

    @property
    def shape(self) -> Shape:
        channels, height, width = self.bias.shape
        return channels, height, width


def pooled(pooling: Pooling | None, values: Tensor) -> Tensor:
    return (
        F.max_pool2d(values, pooling.size, pooling.stride, pooling.padding) if pooling else values
    )


def run(populations: list[Population], frames: Iterable[Tensor]) -> Iterator[list[FloatState]]:
    """Each step's neurons, for frames [input, channel, y, x]."""
    longest = max(link.delay for each in populations for link in each.links)
    past: deque[dict[int, Tensor]] = deque(maxlen=longest + 1)
    cells, known = [FloatState()] * len(populations), dict[Link, tuple[Tensor, Tensor]]()
    for frame in frames:
        past.appendleft({INPUT: frame})
        for index, population in enumerate(populations):
            arriving = population.bias.expand(len(frame), -1, -1, -1)
            for link in (each for each in population.links if each.delay < len(past)):
                signal = past[link.delay][link.source]
                if link.source not in (INPUT, index):
                    signal = pooled(populations[link.source].pooling, signal)
                if link not in known or known[link][0] is not signal:  # a still input is the same
                    known[link] = signal, link(signal)
                arriving = arriving + known[link][1]
            cells[index] = population.dynamics.step(cells[index], arriving)
            past[0][index] = cells[index].spikes
        yield cells
