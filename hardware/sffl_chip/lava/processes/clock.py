"""Where a process stands in the stream of windows, and in the noise stream."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from sffl_chip.circuit.stream import Source, neuron_table, step_keys

Keys = np.ndarray | Sequence[int]  # [window], or [round, lane] to run windows side by side
FRESH_KEYS = range(2**32)
_STEPS_AT_ONCE = 256  # a stream is one window, too long to hold all its keys


@dataclass(frozen=True, eq=False)
class Clock:
    """Iterates for ever over (step within the window, that step's noise keys [..., source])."""

    steps: int  # of a window
    keys: Keys = FRESH_KEYS  # used in a ring
    layer: int = 0  # layers with the same number draw the same noise
    delay: int = 0  # Lava's steps before the first window arrives

    @property
    def lanes(self) -> tuple[int, ...]:
        return np.shape(self.keys[0])

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        yield from repeat((0, np.zeros((*self.lanes, len(Source)), np.uint32)), self.delay)
        while True:
            for key in self.keys:
                for first in range(0, self.steps, _STEPS_AT_ONCE):
                    steps = min(self.steps - first, _STEPS_AT_ONCE)
                    keys = step_keys(np.array(key, np.uint32), self.layer, steps, first)
                    yield from enumerate(np.moveaxis(keys, -1, 0), first)


def port_table(shape: tuple[int, ...]) -> np.ndarray:
    """The noise stream's `neuron_table` for a port, whose axes are in reverse order."""
    return np.ascontiguousarray(neuron_table(shape[::-1]).T)
