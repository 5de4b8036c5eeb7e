"""Seeded random graphs, for every executor's tests."""

from dataclasses import replace

import numpy as np

from sffl_chip.graph import (
    INPUT,
    Connection,
    Events,
    Graded,
    Graph,
    Layer,
    Neurons,
    Noise,
    Output,
    Pooling,
    Spikes,
    Synapses,
    check_graph,
    present,
)
from sffl_chip.graph.parts import CERTAIN, DEAD, FULL_LEAK
from sffl_chip.graph.ranges import BIAS_LIMIT, CURRENT_LIMIT, peak_current

RESETS = "zero", "zero_delayed", "subtract", "subtract_delayed", "subtract_ahead", "none"


def random_graph(seed, *, stock=False, widths=None):
    """Skips, delays, cycles, groups and any neuron. With `stock`, what Lava's own can express.

    Its outputs are every layer's spikes, sent spikes and potentials at each step, and a few
    reductions.
    """
    rng = np.random.default_rng([seed, 4])
    shape = int(rng.integers(1, 5)), *rng.choice([1, 3, 4, 6], 2).tolist()
    signals = Spikes(shape), Graded(shape, 127), Events(shape, 3), Graded(shape, 20, False)
    graph = Graph(signals[seed % 4], ())
    for out in widths or rng.choice([2, 4, 6, 9], rng.integers(1, 5)).tolist():
        first = _forward(rng, graph, out, stock)
        graph = replace(graph, layers=(*graph.layers, _layer(rng, first, stock, not graph.layers)))
    layers = [
        _with_more_connections(rng, graph, index, stock) for index in range(len(graph.layers))
    ]
    graph = replace(graph, layers=tuple(map(_within_range, layers)))
    watched = [graph.of_each_layer(each, "each") for each in ("spikes", "sent", "potential")]
    graph = graph.reading([*sum(watched, []), *(_output(rng, graph) for _ in range(3))])  # noqa: RUF017
    check_graph(graph, 9)
    return graph


def sparse_chain(seed, delays=True):
    """Two convolutions with up to 8 synapses a neuron, of any stride and perhaps in groups."""
    rng = np.random.default_rng(seed)
    graph = Graph(Graded((int(rng.integers(2, 4)), *rng.integers(9, 40, 2).tolist())), ())
    for index, out in enumerate(rng.choice([6, 18, 32, 70], 2).tolist()):
        signal = graph.signal(index - 1)
        inputs, channels = signal.shape[0], None
        if index and rng.random() < 0.5:
            inputs = 5
            rows = [np.sort(rng.permutation(signal.shape[0])[:inputs]) for _ in range(2)]
            channels = np.array(rows, np.int32)
        size = (1, 3) if min(signal.shape[1:]) < 3 else (3, int(rng.choice([2, 3])))
        weight = np.zeros((out, inputs * size[0] * size[1]), np.int8)
        for kernel in weight:
            kept = rng.permutation(len(kernel))[: rng.integers(min(len(kernel) // 3, 8) + 1)]
            kernel[kept] = rng.integers(-100, 128, len(kept))
        stride, padding = rng.integers(1, 3, 2).tolist(), rng.integers(0, 2, 2).tolist()
        weight = weight.reshape(out, inputs, *size)
        synapses = Synapses(weight, tuple(stride), tuple(padding), channels=channels)
        threshold = 100 * signal.limit
        bias = rng.integers(-50, 50, synapses.output_shape(signal.shape), np.int16)
        neurons = Neurons(bias, threshold, int(rng.choice([0, 500])))
        pooling = Pooling("or", (2, 2), (2, 2), (1, 1)) if rng.random() < 0.5 else None
        connection = Connection(index - 1, signal, synapses, int(rng.choice([0, 0, 1])) * delays)
        layer = Layer((connection,), neurons, pooling, Noise(phase=threshold))
        graph = replace(graph, layers=(*graph.layers, layer))
    return graph.reading(graph.of_each_layer("spikes", "each"))


def with_any_neurons(graph, seed):
    """A chain with other neurons and noise, whose potentials are read too."""
    rng = np.random.default_rng([seed, 6])
    layers = [
        replace(_layer(rng, layer.connection, False, index == 0), pooling=layer.pooling)
        for index, layer in enumerate(graph.layers)
    ]
    graph = replace(graph, layers=tuple(layers))
    return graph.reading([*graph.outputs, *graph.of_each_layer("potential", "each")])


def random_stimulus(graph, seed, *, inputs=2, trials=2, steps=9, frames=None):
    """The first input is as strong as can be, the worst case for ranges."""
    rng, taken = np.random.default_rng([seed, 5]), graph.input
    shape = inputs, frames or (1, 3, steps)[seed % 3], *taken.shape
    values = rng.integers(-taken.limit * taken.signed, taken.limit + 1, shape, np.int8)
    values *= rng.random(shape) < 0.7
    values[0, 0] = taken.limit
    return present(graph, values, steps, trials=trials, seed=seed)


def assert_same_results(found, expected):
    assert len(found) == len(expected)
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape, f"output {number}"
        np.testing.assert_array_equal(ours, theirs, f"output {number}")


def _pair(rng, low, highs):
    return tuple(int(rng.integers(low, high + 1)) for high in highs)


def _pooling(rng, kind, shape):
    size = _pair(rng, 1, np.minimum(shape[1:], 3))
    return Pooling(kind, size, _pair(rng, 1, (2, 2)), _pair(rng, 0, np.array(size) // 2))


def _synapses(rng, signal, out, size, stride, padding):
    inputs, channels = signal.shape[0], None
    if rng.random() < 0.35:
        groups = rng.choice([count for count in range(1, out + 1) if out % count == 0])
        inputs = int(rng.integers(1, signal.shape[0] + 1))
        rows = [np.sort(rng.permutation(signal.shape[0])[:inputs]) for _ in range(groups)]
        channels = np.array(rows, np.int32)
    weight = rng.integers(-100, 128, (out, inputs, *size), np.int8)
    shift = signal.limit.bit_length() - 1 - int(rng.integers(3))
    return Synapses(weight, stride, padding, shift, channels)


def _forward(rng, graph, out, stock):
    """From the layer before, or from any earlier one."""
    index = len(graph.layers)
    source = index - 1 if rng.random() < 0.8 else int(rng.integers(INPUT, index))
    signal = graph.signal(source)
    size, stride, padding = signal.shape[1:], (1, 1), (0, 0)
    if rng.random() < 0.7:
        size = _pair(rng, 1, np.minimum(size, 3))
        stride, padding = _pair(rng, 1, (1, 2)), _pair(rng, 0, np.array(size) // 2)
    synapses = _synapses(rng, signal, out, size, stride, padding)
    if not stock and rng.random() < 0.15:
        synapses = replace(synapses, pooling=_pooling(rng, "max", synapses.sum_shape(signal.shape)))
    return Connection(source, signal, synapses, int(rng.choice([0, 0, 0, 1, 3])))


def _with_more_connections(rng, graph, index, stock):
    """From any layer, with whatever kernel gives the right shape."""
    layer = graph.layers[index]
    connections, (out, *sides) = list(layer.connections), layer.shape
    for _ in range(rng.choice([0, 1, 1, 2])):
        source = index if rng.random() < 0.4 else int(rng.integers(INPUT, len(graph.layers)))
        signal = graph.signal(source, index)
        lacking = np.subtract(sides, signal.shape[1:])
        padding = tuple(((np.maximum(lacking, 0) + 1) // 2 + rng.integers(2, size=2)).tolist())
        size = (2 * np.array(padding) + 1 - lacking).tolist()
        delay = int(rng.choice([0, 0, 1, 2, 11])) + (source >= index)
        if stock and source > index:  # each synapse and each pool on the way takes a step
            delay += 2 * (source - index) + 1
        synapses = _synapses(rng, signal, out, size, (1, 1), padding)
        connections.append(Connection(source, signal, synapses, delay))
    return replace(layer, connections=tuple(connections))


def _layer(rng, first, stock, hosted):
    def sometimes(high):
        return int(rng.integers(1, max(high, 2))) if noisy and rng.random() < 0.4 else 0

    def leak(*choices):
        if not stock and rng.random() < 0.25:
            return rng.choice(choices, shape).astype(np.int16)
        return int(rng.choice(choices))

    noisy, synapses, signal = rng.random() < 0.6, first.synapses, first.signal
    shape = synapses.output_shape(signal.shape)
    spread = 30 * synapses.weight[0].size ** 0.5 * signal.limit / 2**synapses.shift
    threshold = min(int(spread), 10_000)
    reach = min(threshold // 2, BIAS_LIMIT)
    neurons = Neurons(
        rng.integers(-reach // 2, reach + 1, shape, np.int16),
        None if rng.random() < 0.12 else threshold,
        leak(0, 0, 205, 2048, FULL_LEAK),
        "zero" if stock or rng.random() < 0.3 else rng.choice(RESETS).item(),
        current_leak=leak(FULL_LEAK, FULL_LEAK, 3000, 900),
    )
    if rng.random() < 0.25:
        neurons = replace(neurons, current_bias=rng.integers(-reach, reach + 1, shape, np.int16))
    if not stock and rng.random() < 0.3:
        own = rng.integers(reach, 2 * threshold, shape, np.int32)
        neurons = replace(neurons, thresholds=np.where(rng.random(shape) < 0.1, DEAD, own))
    kind = rng.choice(["", "", "or", "sum"]).item()
    noise = Noise(
        phase=sometimes(threshold),
        membrane=sometimes(threshold // 2),
        gaussian=sometimes(threshold),
        shared=sometimes(threshold // 4),
        threshold=0 if stock else sometimes(threshold // 2),
        failure=sometimes(CERTAIN // 2),
        delay=0 if stock else sometimes(CERTAIN),
        quantum=sometimes(signal.limit) if hosted and isinstance(signal, Graded) else 0,
        dropout=sometimes(CERTAIN // 2) if hosted else 0,
    )
    return Layer((first,), neurons, _pooling(rng, kind, shape) if kind else None, noise)


def _within_range(layer):
    def weakened(connection):
        weight = (connection.synapses.weight * 0.8).astype(np.int8)
        return replace(connection, synapses=replace(connection.synapses, weight=weight))

    while peak_current(layer) > CURRENT_LIMIT:
        noise = replace(
            layer.noise, phase=layer.noise.phase // 2, gaussian=layer.noise.gaussian // 2
        )
        layer = replace(layer, connections=tuple(map(weakened, layer.connections)), noise=noise)
    return layer


def _output(rng, graph):
    index = int(rng.integers(len(graph.layers)))
    starts = (0, 2, 3)[: rng.integers(1, 4)]
    channels, *sides = graph.layers[index].output_shape
    grid = _pair(rng, 1, np.minimum(sides, graph.layers[index].shape[1:]))
    if rng.random() < 0.4:
        weight = rng.integers(-128, 128, (3 * len(starts), channels, *grid), np.int8)
        return Output(index, "sent", rng.choice(["sum", "each"]).item(), starts, weight=weight)
    quantity = rng.choice(["sent", "spikes", "potential"]).item()
    over = rng.choice(["sum", "sum", "max", "last", "total"]).item()
    return Output(index, quantity, over, starts, grid if over == "sum" else None)
