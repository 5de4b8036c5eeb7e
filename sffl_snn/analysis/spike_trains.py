"""Rates and variability of single neurons. Time is in steps, and variances are unbiased."""

import numpy as np
from numpy.typing import ArrayLike

from sffl_snn.analysis.arrays import COUNTS, SPIKES, check_whole, ratio, with_axes


def firing_rates(spikes: ArrayLike) -> np.ndarray:
    """Spikes per step, over all trials: [image, channel, y, x]."""
    return with_axes(spikes, SPIKES).mean(axis=(0, 2))


def fano_factors(counts: ArrayLike) -> np.ma.MaskedArray:
    """The count's variance across trials, over its mean: [image, channel, y, x]."""
    counts = with_axes(counts, COUNTS, trial=2)
    return ratio(counts.var(axis=0, ddof=1), counts.mean(axis=0))


def fano_curve(spikes: ArrayLike) -> np.ma.MaskedArray:
    """The mean Fano factor of the first 1, 2, ... steps of the window: [step]."""
    spikes = with_axes(spikes, SPIKES, trial=2)
    counts = np.zeros_like(spikes[:, :, 0], np.int32)
    curve = np.ma.masked_invalid(np.full(spikes.shape[2], np.nan))
    for step in range(len(curve)):
        counts += spikes[:, :, step] != 0
        curve[step] = fano_factors(counts).mean()
    return curve


def interval_cv(spikes: ArrayLike) -> np.ma.MaskedArray:
    """Standard deviation over mean of the interspike intervals: [image, channel, y, x].

    The intervals within each trial are pooled; a neuron needs two.
    """
    spikes = with_axes(spikes, SPIKES)
    last_spike = np.full_like(spikes[:, :, 0], -1, np.int32)  # its step; -1 before the first
    number, total, squares = np.zeros((3, *last_spike.shape[1:]))  # of each neuron's intervals
    for step in range(spikes.shape[2]):
        fired = spikes[:, :, step] != 0
        intervals = np.where(fired & (last_spike >= 0), step - last_spike, 0)
        number += np.count_nonzero(intervals, axis=0)
        total += intervals.sum(axis=0)
        squares += (intervals**2).sum(axis=0)
        last_spike[fired] = step
    return _deviation(number, total, squares) / ratio(total, number)


def spike_time_jitter(spikes: ArrayLike, nth: int = 1) -> np.ma.MaskedArray:
    """Standard deviation across trials of the step of the nth spike: [image, channel, y, x].

    Trials with fewer spikes are left out; a neuron needs two that remain.
    """
    check_whole("nth", nth, 1)
    spikes = with_axes(spikes, SPIKES, trial=2)
    counts = np.zeros_like(spikes[:, :, 0], np.int16)
    steps_waited = np.zeros_like(counts)
    for step in range(spikes.shape[2]):
        counts += spikes[:, :, step] != 0
        steps_waited += counts < nth
    reached = counts >= nth
    times = steps_waited.astype(int) * reached  # the trials left out add nothing
    return _deviation(reached.sum(axis=0), times.sum(axis=0), (times**2).sum(axis=0))


def _deviation(number: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ma.MaskedArray:
    """From the number, sum and sum of squares of whole numbers, so that nothing cancels badly."""
    return ratio(np.sqrt(number * squares - total**2), np.sqrt(number * (number - 1)))
