"""Calibration and confidence intervals."""

import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_snn import analysis


def test_calibration_worked_by_hand():
    probabilities, labels = [[1, 0], [0.1, 0.9], [0.8, 0.2], [0.4, 0.6]], [0, 1, 1, 1]
    curve = analysis.reliability_curve(probabilities, labels, bins=4)
    assert np.array(curve) == pytest.approx(np.array([[0.6, 0.9], [1, 2 / 3], [1, 3]]))
    error = analysis.expected_calibration_error(probabilities, labels, bins=4)
    assert error == pytest.approx((0.4 + 0.7) / 4)


def test_true_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.5] * 4, 50_000)
    labels = rng.multinomial(1, probabilities).argmax(axis=1)
    assert analysis.expected_calibration_error(probabilities, labels) < 0.01


def test_scores_and_foreign_labels_are_refused():
    with pytest.raises(UserError, match="softmax"):
        analysis.reliability_curve([[3.0, 1.0]], [0])
    with pytest.raises(UserError, match="indices from 0 to 1"):
        analysis.reliability_curve([[0.5, 0.5]], [2])


def test_the_interval_matches_the_t_table():
    reach = 4.303 / 3**0.5
    assert analysis.mean_interval([1, 2, 3]) == pytest.approx((2, 2 - reach, 2 + reach), abs=1e-3)
    assert analysis.mean_interval([5, 5]) == (5, 5, 5)
    assert analysis.mean_interval([5]) == pytest.approx((5, np.nan, np.nan), nan_ok=True)
