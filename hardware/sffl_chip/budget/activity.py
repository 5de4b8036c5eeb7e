"""How much a circuit fires, and the synaptic events that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Connection, Graded, Output, Stimulus
from sffl_chip.graph.outputs import cell_sums
from sffl_chip.graph.stimulus import frame_of_step


@dataclass(frozen=True, eq=False)
class Activity:
    """Means over windows, each summed over the window's steps."""

    inputs: np.ndarray  # [channel, y, x]: non-zero input values, so `steps` for a still pixel
    spikes: Sequence[np.ndarray]  # for each layer: its neurons' spikes, in one sum or as a map
    counts: Sequence[np.ndarray]  # for each layer: what it sends, by position or by readout cell


class ActivityMeter:
    """Adds up a circuit's activity over batches, from the results of its `outputs`."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self._windows, graph = circuit, 0, circuit.graph
        links = [(c.source, i) for i, layer in enumerate(graph.layers) for c in layer.connections]
        read = [output.layer for output in graph.outputs]
        cells = {o.layer: o.cells for o in graph.outputs if read.count(o.layer) == 1}
        feeding, layers = {source for source, _ in links}, range(len(graph.layers))
        self.outputs = [
            *(
                Output(index, "spikes", "sum" if (index, index) in links else "total")
                for index in layers
            ),
            *(
                Output(index, grid=None if index in feeding else cells.get(index))
                for index in layers
            ),
        ]
        self._totals: list[Any] = [0] * (len(self.outputs) + 1)

    def add(self, stimulus: Stimulus, results: Sequence[np.ndarray]) -> None:
        lit = (stimulus.frames != 0).sum(0, np.int32)
        shown = lit[frame_of_step(len(lit), stimulus.steps)].sum(0)
        parts = (
            shown,
            *(each.sum() if each.ndim == 1 else each.sum(0, np.int32)[0] for each in results),
        )
        self._totals = [
            total + np.float64(1) * part for total, part in zip(self._totals, parts, strict=True)
        ]
        self._windows += len(stimulus.keys)

    @property
    def activity(self) -> Activity:
        inputs, *means = (total / self._windows for total in self._totals)
        return Activity(inputs, means[: len(means) // 2], means[len(means) // 2 :])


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
    graph = circuit.graph
    if len(activity.counts) != len(graph.layers):
        raise UserError(
            f"The activity is of {len(activity.counts)} layers, not {len(graph.layers)}."
        )
    macs, layers = np.zeros((2, len(graph.layers)))
    for index, layer in enumerate(graph.layers):
        for each in layer.connections:
            signals = (
                activity.spikes if each.source == index else [*activity.counts, activity.inputs]
            )
            signal = signals[each.source]
            if signal.shape != each.signal.shape:
                raise UserError(
                    f"The activity has {signal.shape}, where this circuit has {each.signal.shape}."
                )
            multiplies = each.source == INPUT and isinstance(each.signal, Graded)
            (macs if multiplies else layers)[index] += (signal * _fan_out(each)).sum()
    readout = 0.0
    for output in graph.outputs:
        if output.weight is not None:
            counts = cell_sums(activity.counts[output.layer], output.cells)
            readout += float((counts * np.count_nonzero(output.weight, axis=0)).sum())
    return SynapticEvents(tuple(macs.tolist()), tuple(layers.tolist()), readout)


def taps_used(connection: Connection) -> list[np.ndarray]:
    """For each axis, whether any output reads an input position through a tap: [position, tap]."""
    synapses, used = connection.synapses, []
    for axis, side in enumerate(connection.signal.shape[1:]):
        starts = np.arange(connection.sum_shape[axis + 1]) * synapses.stride[axis]
        padded = np.arange(side)[:, None] + synapses.padding[axis]
        used.append(np.isin(padded - np.arange(synapses.size[axis]), starts))
    return used


def _fan_out(connection: Connection) -> np.ndarray:
    """The non-zero synapses that leave each of its inputs: [in, y, x]."""
    rows, columns = taps_used(connection)
    weight = connection.synapses.ungrouped(connection.signal.shape[0])
    return rows @ np.count_nonzero(weight, axis=0) @ columns.T
