"""What each layer of a circuit, and its readout, asks of any chip."""

from dataclasses import dataclass, replace
from math import log2, prod

import numpy as np

from sffl_chip.budget.bits import signed_bits
from sffl_chip.budget.netlist import Netlist, NeuronGroup, OutputSynapses
from sffl_chip.circuit import Circuit
from sffl_chip.graph import Graph, Layer
from sffl_chip.graph.activity import (
    Activity,
    Costs,
    costs_by_layer,
    multiplies,
    output_reach,
    pooling_neurons,
)
from sffl_chip.graph.parts import STATE_LIMIT, STATE_SHIFT
from sffl_chip.graph.ranges import PORT_LIMIT, WEIGHT_LIMIT, peak_current, peak_input


@dataclass(frozen=True)
class Demand:
    """A column of the table that `docs/chips.md` explains. None is what does not apply.

    Widths include the sign. Spikes and operations are for one input, and need an activity.
    """

    name: str
    neurons: int
    synapses: int  # non-zero ones, each use of a shared weight counted
    weights: int  # non-zero ones, counted once each
    clipped_weights: int  # at the 8-bit limit
    weight_bits: int
    input_bits: int  # of a neuron's worst-case current, with noise
    pooling_neurons: int | None = None
    longest_delay: int | None = None  # in steps, beyond the one that every synapse takes
    delay_bits: int | None = None  # of each synapse
    bias_bits: int | None = None
    state_bits: int | None = None  # for the worst-case current and for the threshold
    headroom_bits: float | None = None  # that those leave in Lava's 24-bit state
    spikes: float | None = None
    input_macs: float | None = None
    synaptic_events: float | None = None
    pooling_events: float | None = None
    neuron_updates: float | None = None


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


def demands(circuit: Circuit, netlist: Netlist, activity: Activity | None) -> tuple[Demand, ...]:
    """One for each layer, then the readout's."""
    layers = [_layer_demand(circuit.layers[group.layer], group) for group in netlist.layers]
    readout = _readout_demand(circuit.graph, netlist.readout)
    if activity:
        *layer_costs, readout_costs = costs_by_layer(circuit.graph, circuit.steps, activity)
        layers = list(map(_with_costs, layers, circuit.layers, layer_costs))
        readout = replace(
            readout,
            synaptic_events=readout_costs.synaptic_events,
            neuron_updates=readout_costs.neuron_updates,
        )
    return (*layers, readout)


def _layer_demand(layer: Layer, group: NeuronGroup) -> Demand:
    state = max(peak_current(layer), layer.threshold, 1) << STATE_SHIFT
    return Demand(
        name=group.name,
        neurons=prod(layer.shape),
        synapses=sum(synapses.count for synapses in group.inputs),
        weights=sum(len(synapses.weights) for synapses in group.inputs),
        clipped_weights=sum(_clipped(synapses.weights) for synapses in group.inputs),
        weight_bits=max(synapses.weight_bits for synapses in group.inputs),
        input_bits=signed_bits(peak_input(layer)),
        pooling_neurons=pooling_neurons(layer),
        longest_delay=max(max(synapses.delays) for synapses in group.inputs),
        delay_bits=max(synapses.delay_bits for synapses in group.inputs),
        bias_bits=signed_bits(layer.neurons.bias),
        state_bits=signed_bits(state),
        headroom_bits=log2(STATE_LIMIT / state),
    )


def _with_costs(demand: Demand, layer: Layer, costs: Costs) -> Demand:
    graded = [multiplies(connection) for connection in layer.connections]
    return replace(
        demand,
        spikes=costs.spikes,
        input_macs=costs.input_macs if any(graded) else None,
        synaptic_events=None if all(graded) else costs.synaptic_events,
        pooling_events=costs.pooling_events,
        neuron_updates=costs.neuron_updates,
    )


def _readout_demand(graph: Graph, readout: tuple[OutputSynapses, ...]) -> Demand:
    outputs = [synapses.output for synapses in readout]
    peaks = [graph.signal(output.layer).limit * output_reach(graph, output) for output in outputs]
    return Demand(
        name="Readout",
        neurons=sum(synapses.neurons for synapses in readout),
        synapses=sum(synapses.count for synapses in readout),
        weights=sum(len(synapses.weights) for synapses in readout),
        clipped_weights=sum(_clipped(synapses.weights) for synapses in readout),
        weight_bits=max((synapses.weight_bits for synapses in readout), default=1),
        input_bits=signed_bits(min(max(peaks, default=0), PORT_LIMIT)),  # larger sums are split
    )


def _clipped(weights: np.ndarray) -> int:
    return int(np.count_nonzero((weights >= WEIGHT_LIMIT) | (weights <= -WEIGHT_LIMIT)))
