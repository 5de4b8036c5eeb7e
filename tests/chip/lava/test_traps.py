"""The places where Lava silently computes something else than one would expect."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from circuits import (
    assert_same_trace,
    chain,
    changed,
    random_circuit,
    random_images,
    reference_trace,
)
from sffl_chip.circuit import Noise, PixelEncoder, Readout, block_layer, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import Output, Pooling, Reference
from sffl_chip.graph.parts import CERTAIN
from sffl_chip.graph.ranges import CURRENT_LIMIT, peak_current
from sffl_chip.inputs.format import InputFormat
from sffl_chip.lava import simulate

graded_layer = partial(block_layer, graded=True)
spiking_layer = partial(block_layer, graded=False)


def circuit_of(layers, weights, steps):
    """Its input is the pixel minus 128. `weights` are the readout's, by layer."""
    channels, size = layers[0].weight.shape[1], layers[0].shape[1:]
    kernel = np.eye(channels, dtype=np.int16)[..., None, None]
    encoder = PixelEncoder(
        InputFormat((1, channels, *size)), np.full(channels, 128, np.uint8), kernel, 1.0
    )
    classes = len(next(iter(weights.values())))
    return chain(encoder, layers, weights, Readout(np.ones(classes), np.zeros(classes)), steps)


def count_each(shape, weight=1):
    """A readout with one class for each output."""
    return weight * np.eye(np.prod(shape), dtype=np.int8).reshape(-1, *shape)


def sums(lava, circuit, images):
    """[image][class], without the range checks of `simulate`."""
    return circuit.readout.sums(lava.read(circuit.graph, circuit.stimulus(images))).tolist()


def assert_verified(lava, circuit, images):
    expected = reference_trace(circuit, images)
    assert_same_trace(reference_trace(circuit, images, executor=lava), expected)
    assert expected.spikes[0].any()


def test_a_case_worked_by_hand(lava):
    """Flipped or transposed kernels, binarised input, an unscaled bias, ≥ for >, a late reset,
    misaligned outputs and odd readout weights would each change these sums."""
    right_neighbour = np.zeros((1, 1, 3, 3), np.int8)
    right_neighbour[0, 0, 1, 2] = -3
    first = graded_layer(right_neighbour, np.int16([[[0, 0, 5], [0, 0, 6]]]), threshold=15, pool=1)
    second = spiking_layer(np.ones((1, 1, 1, 1), np.int8), np.zeros((1, 2, 3), np.int16), 1, pool=1)
    weights = {0: count_each((1, 2, 3)), 1: count_each((1, 2, 3), weight=-101)}
    circuit = circuit_of([first, second], weights, steps=7)
    image = 128 + np.array([[9, -5, -6], [-9, 4, -1]])
    # Currents 15 18 5 / -12 3 6 pass 15 every 2 1 4 / never 6 3 steps. Layer 2 halves the counts.
    counts = np.array([3, 7, 1, 0, 1, 2])
    images = np.broadcast_to(image.astype(np.uint8), (3, 1, 1, 2, 3))
    assert sums(lava, circuit, images) == [(counts - 101 * (counts // 2)).tolist()] * 3


def at_the_current_limit(excess=0):
    """Inputs of 31 give the two neurons currents of ±(CURRENT_LIMIT + excess)."""
    weight = np.array([127] * 33 + [37, 3 + excess], np.int8)[None, :, None, None]
    layer = graded_layer(
        np.concatenate([weight, -weight]), np.zeros((2, 1, 1), np.int16), 1000, pool=1
    )
    pixels = np.array([128 + 31] * 34 + [128 + 1], np.uint8).reshape(1, 1, -1, 1, 1)
    return circuit_of([layer], {0: count_each((2, 1, 1))}, steps=4), pixels


def test_stock_lava_wraps_just_past_our_current_limit(stock):
    assert CURRENT_LIMIT == 31 * (127 * 33 + 37) + 3
    assert sums(stock, *at_the_current_limit()) == [[4, 0]]
    circuit, pixels = at_the_current_limit(excess=1)
    assert sums(stock, circuit, pixels) == [[4, 4]]  # the inhibited neuron fires
    with pytest.raises(UserError, match="Layer 1: the worst-case current"):
        simulate(circuit, pixels, stock=True)


def test_a_current_that_may_overflow_wraps_as_lavas_own_does(lava):
    circuit, pixels = at_the_current_limit(excess=1)
    circuit = circuit.with_layers([changed(circuit.layers[0], wraps=True)])
    assert sums(lava, circuit, pixels) == sums(Reference(), circuit, pixels) == [[4, 4]]


def test_values_at_their_limits(lava):
    """Noise past int16, a saturated potential, leak on negative potentials, the extreme biases,
    and a readout of −128 only."""
    bias = np.resize(np.int16([-4096, 4095, 0]), (4, 3, 5))
    noise = Noise(phase=60_000, membrane=65_535, shared=1500)
    weight = np.int8([-128, 127, 1, -1]).reshape(4, 1, 1, 1)
    layer = graded_layer(weight, bias, threshold=70_000, leak=3, pool=3, noise=noise)
    assert 0 <= CURRENT_LIMIT - peak_current(layer) < 100
    circuit = circuit_of([layer], {0: np.full((2, 4, 1, 1), -128, np.int8)}, steps=40)
    images = random_images(circuit, 2)
    assert_verified(lava, circuit, images)


def test_stock_pools_of_128_channels_and_more(stock):
    circuit = replace(random_circuit(9, stock=True, widths=[128, 2, 258], size=(5, 6)), steps=3)
    assert_verified(stock, circuit, random_images(circuit, 1))


def test_stock_pools_of_a_prime_width_with_failures(stock):
    circuit = replace(random_circuit(9, stock=True, widths=[131], size=(3, 4)), steps=2)
    pooling = Pooling("or", (4, 4), (2, 2), (2, 1))
    failing = replace(circuit.layers[0], pooling=pooling, noise=Noise(failure=CERTAIN // 2))
    output = Output(0, weight=np.ones((3, 131, 1, 1), np.int8))
    circuit = replace(circuit, graph=circuit.with_layers([failing]).graph.reading([output]))
    assert_verified(stock, circuit, random_images(circuit, 1))


def test_readout_sums_past_the_integers_of_float32(fast):
    shape = (1, 363, 367)
    always = graded_layer(
        np.zeros((1, 1, 1, 1), np.int8), np.ones(shape, np.int16), threshold=0, pool=1
    )
    circuit = circuit_of([always], {0: np.full((1, 1, 1, 1), 127, np.int8)}, steps=1)
    assert sums(fast, circuit, random_images(circuit, 1))[0][0] == 127 * 363 * 367 > 2**24


def test_stock_readout_sums_past_16_bits_arrive_in_parts(stock):
    shape = (1, 30, 31)
    always = graded_layer(
        np.zeros((1, 1, 1, 1), np.int8), np.ones(shape, np.int16), threshold=0, pool=1
    )
    circuit = circuit_of([always], {0: np.int8([127, 3, -128]).reshape(3, 1, 1, 1)}, steps=1)
    assert sums(stock, circuit, random_images(circuit, 1)) == [[930 * 127, 930 * 3, 930 * -128]]


def test_forked_layers_draw_different_noise(fast):
    silent = np.zeros((1, 1, 1, 1), np.int8)
    parts = silent, np.zeros((1, 20, 20), np.int16), 0, 4096, 1, Noise(membrane=1000)
    circuit = circuit_of([graded_layer(*parts), spiking_layer(*parts)], {1: silent}, steps=10)
    first, second = reference_trace(circuit, random_images(circuit, 1), executor=fast).spikes
    assert np.mean(first == second) == pytest.approx(0.5, abs=0.04)


def test_kernels_too_large_for_lavas_int8_are_refused():
    layer = graded_layer(np.zeros((1, 1, 129, 129), np.int8), np.zeros((1, 2, 2), np.int16), 1)
    with pytest.raises(UserError, match="Layer 1: the kernel size is 129"):
        check_ranges(circuit_of([layer], {0: count_each((1, 1, 1))}, steps=1))
