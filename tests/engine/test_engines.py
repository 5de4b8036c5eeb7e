import numpy as np
import pytest
import torch

from circuits import random_circuit, random_images, reference_trace
from sffl_snn.engine import make_engine


def assert_same(actual, expected):
    for name in ("spikes", "outputs"):
        for ours, theirs in zip(getattr(actual, name), getattr(expected, name), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(actual.sums, expected.sums)


@pytest.mark.parametrize("name", ["fused", "snntorch"])
@pytest.mark.parametrize("seed", range(40))
def test_engines_match_the_definition_on_random_circuits(name, seed):
    circuit = random_circuit(seed)
    images = random_images(circuit, 3, seed)
    trace = make_engine(name).trace(circuit, images, seed=seed, trials=2)
    assert_same(trace, reference_trace(circuit, images, seed=seed, trials=2))


@pytest.mark.parametrize("name", ["fused", "snntorch"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("widths", [[33, 130, 64], [128, 250, 96]])
def test_wide_layers_match_the_definition(name, seed, widths):
    circuit = random_circuit(seed, widths=widths, size=(7, 6))
    images = random_images(circuit, 2, seed)
    trace = make_engine(name).trace(circuit, images, seed=1, trials=1)
    assert_same(trace, reference_trace(circuit, images, seed=1))
