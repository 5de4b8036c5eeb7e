"""How neurons vary together. Matrices are [neuron, neuron], in the order of (channel, y, x)."""

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import COUNTS, SPIKES, check_whole, ratio, with_axes

MAX_NEURONS = 10_000  # a matrix of 800 MB


def count_covariance(counts: ArrayLike) -> np.ndarray:
    """The unbiased covariance of counts across trials of one image, averaged over images."""
    responses = _by_neuron(with_axes(counts, COUNTS, trial=2))
    trials, images, neurons = responses.shape
    residuals = (responses - responses.mean(axis=0)).reshape(-1, neurons)
    return residuals.T @ residuals / ((trials - 1) * images)


def noise_correlations(counts: ArrayLike) -> np.ma.MaskedArray:
    """Pearson's r of the trial-to-trial fluctuations: `count_covariance`, normalised."""
    return _pairwise(count_covariance(counts))


def signal_correlations(counts: ArrayLike) -> np.ma.MaskedArray:
    """Pearson's r of the mean counts across images. Noise leaks in as 1 / trials."""
    totals = _by_neuron(with_axes(counts, COUNTS, image=2)).sum(axis=0)
    tuning = totals - totals.mean(axis=0)
    return _pairwise(tuning.T @ tuning)


def shuffle_trials(responses: ArrayLike, seed: int = 0) -> np.ndarray:
    """Counts or spikes with each neuron's trials of each image in an order of its own.

    This removes noise correlations, and keeps every statistic of a single neuron.
    """
    check_whole("The seed", seed, 0)
    axes = SPIKES if np.ndim(responses) == len(SPIKES) else COUNTS
    responses = with_axes(responses, axes, trial=2)
    shape = list(responses.shape)
    if "step" in axes:  # a trial's steps stay together
        shape[axes.index("step")] = 1
    in_order = np.broadcast_to(np.indices(shape, sparse=True)[0], shape)
    order = np.random.default_rng(seed).permuted(in_order, axis=0)
    return np.take_along_axis(responses, order, axis=0)


def _by_neuron(counts: np.ndarray) -> np.ndarray:
    neurons = counts[0, 0].size
    if neurons > MAX_NEURONS:
        raise UserError(
            f"The counts have {neurons:,} neurons; the limit for a matrix of pairs is "
            f"{MAX_NEURONS:,}. Select some channels or positions."
        )
    return counts.reshape(*counts.shape[:2], neurons).astype(float)


def _pairwise(covariance: np.ndarray) -> np.ma.MaskedArray:
    """Correlations. The diagonal is masked too, so that `.mean()` is over distinct pairs."""
    deviations = np.sqrt(covariance.diagonal())
    correlations = ratio(covariance, np.outer(deviations, deviations))
    correlations[np.diag_indices_from(correlations)] = np.ma.masked
    return correlations
