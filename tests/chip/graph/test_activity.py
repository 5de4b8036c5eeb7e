from dataclasses import replace

import numpy as np
import pytest

from graphs import random_graph, random_stimulus
from sffl_chip.errors import UserError
from sffl_chip.graph import (
    INPUT,
    Connection,
    Graded,
    Graph,
    Layer,
    Neurons,
    Output,
    Pooling,
    Reference,
    Synapses,
    block_layer,
    present,
)
from sffl_chip.graph.activity import (
    ActivityMeter,
    Costs,
    costs,
    costs_by_layer,
    output_neurons,
)
from sffl_chip.graph.dynamics import convolve
from sffl_chip.graph.outputs import assign_parts

STEPS = 3


def measure(meter, stimulus):
    meter.add(stimulus, Reference().read(meter.graph.reading(meter.outputs), stimulus))
    return meter.activity


@pytest.fixture
def graph():
    """On 4×4 ones, the first of two channels fires at every step. Three classes read them."""
    weight = np.array([5, 0], np.int8).reshape(2, 1, 1, 1)
    layer = block_layer(weight, np.zeros((2, 4, 4), np.int16), threshold=4, graded=True)
    readout = np.ones((3, 2, 1, 1), np.int8)
    readout[0] = 0
    return Graph.chain([layer]).reading([Output(0, weight=readout)])


def ones(graph, inputs=1, trials=1):
    return present(graph, np.ones((inputs, 1, 1, 4, 4), np.int8), STEPS, trials=trials)


def test_costs_worked_by_hand(graph):
    activity = measure(ActivityMeter(graph, trials=2), ones(graph, trials=2))
    found = costs(graph, STEPS, activity)
    assert found == Costs(
        trials=2,
        spikes=6 * 16,
        input_macs=6 * 16,
        synaptic_events=6 * 4 * 2,
        pooling_events=6 * 16,
        neuron_updates=6 * (32 + 8 + 3),
    )
    assert found.microjoules == pytest.approx((240 * 23.6 + 258 * 81) / 1e6)


def test_counted_inputs_give_the_trials_really_used(graph):
    meter = ActivityMeter(graph, trials=4)
    meter.count_inputs(3)
    meter.count_inputs(1)
    measure(meter, ones(graph, inputs=4))
    activity = measure(meter, ones(graph, inputs=2))  # half of them get a second trial
    assert activity.trials == 1.5
    assert costs(graph, STEPS, activity).spikes == 1.5 * STEPS * 16


@pytest.mark.parametrize(
    ("output", "events", "neurons"),
    [
        (Output(0, grid=(1, 1)), 4, 2),
        (Output(0, "spikes", grid=(2, 1)), 16, 4),
        (Output(0), 0, 0),
        (Output(0, "potential", grid=(1, 1)), 0, 0),
    ],
)
def test_an_unweighted_output_costs_only_if_it_sums_spikes_on_a_grid(
    graph, output, events, neurons
):
    both = graph.reading([*graph.outputs, output])
    meter = ActivityMeter(both)
    found = costs(both, STEPS, measure(meter, ones(both)))
    assert found.synaptic_events == STEPS * (8 + events)
    assert found.neuron_updates == STEPS * (43 + neurons)
    assert meter.outputs[-1].grid == (1, 1)  # the meter still needs no whole map


def test_each_current_into_a_maximum_is_a_pooling_event():
    signal = Graded((1, 4, 4))
    synapses = Synapses(np.ones((2, 1, 1, 1), np.int8), pooling=Pooling("max", (2, 2), (2, 2)))
    layer = Layer((Connection(INPUT, signal, synapses),), Neurons(np.zeros((2, 2, 2), np.int16)))
    graph = Graph(signal, (layer,))
    found = costs(graph, STEPS, measure(ActivityMeter(graph), ones(graph)))
    assert found.pooling_events == found.input_macs == STEPS * 32


@pytest.mark.parametrize("seed", range(24))
def test_events_equal_a_count_of_each_delivery(seed):
    graph = random_graph(seed)
    stimulus = random_stimulus(graph, seed)
    weighted = [
        replace(output, over="sum", starts=(0,))
        for output in graph.outputs
        if output.weight is not None
    ]
    activity = measure(ActivityMeter(graph.reading(weighted)), stimulus)
    *layers, readout = costs_by_layer(graph.reading(weighted), stimulus.steps, activity)

    depth = len(graph.layers)
    results = Reference().read(graph, stimulus)
    spikes = results[:depth]
    sent = [*results[depth : 2 * depth], stimulus.by_step() != 0]
    for index, layer in enumerate(graph.layers):
        delivered = {"input_macs": 0, "synaptic_events": 0}
        for connection in layer.connections:
            synapses = connection.synapses
            counting = replace(synapses, weight=synapses.weight != 0, shift=0, pooling=None)
            signal = spikes[index] if connection.source == index else sent[connection.source]
            graded = connection.source == INPUT and isinstance(graph.input, Graded)
            kind = "input_macs" if graded else "synaptic_events"
            delivered[kind] += convolve(counting, signal).sum() / len(signal)
        assert {kind: getattr(layers[index], kind) for kind in delivered} == pytest.approx(
            delivered
        )
    counting = [replace(output, weight=np.int8(output.weight != 0)) for output in weighted]
    read = sum(result.sum() for result in Reference().read(graph.reading(counting), stimulus))
    assert readout.synaptic_events == pytest.approx(read / len(stimulus.keys))


@pytest.mark.parametrize("low", [-128, -20, 0])
def test_the_readout_has_a_neuron_for_each_of_lavas_partial_sums(low):
    layer = block_layer(
        np.ones((40, 1, 1, 1), np.int8), np.zeros((40, 22, 14), np.int16), 1, graded=True
    )
    weight = np.random.default_rng(0).integers(low, low + 128, (3, 40, 4, 3), np.int8)
    output = Output(0, weight=weight)
    parts = assign_parts(output.spread(layer.output_shape).reshape(3, -1)).max() + 1
    assert output_neurons(Graph.chain([layer]), output) == 3 * parts > 3


def test_another_graphs_activity_is_refused(graph):
    activity = measure(ActivityMeter(graph), ones(graph))
    for other in (random_graph(0, widths=[2]), random_graph(0, widths=[2, 2])):
        with pytest.raises(UserError, match="The activity"):
            costs(other, STEPS, activity)
