"""The GPU engine. Without a GPU, its kernels run in Triton's interpreter."""

import gc
import importlib
import sys
import weakref
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from circuits import (
    assert_same_trace,
    random_circuit,
    random_event_circuit,
    random_images,
    random_parts,
    random_recordings,
    reference_trace,
)
from graphs import assert_same_results, random_stimulus, sparse_chain
from sffl_chip.circuit import execute
from sffl_chip.errors import UserError
from sffl_chip.graph import Output, Reference, State
from sffl_snn.engine import make_engine, modules

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


@pytest.fixture
def cuda():
    return importlib.import_module("sffl_snn.engine.cuda.engine")


@pytest.fixture
def engine(cuda):
    return cuda.CudaEngine("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def kernels(engine, monkeypatch):
    """The engine, without the torch modules that it could fall back on."""
    monkeypatch.delattr(modules, "GraphModule")
    return engine


CIRCUITS = {
    **{f"blocks {seed}": lambda seed=seed: random_circuit(seed) for seed in range(4)},
    **{f"parts {seed}": lambda seed=seed: random_parts(seed) for seed in range(8)},
    **{f"events {seed}": lambda seed=seed: random_event_circuit(seed) for seed in (3, 4)},
    "wide": lambda: random_circuit(2, widths=[32, 136], size=(5, 4)),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_the_kernels_match_the_definition(kernels, name):
    circuit = CIRCUITS[name]()
    inputs = (random_recordings if name.startswith("events") else random_images)(circuit, 2)
    trace = execute(circuit, inputs, seed=5, trials=2, record=True, executor=kernels)
    assert_same_trace(trace, reference_trace(circuit, inputs, seed=5, trials=2))


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_the_kernels_run_sparse_strided_windows_of_one_step(kernels, seed):
    graph = sparse_chain(seed, delays=False)
    assert any(max(layer.connection.synapses.stride) > 1 for layer in graph.layers)
    stimulus = random_stimulus(graph, seed, inputs=1, steps=1, frames=1)
    expected = Reference().read(graph, stimulus)
    assert all(spikes.any() for spikes in expected)
    assert_same_results(kernels.read(graph, stimulus), expected)


def test_what_the_kernels_lack_goes_to_torch_with_one_warning(engine, caplog):
    graph = random_circuit(0).graph.reading([Output(0, "potential", "each")])
    stimulus = random_stimulus(graph, 0)
    expected = Reference().read(graph, stimulus)
    for _ in range(2):
        assert_same_results(engine.read(graph, stimulus), expected)
        assert_same_results(engine.run(graph, stimulus, State())[1], expected)
    potentials, stream = caplog.messages
    assert "potential" in potentials and "a stream" in stream


def test_a_layers_device_arrays_go_with_the_layer(kernels):
    """Training makes a new layer at every update."""
    graph = random_circuit(0, widths=[3], size=(4, 4)).graph
    kernels.read(graph, random_stimulus(graph, 0, steps=1, frames=1))
    weight = weakref.ref(kernels._loaded[graph.layers[0]].weight)
    del graph
    gc.collect()
    assert weight() is None


def test_kernels_are_launched_on_the_engines_own_gpu(cuda, monkeypatch):
    current = [0]

    @contextmanager
    def select(device):
        current.append(device)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(cuda.CudaEngine, "_run_kernels", lambda *_: {"on": current[-1]})
    graph = replace(random_circuit(0).graph, outputs=())
    _, signals = cuda.CudaEngine("cuda:1")._signals(graph, random_stimulus(graph, 0), None)
    assert signals == {"on": 1} and current == [0]


def test_plain_cuda_is_the_gpu_that_was_current(cuda, monkeypatch):
    """torch 2.4 needs the index to tell a GPU's free memory."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert cuda.CudaEngine("cuda").device == torch.device("cuda:3")


@pytest.mark.parametrize(
    ("capability", "message"), [((7, 5), "cuda has 7.5. Use --engine"), ((8, 0), "needs Triton")]
)
def test_a_gpu_that_cannot_run_the_fused_engine_is_named(monkeypatch, capability, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(UserError, match=message):
        make_engine("fused", "cuda")
