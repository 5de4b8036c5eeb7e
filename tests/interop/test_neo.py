"""Export to Neo, and our statistics against Elephant's on the exported trains."""

import numpy as np
import pytest
import quantities as pq
import xarray as xr
from elephant import statistics
from elephant.conversion import BinnedSpikeTrain
from elephant.spike_train_correlation import correlation_coefficient, covariance
from neo import SpikeTrain

from sffl_chip.errors import UserError
from sffl_snn import analysis
from sffl_snn.interop.neo import to_neo

AXES = {"trial": 6, "image": 2, "step": 20, "channel": 3, "y": 2, "x": 2}
TRIALS, STEPS = AXES["trial"], AXES["step"]


@pytest.fixture
def recording():
    potential = np.random.default_rng(0).random(tuple(AXES.values()), np.float32)
    spikes = potential > 0.7
    pooled = spikes.any(axis=(4, 5), keepdims=True).sum(axis=2)
    variables = {
        "spikes": (tuple(AXES), spikes),
        "potential": (tuple(AXES), potential),
        "counts": (("trial", "image", "channel", "pooled_y", "pooled_x"), pooled),
    }
    return xr.Dataset(variables, {axis: range(n) for axis, n in AXES.items()}, {"block": 2})


def test_a_selection_keeps_its_labels_times_and_values(recording):
    block = to_neo(recording.isel(image=1, channel=[2, 0], y=1, step=slice(5, 15)), step_ms=0.5)
    segment = block.segments[4]
    train, signal = segment.spiketrains[1], segment.analogsignals[0]
    source = recording.isel(trial=4, image=1, channel=2, y=1, x=1, step=slice(5, 15))
    assert (len(block.segments), block.annotations) == (TRIALS, {"block": 2})
    assert segment.annotations == {"image": 1, "trial": 4}
    assert train.annotations == {"channel": 2, "y": 1, "x": 1}
    assert (train.t_start, train.t_stop) == (2.5 * pq.ms, 7.5 * pq.ms)
    assert train.magnitude.tolist() == (source.step[source.spikes] / 2).values.tolist() != []
    assert signal.array_annotations["channel"].tolist() == [2, 2, 0, 0]
    assert np.array_equal(signal.times.magnitude, source.step / 2)
    assert np.array_equal(signal.magnitude[:, 1], source.potential)


def test_spikes_alone_export(recording):
    segment = to_neo(recording[["spikes"]]).segments[0]
    assert (len(segment.spiketrains), len(segment.analogsignals)) == (12, 0)


def test_lossy_and_huge_recordings_are_refused(recording):
    with pytest.raises(UserError, match="skips steps"):
        to_neo(recording.isel(step=slice(0, None, 2)))
    with pytest.raises(UserError, match="240,000 spike trains"):
        to_neo(recording[["spikes"]].isel(channel=[0] * 5000))


def test_single_neuron_statistics_match_elephant(recording):
    recording = recording.isel(image=[1])
    spikes, segments = recording.spikes, to_neo(recording).segments
    for neuron in range(12):
        trains = [segment.spiketrains[neuron] for segment in segments]
        intervals = np.concatenate([statistics.isi(train).magnitude for train in trains])
        rate = np.mean([statistics.mean_firing_rate(train).magnitude for train in trains])
        fano = statistics.fanofactor(trains) * TRIALS / (TRIALS - 1)  # Elephant's is biased
        assert analysis.firing_rates(spikes).flat[neuron] == pytest.approx(rate)
        assert analysis.fano_factors(spikes.sum("step")).flat[neuron] == pytest.approx(fano)
        cv = statistics.cv(intervals, ddof=1)
        assert analysis.interval_cv(spikes).flat[neuron] == pytest.approx(cv)


def test_covariance_and_correlations_match_elephant(recording):
    recording = recording.isel(image=[0])
    segments = to_neo(recording).segments
    end_to_end = [  # so that each of Elephant's bins is one trial
        np.concatenate([s.spiketrains[neuron].magnitude + s.index * STEPS for s in segments])
        for neuron in range(12)
    ]
    trains = [SpikeTrain(times, TRIALS * STEPS, "ms") for times in end_to_end]
    binned, counts = BinnedSpikeTrain(trains, STEPS * pq.ms), recording.spikes.sum("step")
    assert analysis.count_covariance(counts) == pytest.approx(covariance(binned))
    assert analysis.noise_correlations(counts).filled(1) == pytest.approx(
        correlation_coefficient(binned)
    )
