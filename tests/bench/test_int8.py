"""The int8 runtimes compute the network that they are raced on."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from circuits import changed
from graphs import random_stimulus, sparse_chain
from sffl_chip.errors import UserError
from sffl_chip.graph import Output, Reference
from sffl_snn.bench import int8
from sffl_snn.bench.inference import OPENVINO, RUNTIMES, Setting, measure_inference

each_runtime = pytest.mark.parametrize("name", RUNTIMES)


def halved(graph):
    """Without VNNI, the runtimes saturate a sum of two products unless the weights have 7 bits."""
    layers = (
        changed(layer, weight=layer.weight // 2, threshold=layer.threshold // 2)
        for layer in graph.layers
    )
    outputs = (replace(output, weight=output.weight // 2) for output in graph.outputs)
    return replace(graph, layers=tuple(layers), outputs=tuple(outputs))


def with_readout(graph, rng):
    """One output has even cells if its layer's size allows, and the other has 2 × 2."""
    outputs = []
    for index, layer in enumerate(graph.layers):
        channels, *sides = layer.output_shape
        grid = [side // 2 if side % 2 == 0 else side for side in sides] if index else (2, 2)
        outputs.append(Output(index, weight=rng.integers(-127, 128, (3, channels, *grid), np.int8)))
    return graph.reading(outputs)


@each_runtime
@pytest.mark.parametrize("grouping", int8.GROUPINGS)
def test_a_runtime_gives_the_definitions_sums(name, grouping):
    graphs = [sparse_chain(seed, delays=False) for seed in range(5)]
    assert any(graph.layers[1].connection.synapses.channels is not None for graph in graphs)
    for seed, graph in enumerate(graphs):
        graph = int8.simplified(halved(with_readout(graph, np.random.default_rng(seed))), steps=1)
        stimulus = random_stimulus(graph, seed, inputs=3, trials=1, steps=1, frames=1)
        expected = Reference().read(graph, stimulus)
        assert all(sums.any() for sums in expected)
        run = RUNTIMES[name](int8.onnx_model(graph, 3, grouping), 1)
        found = run(int8.as_bytes(stimulus.frames))
        np.testing.assert_array_equal(np.rint(found), sum(expected)[:, 0])


@each_runtime
def test_a_runtime_is_timed_only_if_its_sums_are_ours(name, tiny_workload, monkeypatch):
    circuit = tiny_workload.circuit.with_steps(1)
    workload = replace(tiny_workload, circuit=replace(circuit, graph=halved(circuit.graph)))
    assert measure_inference(workload, name, Setting(2))["sums_compared"] == 20
    monkeypatch.setattr(int8, "as_bytes", lambda frames: frames[:, 0].view(np.uint8))
    assert "sums differ" in measure_inference(workload, name, Setting(2))["failure"]
    if name == OPENVINO:  # and neither has reported its use
        assert sys.modules["openvino_telemetry"] is None
    else:
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_longer_window_is_refused(tiny_workload):
    with pytest.raises(UserError, match="one step"):
        int8.simplified(tiny_workload.circuit.graph, steps=4)
