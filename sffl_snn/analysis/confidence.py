"""Error bars over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import with_axes


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """The mean of values [seed] with Student's t confidence interval. One seed has NaN bounds."""
    values = with_axes(values, ("seed",))
    if not 0 < level < 1:
        raise UserError(f"The confidence level is {level}; it must lie between 0 and 1.")
    mean, seeds = float(values.mean()), len(values)
    if seeds == 1:
        return Interval(mean, np.nan, np.nan)
    reach = float(stdtrit(seeds - 1, (1 + level) / 2) * values.std(ddof=1) / seeds**0.5)
    return Interval(mean, mean - reach, mean + reach)
