"""Times worked by hand, in ns, for windows of 8 steps."""

import numpy as np
import pytest

from netlists import connection, fit_of, full_weights, layer
from sffl_chip.budget import LOIHI_1, LOIHI_2, Activity
from sffl_chip.graph import Output, Spikes

ONE_CORE_BARRIER = 600
TWO_CORE_BARRIER = 600 + 1200 / 7  # 128 cores are seven doublings


def flat_activity(inputs, spikes):
    """Of 50 inputs into 100 neurons, from the spikes of each in a step."""
    counts = np.full((100, 1, 1), 8.0 * spikes)
    return Activity(np.full((50, 1, 1), 8.0 * inputs), [counts.sum()], [counts])


@pytest.fixture
def dense():
    return layer(connection(full_weights(100, 50)))


def test_a_silent_network_takes_its_updates_and_barriers(dense):
    fit = fit_of(LOIHI_1, dense, activity=flat_activity(0, 0))
    assert fit.microseconds * 1000 == pytest.approx(9 * (100 * 9.7 + ONE_CORE_BARRIER))


@pytest.mark.parametrize(("chip", "synapses", "neurons"), [(LOIHI_1, 1, 1), (LOIHI_2, 5, 2)])
def test_a_step_takes_the_longer_of_receiving_and_updating(dense, chip, synapses, neurons):
    receiving = 25 * (16 + 100 * 3.8) / synapses  # in steps 1 to 8
    updating = (100 * 9.7 + 10 * 30) / neurons  # in steps 2 to 9
    fit = fit_of(chip, dense, activity=flat_activity(0.5, 0.1))
    assert fit.microseconds * 1000 == pytest.approx(8 * receiving + updating + 9 * ONE_CORE_BARRIER)


def test_the_readout_adds_a_step_and_messages(dense):
    weight = full_weights(2, 100, 1, 1)
    weight[:, 90:] = 0
    idle = 100 * 9.7
    sending = idle + 50 * 30 + 45 * 5.1
    assert sending > 45 * (16 + 2 * 3.8)  # the readout's core is not the slowest
    fit = fit_of(LOIHI_1, dense, outputs=[Output(0, weight=weight)], activity=flat_activity(0, 0.5))
    assert fit.microseconds * 1000 == pytest.approx(2 * idle + 8 * sending + 10 * TWO_CORE_BARRIER)


@pytest.mark.parametrize(("synapses", "event_ns"), [(64, 3.1), (16, 4.7)])
def test_the_busiest_core_sets_the_pace(synapses, event_ns):
    weight = full_weights(32, 64, 1, 1) * (np.arange(64) < synapses)[:, None, None]
    convolution = layer(connection(weight, Spikes((64, 8, 8))))  # on two cores, by its rows
    inputs = np.zeros((64, 8, 8))
    inputs[:, :4] = 8  # only the upper half, at every step
    activity = Activity(inputs, [0], [np.zeros((32, 8, 8))])
    receiving = 32 * synapses * (16 + 32 * event_ns)
    expected = 8 * receiving + 1024 * 9.7 + 9 * TWO_CORE_BARRIER
    fit = fit_of(LOIHI_1, convolution, activity=activity)
    assert fit.microseconds * 1000 == pytest.approx(expected)
