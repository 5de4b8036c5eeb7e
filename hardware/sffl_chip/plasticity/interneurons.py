"""The third factor: interneurons compare two trials, and tell each neuron its error.

There is one for each channel and pooled position. It counts the spikes of its pool: `counts`
here are [trial, place, channel]. The errors are the gradient of

    (1 − α) · log ED_d − α · w · log ED_c

with respect to those counts, up to a positive factor, and with traces for the batch's moments.
"""

from typing import NamedTuple

import numpy as np

from sffl_chip.plasticity.fixed import SHARE, TRACE, channel_means, divide, follow, mean_of, product
from sffl_chip.plasticity.rule import TRIALS, Rule

CONSISTENCY = 3  # w for one step. A longer window leaves less noise, so w grows with its root.
MAX_COUNT = 2**10  # of an interneuron in a trial, so that no trace overflows
ERROR_LIMIT = 127
_LATERAL = 2**10  # a lateral weight of one
_LATERAL_LIMIT = 2**11 - 1
_FULL_ERROR = 64  # stands for the largest possible count


class Interneurons(NamedTuple):
    """Their traces, which all positions share."""

    means: np.ndarray  # [channel]
    products: np.ndarray  # [channel, channel]: of one's count in a trial and another's in the other
    power: np.ndarray  # [1]: of the squared counts, summed over the channels

    @classmethod
    def at_rest(cls, channels: int) -> "Interneurons":
        return cls(*(np.zeros(shape, np.int64) for shape in (channels, (channels, channels), 1)))

    def after(self, counts: np.ndarray, memory: int) -> "Interneurons":
        samples, across = TRIALS * counts.shape[1], product(counts[0].T, counts[1])
        power = (counts * counts).sum(dtype=np.int64)
        seen = channel_means(counts), mean_of(across + across.T, samples), mean_of(power, samples)
        return Interneurons(*(follow(*pair, memory) for pair in zip(self, seen, strict=True)))

    def errors(self, counts: np.ndarray, rule: Rule, largest: int) -> np.ndarray:
        """int16, shaped as the `counts`, of which `largest` is the most that is possible."""
        shape, signal = self._statistics()
        consistency = round(rule.alpha * CONSISTENCY * rule.steps**0.5 * _LATERAL)
        agreeing = consistency * signal // (2 * (2 * SHARE - signal))
        diverse = round((1 - rule.alpha) * _LATERAL)
        from_other = np.diag(np.full(len(shape), diverse + agreeing, np.int64))
        if rule.lateral:
            lateral = divide(shape * SHARE * _LATERAL, max(int((shape * shape).sum()), 1))
            from_other -= divide(diverse * lateral.clip(-_LATERAL_LIMIT, _LATERAL_LIMIT), _LATERAL)
        from_own = agreeing * signal // SHARE
        usual = divide(self.means @ from_other - from_own * self.means, TRACE)
        errors = product(counts.reshape(-1, len(shape)), from_other).reshape(counts.shape)[::-1]
        errors -= from_own * counts
        errors -= usual
        errors = divide(errors, _LATERAL // _FULL_ERROR * largest)
        return errors.clip(-ERROR_LIMIT, ERROR_LIMIT).astype(np.int16)

    def dimensionalities(self) -> tuple[float, float]:
        """ED_c and ED_d, as the traces have them."""
        shape, signal = self._statistics()
        return 2 - signal / SHARE, max(int(shape.trace()) ** 2 / max(int((shape**2).sum()), 1), 1)

    def _statistics(self) -> tuple[np.ndarray, int]:
        """M / tr M, and the share of the variance that the trials have in common, out of SHARE."""
        means = self.means * SHARE // TRACE
        squares = np.outer(means, means) // (SHARE * SHARE // TRACE)
        covariance = self.products - squares
        shared = max(int(covariance.trace()), 1)
        variance = max(int(self.power[0] - squares.trace()), shared)
        return divide(covariance * SHARE, shared).clip(-SHARE, SHARE), shared * SHARE // variance
