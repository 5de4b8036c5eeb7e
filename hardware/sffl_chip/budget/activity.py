"""How much a circuit fires, and the synaptic events that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sffl_chip.circuit import Circuit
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

    input_macs: float  # the first layer's multiply-accumulates: its input is graded
    layers: tuple[float, ...]  # spikes into each layer's convolution; 0 for the first
    readout: float

    @property
    def total(self) -> float:
        """All accumulates that spikes cause: the layers and the readout, without `input_macs`."""
        return sum(self.layers) + self.readout


def synaptic_events(circuit: Circuit, activity: Activity) -> SynapticEvents:
    """Count each non-zero value that crosses a non-zero weight. Exact, at the borders too."""
    signals = (activity.inputs, *activity.counts)
    shapes = [circuit.encoder.shape[1:], *(layer.output_shape for layer in circuit.layers)]
    if [signal.shape for signal in signals] != shapes:
        raise UserError(
            f"The activity has inputs and counts of {[signal.shape for signal in signals]}, but "
            f"this circuit's are {shapes}."
        )
    macs, *layers = (
        float((signal * _fan_out(layer.weight, *signal.shape[1:])).sum())
        for layer, signal in zip(circuit.layers, signals, strict=False)
    )
    readout = 0.0
    for tap in circuit.readout.taps:
        counts = activity.counts[tap.layer]
        readout += float((counts * np.count_nonzero(tap.spread(counts.shape), axis=0)).sum())
    return SynapticEvents(macs, (0.0, *layers), readout)


def taps_inside(size: int, side: int) -> np.ndarray:
    """Which taps of a kernel fall on the input, not the padding: [position, tap] for one axis."""
    source = np.arange(side)[:, None] + np.arange(size) - size // 2
    return (source >= 0) & (source < side)


def _fan_out(weight: np.ndarray, height: int, width: int) -> np.ndarray:
    """The non-zero synapses that leave each input of a convolution: [in, y, x]."""
    size = weight.shape[-1]
    mirrored = np.count_nonzero(weight, axis=0)[:, ::-1, ::-1]  # the kernel as an input sees it
    return taps_inside(size, height) @ mirrored @ taps_inside(size, width).T
