"""What responses say about the class, and how much of that lies in their correlations."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import check_whole, labels_for, with_axes

_VARIANCE_FLOOR = 1e-6  # of each feature's own: a probe's outputs sum to a constant


class Information(NamedTuple):
    """Bits. The three terms add up to the total."""

    total: float  # the mutual information between the response and the class
    linear: float  # the sum of what each feature carries alone
    signal_similarity: float  # at most 0: what features repeat by being tuned alike
    correlation: float  # what their covariance within each class adds or removes


def information_breakdown(
    responses: ArrayLike, labels: ArrayLike, *, samples: int = 50_000, seed: int = 0
) -> Information:
    """Fit one Gaussian per class to responses [trial, image, feature]; labels are [image].

    The fitted model's information is integrated over `samples` random draws, to about 0.01 bit.
    """
    check_whole("The number of samples", samples, 1)
    check_whole("The seed", seed, 0)
    responses = with_axes(responses, ("trial", "image", "feature")).astype(float)
    labels = labels_for(labels, responses.shape[1])
    responses = responses[..., np.ptp(responses, axis=(0, 1)) > 0]
    features = responses.shape[-1]
    if not features:
        return Information(0.0, 0.0, 0.0, 0.0)
    responses /= responses.std(axis=(0, 1))
    classes, sizes = np.unique(labels, return_counts=True)
    if sizes.min() * len(responses) <= features:
        raise UserError(
            f"Class {classes[sizes.argmin()]} has {sizes.min() * len(responses)} responses; the "
            f"covariance of {features} features needs more than {features}."
        )
    groups = [responses[:, labels == label].reshape(-1, features) for label in classes]
    means = np.array([group.mean(axis=0) for group in groups])
    floor = _VARIANCE_FLOOR * np.eye(features)
    roots = np.linalg.cholesky([np.cov(group, rowvar=False) + floor for group in groups])
    unmixing = np.linalg.inv(roots).swapaxes(1, 2)
    deviations = np.linalg.norm(roots, axis=2)
    priors = sizes / sizes.sum()

    rng = np.random.default_rng(seed)
    total = independent = linear = 0.0
    for true, prior in enumerate(priors):
        draws = rng.standard_normal((-(-samples // len(classes)), features))
        # Log-likelihoods [class, draw, feature], with the covariances and with their diagonals.
        whitened = (means[true] + draws @ roots[true].T - means[:, None]) @ unmixing
        joint = -(whitened**2) / 2 - np.log(roots.diagonal(axis1=1, axis2=2))[:, None]
        scaled = (means[true] + draws * deviations[true] - means[:, None]) / deviations[:, None]
        alone = -(scaled**2) / 2 - np.log(deviations)[:, None]
        total += prior * _bits(joint.sum(axis=2, keepdims=True), priors, true)
        independent += prior * _bits(alone.sum(axis=2, keepdims=True), priors, true)
        linear += prior * _bits(alone, priors, true)
    return Information(*map(float, (total, linear, independent - linear, total - independent)))


def _bits(likelihoods: np.ndarray, priors: np.ndarray, true: int) -> float:
    """E[log₂ p(r | true class) / p(r)], summed over the last axis of [class, draw, variable]."""
    relative = (likelihoods - likelihoods.max(axis=0)).astype(np.float32)
    mixture = np.tensordot(priors.astype(np.float32), np.exp(relative.clip(min=-50)), 1)
    return (relative[true] - np.log(mixture)).mean(axis=0, dtype=float).sum() / np.log(2)
