"""Two slow controllers hold the firing rates: synaptic scaling, and a trim of each bias."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sffl_chip.plasticity.fixed import RATIO_ONE, TRACE_ONE, WEIGHT_ONE, divide

_RARE = TRACE_ONE // 1024  # an error is relative to its setpoint, or to this rate if that is lower
_LARGEST_EXCESS = 3  # of a rate over its setpoint that still counts, in setpoints


class Setpoints(NamedTuple):
    """A layer's normal activity for each step, in the units of a trace."""

    rates: np.ndarray  # [channel, y, x]: of the neurons
    inputs: np.ndarray  # [input channel]: the mean input
    by_class: Mapping[int, "Setpoints"] = {}  # the same, on images that are taken for each class

    def without_classes(self, seen: "Setpoints", classes: Sequence[int]) -> "Setpoints":
        """The activity `seen` in a batch, less what its images' classes usually add to it."""
        by_image = [self.by_class.get(label, self) for label in classes]
        expected = weighted_mean(by_image, [1] * len(classes))
        return Setpoints(
            rates=seen.rates - expected.rates + self.rates,
            inputs=seen.inputs - expected.inputs + self.inputs,
        )


def weighted_mean(means: Sequence[Setpoints], sizes: Sequence[int]) -> Setpoints:
    """The mean over all images, from means over so many each."""
    pairs = list(zip(means, sizes, strict=True))
    rates = np.asarray(sum(mean.rates * size for mean, size in pairs))
    inputs = np.asarray(sum(mean.inputs * size for mean, size in pairs))
    return Setpoints(rates // sum(sizes), inputs // sum(sizes))


class Homeostasis(NamedTuple):
    """What a layer holds on to. `rates` are traces [channel, y, x], and speeds are ratios."""

    setpoints: np.ndarray  # [channel, y, x]: the neurons' rates
    drive: np.ndarray  # [channel, y, x]: the mean of current plus bias, times WEIGHT_ONE
    threshold: int

    def growth(self, rates: np.ndarray, speed: int) -> np.ndarray:
        """Of each kernel, out of RATIO_ONE."""
        wanted = _by_channel(self.setpoints)
        shortfall = (wanted - _by_channel(rates)) * RATIO_ONE // np.maximum(wanted, _RARE)
        shortfall = np.maximum(shortfall, -_LARGEST_EXCESS * RATIO_ONE)
        return divide(shortfall * speed, RATIO_ONE) * self._is_scaled()

    def trimmed(self, trims: np.ndarray, rates: np.ndarray, speed: int) -> np.ndarray:
        """The next `trims`: what each neuron adds to its bias, within one threshold either way.

        It evens out what scaling cannot: a neuron's share of its channel's spikes. Where a channel
        is scaled its errors add up to zero, so the two controllers never pull against each other.
        """
        of_setpoint = _by_channel(rates) * RATIO_ONE // np.maximum(_by_channel(self.setpoints), 1)
        of_setpoint = np.where(self._is_scaled(), of_setpoint, RATIO_ONE)
        errors = self.setpoints * of_setpoint[:, None, None] // RATIO_ONE - rates
        threshold = self.threshold * WEIGHT_ONE
        changes = divide(divide(errors * speed, RATIO_ONE) * threshold, TRACE_ONE)
        return (trims + changes).clip(-threshold, threshold)

    def _is_scaled(self) -> np.ndarray:
        """The channels that owe a quarter or more of their spikes to changes in the input.

        One that its mean drive keeps firing may fire more as its kernel shrinks, and lose it.
        """
        threshold = max(self.threshold, 1) * WEIGHT_ONE
        rate_from_drive = _by_channel(self.drive.clip(0, threshold) * TRACE_ONE // threshold)
        return 4 * rate_from_drive <= 3 * _by_channel(self.setpoints)


def _by_channel(rates: np.ndarray) -> np.ndarray:
    return rates.sum((1, 2)) // rates[0].size
