"""Seeded random circuits, for every executor's tests."""

from dataclasses import fields, replace
from functools import partial

import numpy as np

from sffl_chip.circuit import (
    Circuit,
    Decoder,
    EventEncoder,
    Noise,
    PixelEncoder,
    Readout,
    block_layer,
    check_ranges,
    execute,
)
from sffl_chip.circuit.circuit import first_steps
from sffl_chip.graph import (
    INPUT,
    Connection,
    Events,
    Graded,
    Graph,
    Layer,
    Neurons,
    Output,
    Pooling,
    Spikes,
    Synapses,
)
from sffl_chip.graph.parts import CERTAIN, DEAD
from sffl_chip.graph.ranges import BIAS_LIMIT, CURRENT_LIMIT, peak_current
from sffl_chip.inputs.format import InputFormat

reference_trace = partial(execute, trials=1, record=True)


def changed(layer, **changes):
    """A layer with other values for any fields of its own, its synapses or its neurons."""

    def own(part):
        names = [f.name for f in fields(part) if f.name in changes and f.name != "pooling"]
        return replace(part, **{name: changes.pop(name) for name in names})

    connection = replace(layer.connection, synapses=own(layer.connection.synapses))
    return replace(layer, connections=(connection,), neurons=own(layer.neurons), **changes)


def chain(encoder, layers, weights, readout, steps, starts=(0,)):
    """`weights` are the readout's, by layer. Without any, it counts the last layer's spikes."""
    graph = Graph.chain(layers)
    outputs = [Output(index, starts=starts, weight=each) for index, each in weights.items()]
    classes = len(readout.bias) if outputs else np.prod(layers[-1].output_shape)
    graph = graph.reading(outputs or [Output(len(layers) - 1)])
    names = tuple("abc"[:classes] if classes < 4 and outputs else map(str, range(classes)))
    return Circuit(encoder, graph, readout, names, steps)


def random_circuit(seed, *, stock=False, noisy=True, widths=None, size=None):
    """Our blocks at odd sizes, with frames, leak and noise. Every third seed sits at the limits."""
    rng = np.random.default_rng(seed)
    frames, channels = int(rng.choice([1, 1, 3])), int(rng.integers(1, 4))
    height, width = size or rng.integers(3, 12, 2).tolist()
    encoder = PixelEncoder(
        InputFormat((frames, channels, height, width)),
        np.full(channels, 128, np.uint8),
        np.eye(channels, dtype=np.int16)[..., None, None],
        0.3,
    )
    widths = widths or rng.integers(1, 12, rng.integers(1, 4)).tolist()
    shape, layers = (channels, height, width), []
    for index, out in enumerate(widths):
        layers.append(_random_layer(rng, shape, out, index == 0, seed % 3 == 2, stock, noisy))
        shape = layers[-1].output_shape
    weights = {}
    for index, layer in enumerate(layers):
        if index == len(layers) - 1 or rng.random() < 0.7:
            out, *sides = layer.output_shape
            grid = [rng.integers(1, side + 1) for side in sides]
            weights[index] = rng.integers(-128, 128, (3, out, *grid), np.int8)
    readout = Readout(rng.uniform(0.001, 0.01, 3), rng.normal(size=3))
    circuit = chain(encoder, layers, weights, readout, int(rng.integers(3, 10)))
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
    layer = block_layer(
        weight,
        rng.integers(-reach, reach + 1, neurons, np.int16),
        threshold,
        leak=int(rng.choice([0, 0, 1, 700, 4095, 4096])),
        pool=int(rng.choice([1, 2, 2, 3, 4])),
        noise=noise,
        thresholds=thresholds,
        graded=graded,
    )
    return _within_range(layer)


def _within_range(layer):
    while peak_current(layer) > CURRENT_LIMIT:
        layer = changed(layer, weight=(layer.weight * 0.97).astype(np.int8))
    return layer


def random_parts(seed, *, stock=False, widths=None):
    """Any mix of parts. With `stock`, only those that Lava's own processes can express."""
    rng = np.random.default_rng([seed, 2])
    shape = (int(rng.integers(1, 4)), *rng.integers(5, 12, 2).tolist())
    taken = [Spikes(shape), Graded(shape, 127), Spikes(shape), Graded(shape, 90, False)][seed % 4]
    encoder = PixelEncoder(
        InputFormat((int(rng.choice([1, 2, 4])), *shape)),
        np.full(shape[0], 128 * taken.signed, np.uint8),
        np.eye(shape[0], dtype=np.int16)[..., None, None],
        1.0 if taken.signed else taken.limit / 255,
    )
    layers = []
    for out in widths or rng.integers(2, 12, rng.integers(2, 4)).tolist():
        layers.append(_any_layer(rng, taken, out, stock, from_host=not layers))
        taken = layers[-1].output
    readout, weights = Decoder(), {}
    if rng.random() < 0.6:
        readout, weights = Readout(np.ones(3), np.zeros(3)), _readout_weights(rng, layers, 3)
    circuit = chain(encoder, layers, weights, readout, int(rng.integers(4, 10)))
    check_ranges(circuit)
    return circuit


def random_event_circuit(seed, *, stock=False):
    """Any mix of parts on delayed events, under a readout with time bins."""
    rng = np.random.default_rng([seed, 3])
    sensor = [(2, 7, 6), (1, 1, 11), (9, 1, 1)][seed % 3]
    frames, delays = int(rng.integers(4, 8)), [(0,), (0, 1, 2), (1, 9)][seed // 3 % 3]
    limit = int(rng.choice([1, 3, 8]))
    read = InputFormat((frames, *sensor), "events", sensor=sensor, time_window=10)
    taken, layers = Events((sensor[0] * len(delays), *sensor[1:]), limit, delays=delays), []
    for out in rng.integers(2, 40, 2).tolist():
        layers.append(_any_layer(rng, taken, out, stock, from_host=not layers))
        taken = layers[-1].output
    bins = (0, 1, 3)[: rng.integers(1, 4)]
    weights, usual = _readout_weights(rng, layers, 3 * len(bins)), rng.normal(size=(len(bins), 3))
    readout = Readout(np.full(3, 0.01), np.zeros(3), "mean", usual)
    encoder, steps = EventEncoder(read, 1.0, limit), frames * int(rng.integers(1, 3))
    circuit = chain(encoder, layers, weights, readout, steps, first_steps(bins, frames, steps))
    check_ranges(circuit)
    return circuit


def _readout_weights(rng, layers, rows):
    shapes = enumerate(layer.output_shape for layer in layers)
    return {index: rng.integers(-128, 128, (rows, *shape), np.int8) for index, shape in shapes}


def random_recordings(circuit, count, frames=None):
    """Sparse counts. The first recording is as dense as can be, the worst case for ranges."""
    shape = count, frames or circuit.encoder.shape[0], *circuit.encoder.shape[1:]
    counts = np.random.default_rng(0).geometric(0.55, shape).astype(np.uint8) - 1
    counts[0] = 255
    return counts


def _any_layer(rng, taken, out, stock, from_host):
    def pair(low, highs):
        return tuple(int(rng.integers(low, high + 1)) for high in highs)

    def sometimes(high):
        return int(rng.integers(1, max(high, 2))) if noisy and rng.random() < 0.5 else 0

    noisy, dense, (channels, *sides) = rng.random() < 0.7, rng.random() < 0.3, taken.shape
    size = sides if dense else pair(1, np.minimum(sides, 4))
    weight = rng.integers(-128, 128, (out, channels, *size), np.int8)
    shift = int(rng.integers(taken.limit.bit_length())) if dense or not stock else 0
    geometry = () if dense else (pair(1, (2, 3)), pair(0, size))
    synapses = Synapses(weight, *geometry, shift=shift)
    shape, pooling = synapses.output_shape(taken.shape), None
    if kind := rng.choice(["", "or", "sum"] + ["max"] * (not stock)).item():
        window = pair(1, np.minimum(shape[1:], 3))
        pooling = Pooling(kind, window, pair(1, (2, 2)), pair(0, np.array(window) // 2))
    if kind == "max":
        shape, synapses, pooling = (
            pooling.output_shape(shape),
            replace(synapses, pooling=pooling),
            None,
        )
    threshold = min(int(25 * weight[0].size ** 0.5 * taken.limit) >> shift, 20_000)
    reach = min(threshold // 2, BIAS_LIMIT)
    own = not stock and rng.random() < 0.3
    neurons = Neurons(
        rng.integers(-reach // 2, reach + 1, shape, np.int16),
        threshold,
        int(rng.choice([0, 205, 2048])),
        "zero" if stock else rng.choice(["zero", "subtract", "subtract_delayed"]).item(),
        rng.integers(reach, 2 * threshold, shape, np.int32) if own else None,
    )
    noise = Noise(
        phase=sometimes(threshold),
        membrane=sometimes(threshold // 2),
        gaussian=sometimes(2 * threshold),
        shared=sometimes(threshold // 4),
        threshold=0 if stock else sometimes(threshold // 2),
        failure=0 if stock and kind == "sum" else sometimes(CERTAIN // 2),
        delay=0 if stock else sometimes(CERTAIN),
        quantum=sometimes(taken.limit) if from_host and isinstance(taken, Graded) else 0,
        dropout=sometimes(CERTAIN // 2) if from_host else 0,
    )
    return _within_range(Layer((Connection(INPUT, taken, synapses),), neurons, pooling, noise))


def random_images(circuit, count, seed=0):
    """uint8 [image, frame, channel, y, x]; the first is all white, the worst case for ranges."""
    images = np.random.default_rng(seed).integers(0, 256, (count, *circuit.encoder.shape), np.uint8)
    images[0] = 255
    return images


def assert_same_trace(actual, expected):
    for name in ("spikes", "outputs"):
        for ours, theirs in zip(getattr(actual, name), getattr(expected, name), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(actual.sums, expected.sums)
