"""How much a graph fires, and the operations and energy that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.layers import INPUT, Connection, Graph, Layer, Output
from sffl_chip.graph.outputs import cell_edges, cell_sums, part_capacity
from sffl_chip.graph.parts import Graded, Shape
from sffl_chip.graph.stimulus import Stimulus, frame_of_step

# Loihi 1, in a simulation before it was made (Davies et al. 2018, as secondary sources quote it).
SYNAPTIC_EVENT_PJ = 23.6
NEURON_UPDATE_PJ = 81  # an active neuron's; an idle one's is 52


@dataclass(frozen=True, eq=False)
class Activity:
    """How much a graph fires in an average window. Each array is summed over the window's steps."""

    inputs: np.ndarray  # [channel, y, x]: non-zero input values, so `steps` for a still pixel
    spikes: Sequence[np.ndarray]  # for each layer: its neurons' spikes, in one sum or as a map
    counts: Sequence[np.ndarray]  # for each layer: what it sends, by position or by readout cell
    trials: float = 1  # the mean number of windows that an input gets

    def arriving(self, connection: Connection, target: int) -> np.ndarray:
        """What reaches a connection into the layer `target`: [channel, y, x]."""
        if connection.source == INPUT:
            signal = self.inputs
        elif connection.source == target:
            signal = self.spikes[target]
        else:
            signal = self.counts[connection.source]
        if np.shape(signal) != connection.signal.shape:
            raise UserError(
                f"The activity has {np.shape(signal)}, where this circuit has "
                f"{connection.signal.shape}."
            )
        return signal


class ActivityMeter:
    """Adds up a graph's activity over batches.

    Run the graph with the meter's `outputs`, and give their results to `add`. Each input is taken
    to have `trials` windows, unless the inputs are counted with `count_inputs`.
    """

    def __init__(self, graph: Graph, trials: float = 1) -> None:
        layers = range(len(graph.layers))
        self.graph = graph
        self.outputs = [_spikes_output(graph, index) for index in layers]
        self.outputs += [_counts_output(graph, index) for index in layers]
        self._trials = trials
        self._windows = 0
        self._inputs = 0
        self._input_total = np.zeros(())
        self._output_totals = [np.zeros(()) for _ in self.outputs]

    def add(self, stimulus: Stimulus, results: Sequence[np.ndarray]) -> None:
        """Count some whole windows, from an executor's results for the meter's `outputs`."""
        by_frame = (stimulus.frames != 0).sum(0, np.int32)
        by_step = by_frame[frame_of_step(len(by_frame), stimulus.steps)]
        self._input_total = self._input_total + by_step.sum(0)
        self._output_totals = [
            total + _sum_of_windows(result)
            for total, result in zip(self._output_totals, results, strict=True)
        ]
        self._windows += len(stimulus.keys)

    def count_inputs(self, inputs: int) -> None:
        """Count so many more inputs, among which the added windows are divided as their trials."""
        self._inputs += inputs

    @property
    def activity(self) -> Activity:
        depth = len(self.graph.layers)
        means = [total / self._windows for total in self._output_totals]
        return Activity(
            inputs=self._input_total / self._windows,
            spikes=means[:depth],
            counts=means[depth:],
            trials=self._windows / self._inputs if self._inputs else self._trials,
        )


def _spikes_output(graph: Graph, index: int) -> Output:
    """One total is enough, unless the layer's own synapses take its spikes."""
    recurrent = any(connection.source == index for connection in graph.layers[index].connections)
    return Output(index, "spikes", "sum" if recurrent else "total")


def _counts_output(graph: Graph, index: int) -> Output:
    """A layer that only feeds the readout is counted on its grid, which an engine does anyway."""
    sources = {connection.source for layer in graph.layers for connection in layer.connections}
    weighted = [output for output in graph.outputs if output.weight is not None]
    grids = {output.cells for output in weighted if output.layer == index}
    if index not in sources and len(grids) == 1:
        return Output(index, grid=grids.pop())
    return Output(index)


def _sum_of_windows(result: np.ndarray) -> np.ndarray:
    """Of totals [window], or of counts [window, 1, channel, y, x]."""
    return result.sum() if result.ndim == 1 else result.sum(0, np.int32)[0]


@dataclass(frozen=True)
class Costs:
    """What one input costs on average, summed over its trials.

    The host's work is left out: the encoder before the graph, and the scores after it.
    """

    trials: float
    spikes: float  # of the layers' neurons, before pooling
    input_macs: float  # non-zero values of a graded input that cross a non-zero weight
    synaptic_events: float  # spikes that cross a non-zero weight, in the layers and the readout
    pooling_events: float
    neuron_updates: float  # one a step for each neuron of the layers, the pooling and the readout

    @property
    def operations(self) -> float:
        """All that is priced as a synaptic event."""
        return self.input_macs + self.synaptic_events + self.pooling_events

    @property
    def microjoules(self) -> float:
        """The estimated energy on Loihi 1."""
        return self.microjoules_at(SYNAPTIC_EVENT_PJ, NEURON_UPDATE_PJ)

    def microjoules_at(self, synaptic_event_pj: float, neuron_update_pj: float) -> float:
        return (self.operations * synaptic_event_pj + self.neuron_updates * neuron_update_pj) / 1e6


def costs(graph: Graph, steps: int, activity: Activity) -> Costs:
    """Count the operations of one input, for windows of `steps` steps. No core is placed."""
    parts = costs_by_layer(graph, steps, activity)
    return Costs(
        trials=activity.trials,
        spikes=sum(part.spikes for part in parts),
        input_macs=sum(part.input_macs for part in parts),
        synaptic_events=sum(part.synaptic_events for part in parts),
        pooling_events=sum(part.pooling_events for part in parts),
        neuron_updates=sum(part.neuron_updates for part in parts),
    )


def costs_by_layer(graph: Graph, steps: int, activity: Activity) -> list[Costs]:
    """The same for each layer, and then for the readout."""
    depth = len(graph.layers)
    if len(activity.counts) != depth:
        raise UserError(f"The activity is of {len(activity.counts)} layers, not {depth}.")
    layers = [_layer_costs(graph, index, steps, activity) for index in range(depth)]
    return [*layers, _readout_costs(graph, steps, activity)]


def _layer_costs(graph: Graph, index: int, steps: int, activity: Activity) -> Costs:
    layer = graph.layers[index]
    macs = 0.0
    events = 0.0
    for connection in layer.connections:
        crossings = float(np.vdot(activity.arriving(connection, index), fan_out(connection)))
        if multiplies(connection):
            macs += crossings
        else:
            events += crossings
    spikes = float(np.sum(activity.spikes[index]))
    neurons = prod(layer.shape) + pooling_neurons(layer)
    trials = activity.trials
    return Costs(
        trials=trials,
        spikes=trials * spikes,
        input_macs=trials * macs,
        synaptic_events=trials * events,
        pooling_events=trials * _pooling_events(layer, steps, spikes),
        neuron_updates=trials * steps * neurons,
    )


def _pooling_events(layer: Layer, steps: int, spikes: float) -> float:
    """Spikes into pooling neurons and currents into a maximum, as if no window met a border."""
    events = 0.0
    if layer.pooling:
        windows_a_neuron = layer.pooling.area / prod(layer.pooling.stride)
        events += spikes * windows_a_neuron
    for connection in layer.connections:
        if connection.synapses.pooling:
            events += steps * prod(layer.shape) * connection.synapses.pooling.area
    return events


def _readout_costs(graph: Graph, steps: int, activity: Activity) -> Costs:
    outputs = summed_on_chip(graph)
    events = sum(output_events(output, activity) for output in outputs)
    neurons = sum(output_neurons(graph, output) for output in outputs)
    trials = activity.trials
    return Costs(
        trials=trials,
        spikes=0,
        input_macs=0,
        synaptic_events=trials * events,
        pooling_events=0,
        neuron_updates=trials * steps * neurons,
    )


def multiplies(connection: Connection) -> bool:
    """Whether its synapses multiply the host's graded input, rather than add up spikes."""
    return connection.source == INPUT and isinstance(connection.signal, Graded)


def pooling_neurons(layer: Layer) -> int:
    return prod(layer.output_shape) if layer.pooling else 0


def fan_out(connection: Connection) -> np.ndarray:
    """The number of non-zero synapses that leave each of its inputs: [channel, y, x]."""
    synapses = connection.synapses
    present = synapses.weight != 0
    if synapses.channels is None:
        by_tap = present.sum(0, np.int32)
    else:
        by_group = present.reshape(len(synapses.channels), -1, *present.shape[1:]).sum(1, np.int32)
        by_tap = np.zeros((connection.signal.shape[0], *synapses.size), np.int32)
        np.add.at(by_tap, synapses.channels, by_group)
    return taps_used(connection, 0) @ by_tap.astype(float) @ taps_used(connection, 1).T


def taps_used(connection: Connection, axis: int) -> np.ndarray:
    """Along y (0) or x (1), whether any output reads an input through a tap: [position, tap]."""
    synapses = connection.synapses
    starts = np.arange(connection.sum_shape[axis + 1]) * synapses.stride[axis]
    padded = np.arange(connection.signal.shape[axis + 1]) + synapses.padding[axis]
    return np.isin(padded[:, None] - np.arange(synapses.size[axis]), starts)


def summed_on_chip(graph: Graph) -> list[Output]:
    """The readout: outputs that add up spikes, by weights or on a grid. The host reads others."""
    of_spikes = [output for output in graph.outputs if output.quantity != "potential"]
    return [output for output in of_spikes if output.cells]


def shape_read(graph: Graph, output: Output) -> Shape:
    """Of the spikes that an output adds up."""
    layer = graph.layers[output.layer]
    return layer.output_shape if output.quantity == "sent" else layer.shape


def output_events(output: Output, activity: Activity) -> float:
    """The synaptic events in one window of an output that is summed on the chip."""
    if output.quantity == "spikes":
        return float(np.sum(activity.spikes[output.layer]))
    counts = activity.counts[output.layer]
    if output.weight is None:
        return float(counts.sum())
    synapses_a_spike = (output.weight != 0).sum(0, np.int32)
    return float(np.vdot(cell_sums(counts, output.cells), synapses_a_spike))


def output_neurons(graph: Graph, output: Output) -> int:
    """One for each of its values, or several if a weighted sum can outgrow a neuron's input."""
    if output.weight is None:
        return shape_read(graph, output)[0] * prod(output.cells or ())
    limit = graph.layers[output.layer].output.limit
    parts = max(ceil(output_reach(graph, output) / part_capacity(limit)), 1)
    return len(output.weight) * parts


def output_reach(graph: Graph, output: Output) -> int:
    """The largest |sum| that one spike from each position can give in a row of the output."""
    areas = cell_areas(graph, output)
    if output.weight is None:
        return int(areas.max())
    excitation = np.einsum("rcyx->ryx", np.maximum(output.weight, 0), dtype=np.int32)
    inhibition = excitation - np.einsum("rcyx->ryx", output.weight, dtype=np.int32)
    return int(max(np.tensordot(excitation, areas).max(), np.tensordot(inhibition, areas).max()))


def cell_areas(graph: Graph, output: Output) -> np.ndarray:
    """The number of positions in each cell of an output's grid: [cell y, cell x]."""
    assert output.cells
    _, height, width = shape_read(graph, output)
    rows, columns = output.cells
    return np.outer(np.diff(cell_edges(height, rows)), np.diff(cell_edges(width, columns)))
