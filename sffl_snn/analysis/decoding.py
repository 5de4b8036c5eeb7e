"""What responses say about the class: to a linear probe, and in bits."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import COUNTS, check_whole, labels_for, with_axes

_VARIANCE_FLOOR = 1e-6  # of each feature's own: a probe's outputs sum to a constant
_LEAST_LOG_RATIO = -50  # of two likelihoods: below it, float32 would underflow, which is slow


class Probe(NamedTuple):
    accuracy: float  # on the test images, of the mean output over trials
    outputs: np.ndarray  # [trial, test image, class], classes in sorted order


def linear_probe(
    train_counts: ArrayLike, train_labels: ArrayLike, test_counts: ArrayLike, test_labels: ArrayLike
) -> Probe:
    """Fit a ridge classifier to the mean counts; labels are [image].

    Leaving one training image out at a time chooses the penalty, so there is nothing to tune.
    """
    from sklearn.linear_model import RidgeClassifierCV  # slow to import

    train = with_axes(train_counts, COUNTS)
    test = with_axes(test_counts, COUNTS)
    if train.shape[2:] != test.shape[2:]:
        raise UserError(
            f"The training counts are of {train.shape[2:]} neurons, but the test counts are of "
            f"{test.shape[2:]}."
        )
    train_labels = labels_for(train_labels, train.shape[1])
    test_labels = labels_for(test_labels, test.shape[1])
    if len(np.unique(train_labels)) < 2:
        raise UserError("The probe's training labels have 1 class; it needs 2 or more.")
    features = train.mean(axis=0, dtype=float).reshape(train.shape[1], -1)
    total_variance = features.var(axis=0).sum() or 1
    penalties = total_variance * np.logspace(-3, 3, 7)
    model = RidgeClassifierCV(penalties).fit(features, train_labels)
    outputs = np.stack([model.decision_function(trial.reshape(len(trial), -1)) for trial in test])
    if outputs.ndim == 2:  # scikit-learn gives one output for two classes
        outputs = np.stack([-outputs, outputs], axis=-1)
    predictions = model.classes_[outputs.mean(axis=0).argmax(axis=1)]
    return Probe(float((predictions == test_labels).mean()), outputs)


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
    by_class = [responses[:, labels == label].reshape(-1, features) for label in classes]
    means = np.array([rows.mean(axis=0) for rows in by_class])
    floor = _VARIANCE_FLOOR * np.eye(features)
    covariances = np.array([np.cov(rows, rowvar=False) + floor for rows in by_class])
    return _gaussian_information(means, covariances, sizes / sizes.sum(), samples, seed)


def _gaussian_information(
    means: np.ndarray, covariances: np.ndarray, priors: np.ndarray, samples: int, seed: int
) -> Information:
    """Of a mixture with means [class, feature] and covariances [class, feature, feature]."""
    classes, features = means.shape
    roots = np.linalg.cholesky(covariances)
    whitening = np.linalg.inv(roots).swapaxes(1, 2)
    log_scales = np.log(roots.diagonal(axis1=1, axis2=2))[:, None]
    deviations = np.linalg.norm(roots, axis=2)[:, None]  # [class, 1, feature]

    rng = np.random.default_rng(seed)
    total = independent = linear = 0.0
    for true, prior in enumerate(priors):
        draws = rng.standard_normal((math.ceil(samples / classes), features))
        # Log-likelihoods [class, draw, feature] of the true class's responses: with covariances,
        responses = means[true] + draws @ roots[true].T
        whitened = (responses - means[:, None]) @ whitening
        joint = -(whitened**2) / 2 - log_scales
        # and with only their diagonals.
        responses = means[true] + draws * deviations[true]
        standardised = (responses - means[:, None]) / deviations
        marginal = -(standardised**2) / 2 - np.log(deviations)

        total += prior * _bits(joint.sum(axis=2, keepdims=True), priors, true)
        independent += prior * _bits(marginal.sum(axis=2, keepdims=True), priors, true)
        linear += prior * _bits(marginal, priors, true)
    return Information(
        total=float(total),
        linear=float(linear),
        signal_similarity=float(independent - linear),
        correlation=float(total - independent),
    )


def _bits(log_likelihoods: np.ndarray, priors: np.ndarray, true: int) -> float:
    """E[log₂ p(r | true class) / p(r)], summed over the last axis of [class, draw, variable]."""
    relative = (log_likelihoods - log_likelihoods.max(axis=0)).astype(np.float32)
    likelihoods = np.exp(relative.clip(min=_LEAST_LOG_RATIO))
    mixture = np.tensordot(priors.astype(np.float32), likelihoods, 1)
    nats = (relative[true] - np.log(mixture)).mean(axis=0, dtype=float).sum()
    return nats / np.log(2)
