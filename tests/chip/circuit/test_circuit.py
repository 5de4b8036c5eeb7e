from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from scipy import ndimage, stats

from circuits import changed, random_circuit, random_images, random_parts, reference_trace
from sffl_chip.circuit import (
    Noise,
    PixelEncoder,
    block_layer,
    check_ranges,
    load_circuit,
    save_circuit,
)
from sffl_chip.errors import UserError
from sffl_chip.graph import Neurons
from sffl_chip.graph.dynamics import Membrane, fire, pool, transmit
from sffl_chip.graph.hashing import draw, neuron_table, step_keys, window_keys
from sffl_chip.graph.noise import noise_current
from sffl_chip.graph.parts import CERTAIN
from sffl_chip.graph.stimulus import with_input_noise
from sffl_chip.inputs.format import InputFormat


def run_neuron(currents, threshold, leak, reset="zero"):
    neurons = Neurons(np.zeros(1, np.int16), threshold, leak, reset)
    state, history = Membrane(), []
    for current in currents:
        state = fire(neurons, state, np.array([current], np.int32))
        history.append((bool(state.spikes[0]), int(state.potential[0])))
    return history


def test_a_neuron_fires_only_above_its_threshold_and_resets_to_zero():
    assert run_neuron([5, 5, 1, 4], 10, 0) == [(False, 320), (False, 640), (True, 0), (False, 256)]


def test_leak_truncates_towards_zero():
    # 64 · 3095 / 4096 = 48.36
    assert run_neuron([1, 0], 10, 1001)[1] == (False, 48)
    assert run_neuron([-1, 0], 10, 1001)[1] == (False, -48)


def test_the_potential_has_a_floor():
    assert run_neuron([-100_000] * 2, 10, 0)[1] == (False, -(2**23) + 1)


@pytest.mark.parametrize("side", [2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (4, 7), (5, 6)])
def test_pooling_leaves_no_neuron_out(side, size):
    weight, bias = np.zeros((1, 1, 1, 1), np.int8), np.zeros((1, *size), np.int16)
    layer = block_layer(weight, bias, 1, pool=side, graded=False)
    one_spike_each = np.eye(size[0] * size[1], dtype=bool).reshape(-1, 1, *size)
    assert pool(layer.pooling, one_spike_each).any(axis=(1, 2, 3)).all()


def keys_for(images=40, trials=5, steps=8, seed=0):
    inputs = np.random.default_rng(1).integers(-31, 32, (images, 1, 1, 4, 4), np.int8)
    return step_keys(window_keys(inputs, seed, trials), 0, steps)


def test_draws_are_uniform_and_independent_along_every_axis():
    values = draw(neuron_table((4, 5, 5)).ravel(), keys_for()[..., None], 16)
    assert stats.chisquare(np.bincount(values.ravel(), minlength=16)).pvalue > 0.001
    for axis in range(values.ndim):
        first, second = (values.take(index, axis).ravel() for index in (0, 1))
        assert stats.chisquare(np.bincount(first * 16 + second, minlength=256)).pvalue > 0.001


def test_no_two_neurons_are_correlated_beyond_chance():
    values = draw(neuron_table((8, 8, 8)).ravel(), keys_for().reshape(-1, 1), 1000)
    correlations = np.corrcoef(values.T)[np.triu_indices(512, 1)] * len(values) ** 0.5
    assert correlations.std() == pytest.approx(1, abs=0.02)
    assert np.abs(correlations).max() < 5.5


def test_an_images_noise_depends_on_the_seed_but_not_on_its_place():
    inputs = np.arange(12, dtype=np.int8).reshape(3, 1, 1, 2, 2)
    keys = window_keys(inputs, 7, 4)
    assert (window_keys(inputs[::-1], 7, 2) == keys[:2, ::-1]).all()
    assert len({*keys.ravel(), *window_keys(inputs, 8, 4).ravel()}) == 24


def test_noise_currents_have_their_stated_ranges():
    table, keys = neuron_table((4, 5, 5)), keys_for()[..., 0]
    phase = noise_current(Noise(phase=100), table, keys, 0)
    assert (phase.min(), phase.max()) == (0, 99)
    assert not noise_current(Noise(phase=100), table, keys, 1).any()
    membrane = noise_current(Noise(membrane=30), table, keys, 3)
    assert (membrane.min(), membrane.max()) == (-30, 30)
    shared = noise_current(Noise(shared=30), table, keys, 3)
    assert not shared.std(axis=(2, 3, 4)).any() and shared.std() == pytest.approx(17.6, rel=0.1)


def test_failure_loses_spikes_and_delay_only_moves_them():
    table, keys = neuron_table((4, 5, 5)), keys_for()[..., 0]
    spikes = np.ones((*keys.shape[:2], 4, 5, 5), bool)
    arrived, _ = transmit(Noise(failure=CERTAIN // 4), table, keys, spikes, ~spikes)
    assert arrived.mean() == pytest.approx(0.75, abs=0.01)
    arrived, held = transmit(Noise(delay=CERTAIN // 4), table, keys, spikes, ~spikes)
    assert held.mean() == pytest.approx(0.25, abs=0.01) and (arrived ^ held).all()


def test_stochastic_input_keeps_its_mean_and_dropout_lasts_a_trial():
    inputs = np.array([-20, 0, 7, 31], np.int8).reshape(1, 1, 1, 1, 4)
    windows = window_keys(inputs, 0, 1000)
    spikes = with_input_noise(Noise(quantum=31), inputs, windows, 20, 31)
    assert set(np.unique(spikes)) == {-31, 0, 31}
    assert spikes.mean(axis=(0, 2)).ravel() == pytest.approx(inputs.ravel(), abs=0.4)
    dropped = with_input_noise(Noise(dropout=CERTAIN // 4), inputs, windows, 20, 31)
    assert dropped.shape[2] == 1 and (dropped[..., 0] == 0).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("size", [1, 5, 15])
def test_the_encoder_is_an_exact_integer_filter(size):
    rng = np.random.default_rng(size)
    kernel = rng.integers(-4096, 4097, (2, 2, size, size), np.int16)
    encoder = PixelEncoder(InputFormat((1, 2, 9, 12)), np.array([100, 30], np.uint8), kernel, 1e-5)
    images = rng.integers(0, 256, (3, *encoder.shape), np.uint8)
    centred = images[0, 0] - encoder.mean[:, None, None].astype(float)
    expected = [
        sum(
            ndimage.correlate(plane, taps.astype(float))
            for plane, taps in zip(centred, row, strict=True)
        )
        for row in kernel
    ]
    np.testing.assert_array_equal(encoder.filter(images)[0, 0], expected)
    np.testing.assert_array_equal(
        encoder(images)[0, 0], np.rint(np.array(expected) * 1e-5).clip(-31, 31)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": 2**17}, "Layer 1: the threshold is 131072; the limit is 0 to 131071"),
        ({"noise": Noise(membrane=65_535, phase=65_535)}, "Layer 1: the worst-case current"),
        ({"leak": 4097}, "Layer 1: the leak is 4097"),
    ],
)
def test_ranges_name_the_layer_the_value_and_the_limit(change, message):
    circuit = random_circuit(0)
    layers = (changed(circuit.layers[0], **change), *circuit.layers[1:])
    with pytest.raises(UserError, match=message):
        check_ranges(circuit.with_layers(layers))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [random_circuit, random_parts])
def test_a_saved_circuit_gives_the_same_scores(make, seed, tmp_path):
    circuit = make(seed)
    circuit = replace(circuit, classes=("é=1+1<b>", *circuit.classes[1:]))
    save_circuit(circuit, tmp_path / "file")
    loaded, images = load_circuit(tmp_path / "file"), random_images(circuit, 2)
    scores = [c.readout.scores(reference_trace(c, images).sums, c.steps) for c in (circuit, loaded)]
    assert loaded.classes == circuit.classes and (scores[0] == scores[1]).all()


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "file"
    save_circuit(random_circuit(0), path)
    whole, arrays = path.read_bytes(), safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    for content, message in [
        (b"", "truncated"),
        (whole[:-5], "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "altered"),
        (safetensors.numpy.save(arrays, metadata | {"version": "9"}), "format 9.*Upgrade"),
        (safetensors.numpy.save(arrays), "not an sffl-snn circuit"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            load_circuit(path)
