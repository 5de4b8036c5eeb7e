"""The rule's settings, and how its speed falls with time."""

from dataclasses import dataclass
from math import isqrt

from sffl_chip.errors import UserError
from sffl_chip.plasticity.fixed import RATIO_ONE

TRIALS = 2  # of each image, which the rule compares
_SLOWEST = RATIO_ONE // 32  # the speed at which learning goes on for ever
_MEMORY = 4  # of a trace at full speed, in updates
_LIMITS = {
    "updates": (1, 2**31),
    "batch": (1, 4096),
    "steps": (1, 1024),
    "rate": (0, 10),
    "alpha": (0, 1),
    "scaling": (0, 0.25),
    "trimming": (0, 1),
}


@dataclass(frozen=True)
class Rule:
    """Rates are those of the first update. They fall to 1/32 of that, and stay there."""

    updates: int = 200  # over which the rates fall
    batch: int = 8  # images in an update
    steps: int = 1  # at the start of each window, in which the two trials are compared
    rate: float = 0.2  # a weight's mean change, as a share of its kernel's mean |weight|
    alpha: float = 0.5  # the weight of consistency against diversity
    lateral: bool = True  # whether the interneurons inhibit each other
    scaling: float = 0.125  # a kernel's growth, for a channel that has fallen silent
    trimming: float = 0.0  # a bias's change in thresholds, for an error of one spike a step

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not low <= value <= high:
                raise UserError(f"The rule's {name} is {value}; the limit is {low} to {high}.")

    def check_window(self, steps: int) -> None:
        """Refuse windows that are shorter than the compared steps."""
        if self.steps > steps:
            raise UserError(f"The rule compares {self.steps} steps, but a window has {steps}.")

    def annealed(self, rate: float, update: int) -> int:
        """A rate as it is at this update, out of RATIO_ONE."""
        return round(rate * RATIO_ONE) * self._speed(update) // RATIO_ONE

    def scaling_at(self, update: int) -> int:
        """`scaling` at this update. It falls only as the speed's root, so it has the last word."""
        return round(self.scaling * RATIO_ONE) * isqrt(self._speed(update) * RATIO_ONE) // RATIO_ONE

    def memory(self, update: int) -> int:
        """Of the traces, in updates. It grows as the weights slow down."""
        return _MEMORY * RATIO_ONE // self._speed(update)

    def _speed(self, update: int) -> int:
        """A ratio that falls in a straight line from 1."""
        return max(RATIO_ONE - update * RATIO_ONE // self.updates, _SLOWEST)
