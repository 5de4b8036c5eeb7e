"""Linear probes and the information breakdown."""

import numpy as np
import pytest
from scipy import integrate, stats

from sffl_chip.errors import UserError
from sffl_snn import analysis


def gaussian_classes(means, covariances, images=20_000):
    rng = np.random.default_rng(0)
    groups = [rng.multivariate_normal(*c, images) for c in zip(means, covariances, strict=True)]
    return np.concatenate(groups)[None], np.arange(len(means)).repeat(images)


def two_class_bits(separation):
    """The information in N(±separation / 2, 1), by quadrature."""

    def density(r):
        return stats.norm.pdf(r, separation / 2) * np.log2(2 / (1 + np.exp(-separation * r)))

    return integrate.quad(density, -15, 15)[0]


@pytest.mark.parametrize("correlation", [0, 0.8, -0.8])
def test_a_pair_tuned_alike_matches_quadrature(correlation):
    covariance = [[1, correlation], [correlation, 1]]
    found = analysis.information_breakdown(*gaussian_classes([[0, 0], [1, 1]], [covariance] * 2))
    total, independent = two_class_bits((2 / (1 + correlation)) ** 0.5), two_class_bits(2**0.5)
    linear = 2 * two_class_bits(1)
    expected = (total, linear, independent - linear, total - independent)
    assert found == pytest.approx(expected, abs=0.015)


def test_a_class_that_only_correlations_tell():
    responses, labels = gaussian_classes([[0, 0]] * 2, [[[1, 1], [1, 1]], [[1, -1], [-1, 1]]])
    found = analysis.information_breakdown(responses, labels)
    assert found == pytest.approx((1, 0, 0, 1), abs=0.015)


def test_copies_are_redundant_and_silent_features_carry_nothing():
    labels = np.array([0] * 30 + [1] * 10)
    responses = np.stack([labels, labels, labels, 0 * labels], axis=1)[None]
    entropy = stats.entropy([3, 1], base=2)
    found = analysis.information_breakdown(responses, labels)
    assert found == pytest.approx((entropy, 3 * entropy, -2 * entropy, 0), abs=1e-6)
    assert analysis.information_breakdown(0 * responses, labels) == (0, 0, 0, 0)


def test_too_few_responses_for_a_covariance_are_refused():
    with pytest.raises(UserError, match="Class 0 has 3 responses"):
        analysis.information_breakdown(*gaussian_classes(np.eye(3), [np.eye(3)] * 3, images=3))


def test_a_probe_reaches_the_ideal_accuracy_and_keeps_the_information():
    responses, labels = gaussian_classes([[0, 0, 0], [2, 0, 0]], [np.diag([1, 1, 0])] * 2, 10_000)
    counts, labels = responses[..., None, None], np.array(["cat", "dog"])[labels]
    probe = analysis.linear_probe(counts[:, ::2], labels[::2], counts[:, 1::2], labels[1::2])
    assert probe.accuracy == pytest.approx(stats.norm.cdf(1), abs=0.01)
    information = analysis.information_breakdown(probe.outputs, labels[1::2])
    assert information.total == pytest.approx(two_class_bits(2), abs=0.02)


def test_a_probe_is_scored_on_the_test_images_alone():
    rng = np.random.default_rng(0)
    train, test = rng.poisson(1, (2, 2, 300, 100, 2, 2))
    labels = np.arange(300) % 3
    probe = analysis.linear_probe(train, labels, test, labels)
    assert probe.outputs.shape == (2, 300, 3)
    assert probe.accuracy == pytest.approx(1 / 3, abs=0.08)
    assert analysis.linear_probe(0 * train, labels, 0 * test, labels).accuracy == 1 / 3
