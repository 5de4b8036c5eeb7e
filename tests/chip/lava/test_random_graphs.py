"""Graphs in Lava: traces worked by hand, and random ones against the NumPy reference."""

import os
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from graphs import assert_same_results, random_graph, random_stimulus
from sffl_chip.errors import UserError
from sffl_chip.graph import (
    INPUT,
    Connection,
    Graded,
    Graph,
    Layer,
    Neurons,
    Noise,
    Output,
    Pooling,
    Reference,
    Spikes,
    State,
    Stimulus,
    Synapses,
)
from sffl_chip.graph.features import FORMAT_3, features
from sffl_chip.lava import Lava, check_stock, executor
from sffl_chip.lava.stock_limits import STOCK_FEATURES

FAST_SEEDS = range(24)
STOCK_SEEDS = (0, 12, 18, 23, 29, 78)
TAKEN = Graded((1, 1, 1), 127)


def neuron(weights, threshold, bias=0, **settings):
    """A layer of one. `weights` maps (source, delay) to a weight."""
    connections = tuple(
        Connection(
            source,
            TAKEN if source == INPUT else Spikes((1, 1, 1)),
            Synapses(np.full((1, 1, 1, 1), weight, np.int8)),
            delay,
        )
        for (source, delay), weight in weights.items()
    )
    return Layer(connections, Neurons(np.full((1, 1, 1), bias, np.int16), threshold, **settings))


def assert_trace(lava, layers, inputs, spikes, potentials):
    """Of each layer, with potentials in units of current. No window may touch the next."""
    graph = Graph(TAKEN, tuple(layers))
    graph = graph.reading(graph.of_each_layer("spikes", "each"))
    graph = graph.reading([*graph.outputs, *graph.of_each_layer("potential", "each")])
    frames = np.int8([inputs] * 2).reshape(2, -1, 1, 1, 1)
    for _ in range(2):
        results = lava.read(graph, Stimulus(frames, np.zeros(2, np.uint32), len(inputs)))
        found = np.reshape(results, (2, len(layers), 2, -1)).swapaxes(1, 2)
        assert found[0].tolist() == [spikes] * 2
        assert (found[1] / 64).tolist() == [potentials] * 2


def test_a_synaptic_current_worked_by_hand(lava):
    # Half of the current stays: 8, 4, 2, 1, 8.5, 4.25.
    layer = neuron({(INPUT, 0): 8}, 13, current_leak=2048)
    assert_trace(
        lava, [layer], [1, 0, 0, 0, 1, 0], [[0, 0, 1, 0, 0, 1]], [[8, 12, 14, 1, 9.5, 13.75]]
    )


def test_a_skip_worked_by_hand(lava):
    """The input reaches an integrator directly, and through two layers in the same step."""
    first, second = neuron({(INPUT, 0): 1}, 4), neuron({(0, 0): 3}, 5)
    third = neuron({(1, 0): 100, (INPUT, 0): -1, (0, 2): 20}, None)
    spikes = [[1, 0, 1, 0, 1], [0, 0, 1, 0, 0], [0] * 5]
    potentials = [[5, 2, 5, 0, 7], [3, 3, 6, 0, 3], [-5, -7, 110, 110, 123]]
    assert_trace(lava, [first, second, third], [5, 2, 3, 0, 7], spikes, potentials)


def test_a_cycle_worked_by_hand(lava):
    """A spike comes back after two steps. The last step's must not reach the next window."""
    first = neuron({(INPUT, 0): 1, (1, 2): 6}, 5)
    second = neuron({(0, 0): 10, (1, 1): -4}, 5, bias=-1)
    spikes = [[0, 1, 0, 1, 0, 1], [0, 1, 0, 0, 0, 1]]
    potentials = [[3, 6, 0, 6, 0, 9], [-1, 8, -5, 4, 3, 12]]
    assert_trace(lava, [first, second], [3, 3, 0, 0, 0, 9], spikes, potentials)


def test_a_delay_longer_than_one_of_lavas_lines(lava):
    layer = neuron({(INPUT, 66): 1}, None)
    assert_trace(lava, [layer], [9, 5] + [1] * 66, [[0] * 68], [[0] * 66 + [9, 14]])


def assert_agrees(lava, graph, stimulus):
    assert_same_results(lava.read(graph, stimulus), Reference().read(graph, stimulus))


@pytest.mark.parametrize("seed", FAST_SEEDS)
def test_our_processes_give_the_reference_values(fast, seed):
    graph = random_graph(seed)
    assert_agrees(fast, graph, random_stimulus(graph, seed))
    assert_agrees(fast, graph, random_stimulus(graph, seed + 1, inputs=3, trials=1, steps=4))


@pytest.mark.parametrize("seed", STOCK_SEEDS)
def test_lavas_own_processes_give_the_reference_values(stock, seed):
    graph = random_graph(seed, stock=True)
    assert_agrees(stock, graph, random_stimulus(graph, seed, trials=1))


@pytest.mark.parametrize(
    ("is_stock", "seeds", "all_of_them"),
    [(False, FAST_SEEDS, FORMAT_3), (True, STOCK_SEEDS, STOCK_FEATURES)],
)
def test_those_graphs_have_every_feature(is_stock, seeds, all_of_them):
    graphs = [random_graph(seed, stock=is_stock) for seed in seeds]
    used = {name for g in graphs for index in range(len(g.layers)) for name in features(g, index)}
    assert used == all_of_them - {"neurons.wraps"}  # which test_traps.py has


def test_the_fused_kernels_give_the_reference_values_in_lava(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from sffl_chip.lava import steppers\nsteppers._WORTH_NUMBA = 0\ndel steppers.advance\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    with closing(Lava()) as lava:
        for seed in FAST_SEEDS:
            graph = random_graph(seed)
            assert_agrees(lava, graph, random_stimulus(graph, seed))
            assert_agrees(lava, graph, random_stimulus(graph, seed + 1))


def test_rounds_and_copies_with_spare_lanes(fast, monkeypatch):
    monkeypatch.setattr(executor, "_MOST_LANES", 2)
    monkeypatch.setattr(executor, "_NEURONS_WORTH_A_COPY", 1)
    monkeypatch.setattr(executor, "_MOST_COPIES", 3)
    graph = random_graph(1)
    assert_agrees(fast, graph, random_stimulus(graph, 1, inputs=17, trials=1))


def test_windows_shorter_than_the_lag(stock):
    graph = random_graph(2, stock=True)
    assert_agrees(stock, graph, random_stimulus(graph, 0, steps=1))


def test_calls_go_on_from_a_state_whatever_runs_between_them(fast):
    graph, other = random_graph(1), random_graph(3)
    stimulus = random_stimulus(graph, 2)
    ours = theirs = State()
    for frames in np.split(stimulus.by_step(), [1, 5], axis=1):
        chunk = Stimulus(frames, stimulus.keys, frames.shape[1])
        ours, found = fast.run(graph, chunk, ours)
        theirs, expected = Reference().run(graph, chunk, theirs)
        assert_same_results(found, expected)
        assert_agrees(fast, graph, stimulus)
    with pytest.raises(UserError, match="belongs to another graph"):
        fast.run(other, random_stimulus(other, 0), ours)
    fast.close()
    with pytest.raises(UserError, match="state is void"):
        fast.run(graph, stimulus, ours)


def test_one_interpreter_serves_all_calls_and_keeps_nothing_of_earlier_graphs():
    graph, own = random_graph(3), psutil.Process()
    stimulus, others, lava = random_stimulus(graph, 0), set(own.children()), Lava()

    def after_a_call(graph):
        lava.read(graph, stimulus)
        [child] = set(own.children()) - others
        return child, child.num_fds(), set(child.children())

    first = after_a_call(graph)
    assert after_a_call(graph.reading(map(replace, graph.outputs))) == first
    after_a_call(graph.reading([Output(0)]))
    child, descriptors, workers = after_a_call(graph)
    assert (child, descriptors, len(workers)) == (*first[:2], len(first[2]))
    lava = None
    assert not any(each.is_running() for each in (child, *workers, *first[2]))


def test_stock_refuses_by_name_what_it_cannot_express(stock):
    plain = neuron({(INPUT, 0): 1}, 4)
    pooled = replace(neuron({(0, 0): 1}, 4), pooling=Pooling("or", (1, 1), (1, 1)))
    wide = Synapses(np.full((1, 600, 1, 1), 127, np.int8), shift=7)
    convolution = replace(plain, connections=(Connection(INPUT, Graded((600, 2, 1), 127), wide),))
    for message, layers in {
        "Layer 2 has reset by subtraction": [plain, neuron({(0, 0): 1}, 4, reset="subtract")],
        "Layer 1 has threshold jitter": [replace(plain, noise=Noise(threshold=1))],
        "Layer 1 is in a cycle whose delays": [neuron({(INPUT, 0): 1, (1, 2): 1}, 4), pooled],
        "Layer 1 has a convolution whose sums can pass": [convolution],
    }.items():
        with pytest.raises(UserError, match=f"{message}.* Try this.$"):
            check_stock(Graph(TAKEN, tuple(layers)), "Try this.")
    check_stock(Graph(TAKEN, (neuron({(INPUT, 0): 1, (1, 3): 1}, 4), pooled)))
    graph = Graph(TAKEN, (plain,))
    with pytest.raises(UserError, match="cannot stream"):
        stock.run(graph, random_stimulus(graph, 0), State())
