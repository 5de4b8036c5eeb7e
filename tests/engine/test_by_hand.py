"""Tiny graphs whose traces were worked out on paper. Potentials are in 64ths of a unit."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_chip.graph import (
    INPUT,
    Connection,
    Graded,
    Graph,
    Layer,
    Neurons,
    Output,
    Spikes,
    Synapses,
    check_graph,
    features,
    present,
)
from sffl_snn.engine import make_executor

HOST = Graded((1, 1, 1), 100)


@pytest.fixture(params=["numpy", "fused", "snntorch"])
def executor(request):
    return make_executor(request.param)


def wire(source, weight, delay=0, shift=0):
    synapses = Synapses(np.full((1, 1, 1, 1), weight, np.int8), shift=shift)
    return Connection(source, HOST if source == INPUT else Spikes((1, 1, 1)), synapses, delay)


def neuron(*connections, threshold=10, bias=0, **constants):
    return Layer(connections, Neurons(np.full((1, 1, 1), bias, np.int16), threshold, **constants))


def traces(executor, layers, inputs, quantity="spikes"):
    graph = Graph(HOST, tuple(layers))
    graph = graph.reading(graph.of_each_layer(quantity, "each"))
    check_graph(graph)
    stimulus = present(graph, np.int8(inputs).reshape(1, -1, 1, 1, 1), len(inputs))
    return [each.ravel().astype(int).tolist() for each in executor.read(graph, stimulus)]


def test_copies_of_rising_rank_fire_several_times_in_a_step(executor):
    """The potential is 25, then 5 + 50, then 25 since only three thresholds are taken, then 5."""
    ranks = np.int16([1, 2, 3]).reshape(3, 1, 1)
    copies = Neurons(np.zeros_like(ranks), 10, reset="subtract", ranks=ranks)
    layer = Layer((Connection(INPUT, HOST, Synapses(np.ones((3, 1, 1, 1), np.int8))),), copies)
    (spikes,) = traces(executor, [layer], [25, 50, 0, 0])
    assert spikes == [1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0]


def test_a_spike_goes_round_a_cycle(executor):
    first, second = neuron(wire(INPUT, 11), wire(1, 11, delay=2)), neuron(wire(0, 11, delay=1))
    assert traces(executor, [first, second], [1, 0, 0, 0, 0, 0, 0]) == [
        [1, 0, 0, 1, 0, 0, 1],
        [0, 1, 0, 0, 1, 0, 0],
    ]


def test_a_neuron_inhibits_itself(executor):
    # 6, 12 fires; 6 − 9 = −3, 3, 9, 15 fires
    layer = neuron(wire(INPUT, 6), wire(0, -9, delay=1))
    assert traces(executor, [layer], [1] * 6, "potential") == [[384, 768, -192, 192, 576, 960]]


def test_a_skip_meets_the_longer_branch_in_the_same_step(executor):
    both = neuron(wire(0, 6), wire(INPUT, 5, shift=1), leak=4096)  # 6 + ⌊5 · input / 2⌋
    layers = [neuron(wire(INPUT, 4), leak=4096), both]
    assert traces(executor, layers, [3, 2, 5, -1]) == [[1, 0, 1, 0], [1, 0, 1, 0]]
    assert traces(executor, layers, [3, 2, 5, -1], "potential")[1] == [832, 320, 1152, -192]


def test_a_synaptic_current_decays_into_an_integrator(executor):
    # u = 512, 256, 128, 64, and v is their running sum
    layer = neuron(wire(INPUT, 8), threshold=None, current_leak=2048)
    assert traces(executor, [layer], [1, 0, 0, 0], "potential") == [[512, 768, 896, 960]]
    assert traces(executor, [layer], [100] * 4) == [[0] * 4]


def test_only_the_currents_bias_is_filtered(executor):
    plain = neuron(wire(INPUT, 0), threshold=None, bias=4, leak=4096, current_leak=2048)
    filtered = neuron(
        wire(INPUT, 0), threshold=None, leak=4096, current_leak=2048, current_bias=np.int16([[[4]]])
    )
    assert traces(executor, [plain, filtered], [0] * 3, "potential") == [[256] * 3, [256, 384, 448]]


@pytest.mark.parametrize(
    ("reset", "potentials"),
    [
        ("zero", [32, 4, 6, 3]),
        ("zero_delayed", [32, 0, 4, 2]),
        ("subtract", [32, 15, 6.5, 3.25]),
        ("subtract_delayed", [32, 10, 9, 4.5]),
        ("subtract_ahead", [32, 5, 1.5, -4.25]),
        ("none", [32, 20, 14, 7]),
    ],
)
def test_each_reset(executor, reset, potentials):
    layer = neuron(wire(INPUT, 1), leak=2048, reset=reset)
    (found,) = traces(executor, [layer], [32, 4, 4, 0], "potential")
    assert found == [64 * each for each in potentials]


def test_a_current_that_may_overflow_wraps_as_lavas_does(executor):
    layer = neuron(wire(INPUT, 125, shift=-3), threshold=None, leak=4096, current_leak=2048)
    with pytest.raises(UserError, match="worst-case current with noise is 200000"):
        traces(executor, [layer], [100, 100])
    layer = replace(layer, neurons=replace(layer.neurons, wraps=True))
    assert traces(executor, [layer], [100, 100], "potential") == [[6_400_000, 9_600_000 - 2**24]]


def test_a_cycle_without_a_delay_is_refused():
    with pytest.raises(UserError, match="Layer 1 takes layer 2's output without a delay"):
        check_graph(Graph(HOST, (neuron(wire(INPUT, 1), wire(1, 1)), neuron(wire(0, 1)))))


def test_a_field_that_an_executor_does_not_compute_is_refused_by_name(executor):
    @dataclass(frozen=True, eq=False)
    class Neurons(globals()["Neurons"]):
        refractory: int = 0

    def run(steps):
        layer = Layer((wire(INPUT, 1),), Neurons(np.int16([[[0]]]), 1, refractory=steps))
        graph = Graph(HOST, (layer,), (Output(0),))
        return executor.read(graph, present(graph, np.full((1, 1, 1, 1, 1), 2, np.int8), 3))

    assert run(0)[0].item() == 3
    with pytest.raises(UserError, match=f"Layer 1 has neurons.refractory, which {executor.name}"):
        run(2)


def test_an_output_that_an_executor_does_not_compute_is_refused_by_name(executor):
    @dataclass(frozen=True, eq=False)
    class Output(globals()["Output"]):
        squared: bool = False

    def read(output):
        graph = Graph(HOST, (neuron(wire(INPUT, 1), threshold=1),), (output,))
        return executor.read(graph, present(graph, np.full((1, 1, 1, 1, 1), 2, np.int8), 3))

    assert read(Output(0))[0].item() == 3
    with pytest.raises(UserError, match=f"Layer 1 has output.squared, which {executor.name}"):
        read(Output(0, squared=True))
    with pytest.raises(UserError, match=r"Layer 1 has output\.over=median"):
        read(Output(0, over="median"))


def test_naming_a_new_feature_does_not_make_an_executor_claim_it(executor, monkeypatch):
    monkeypatch.setitem(features._IN_WORDS, "neurons.reset=halve", "reset to a half")
    graph = Graph(HOST, (neuron(wire(INPUT, 1), reset="halve"),))
    with pytest.raises(UserError, match="Layer 1 has reset to a half"):
        executor.check(graph)
