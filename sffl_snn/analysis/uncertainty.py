"""How sure to be: of a prediction, by its calibration, and of a mean over seeds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import check_whole, labels_for, with_axes


class Reliability(NamedTuple):
    """Each is [bin], for the bins that hold an image."""

    confidence: np.ndarray
    accuracy: np.ndarray
    images: np.ndarray


def reliability_curve(probabilities: ArrayLike, labels: ArrayLike, bins: int = 15) -> Reliability:
    """Equal bins of the top probability, from [image, class] and class indices [image]."""
    probabilities = with_axes(probabilities, ("image", "class"))
    images, classes = probabilities.shape
    labels = labels_for(labels, images)
    if probabilities.min() < 0 or not np.allclose(probabilities.sum(axis=1), 1, atol=1e-3):
        raise UserError("Each image's probabilities must sum to 1. Take the softmax of scores.")
    if not np.isin(labels, np.arange(classes)).all():
        raise UserError(f"The labels must be class indices from 0 to {classes - 1}.")
    check_whole("The number of bins", bins, 1)
    confidences = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == labels
    bin_of_image = np.digitize(confidences, np.arange(1, bins) / bins, right=True)
    _, bin_of_image, sizes = np.unique(bin_of_image, return_inverse=True, return_counts=True)
    return Reliability(
        confidence=np.bincount(bin_of_image, confidences) / sizes,
        accuracy=np.bincount(bin_of_image, is_correct) / sizes,
        images=sizes,
    )


def expected_calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, bins: int = 15
) -> float:
    """The mean over images of |accuracy − confidence| in the image's bin."""
    curve = reliability_curve(probabilities, labels, bins)
    return float(np.average(np.abs(curve.accuracy - curve.confidence), weights=curve.images))


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """The mean of values [seed] with Student's t confidence interval. One seed has NaN bounds."""
    values = with_axes(values, ("seed",))
    if not 0 < level < 1:
        raise UserError(f"The confidence level is {level}; it must lie between 0 and 1.")
    mean = float(values.mean())
    seeds = len(values)
    if seeds == 1:
        return Interval(mean, np.nan, np.nan)
    standard_error = values.std(ddof=1) / seeds**0.5
    reach = float(stdtrit(seeds - 1, (1 + level) / 2) * standard_error)
    return Interval(mean, mean - reach, mean + reach)
