"""The kernel for sparse convolutions gives the reference's spikes."""

import numpy as np
import pytest

from graphs import (
    assert_same_results,
    random_stimulus,
    sparse_chain,
    with_any_neurons,
)
from sffl_chip.fused import Fused, sparse
from sffl_chip.graph import Reference, State, block_layer, check_graph


@pytest.fixture
def wherever_possible(monkeypatch):
    """Also where it is not the fastest kernel."""
    monkeypatch.setattr(sparse, "_EMPTIEST_TILES", 0)
    monkeypatch.setattr(sparse, "_DENSEST_ON_SPIKES", np.inf)
    monkeypatch.setattr(sparse, "_DENSEST_ON_VALUES", np.inf)


@pytest.mark.usefixtures("wherever_possible")
@pytest.mark.parametrize("seed", range(40))
def test_sparse_layers_fire_as_the_reference_does(seed):
    graph = sparse_chain(seed)
    assert all(sparse.is_sparse(layer.connection) for layer in graph.layers)
    stimulus = random_stimulus(graph, seed, inputs=1 + seed % 4)
    expected = Reference().read(graph, stimulus)
    assert all(spikes.any() and not spikes.all() for spikes in expected)
    assert_same_results(Fused().read(graph, stimulus), expected)
    assert_same_results(Fused().run(graph, stimulus, State())[1], expected)
    one_step = random_stimulus(graph, seed, steps=1, frames=1)
    assert_same_results(Fused().read(graph, one_step), Reference().read(graph, one_step))


@pytest.mark.usefixtures("wherever_possible")
@pytest.mark.parametrize("seed", range(12))
def test_it_runs_any_neuron_and_gives_their_potentials(seed):
    graph = with_any_neurons(sparse_chain(seed), seed)
    check_graph(graph, 9)
    stimulus = random_stimulus(graph, seed, inputs=1)
    assert_same_results(Fused().read(graph, stimulus), Reference().read(graph, stimulus))


@pytest.mark.parametrize(
    ("synapses", "side", "chosen"), [(6, 16, True), (6, 7, True), (100, 16, False), (6, 4, False)]
)
def test_it_is_chosen_for_few_synapses_on_a_map_that_fills_its_tiles(synapses, side, chosen):
    weight = np.tile(np.arange(144) < synapses, (8, 1)).reshape(8, 16, 3, 3).astype(np.int8)
    layer = block_layer(weight, np.zeros((8, side, side), np.int16), 1, graded=True)
    assert sparse.is_sparse(layer.connection) == chosen
