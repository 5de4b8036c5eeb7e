import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import sffl_snn
from circuits import (
    assert_same_trace,
    random_circuit,
    random_event_circuit,
    random_images,
    random_parts,
    random_recordings,
    reference_trace,
)
from graphs import assert_same_results, random_graph, random_stimulus, sparse_chain
from sffl_chip.circuit import block_layer, execute
from sffl_chip.errors import UserError
from sffl_chip.graph import Graph, Output, Reference, State, Stimulus
from sffl_snn.engine import make_engine


@pytest.fixture(
    params=[
        (name, device)
        for name in ("fused", "snntorch")
        for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]
    ],
    ids="-".join,
)
def engine(request):
    return make_engine(*request.param)


def check(engine, circuit, images=2, trials=1):
    pixels = (random_recordings if circuit.encoder.format.kind == "events" else random_images)(
        circuit, images
    )
    trace = execute(circuit, pixels, seed=5, trials=trials, record=True, executor=engine)
    assert_same_trace(trace, reference_trace(circuit, pixels, seed=5, trials=trials))
    return trace


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_engines_match_the_definition_on_random_graphs(engine, first):
    for seed in range(first, first + 50):
        graph = random_graph(seed)
        stimulus = random_stimulus(graph, seed)
        assert_same_results(engine.read(graph, stimulus), Reference().read(graph, stimulus))


@pytest.mark.parametrize("seed", range(8))
def test_wide_graphs_match_the_definition(engine, seed):
    graph = random_graph(seed, widths=[40, 256, 96])
    stimulus = random_stimulus(graph, seed, inputs=1)
    assert_same_results(engine.read(graph, stimulus), Reference().read(graph, stimulus))


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_sparse_strided_windows_of_one_step_match_the_definition(engine, seed):
    graph = sparse_chain(seed)
    stimulus = random_stimulus(graph, seed, steps=1, frames=1)
    assert_same_results(engine.read(graph, stimulus), Reference().read(graph, stimulus))


def in_chunks(executor, graph, stimulus, cuts):
    state, parts = State(), []
    for frames in np.split(stimulus.by_step(), cuts, axis=1):
        state, results = executor.run(
            graph, Stimulus(frames, stimulus.keys, frames.shape[1]), state
        )
        parts.append(results)
    assert state.step == stimulus.steps
    return parts


def test_calls_that_go_on_from_a_state_equal_one_window(engine):
    for seed in range(60):
        graph, cuts = random_graph(seed), [1, 2 + seed % 5, 7]
        stimulus, watched = random_stimulus(graph, seed), 3 * len(graph.layers)
        parts = in_chunks(engine, graph, stimulus, cuts)
        for found, expected in zip(
            parts, in_chunks(Reference(), graph, stimulus, cuts), strict=True
        ):
            assert_same_results(found, expected)
        joined = [
            np.concatenate(each, 1) for each in zip(*(p[:watched] for p in parts), strict=True)
        ]
        assert_same_results(joined, Reference().read(graph, stimulus)[:watched])


def test_no_window_leaks_into_the_next(engine):
    for seed in range(20):
        graph = random_graph(seed)
        stimulus = random_stimulus(graph, seed)
        together = engine.read(graph, stimulus)
        assert_same_results(
            engine.read(graph, stimulus.part(slice(3, 4))), [r[3:] for r in together]
        )


@pytest.mark.parametrize("seed", range(15))
def test_engines_match_the_definition_on_random_circuits(engine, seed):
    check(engine, random_circuit(seed), images=3, trials=2)


@pytest.mark.parametrize("seed", range(24))
def test_engines_match_the_definition_on_any_mix_of_parts(engine, seed):
    check(engine, random_parts(seed), images=3, trials=2)


@pytest.mark.parametrize("seed", range(18))
def test_engines_match_the_definition_on_events_and_time_bins(engine, seed):
    check(engine, random_event_circuit(seed), images=3, trials=2)


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_parts_in_several_groups_of_channels(engine, seed):
    check(engine, random_parts(seed, widths=[90, 70]), images=35)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("widths", [[33, 130, 64], [128, 250, 96]])
def test_wide_layers_match_the_definition(engine, seed, widths):
    check(engine, random_circuit(seed, widths=widths, size=(7, 6)))


def test_currents_beyond_16_bits_are_exact(engine):
    circuit = random_circuit(1, widths=[100, 4], size=(5, 5), noisy=False)
    first = circuit.layers[0]
    always = block_layer(
        first.weight * 0, np.full_like(first.neurons.bias, 9), 1, pool=1, graded=True
    )
    weight = np.full((4, 100, 3, 3), 127, np.int8)  # 900 · 127 = 114,300 at the centre
    weight[1] = -128
    second = block_layer(weight, np.zeros((4, 5, 5), np.int16), 114_299, 4096, 1, graded=False)
    spikes = check(engine, circuit.with_layers(Graph.chain([always, second]).layers)).spikes[1]
    assert spikes[0, 0, 0].sum(axis=(1, 2)).tolist() == [9, 0, 9, 9]


def test_a_window_of_1000_steps(engine):
    assert (
        check(engine, replace(random_circuit(4), steps=1000), images=1).spikes[0][:, :, -9:].any()
    )


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_batches_and_threads_change_nothing(engine, threads):
    circuit, before = random_circuit(6), torch.get_num_threads()
    images = random_images(circuit, 7)
    torch.set_num_threads(threads)
    try:
        parts = [
            execute(circuit, part, seed=1, trials=2, executor=engine).sums
            for part in np.split(images, [1, 5])
        ]
    finally:
        torch.set_num_threads(before)
    whole = reference_trace(circuit, images, seed=1, trials=2)
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole.sums)


@pytest.mark.parametrize("seed", range(4))
def test_a_recording_holds_the_definitions_potentials(seed):
    circuit = replace((random_event_circuit if seed > 2 else random_parts)(seed), trials=2)
    images = (random_recordings if seed > 2 else random_images)(circuit, 3)
    loaded = sffl_snn.load(circuit)
    for index, layer in enumerate(circuit.layers):
        found = loaded.record(images, index + 1, seed=7)
        wanted = (Output(index, each, "each") for each in ("spikes", "potential", "sent"))
        graph, stimulus = loaded.circuit.graph.reading(wanted), loaded.circuit.stimulus(images, 7)
        spikes, reached, sent = (
            r.reshape(2, 3, *r.shape[1:]) for r in Reference().read(graph, stimulus)
        )
        np.testing.assert_array_equal(found.spikes, spikes)
        np.testing.assert_allclose(found.potential, reached / (64 * layer.threshold), rtol=1e-6)
        np.testing.assert_array_equal(found.counts, sent.sum(2))


def test_snntorchs_engine_is_exact_without_onednn(monkeypatch):
    """From 16 windows on, torch would then convolve by a transform, as it does on ARM."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for seed in range(4):
        with torch.autocast("cpu"):
            check(make_engine("snntorch"), random_circuit(seed, size=(9, 9)), images=16)


def run_python(code, **environment):
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment,
        text=True,
        capture_output=True,
        cwd=Path(__file__).parent,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_second_start_compiles_nothing(tmp_path):
    code = """
from test_engines import check, make_engine, random_circuit
check(make_engine(), random_circuit(4))
"""
    first, second = (
        run_python(code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1") for _ in range(2)
    )
    assert "data saved" in first
    assert "data loaded" in second and "data saved" not in second


def test_the_kernels_run_with_no_writable_cache():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes = []
from test_engines import check, make_engine, random_circuit
check(make_engine(), random_circuit(4, widths=[3]))
"""
    assert "data" not in run_python(code, NUMBA_DEBUG_CACHE="1")


@pytest.mark.parametrize(
    ("name", "device"), [("lava", "cpu"), ("fused", "cuda:99"), ("fused", "gpu")]
)
def test_unknown_engines_and_devices_are_named(name, device):
    with pytest.raises(UserError, match="There is no"):
        make_engine(name, device)
