"""The places where Lava silently computes something else than one would expect."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from circuits import random_circuit, random_images, reference_trace
from sffl_chip.circuit import (
    Circuit,
    Encoder,
    Noise,
    Pooling,
    Readout,
    Spikes,
    Tap,
    block_layer,
    check_ranges,
)
from sffl_chip.circuit.network import CERTAIN
from sffl_chip.circuit.ranges import CURRENT_LIMIT, peak_current
from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat
from sffl_chip.lava import simulate
from sffl_chip.lava.protocol import Job
from sffl_chip.lava.stimulus import input_windows, noise_keys
from sffl_chip.lava.supervisor import supervised

both_models = pytest.mark.parametrize("stock", [False, True], ids=["fast", "stock"])
graded_layer = partial(block_layer, graded=True)


def circuit_of(layers, taps, steps):
    """Its input is the pixel minus 128."""
    layers = [layers[0], *(replace(each, input=Spikes(each.input.shape)) for each in layers[1:])]
    channels, size = layers[0].weight.shape[1], layers[0].shape[1:]
    kernel = np.eye(channels, dtype=np.int16)[..., None, None]
    encoder = Encoder(
        InputFormat((1, channels, *size)), np.full(channels, 128, np.uint8), kernel, 1.0
    )
    classes = len(taps[0].weight)
    readout = Readout(tuple(taps), np.ones(classes), np.zeros(classes))
    return Circuit(encoder, tuple(layers), readout, tuple(map(str, range(classes))), steps)


def count_each(layer, shape, weight=1):
    """A tap with one class for each output."""
    return Tap(layer, weight * np.eye(np.prod(shape), dtype=np.int8).reshape(-1, *shape))


def run_job(circuit, images, stock):
    """Each window, without the range checks of `simulate`."""
    keys = noise_keys(circuit, images)
    job = Job(circuit, keys.ravel(), stock, record=True)
    with supervised([job, *input_windows(circuit, images, keys)]) as receive:
        return [receive() for _ in images]


def assert_verified(circuit, images, stock):
    result = simulate(circuit, images, stock=stock, expected=partial(reference_trace, circuit))
    assert result.first_difference is None, str(result.first_difference)
    assert result.spikes_compared > 0


@both_models
def test_a_case_worked_by_hand(stock):
    """Flipped or transposed kernels, binarised input, an unscaled bias, ≥ for >, a late reset,
    misaligned taps and odd readout weights would each change these sums."""
    right_neighbour = np.zeros((1, 1, 3, 3), np.int8)
    right_neighbour[0, 0, 1, 2] = -3
    first = graded_layer(right_neighbour, np.int16([[[0, 0, 5], [0, 0, 6]]]), threshold=15, pool=1)
    second = graded_layer(np.ones((1, 1, 1, 1), np.int8), np.zeros((1, 2, 3), np.int16), 1, pool=1)
    taps = [count_each(0, (1, 2, 3)), count_each(1, (1, 2, 3), weight=-101)]
    circuit = circuit_of([first, second], taps, steps=7)
    image = 128 + np.array([[9, -5, -6], [-9, 4, -1]])
    # Currents 15 18 5 / -12 3 6 pass 15 every 2 1 4 / never 6 3 steps. Layer 2 halves the counts.
    counts = np.array([3, 7, 1, 0, 1, 2])
    images = np.broadcast_to(image.astype(np.uint8), (3, 1, 1, 2, 3))
    result = simulate(circuit, images, stock=stock)
    assert result.sums[0].tolist() == [(counts - 101 * (counts // 2)).tolist()] * 3


def at_the_current_limit(excess=0):
    """Inputs of 31 give the two neurons currents of ±(CURRENT_LIMIT + excess)."""
    weight = np.array([127] * 33 + [37, 3 + excess], np.int8)[None, :, None, None]
    layer = graded_layer(
        np.concatenate([weight, -weight]), np.zeros((2, 1, 1), np.int16), 1000, pool=1
    )
    pixels = np.array([128 + 31] * 34 + [128 + 1], np.uint8).reshape(1, 1, -1, 1, 1)
    return circuit_of([layer], [count_each(0, (2, 1, 1))], steps=4), pixels


def test_stock_lava_wraps_just_past_our_current_limit():
    assert CURRENT_LIMIT == 31 * (127 * 33 + 37) + 3
    [window] = run_job(*at_the_current_limit(), stock=True)
    assert window.sums.tolist() == [4, 0]
    circuit, pixels = at_the_current_limit(excess=1)
    [window] = run_job(circuit, pixels, stock=True)
    assert window.sums.tolist() == [4, 4]  # the inhibited neuron fires
    with pytest.raises(UserError, match="Layer 1: the worst-case current"):
        simulate(circuit, pixels, stock=True)


@both_models
def test_values_at_their_limits(stock):
    """Noise past int16, a saturated potential, leak on negative potentials, the extreme biases,
    and a readout of −128 only."""
    bias = np.resize(np.int16([-4096, 4095, 0]), (4, 3, 5))
    noise = Noise(phase=60_000, membrane=65_535, shared=1500)
    weight = np.int8([-128, 127, 1, -1]).reshape(4, 1, 1, 1)
    layer = graded_layer(weight, bias, threshold=70_000, leak=3, pool=3, noise=noise)
    assert 0 <= CURRENT_LIMIT - peak_current(layer) < 100
    circuit = circuit_of([layer], [Tap(0, np.full((2, 4, 1, 1), -128, np.int8))], steps=40)
    images = random_images(circuit, 2)
    assert_verified(circuit, images, stock)


def test_stock_pools_of_128_channels_and_more():
    circuit = replace(random_circuit(9, stock=True, widths=[128, 2, 258], size=(5, 6)), steps=3)
    assert_verified(circuit, random_images(circuit, 2), stock=True)


def test_stock_pools_of_a_prime_width_with_failures():
    circuit = replace(random_circuit(9, stock=True, widths=[131], size=(3, 4)), steps=2)
    pooling = Pooling("or", (4, 4), (2, 2), (2, 1))
    failing = replace(circuit.layers[0], pooling=pooling, noise=Noise(failure=CERTAIN // 2))
    tap = Tap(0, np.ones((3, 131, 1, 1), np.int8))
    circuit = replace(circuit, layers=(failing,), readout=replace(circuit.readout, taps=(tap,)))
    assert_verified(circuit, random_images(circuit, 1), stock=True)


def test_readout_sums_past_the_integers_of_float32():
    shape = (1, 363, 367)
    always = graded_layer(
        np.zeros((1, 1, 1, 1), np.int8), np.ones(shape, np.int16), threshold=0, pool=1
    )
    circuit = circuit_of([always], [Tap(0, np.full((1, 1, 1, 1), 127, np.int8))], steps=1)
    assert simulate(circuit, random_images(circuit, 1)).sums.item() == 127 * 363 * 367 > 2**24


def test_stock_readout_sums_past_16_bits_arrive_in_parts():
    shape = (1, 30, 31)
    always = graded_layer(
        np.zeros((1, 1, 1, 1), np.int8), np.ones(shape, np.int16), threshold=0, pool=1
    )
    circuit = circuit_of([always], [Tap(0, np.int8([127, 3, -128]).reshape(3, 1, 1, 1))], steps=1)
    sums = simulate(circuit, random_images(circuit, 1), stock=True).sums
    assert sums.ravel().tolist() == [930 * 127, 930 * 3, 930 * -128]


def test_forked_layers_draw_different_noise():
    silent = np.zeros((1, 1, 1, 1), np.int8)
    layer = graded_layer(silent, np.zeros((1, 20, 20), np.int16), 0, 4096, 1, Noise(membrane=1000))
    circuit = circuit_of([layer, layer], [Tap(1, silent)], steps=10)
    [window] = run_job(circuit, random_images(circuit, 1), stock=False)
    assert np.mean(window.spikes[0] == window.spikes[1]) == pytest.approx(0.5, abs=0.04)


def test_kernels_too_large_for_lavas_int8_are_refused():
    layer = graded_layer(np.zeros((1, 1, 129, 129), np.int8), np.zeros((1, 2, 2), np.int16), 1)
    with pytest.raises(UserError, match="Layer 1: the kernel size is 129"):
        check_ranges(circuit_of([layer], [count_each(0, (1, 1, 1))], steps=1))
