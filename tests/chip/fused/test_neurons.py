"""Windows of one step fire in 16 bits where that is exact, and else in 32."""

import numpy as np
import pytest

from graphs import assert_same_results, random_stimulus
from sffl_chip.fused import Fused
from sffl_chip.fused.neuron_arrays import suits_one_step
from sffl_chip.graph import Graph, Noise, Reference, block_layer


@pytest.mark.parametrize(
    ("threshold", "phase", "in_16_bits"),
    [(0, 28_670, True), (28_670, 28_670, True), (28_670, 1, True), (0, 40_000, False)],
)
def test_one_step_is_exact_at_the_ends_of_16_bits(threshold, phase, in_16_bits):
    rng = np.random.default_rng(0)
    weight = rng.integers(-128, 128, (40, 3, 3, 3), np.int8)
    weight[:4] = 127
    weight[4:8] = -128  # sums of ±100,000
    bias = rng.choice(np.int16([-4096, 0, 4095]), (40, 12, 12))
    layer = block_layer(weight, bias, threshold, noise=Noise(phase=phase), graded=True)
    assert suits_one_step(layer) == in_16_bits
    graph = Graph.chain([layer])
    graph = graph.reading(graph.of_each_layer("spikes"))
    stimulus = random_stimulus(graph, 0, inputs=8, steps=1, frames=1)
    expected = Reference().read(graph, stimulus)
    assert expected[0].any() and not expected[0].all()
    assert_same_results(Fused().read(graph, stimulus), expected)
