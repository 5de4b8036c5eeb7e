import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_snn import analysis


@pytest.fixture
def counts():
    """Two Poisson neurons, tuned oppositely, with a shared input of variance 3; one is silent."""
    rng = np.random.default_rng(0)
    tuning = np.linspace(0, 6, 30)
    shared = rng.poisson(3, (500, 30))
    first, second = (shared + rng.poisson(rates, shared.shape) for rates in (tuning, 6 - tuning))
    return np.stack([first, second, 0 * first], axis=2).astype(np.uint8)[..., None, None]


def test_noise_and_signal_are_told_apart(counts):
    expected = np.array([[6, 3, 0], [3, 6, 0], [0, 0, 0]])
    assert analysis.count_covariance(counts) == pytest.approx(expected, abs=0.15)
    noise, signal = analysis.noise_correlations(counts), analysis.signal_correlations(counts)
    assert noise.count() == signal.count() == 2
    assert noise.mean() == pytest.approx(0.5, abs=0.02)
    assert signal.mean() == pytest.approx(-1, abs=0.02)


def test_two_trials_give_an_unbiased_covariance():
    counts = np.random.default_rng(0).poisson(4, (2, 20_000, 1, 1, 1))
    assert analysis.count_covariance(counts).item() == pytest.approx(4, rel=0.03)


def test_shuffling_removes_only_the_noise_correlations(counts):
    shuffled = analysis.shuffle_trials(counts)
    assert np.array_equal(np.sort(shuffled, axis=0), np.sort(counts, axis=0))
    assert analysis.noise_correlations(shuffled).mean() == pytest.approx(0, abs=0.02)
    assert not np.array_equal(shuffled, analysis.shuffle_trials(counts, seed=1))


def test_shuffling_keeps_each_spike_train_whole():
    spikes = np.random.default_rng(0).random((6, 2, 9, 3, 2, 2)) < 0.4
    trains = np.einsum("tnscyx,s->tncyx", spikes, 2 ** np.arange(9))
    shuffled = np.einsum("tnscyx,s->tncyx", analysis.shuffle_trials(spikes), 2 ** np.arange(9))
    assert np.array_equal(np.sort(shuffled, axis=0), np.sort(trains, axis=0))
    assert not np.array_equal(shuffled, trains)


def test_too_many_pairs_are_refused():
    with pytest.raises(UserError, match="10,240 neurons"):
        analysis.noise_correlations(np.zeros((2, 1, 10, 32, 32)))
