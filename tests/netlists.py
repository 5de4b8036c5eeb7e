"""Small circuits from their weights, for the tests of the budget."""

import numpy as np

from sffl_chip.budget import estimate
from sffl_chip.circuit import Circuit, Decoder, EventEncoder
from sffl_chip.graph import INPUT, Connection, Graph, Layer, Neurons, Spikes, Synapses
from sffl_chip.inputs.format import InputFormat


def connection(weight, signal=None, *, source=INPUT, delay=0, **geometry):
    """From a matrix [out, in] on flat spikes, or from kernels on a `signal`."""
    weight = np.asarray(weight, np.int8)
    if weight.ndim == 2:
        weight = weight[..., None, None]
    signal = signal or Spikes(weight.shape[1:])
    return Connection(source, signal, Synapses(weight, **geometry), delay)


def layer(*connections, **neurons):
    first = connections[0]
    bias = np.zeros(first.synapses.output_shape(first.signal.shape), np.int16)
    return Layer(connections, Neurons(bias, threshold=10, **neurons))


def graph_of(*layers, outputs=()):
    return Graph(layers[0].connections[0].signal, layers, tuple(outputs))


def circuit_of(graph, steps=8, frames=1):
    channels, *sides = graph.input.shape
    channels //= len(getattr(graph.input, "delays", [0]))
    encoder = EventEncoder(InputFormat((frames, channels, *sides)), 1.0, 1)
    return Circuit(encoder, graph, Decoder(), (), steps)


def fit_of(chip, *layers, outputs=(), activity=None):
    return estimate(circuit_of(graph_of(*layers, outputs=outputs)), [chip], activity).chips[0]


def full_weights(*shape):
    """None is zero, and they need all 8 bits."""
    weights = np.ones(shape, np.int8)
    weights.flat[0] = 127
    return weights
