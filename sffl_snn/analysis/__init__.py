"""Statistics of spikes and weights: pure functions on NumPy arrays.

Spikes are [trial, image, step, channel, y, x] and counts are [trial, image, channel, y, x]. Where
a neuron is too silent for a statistic, its entry is masked, so `.mean()` is over the others.
"""

# ruff: noqa: F401
from sffl_snn.analysis.correlations import (
    count_covariance,
    noise_correlations,
    shuffle_trials,
    signal_correlations,
)
from sffl_snn.analysis.decoding import information_breakdown, linear_probe
from sffl_snn.analysis.dimensionality import (
    ed_terms,
    eigenspectrum,
    kernel_orthogonality,
    split_ed_c,
)
from sffl_snn.analysis.spike_trains import (
    fano_curve,
    fano_factors,
    firing_rates,
    interval_cv,
    spike_time_jitter,
)
from sffl_snn.analysis.uncertainty import (
    expected_calibration_error,
    mean_interval,
    reliability_curve,
)
