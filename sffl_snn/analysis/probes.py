"""How linearly separable a block's counts are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import COUNTS, labels_for, with_axes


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

    train, test = with_axes(train_counts, COUNTS), with_axes(test_counts, COUNTS)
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
    penalties = (features.var(axis=0).sum() or 1) * np.logspace(-3, 3, 7)
    model = RidgeClassifierCV(penalties).fit(features, train_labels)
    outputs = np.stack([model.decision_function(trial.reshape(len(trial), -1)) for trial in test])
    if outputs.ndim == 2:  # scikit-learn gives one output for two classes
        outputs = np.stack([-outputs, outputs], axis=-1)
    predictions = model.classes_[outputs.mean(axis=0).argmax(axis=1)]
    return Probe(float((predictions == test_labels).mean()), outputs)
