"""The kernel for sparse convolutions gives the reference's spikes."""

import pytest

from graphs import assert_same_results, random_stimulus, sparse_chain
from sffl_chip.fused import Fused
from sffl_chip.fused.sparse import is_sparse
from sffl_chip.graph import (
    Reference,
    State,
)


@pytest.mark.parametrize("seed", range(40))
def test_sparse_layers_fire_as_the_reference_does(seed):
    graph = sparse_chain(seed)
    assert all(is_sparse(layer.connection) for layer in graph.layers)
    stimulus = random_stimulus(graph, seed, inputs=1 + seed % 4)
    expected = Reference().read(graph, stimulus)
    assert all(spikes.any() and not spikes.all() for spikes in expected)
    assert_same_results(Fused().read(graph, stimulus), expected)
    assert_same_results(Fused().run(graph, stimulus, State())[1], expected)
