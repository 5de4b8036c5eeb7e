"""Two slow controllers hold the firing rates: synaptic scaling, and a trim of each bias."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sffl_chip.plasticity.fixed import SHARE, TAG, TRACE, divide

_RARE = TRACE // 1024  # an error is relative to its setpoint, or to this rate if that is lower
_LARGEST_EXCESS = 3  # of a rate over its setpoint that still counts, in setpoints


class Setpoints(NamedTuple):
    """A layer's normal activity for each step, in the units of a trace."""

    rates: np.ndarray  # [channel, y, x]: of the neurons
    inputs: np.ndarray  # [input channel]: the mean input
    by_class: Mapping[int, "Setpoints"] = {}  # the same, on images that are taken for each class

    def without_classes(self, seen: "Setpoints", classes: Sequence[int]) -> "Setpoints":
        """The activity `seen` in a batch, less what its images' classes usually add to it."""
        rates, inputs, _ = pooled([self.by_class.get(c, self) for c in classes], [1] * len(classes))
        return Setpoints(seen.rates - rates + self.rates, seen.inputs - inputs + self.inputs)


def pooled(means: Sequence[Setpoints], sizes: Sequence[int]) -> Setpoints:
    """The mean over all images, from means over so many each."""
    pairs = list(zip(means, sizes, strict=True))
    rates = np.asarray(sum(mean.rates * size for mean, size in pairs))
    inputs = np.asarray(sum(mean.inputs * size for mean, size in pairs))
    return Setpoints(rates // sum(sizes), inputs // sum(sizes))


class Homeostasis(NamedTuple):
    """What a layer holds on to. `rates` arguments are [channel, y, x]; speeds are out of SHARE."""

    setpoints: np.ndarray  # [channel, y, x]: the neurons' rates
    drive: np.ndarray  # [channel, y, x]: the mean of current plus bias, times TAG
    threshold: int

    def growth(self, rates: np.ndarray, speed: int) -> np.ndarray:
        """Of each kernel, out of SHARE."""
        wanted = _by_channel(self.setpoints)
        shortfall = (wanted - _by_channel(rates)) * SHARE // np.maximum(wanted, _RARE)
        shortfall = np.maximum(shortfall, -_LARGEST_EXCESS * SHARE)
        return divide(shortfall * speed, SHARE) * self._scaled()

    def trimmed(self, trims: np.ndarray, rates: np.ndarray, speed: int) -> np.ndarray:
        """Each neuron's own bias, times TAG, within one threshold either way.

        It evens out what scaling cannot: a neuron's share of its channel's spikes. Where a channel
        is scaled its errors add up to zero, so the two controllers never pull against each other.
        """
        level = _by_channel(rates) * SHARE // np.maximum(_by_channel(self.setpoints), 1)
        level = np.where(self._scaled(), level, SHARE)[:, None, None]
        errors, limit = self.setpoints * level // SHARE - rates, self.threshold * TAG
        return (trims + divide(divide(errors * speed, SHARE) * limit, TRACE)).clip(-limit, limit)

    def _scaled(self) -> np.ndarray:
        """The channels that owe a quarter or more of their spikes to changes in the input.

        One that its mean drive keeps firing may fire more as its kernel shrinks, and lose it.
        """
        limit = max(self.threshold, 1) * TAG
        steady = _by_channel(self.drive.clip(0, limit) * TRACE // limit)
        return 4 * steady <= 3 * _by_channel(self.setpoints)


def _by_channel(rates: np.ndarray) -> np.ndarray:
    return rates.sum((1, 2)) // rates[0].size
