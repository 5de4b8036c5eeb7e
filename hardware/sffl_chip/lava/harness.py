"""The ports through which the host feeds and reads some Lava processes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.graph import Output, Stimulus
from sffl_chip.graph.outputs import reduced, time_axis


class Tick(NamedTuple):
    """One step of the windows that are in the lanes."""

    step: int
    keys: np.ndarray  # uint32 [lane]
    input: np.ndarray  # int8 [lane, channel, y, x]

    @classmethod
    def of(cls, stimulus: Stimulus, first: int, offset: int) -> "Tick":
        """Step `offset` of a call that begins at step `first` of its windows."""
        frame = offset * stimulus.frames.shape[1] // stimulus.steps
        return cls(first + offset, stimulus.keys, stimulus.frames[:, frame])


class Inlet(NamedTuple):
    """An InPort in each copy of the processes. It gets a step's `value`, `lag` steps later."""

    ports: list[Any]
    value: Callable[[Tick], np.ndarray]
    lag: int = 0


class Outlet(NamedTuple):
    """An OutPort in each copy. It sends what belongs to a step `lag` steps later.

    `result` makes an output of what they sent, [step, copy, ...], and the first step's number.
    """

    ports: list[Any]
    result: Callable[[np.ndarray, int], np.ndarray]
    lag: int = 0


@dataclass
class Harness:
    """A network's open ports. Each of its lanes runs one window at a time."""

    lanes: int = 1  # over all copies
    period: int = 1  # a window may begin only after a multiple of so many steps
    interval: int = 1  # the outlets send once in so many steps
    inlets: list[Inlet] = field(default_factory=list)
    outlets: list[Outlet] = field(default_factory=list)


def over_time(output: Output, values: np.ndarray, first: int) -> np.ndarray:
    """An output from each step's values [window, step, ...]. Weighted ones come for every bin."""
    if output.weight is None:
        return reduced(output, values, first)
    bins, edges = time_axis(output, first, values.shape[1])
    sums = np.add.reduceat(values, edges[:-1], axis=1, dtype=np.int64)
    by_bin = sums.reshape(*sums.shape[:2], len(output.starts), -1)
    return by_bin[:, np.arange(len(bins)), bins]
