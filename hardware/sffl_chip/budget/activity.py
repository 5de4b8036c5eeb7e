"""How much a circuit fires, and the synaptic events that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sffl_chip.circuit import Circuit, Graded, Layer
from sffl_chip.errors import UserError


@dataclass(frozen=True, eq=False)
class Activity:
    """Means over windows, each summed over the window's steps."""

    inputs: np.ndarray  # [channel, y, x]: non-zero input values, so `steps` for a still pixel
    spikes: Sequence[float]  # for each layer: the spikes of all its neurons, before pooling
    counts: Sequence[np.ndarray]  # for each layer, [channel, y, x]: its output, after pooling


@dataclass(frozen=True)
class SynapticEvents:
    """Operations in one window. An image costs this once for each of its trials."""

    input_macs: float  # the first layer's multiply-accumulates, if its input is graded
    layers: tuple[float, ...]  # spikes into each layer's synapses; 0 where they are `input_macs`
    readout: float

    @property
    def total(self) -> float:
        """All accumulates that spikes cause: the layers and the readout, without `input_macs`."""
        return sum(self.layers) + self.readout


def synaptic_events(circuit: Circuit, activity: Activity) -> SynapticEvents:
    """Count each non-zero value that crosses a non-zero weight. Exact, at the borders too."""
    signals = (activity.inputs, *activity.counts)
    shapes = [circuit.layers[0].input.shape, *(layer.output_shape for layer in circuit.layers)]
    if [signal.shape for signal in signals] != shapes:
        raise UserError(
            f"The activity has inputs and counts of {[signal.shape for signal in signals]}, but "
            f"this circuit's are {shapes}."
        )
    first, *layers = (
        float((signal * _fan_out(layer)).sum())
        for layer, signal in zip(circuit.layers, signals, strict=False)
    )
    readout = 0.0
    for tap in circuit.readout.taps:
        counts = activity.counts[tap.layer]
        readout += float((counts * np.count_nonzero(tap.spread(counts.shape), axis=0)).sum())
    macs = first if isinstance(circuit.layers[0].input, Graded) else 0.0
    return SynapticEvents(macs, (first - macs, *layers), readout)


def taps_inside(size: int, side: int) -> np.ndarray:
    """Which taps of a centred kernel fall on the input, not the padding: [position, tap]."""
    source = np.arange(side)[:, None] + np.arange(size) - size // 2
    return (source >= 0) & (source < side)


def taps_used(layer: Layer) -> list[np.ndarray]:
    """For each axis, whether any output reads an input position through a tap: [position, tap]."""
    synapses, used = layer.synapses, []
    for axis, side in enumerate(layer.input.shape[1:]):
        starts = np.arange(layer.current_shape[axis + 1]) * synapses.stride[axis]
        padded = np.arange(side)[:, None] + synapses.padding[axis]
        used.append(np.isin(padded - np.arange(synapses.size[axis]), starts))
    return used


def _fan_out(layer: Layer) -> np.ndarray:
    """The non-zero synapses that leave each input of a layer: [in, y, x]."""
    rows, columns = taps_used(layer)
    return rows @ np.count_nonzero(layer.weight, axis=0) @ columns.T
