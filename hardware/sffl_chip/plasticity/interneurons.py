"""The third factor: interneurons compare two trials, and tell each neuron its error.

There is one for each channel and pooled position. It counts the spikes of its pool: `counts`
here are [trial, place, channel]. The errors are the gradient of

    (1 − α) · log ED_d − α · w · log ED_c

with respect to those counts, up to a positive factor, and with traces for the batch's moments.
Learning climbs it: it is the offline rule's loss with the other sign.
"""

from typing import NamedTuple

import numpy as np

from sffl_chip.plasticity.fixed import (
    RATIO_ONE,
    TRACE_ONE,
    channel_means,
    divide,
    exact_product,
    mean_of,
    running_mean,
)
from sffl_chip.plasticity.rule import TRIALS, Rule

CONSISTENCY = 3  # w for one step. A longer window leaves less noise, so w grows with its root.
MAX_COUNT = 2**10  # of an interneuron in a trial, so that no trace overflows
ERROR_LIMIT = 127  # errors have 8 bits
_LATERAL_ONE = 2**10  # a lateral weight of 1.0
_LATERAL_LIMIT = 2**11 - 1  # they have 12 bits
_FULL_ERROR = 64  # stands for the largest possible count


class Interneurons(NamedTuple):
    """Their traces, which all positions share, in units of 1 / TRACE_ONE."""

    means: np.ndarray  # [channel]
    products: np.ndarray  # [channel, channel]: of one's count in a trial and another's in the other
    power: np.ndarray  # [1]: of the squared counts, summed over the channels

    @classmethod
    def at_rest(cls, channels: int) -> "Interneurons":
        return cls(
            means=np.zeros(channels, np.int64),
            products=np.zeros((channels, channels), np.int64),
            power=np.zeros(1, np.int64),
        )

    def after(self, counts: np.ndarray, memory: int) -> "Interneurons":
        """With one more batch in each trace."""
        samples = TRIALS * counts.shape[1]
        across = exact_product(counts[0].T, counts[1])
        power = (counts * counts).sum(dtype=np.int64)
        return Interneurons(
            means=running_mean(self.means, channel_means(counts), memory),
            products=running_mean(self.products, mean_of(across + across.T, samples), memory),
            power=running_mean(self.power, mean_of(power, samples), memory),
        )

    def errors(self, counts: np.ndarray, rule: Rule, largest: int) -> np.ndarray:
        """int16, shaped as the `counts`, of which `largest` is the most that is possible.

        Let z be the centred counts in trials a and b, M the covariance of one trial with the
        other, and c the share of the variance that they have in common. With the lateral
        weights L = M · tr M / ‖M‖²:

            e_a = (1 − α) · (z_b − L z_b) + α · w · c / (4 − 2c) · (z_b − c · z_a)
        """
        covariance, common = self._statistics()
        channels = len(covariance)
        consistency = round(rule.alpha * CONSISTENCY * rule.steps**0.5 * _LATERAL_ONE)
        agreement = consistency * common // (2 * (2 * RATIO_ONE - common))
        diversity = round((1 - rule.alpha) * _LATERAL_ONE)
        # The weights on the other trial's counts, and on this trial's.
        from_other = np.diag(np.full(channels, diversity + agreement, np.int64))
        if rule.lateral:
            squared_norm = max(int((covariance * covariance).sum()), 1)
            lateral = divide(covariance * RATIO_ONE * _LATERAL_ONE, squared_norm)
            lateral = lateral.clip(-_LATERAL_LIMIT, _LATERAL_LIMIT)
            from_other -= divide(diversity * lateral, _LATERAL_ONE)
        from_own = agreement * common // RATIO_ONE
        by_trial = exact_product(counts.reshape(-1, channels), from_other).reshape(counts.shape)
        errors = by_trial[::-1]  # each trial gets the other's
        errors -= from_own * counts
        errors -= divide(self.means @ from_other - from_own * self.means, TRACE_ONE)  # centring
        errors = divide(errors, _LATERAL_ONE // _FULL_ERROR * largest)
        return errors.clip(-ERROR_LIMIT, ERROR_LIMIT).astype(np.int16)

    def dimensionalities(self) -> tuple[float, float]:
        """ED_c and ED_d, as the traces have them."""
        covariance, common = self._statistics()
        ed_d = int(covariance.trace()) ** 2 / max(int((covariance**2).sum()), 1)
        return 2 - common / RATIO_ONE, max(ed_d, 1)

    def _statistics(self) -> tuple[np.ndarray, int]:
        """Two ratios: M / tr M, for the covariance M between the trials, and c.

        c is the share of the variance that the trials have in common.
        """
        means = self.means * RATIO_ONE // TRACE_ONE
        squares = np.outer(means, means) // (RATIO_ONE * RATIO_ONE // TRACE_ONE)
        covariance = self.products - squares
        common_variance = max(int(covariance.trace()), 1)
        variance = max(int(self.power[0] - squares.trace()), common_variance)
        normalised = divide(covariance * RATIO_ONE, common_variance).clip(-RATIO_ONE, RATIO_ONE)
        return normalised, common_variance * RATIO_ONE // variance
