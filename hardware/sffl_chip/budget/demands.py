"""What each stage of a circuit, a layer or the readout, asks of any chip."""

from dataclasses import dataclass, replace
from math import log2, prod

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.graph import Layer
from sffl_chip.graph.activity import (
    Activity,
    costs_by_layer,
    multiplies,
    output_neurons,
    summed_on_chip,
    taps_used,
)
from sffl_chip.graph.parts import STATE_LIMIT, STATE_SHIFT
from sffl_chip.graph.ranges import PORT_LIMIT, WEIGHT_LIMIT, peak_current, peak_input, weight_reach


@dataclass(frozen=True)
class Demand:
    """Widths include the sign. Spikes and events are per image, and None without an activity."""

    name: str
    neurons: int
    synapses: int  # connections, each use of a shared weight counted
    weights: int  # stored once each
    clipped_weights: int  # at the 8-bit limit
    weight_bits: int
    input_bits: int  # of a neuron's worst-case current, with noise
    pooling_neurons: int | None = None  # this and the next three: None for the readout
    bias_bits: int | None = None
    state_bits: int | None = None  # for the worst-case current and for the threshold
    headroom_bits: float | None = None  # that those leave in Lava's 24-bit state
    spikes: float | None = None
    input_macs: float | None = None
    synaptic_events: float | None = None
    pooling_events: float | None = None


@dataclass(frozen=True)
class SynapticEvents:
    """Operations in one window. An image costs this once for each of its trials."""

    macs: tuple[float, ...]  # each layer's multiply-accumulates on the host's graded input
    layers: tuple[float, ...]  # spikes into each layer's synapses
    readout: float

    @property
    def total(self) -> float:
        """All accumulates that spikes cause: the layers and the readout, without `macs`."""
        return sum(self.layers) + self.readout


def synaptic_events(circuit: Circuit, activity: Activity) -> SynapticEvents:
    """Count each non-zero value that crosses a non-zero weight. Exact, at the borders too."""
    *layers, readout = costs_by_layer(circuit.graph, circuit.steps, replace(activity, trials=1))
    return SynapticEvents(
        macs=tuple(layer.input_macs for layer in layers),
        layers=tuple(layer.synaptic_events for layer in layers),
        readout=readout.synaptic_events,
    )


def demands(circuit: Circuit, activity: Activity | None) -> tuple[Demand, ...]:
    """One for each layer, then the readout's."""
    layers = [_layer_demand(layer, index) for index, layer in enumerate(circuit.layers)]
    readout = _readout_demand(circuit)
    if activity is None:
        return (*layers, readout)
    costs = costs_by_layer(circuit.graph, circuit.steps, activity)
    for index, layer in enumerate(circuit.layers):
        graded = [multiplies(connection) for connection in layer.connections]
        layers[index] = replace(
            layers[index],
            spikes=costs[index].spikes,
            input_macs=costs[index].input_macs if any(graded) else None,
            synaptic_events=None if all(graded) else costs[index].synaptic_events,
            pooling_events=costs[index].pooling_events,
        )
    return (*layers, replace(readout, synaptic_events=costs[-1].synaptic_events))


def signed_bits(values: np.ndarray | int) -> int:
    """The width of the two's complement integer that holds all the values."""
    return max(int(np.max(values, initial=0)), ~int(np.min(values, initial=0))).bit_length() + 1


def _layer_demand(layer: Layer, index: int) -> Demand:
    weights = np.concatenate([each.synapses.weight.ravel() for each in layer.connections])
    synapses = (
        prod(each.synapses.weight.shape[:2])
        * prod(int(taps_used(each, axis).sum()) for axis in (0, 1))
        for each in layer.connections
    )
    state = max(peak_current(layer), layer.threshold, 1) << STATE_SHIFT
    return Demand(
        name=f"Layer {index + 1}",
        neurons=prod(layer.shape),
        synapses=sum(synapses),
        weights=weights.size,
        clipped_weights=_clipped(weights),
        weight_bits=signed_bits(weights),
        input_bits=signed_bits(peak_input(layer)),
        pooling_neurons=prod(layer.output_shape) if layer.pooling else 0,
        bias_bits=signed_bits(layer.neurons.bias),
        state_bits=signed_bits(state),
        headroom_bits=log2(STATE_LIMIT / state),
    )


def _readout_demand(circuit: Circuit) -> Demand:
    """Outputs without weights are read by the host, and ask nothing."""
    weights, synapses, peak = np.zeros(0, np.int8), 0, 0
    graph = circuit.graph
    neurons = sum(output_neurons(graph, output) for output in summed_on_chip(graph))
    for output in circuit.graph.outputs:
        if output.weight is not None:
            source = circuit.layers[output.layer].output
            spread = output.spread(source.shape).reshape(len(output.weight), -1)
            peak = max(peak, source.limit * weight_reach(spread))
            weights, synapses = np.append(weights, output.weight), synapses + spread.size
    return Demand(
        name="Readout",
        neurons=neurons,
        synapses=synapses,
        weights=weights.size,
        clipped_weights=_clipped(weights),
        weight_bits=signed_bits(weights),
        input_bits=signed_bits(min(peak, PORT_LIMIT)),
    )


def _clipped(weight: np.ndarray) -> int:
    return int(np.count_nonzero((weight >= WEIGHT_LIMIT) | (weight <= -WEIGHT_LIMIT)))
