"""Two slow controllers hold the firing rates: synaptic scaling, and a trim of each bias."""

from typing import NamedTuple

import numpy as np

from sffl_chip.plasticity.fixed import SHARE, TAG, TRACE, divide

_RARE = TRACE // 1024  # an error is relative to its setpoint, or to this rate if that is lower
_LARGEST_EXCESS = 3  # of a rate over its setpoint that still counts, in setpoints


class Setpoints(NamedTuple):
    """A layer's normal activity for each step, in the units of a trace."""

    rates: np.ndarray  # [channel, y, x]: of the neurons
    inputs: np.ndarray  # [input channel]: the mean input


def growth(setpoints: np.ndarray, rates: np.ndarray, speed: int) -> np.ndarray:
    """Of each kernel [channel], from rates [channel, y, x]. It and `speed` are out of SHARE."""
    wanted = _by_channel(setpoints)
    shortfall = (wanted - _by_channel(rates)) * SHARE // np.maximum(wanted, _RARE)
    return divide(np.maximum(shortfall, -_LARGEST_EXCESS * SHARE) * speed, SHARE)


def trimmed(
    trims: np.ndarray, setpoints: np.ndarray, rates: np.ndarray, speed: int, threshold: int
) -> np.ndarray:
    """Each neuron's own bias, times TAG, within one threshold either way.

    It evens out what scaling cannot: a neuron's share of its channel's spikes. A channel's errors
    add up to zero, so the two controllers never pull against each other.
    """
    level = _by_channel(rates) * SHARE // np.maximum(_by_channel(setpoints), 1)
    errors = setpoints * level[:, None, None] // SHARE - rates
    limit = threshold * TAG
    return (trims + divide(divide(errors * speed, SHARE) * limit, TRACE)).clip(-limit, limit)


def _by_channel(rates: np.ndarray) -> np.ndarray:
    return rates.sum((1, 2)) // rates[0].size
