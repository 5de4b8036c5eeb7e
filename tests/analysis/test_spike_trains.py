import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_snn import analysis


def one_neuron(*trials, steps=10):
    spikes = np.zeros((len(trials), 1, steps, 1, 1, 1), bool)
    for trial, times in enumerate(trials):
        spikes[trial, 0, times] = True
    return spikes


def test_a_neuron_worked_by_hand():
    spikes = one_neuron([1, 3, 7], [3, 9], [])
    assert analysis.firing_rates(spikes).item() == pytest.approx(5 / 30)
    assert analysis.fano_factors(spikes.sum(axis=2)).item() == pytest.approx((7 / 3) / (5 / 3))
    assert analysis.interval_cv(spikes).item() == pytest.approx(2 / 4)  # intervals 2, 4 and 6
    assert analysis.spike_time_jitter(spikes).item() == pytest.approx(2**0.5)
    assert analysis.spike_time_jitter(spikes, nth=2).item() == pytest.approx(18**0.5)
    assert analysis.spike_time_jitter(spikes, nth=3).mask.all()
    assert analysis.fano_curve(spikes)[:2].tolist() == [None, pytest.approx(1)]


def test_bernoulli_neurons_have_their_analytic_statistics():
    chance = 0.3
    spikes = np.random.default_rng(0).random((300, 2, 200, 3, 2, 2)) < chance
    assert analysis.firing_rates(spikes).mean() == pytest.approx(chance, rel=0.01)
    assert analysis.fano_curve(spikes).filled() == pytest.approx(1 - chance, rel=0.06)
    assert analysis.interval_cv(spikes).mean() == pytest.approx((1 - chance) ** 0.5, rel=0.01)
    jitter = analysis.spike_time_jitter(spikes).mean()
    assert jitter == pytest.approx((1 - chance) ** 0.5 / chance, rel=0.05)


def test_a_clock_with_random_phase_is_reliable_over_whole_periods():
    spikes = one_neuron(*(range(phase, 12, 4) for phase in range(4)), steps=12)
    lengths = np.arange(1, 13)
    extra = lengths % 4 / 4  # the chance of one spike more
    expected = 4 / 3 * extra * (1 - extra) / (lengths / 4)
    assert analysis.fano_curve(spikes).filled() == pytest.approx(expected)
    assert analysis.interval_cv(spikes).item() == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "statistic", [analysis.fano_curve, analysis.interval_cv, analysis.spike_time_jitter]
)
def test_silent_neurons_change_nothing(statistic):
    spikes = np.random.default_rng(0).random((5, 2, 20, 3, 2, 2)) < 0.3
    padded = np.concatenate([spikes, np.zeros_like(spikes)], axis=3)
    assert statistic(padded).mean() == pytest.approx(statistic(spikes).mean())
    assert statistic(np.zeros_like(spikes)).count() == 0


def test_wrong_axes_and_single_trials_are_refused():
    spikes = one_neuron([1])
    with pytest.raises(UserError, match=r"\[trial, image, step, channel, y, x\]"):
        analysis.firing_rates(spikes[0])
    with pytest.raises(UserError, match="trial axis has length 1"):
        analysis.fano_curve(spikes)
