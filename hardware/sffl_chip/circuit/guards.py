"""A circuit's potentials saturate, and a model's do not. Guards refuse a run where that shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import STATE_LIMIT


@dataclass(frozen=True, eq=False)
class Guard:
    """On one of the graph's outputs, which has a layer's potentials at each step.

    Without `thresholds`, no potential may reach ±`limit`. With them, only the spikes matter. A
    neuron that has reached the floor is then right as long as it stays silent, and one that has
    reached the ceiling as long as it fires at every step.
    """

    output: int
    name: str  # of the model's neurons
    limit: int = STATE_LIMIT
    thresholds: np.ndarray | None = None  # int32 [neuron], in the potentials' units


class RangeWatch:
    """Applies guards to one chunk of steps after another. Once it has refused, it always does."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._violated: Guard | None = None
        # Which neurons have reached the floor, and which the ceiling: [2, window, 1, neuron].
        self._saturated: dict[Guard, np.ndarray] = {}

    def check(self, results: Sequence[np.ndarray]) -> None:
        """An executor's results for the next steps."""
        for guard in self._guards:
            if not self._violated and not self._holds(guard, results[guard.output]):
                self._violated = guard
        if self._violated:
            raise UserError(
                f"A potential in {self._violated.name} has outgrown the circuit's range. Convert "
                "with examples that are as long and as strong as these inputs."
            )

    def _holds(self, guard: Guard, potentials: np.ndarray) -> bool:
        in_range = -guard.limit < potentials.min() and potentials.max() < guard.limit
        if guard.thresholds is None or (in_range and guard not in self._saturated):
            return bool(in_range)
        potentials = potentials.reshape(*potentials.shape[:2], -1)
        at_limit = np.stack([potentials <= -guard.limit, potentials >= guard.limit])
        saturated = np.logical_or.accumulate(at_limit, axis=2) | self._saturated.get(guard, False)
        self._saturated[guard] = saturated[:, :, -1:].copy()
        floored, capped = saturated
        return not np.where(potentials > guard.thresholds, floored, capped).any()
