import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_snn import analysis


def test_ed_terms_worked_by_hand():
    counts = np.zeros((2, 2, 3, 1, 1), np.uint8)
    counts[0, 0, 0] = counts[1, 0, 1] = 200  # the first image differs between trials: ED 2
    counts[:, 1, 2] = 200  # the second does not: ED 1
    assert analysis.eigenspectrum(counts) == pytest.approx([20_000, 10_000, 0])
    assert analysis.ed_terms(counts) == pytest.approx((1.5, 9 / 5))
    assert analysis.ed_terms(counts).ratio == pytest.approx(1.2)
    assert analysis.ed_terms(counts, [[1, 0, 0], [0, 0, 1]]) == pytest.approx((1, 25 / 17))


def test_rotations_and_silent_channels_change_nothing():
    rng = np.random.default_rng(0)
    counts = rng.poisson(1, (3, 4, 5, 2, 3))
    embedding = np.linalg.qr(rng.normal(size=(8, 5)))[0]
    padded = np.concatenate([counts, 0 * counts], axis=2)
    for measure in (analysis.ed_terms, analysis.split_ed_c):
        assert measure(counts, embedding) == pytest.approx(measure(counts))
        assert measure(padded) == pytest.approx(measure(counts))
        assert measure(0 * counts) == (0, 0)


@pytest.mark.parametrize("trials", [2, 8])
def test_the_split_finds_the_noise_free_ed_at_any_number_of_trials(trials):
    rates = np.zeros((6, 100, 100))
    rates[0, :50] = rates[1, 50:] = 2  # M = diag(2, 2, 0, 0, 0, 0), and the noise adds 1 to each
    counts = rates + np.random.default_rng(0).normal(size=(trials, 2, *rates.shape))
    split = analysis.split_ed_c(counts)
    assert split == pytest.approx((2, 100 / 22 - 2), abs=0.05)
    assert sum(split) == pytest.approx(analysis.ed_terms(counts).ed_c)


def test_identical_trials_have_no_noise_part():
    counts = np.random.default_rng(0).poisson(1, (1, 4, 5, 3, 3)).repeat(3, axis=0)
    assert analysis.split_ed_c(counts).noise == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([[1, 0], [0, 3]], 1),
        ([[1, 2], [-2, -4]], 0),
        ([[1, 0], [0, 1], [1, 1], [0, 0]], 1 - 2**0.5 / 3),
        ([[1, 0], [0, 0]], 0),
    ],
)
def test_kernel_orthogonality(kernels, expected):
    weight = np.array(kernels, np.int8)[:, :, None, None]
    assert analysis.kernel_orthogonality(weight) == pytest.approx(expected)


def test_a_transposed_projection_is_refused():
    with pytest.raises(UserError, match="takes 2 channels, but the counts have 5"):
        analysis.ed_terms(np.ones((1, 1, 5, 1, 1)), np.ones((5, 2)))
