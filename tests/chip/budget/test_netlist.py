from dataclasses import replace

import numpy as np
import pytest

from netlists import circuit_of, connection, fit_of, full_weights, graph_of, layer
from sffl_chip.budget import LOIHI_1, LOIHI_2, estimate
from sffl_chip.graph import Events, Output, Spikes


def test_only_non_zero_synapses_count():
    weight = np.zeros((2, 1, 3, 3))
    weight[0, 0, 0, 0] = 5  # from the padding, along two edges
    weight[1, 0, 1, 1] = 7
    readout = np.zeros((3, 2, 2, 2), np.int8)
    readout[0, 1, 0] = 1, 2
    convolution = layer(connection(weight, Spikes((1, 4, 4)), padding=(1, 1)))
    graph = graph_of(convolution, outputs=[Output(0, weight=readout), Output(0, grid=(1, 1))])
    first, read = estimate(circuit_of(graph), []).stages
    assert (first.weights, first.synapses) == (2, 9 + 16)
    assert (read.neurons, read.synapses) == (3 + 2, 2 * 4 + 32)


def test_connections_that_differ_in_delay_are_one_set_of_synapses():
    weight = full_weights(100, 400)
    by_delay = [
        connection(weight * (np.arange(400) % 20 == delay), delay=delay, shift=-(delay % 2))
        for delay in range(20)
    ]
    budget = estimate(circuit_of(graph_of(layer(*by_delay))), [LOIHI_1])
    demand = budget.stages[0]
    assert (demand.synapses, demand.longest_delay, demand.delay_bits) == (40_000, 19, 5)
    assert budget.chips[0].synapse_bytes[0] == 40_000 * (8 + 5) / 8
    assert budget.chips[0].cores[0] == 1  # with 400 input axons, not 20 times as many


@pytest.mark.parametrize(("steps", "longest"), [(32, 12), (256, 96)])
def test_an_event_inputs_delays_are_the_synapses(steps, longest):
    events = Events((4 * 2000, 1, 1), delays=(0, 1, 2, 3))  # frames of 4 or 32 steps
    graph = graph_of(layer(connection(full_weights(2, 8000), events)))
    budget = estimate(circuit_of(graph, steps, frames=8), [LOIHI_1])
    bits = longest.bit_length()
    assert (budget.stages[0].longest_delay, budget.stages[0].delay_bits) == (longest, bits)
    assert budget.chips[0].synapse_bytes[0] == 16_000 * (8 + bits) / 8
    assert budget.chips[0].fits == (longest <= 62)  # and on 2,000 input axons


@pytest.mark.parametrize("chip", [LOIHI_1, LOIHI_2])
def test_a_delay_may_be_62_steps_beyond_the_synapses_own(chip):
    assert fit_of(chip, layer(connection(np.eye(3), delay=63))).fits
    late = fit_of(chip, layer(connection(np.eye(3), delay=64)))
    assert late.broken_limits == ("Layer 1 needs 63 steps of delay; the limit is 62.",)


def test_a_skip_connection_waits_for_the_layers_that_it_skips():
    first = layer(connection(np.eye(3)))
    second = layer(connection(np.eye(3), source=0))
    third = layer(connection(np.eye(3), source=1), connection(np.eye(3)))
    stages = estimate(circuit_of(graph_of(first, second, third)), []).stages
    assert [stage.longest_delay for stage in stages[:3]] == [0, 0, 2]


def test_a_cycle_too_tight_for_lava_still_has_an_estimate():
    forward = connection(np.eye(3))
    first = layer(forward, replace(forward, source=1, delay=1))
    budget = estimate(circuit_of(graph_of(first, layer(replace(forward, source=0)))))
    assert "cycle" in budget.refusals[0] and budget.chips[0].cores == (1, 1, 0)
