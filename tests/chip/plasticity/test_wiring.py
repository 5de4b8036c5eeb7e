import numpy as np

from circuits import random_circuit
from sffl_chip.graph import Pooling
from sffl_chip.graph.dynamics import convolve
from sffl_chip.plasticity.fixed import (
    TRACE_ONE,
    WEIGHT_ONE,
)
from sffl_chip.plasticity.wiring import gather, mean_current, scatter


def test_errors_return_through_the_pool_that_the_spikes_came_through():
    rng, pooling = np.random.default_rng(0), Pooling("or", (3, 4), (2, 1), (1, 2))
    spikes = rng.integers(9, size=(2, 7, 6, 3))
    errors = rng.integers(-9, 9, gather(pooling, spikes).shape)
    assert np.vdot(gather(pooling, spikes), errors) == np.vdot(
        spikes, scatter(pooling, errors, (7, 6))
    )


def test_the_mean_current_is_that_of_a_constant_input_at_the_borders_too():
    layer = random_circuit(1, size=(6, 7)).layers[0]
    means = np.arange(layer.connection.signal.shape[0]) - 5
    expected = convolve(
        layer.connection.synapses,
        np.broadcast_to(means[:, None, None], layer.connection.signal.shape),
    )
    np.testing.assert_array_equal(
        mean_current(layer, means * TRACE_ONE, WEIGHT_ONE), expected * WEIGHT_ONE
    )
