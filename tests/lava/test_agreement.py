"""Lava against the NumPy reference, on random circuits."""

from dataclasses import asdict, replace
from functools import partial
from math import prod
from typing import get_args

import numpy as np
import pytest

from circuits import (
    changed,
    random_circuit,
    random_event_circuit,
    random_images,
    random_parts,
    random_recordings,
    reference_trace,
)
from sffl_chip.circuit import Noise, Readout, SpikeCounts, Synapses, Trace
from sffl_chip.circuit.dynamics import convolve
from sffl_chip.circuit.features import STOCK_LACKS, Feature, features
from sffl_chip.circuit.parts import Reset
from sffl_chip.circuit.verify import Verification
from sffl_chip.errors import UserError
from sffl_chip.lava import simulate
from sffl_chip.lava.sparse import convolve_spikes

FAST_SEEDS, STOCK_SEEDS, PARTS_SEEDS = range(4), range(3), (3, 6, 29, 34, 61)


def assert_agrees(circuit, images, *, seed, trials, stock=False):
    reference = partial(reference_trace, circuit, seed=seed, trials=trials)
    result = simulate(circuit, images, seed=seed, trials=trials, stock=stock, expected=reference)
    trace = reference(images)
    assert result.first_difference is None, str(result.first_difference)
    assert (result.spikes_differing, result.scores_differing) == (0, 0)
    assert result.spikes_compared == sum(map(np.count_nonzero, trace.spikes + trace.outputs)) > 0
    np.testing.assert_array_equal(result.sums, trace.sums)
    np.testing.assert_array_equal(result.scores, circuit.readout.scores(trace.sums, circuit.steps))


@pytest.mark.parametrize("seed", FAST_SEEDS)
def test_fast_models_give_the_reference_spikes(seed):
    circuit = random_circuit(seed)
    assert_agrees(circuit, random_images(circuit, 13), seed=seed, trials=3)  # leaves a spare lane


def test_a_layer_large_enough_for_numba_gives_the_reference_spikes():
    def large(layer):
        return 32 * layer.weight.size * prod(layer.current_shape[1:]) >= 2**27

    circuits = (random_circuit(seed, widths=[64, 128], size=(16, 16)) for seed in range(99))
    circuit = replace(next(each for each in circuits if large(each.layers[1])), steps=4)
    assert_agrees(circuit, random_images(circuit, 32), seed=0, trials=1)


@pytest.mark.parametrize(("size", "stride"), [((3, 3), (1, 1)), ((2, 5), (3, 2)), ((1, 1), (1, 2))])
@pytest.mark.parametrize("density", [0, 0.3, 1])
def test_adding_the_weights_of_spikes_is_a_convolution(size, stride, density):
    rng = np.random.default_rng(0)
    spikes, weight = rng.random((2, 40, 7, 8)) < density, rng.integers(-128, 128, (19, 40, *size))
    weight[0] = -128
    expected = convolve(Synapses(weight, stride), spikes).transpose(0, 2, 3, 1)
    rows = np.pad(weight.transpose(2, 3, 1, 0).reshape(-1, 19), [(0, 1), (0, 0)]).astype(np.int8)
    flat = spikes.transpose(0, 2, 3, 1).reshape(2, 7, -1).view(np.uint8)
    found = np.ones(expected.shape, np.int32)
    convolve_spikes(flat, rows, (size[0], size[1] * 40), (stride[0], stride[1] * 40), found)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("seed", STOCK_SEEDS)
def test_stock_models_give_the_reference_spikes(seed):
    circuit = random_circuit(seed, stock=True)
    assert_agrees(circuit, random_images(circuit, 2), seed=seed, trials=2, stock=True)


@pytest.mark.parametrize("seed", PARTS_SEEDS)
@pytest.mark.parametrize("stock", [False, True], ids=["fast", "stock"])
def test_any_mix_of_parts_gives_the_reference_spikes(stock, seed):
    circuit = random_parts(seed, stock=stock)
    assert_agrees(circuit, random_images(circuit, 2), seed=seed, trials=2, stock=stock)


@pytest.mark.parametrize("stock", [False, True], ids=["fast", "stock"])
def test_delayed_events_and_time_bins_give_the_reference_spikes(stock):
    circuit = random_event_circuit(3, stock=stock)
    assert len(circuit.readout.bins) > 1
    assert_agrees(circuit, random_recordings(circuit, 3), seed=1, trials=2, stock=stock)


@pytest.mark.parametrize("stock", [False, True])
def test_those_circuits_have_every_part_and_noise_source(stock):
    circuits = [random_parts(seed, stock=stock) for seed in PARTS_SEEDS]
    layers = [layer for circuit in circuits for layer in circuit.layers]
    sources = {name for layer in layers for name, level in asdict(layer.noise).items() if level}
    assert sources == {*asdict(Noise())} - ({"threshold", "delay"} if stock else set())
    used = {feature for layer in layers for feature in features(layer)}
    assert used == {*Feature} - (STOCK_LACKS if stock else set())
    assert {layer.neurons.reset for layer in layers} == {
        "zero",
        *([] if stock else get_args(Reset)),
    }
    assert {type(circuit.readout) for circuit in circuits} == {Readout, SpikeCounts}


def test_windows_may_be_shorter_than_the_latency():
    circuit = replace(random_circuit(9, widths=[4, 5, 6]), steps=1)
    assert_agrees(circuit, random_images(circuit, 70), seed=0, trials=1)


def test_without_verification_the_sums_are_the_same_and_nothing_is_claimed():
    circuit = replace(random_circuit(4), trials=2)
    images = random_images(circuit, 3)
    result = simulate(circuit, images)
    np.testing.assert_array_equal(result.sums, reference_trace(circuit, images, trials=2).sums)
    assert result.spikes_compared is result.spikes_differing is result.scores_differing is None


def test_verification_catches_one_changed_weight():
    circuit = random_circuit(9, widths=[6, 6, 6], size=(10, 9))
    first, second, third = circuit.layers
    weight = second.weight.copy()
    weight[4, 2, 0, 0] ^= 64
    altered = replace(circuit, layers=(first, changed(second, weight=weight), third))
    images = random_images(circuit, 8)
    result = simulate(altered, images, expected=partial(reference_trace, circuit))
    found, expected = (reference_trace(each, images).spikes[1][0] for each in (altered, circuit))
    image, step, channel, y, x = np.argwhere(found != expected)[0]
    assert channel == 4
    assert str(result.first_difference).startswith(
        f"image {image}, trial 0, layer 2, step {step}, neuron (channel, y, x) = (4, {y}, {x})"
    )
    assert result.spikes_differing >= (found != expected).sum()


def trace_with(spikes=(), outputs=(), sums=()):
    """Two trials of two images, silent but for the given places."""
    arrays = [np.zeros((2, 2, 3, 1, 2, 2), bool) for _ in range(2)] + [np.zeros((2, 2, 3), int)]
    for array, places in zip(arrays, (spikes, outputs, sums), strict=True):
        for place in places:
            array[place] = 1
    return Trace(arrays[2], (arrays[0],), (arrays[1],))


def test_verification_counts_spikes_that_either_trace_has():
    both, early, late = (0, 0, 0, 0, 0, 0), (1, 0, 2, 0, 1, 0), (0, 1, 0, 0, 0, 0)
    tally = Verification()
    tally.add(trace_with([both]), trace_with([both]))
    tally.add(trace_with([both, late]), trace_with([both], [early], [(1, 0, 2)]), first_image=2)
    tally.add(trace_with([both]), trace_with(), first_image=4)
    assert (tally.spikes_compared, tally.spikes_differing, tally.scores_differing) == (5, 3, 1)
    assert str(tally.first_difference) == (
        "image 2, trial 1, layer 1, step 2, pooled output (channel, y, x) = (0, 1, 0): "
        "found 0, expected 1"
    )


def test_verification_names_a_difference_in_the_readout_alone():
    tally = Verification()
    tally.add(trace_with(sums=[(0, 1, 2)]), trace_with())
    assert str(tally.first_difference) == "image 1, trial 0, readout, class 2: found 1, expected 0"


def test_a_trace_without_spikes_cannot_pass_for_agreement():
    with pytest.raises(ValueError, match="must record the same layers"):
        Verification().add(trace_with(), Trace(trace_with().sums))


def test_mistakes_are_refused_before_lava_starts():
    circuit = random_circuit(0, stock=True)
    images = random_images(circuit, 1)
    jittered = replace(circuit, layers=(replace(circuit.layers[0], noise=Noise(threshold=3)),))
    for message, call in {
        "Layer 1 has threshold jitter": partial(simulate, jittered, images, stock=True),
        "number of trials is 0": partial(simulate, circuit, images, trials=0),
        "takes uint8 images": partial(simulate, circuit, images / 255),
        "no images": partial(simulate, circuit, images[:0]),
    }.items():
        with pytest.raises(UserError, match=message):
            call()
