"""The kernel for sparse convolutions gives the reference's spikes."""

from dataclasses import replace

import numpy as np
import pytest

from graphs import assert_same_results, random_stimulus
from sffl_chip.fused import Fused
from sffl_chip.fused.sparse import is_sparse
from sffl_chip.graph import (
    Connection,
    Graded,
    Graph,
    Layer,
    Neurons,
    Noise,
    Pooling,
    Reference,
    State,
    Synapses,
)


def sparse_chain(seed):
    rng = np.random.default_rng(seed)
    graph = Graph(Graded((int(rng.integers(2, 4)), *rng.integers(9, 40, 2).tolist())), ())
    for index, out in enumerate(rng.choice([6, 18, 32, 70], 2).tolist()):
        signal = graph.signal(index - 1)
        inputs, channels = signal.shape[0], None
        if index and rng.random() < 0.5:
            inputs = 5
            rows = [np.sort(rng.permutation(signal.shape[0])[:inputs]) for _ in range(2)]
            channels = np.array(rows, np.int32)
        size = (1, 3) if min(signal.shape[1:]) < 3 else (3, int(rng.choice([2, 3])))
        weight = np.zeros((out, inputs * size[0] * size[1]), np.int8)
        for kernel in weight:
            kept = rng.permutation(len(kernel))[: rng.integers(min(len(kernel) // 3, 8) + 1)]
            kernel[kept] = rng.integers(-100, 128, len(kept))
        stride, padding = rng.integers(1, 3, 2).tolist(), rng.integers(0, 2, 2).tolist()
        weight = weight.reshape(out, inputs, *size)
        synapses = Synapses(weight, tuple(stride), tuple(padding), channels=channels)
        threshold = 100 * signal.limit
        bias = rng.integers(-50, 50, synapses.output_shape(signal.shape), np.int16)
        neurons = Neurons(bias, threshold, int(rng.choice([0, 500])))
        pooling = Pooling("or", (2, 2), (2, 2), (1, 1)) if rng.random() < 0.5 else None
        connection = Connection(index - 1, signal, synapses, int(rng.choice([0, 0, 1])))
        layer = Layer((connection,), neurons, pooling, Noise(phase=threshold))
        graph = replace(graph, layers=(*graph.layers, layer))
    return graph.reading(graph.of_each_layer("spikes", "each"))


@pytest.mark.parametrize("seed", range(40))
def test_sparse_layers_fire_as_the_reference_does(seed):
    graph = sparse_chain(seed)
    assert all(is_sparse(layer.connection) for layer in graph.layers)
    stimulus = random_stimulus(graph, seed, inputs=1 + seed % 4)
    expected = Reference().read(graph, stimulus)
    assert all(spikes.any() and not spikes.all() for spikes in expected)
    assert_same_results(Fused().read(graph, stimulus), expected)
    assert_same_results(Fused().run(graph, stimulus, State())[1], expected)
