"""Seeded random circuits, and a plain NumPy run of one, for every executor's tests."""

from dataclasses import replace

import numpy as np

from sffl_chip.circuit import Circuit, Encoder, Layer, Noise, Readout, Tap, Trace, check_ranges
from sffl_chip.circuit.dynamics import convolve, fire, or_pool, transmit
from sffl_chip.circuit.network import CERTAIN, DEAD
from sffl_chip.circuit.noise import (
    frame_of_step,
    noise_current,
    presented_inputs,
    threshold_jitter,
)
from sffl_chip.circuit.ranges import BIAS_LIMIT, CURRENT_LIMIT, peak_current
from sffl_chip.circuit.stream import neuron_table, step_keys, window_keys


def random_circuit(seed, *, stock=False, noisy=True, widths=None, size=None):
    """Odd and non-square sizes, frames, leak and noise. Every third seed sits at the limits."""
    rng = np.random.default_rng(seed)
    frames, channels = int(rng.choice([1, 1, 3])), int(rng.integers(1, 4))
    height, width = size or rng.integers(3, 12, 2).tolist()
    encoder = Encoder(
        (frames, channels, height, width),
        np.full(channels, 128, np.uint8),
        np.eye(channels, dtype=np.int16)[..., None, None],
        0.3,
    )
    widths = widths or rng.integers(1, 12, rng.integers(1, 4)).tolist()
    shape, layers = (channels, height, width), []
    for index, out in enumerate(widths):
        layers.append(_random_layer(rng, shape, out, index == 0, seed % 3 == 2, stock, noisy))
        shape = layers[-1].output_shape
    taps = []
    for index, layer in enumerate(layers):
        if index == len(layers) - 1 or rng.random() < 0.7:
            out, *sides = layer.output_shape
            grid = [rng.integers(1, side + 1) for side in sides]
            taps.append(Tap(index, rng.integers(-128, 128, (3, out, *grid), np.int8)))
    readout = Readout(tuple(taps), rng.uniform(0.001, 0.01, 3), rng.normal(size=3))
    circuit = Circuit(encoder, tuple(layers), readout, ("a", "b", "c"), int(rng.integers(3, 10)))
    check_ranges(circuit)
    return circuit


def _random_layer(rng, shape, out, graded, extreme, stock, noisy):
    def sometimes(high):
        return int(rng.integers(1, max(high, 2))) if noisy and rng.random() < 0.6 else 0

    size = int(rng.choice([1, 3, 3, 5]))
    weight = rng.integers(-128, 128, (out, shape[0], size, size), np.int8)
    if extreme:  # one channel as excited and one as inhibited as can be
        weight[0], weight[-1] = -128, 127
    spread = 74 * np.sqrt(weight[0].size) * (20 if graded else 0.5)
    threshold = min(int(spread * rng.uniform(0.5, 2)), 20_000)
    reach = BIAS_LIMIT if extreme and graded else min(threshold // 2, BIAS_LIMIT)
    noise = Noise(
        phase=sometimes(threshold),
        membrane=sometimes(threshold // 2),
        shared=sometimes(threshold // 4),
        threshold=0 if stock else sometimes(threshold // 2),
        failure=sometimes(CERTAIN // 2),
        delay=0 if stock else sometimes(CERTAIN),
        quantum=sometimes(32) if graded else 0,
        dropout=sometimes(CERTAIN // 2) if graded else 0,
    )
    neurons = (out, *shape[1:])
    thresholds = None
    if not stock and rng.random() < 0.4:
        thresholds = rng.integers(threshold // 2, 2 * threshold, neurons, np.int32)
        thresholds[rng.random(neurons) < 0.1] = DEAD
    layer = Layer(
        weight,
        rng.integers(-reach, reach + 1, neurons, np.int16),
        threshold,
        leak=int(rng.choice([0, 0, 1, 700, 4095, 4096])),
        pool=int(rng.choice([1, 2, 2, 3, 4])),
        noise=noise,
        thresholds=thresholds,
    )
    while peak_current(layer, graded) > CURRENT_LIMIT:
        layer = replace(layer, weight=(layer.weight * 0.97).astype(np.int8))
    return layer


def random_images(circuit, count, seed=0):
    """uint8 [image, frame, channel, y, x]; the first is all white, the worst case for ranges."""
    images = np.random.default_rng(seed).integers(0, 256, (count, *circuit.encoder.shape), np.uint8)
    images[0] = 255
    return images


def reference_trace(circuit, images, *, seed=0, trials=1):
    inputs = circuit.encoder(images)
    windows = window_keys(inputs, seed, trials)
    shown = presented_inputs(circuit.layers[0].noise, inputs, windows, circuit.steps)
    signal = shown[:, :, frame_of_step(shown.shape[2], circuit.steps)]
    spikes, outputs = [], []
    for index, layer in enumerate(circuit.layers):
        keys = step_keys(windows, index, circuit.steps)
        table, output_table = neuron_table(layer.shape), neuron_table(layer.output_shape)
        potential = np.zeros(windows.shape + layer.shape, np.int32)
        late = np.zeros(windows.shape + layer.output_shape, bool)
        fired, sent = [], []
        for step in range(circuit.steps):
            now = keys[..., step]
            current = convolve(layer.weight, signal[:, :, step]) + layer.bias
            current += noise_current(layer.noise, table, now, step)
            threshold = layer.threshold if layer.thresholds is None else layer.thresholds
            threshold = threshold + threshold_jitter(layer.noise, table, now)
            spike, potential = fire(potential, current, threshold, layer.leak)
            output, late = transmit(layer.noise, output_table, now, or_pool(layer, spike), late)
            fired.append(spike)
            sent.append(output)
        signal = np.stack(sent, axis=2)
        spikes.append(np.stack(fired, axis=2))
        outputs.append(signal)
    sums = sum(
        np.einsum(
            "tncyx,kcyx->tnk",
            outputs[tap.layer].sum(axis=2, dtype=np.int64),
            tap.spread(circuit.layers[tap.layer].output_shape).astype(np.int64),
        )
        for tap in circuit.readout.taps
    )
    return Trace(sums, tuple(spikes), tuple(outputs))


def assert_same_trace(actual, expected):
    for name in ("spikes", "outputs"):
        for ours, theirs in zip(getattr(actual, name), getattr(expected, name), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(actual.sums, expected.sums)
