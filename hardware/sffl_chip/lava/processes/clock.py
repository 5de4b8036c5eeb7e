"""Where a process stands in the series of windows, and which noise it draws there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from math import prod
from typing import Any

import numpy as np
from lava.magma.core.decorator import requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU

from sffl_chip.graph.hashing import Source, step_keys

Keys = np.ndarray | Sequence[int]  # [window], or [turn, lane] for several windows side by side
FRESH_KEYS = range(2**32)  # each window gets other noise


@dataclass(frozen=True, eq=False)
class Clock:
    """Iterates for ever over (step within the window, the window's noise key)."""

    steps: int  # of a window
    keys: Keys = FRESH_KEYS  # used in a ring
    layer: int = 0  # layers with the same number draw the same noise
    delay: int = 0  # Lava's steps before the first window arrives

    @classmethod
    def hosted(cls, steps: int, lanes: int, layer: int = 0) -> "Clock":
        """One without keys. The host sends the step and each lane's key to `tick_in`."""
        return cls(steps, np.empty((0, lanes)), layer)

    @property
    def lanes(self) -> tuple[int, ...]:
        """The shape of the windows that run side by side: () or (lanes,)."""
        return np.shape(self.keys[:1])[1:]  # all of FRESH_KEYS would not fit the memory

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        yield from repeat((0, np.zeros(self.lanes)), self.delay)
        while len(self.keys):
            for key in self.keys:
                yield from enumerate(repeat(key, self.steps))


class Clocked(AbstractProcess):
    """A process with a `Clock`. `tick_in` is used only if that has no keys of its own."""

    def __init__(self, clock: Clock, **settings: Any) -> None:
        super().__init__(clock=clock, **settings)
        self.tick_in = InPort((prod(clock.lanes), 2))


@requires(CPU)
@tag("fixed_pt")
class ClockedModel(PyLoihiProcessModel):
    tick_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int64)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.clock: Clock = proc_params["clock"]
        self.ticks = iter(self.clock)

    def tick(self, noisy: bool = True) -> tuple[int, np.ndarray]:
        """The step within the window, and its noise keys [..., source]."""
        if len(self.clock.keys):
            step, keys = next(self.ticks)
        else:
            steps, keys = self.tick_in.recv().T
            step = int(steps[0])
        if not noisy:
            return step, np.zeros((*self.clock.lanes, len(Source)), np.uint32)
        return step, step_keys(np.array(keys, np.uint32), self.clock.layer, 1, first=step)[..., 0]
