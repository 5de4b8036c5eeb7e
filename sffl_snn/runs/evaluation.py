"""What a test of a run measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sffl_chip.budget import Activity, synaptic_events
from sffl_chip.circuit import Circuit
from sffl_chip.circuit.noise import frame_of_step, input_keys, shown_inputs
from sffl_snn.data import Split, load_test
from sffl_snn.runs.classification import Classification
from sffl_snn.runs.periphery import Periphery

if TYPE_CHECKING:
    from torch import Tensor


def images_to_test(
    circuit: Circuit | Periphery, data: Any, data_dir: str | Path, trained_on: str = ""
) -> Split:
    taken, classes, seen = circuit.encoder.format, circuit.classes, circuit.seen
    return load_test(data, taken, classes, data_dir=data_dir, trained_on=trained_on, seen=seen)


def first_images(split: Split, limit: int | None) -> Split:
    """All of a split, or a fixed sample of `limit` images with each class in its share."""
    return split if limit is None or limit >= len(split) else split.subset(limit)


class ActivityMeter:
    """Adds up a circuit's activity over batches."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self._windows = circuit, 0
        self._inputs = np.zeros(circuit.layers[0].input.shape)
        self._spikes = np.zeros(len(circuit.layers))
        self._counts = [np.zeros(layer.output_shape) for layer in circuit.layers]

    def add(
        self, inputs: np.ndarray, seed: int, counts: Sequence["Tensor"], fired: Sequence["Tensor"]
    ) -> None:
        steps, first = self.circuit.steps, self.circuit.layers[0]
        windows = input_keys(first.input, inputs, seed, self.circuit.trials)
        shown = shown_inputs(first, inputs, windows, steps)
        self._windows += windows.size
        self._inputs += np.count_nonzero(shown, (0, 1))[frame_of_step(shown.shape[2], steps)].sum(0)
        self._spikes += [int(spikes.sum()) for spikes in fired]
        for total, part in zip(self._counts, counts, strict=True):
            total += part.movedim(-3, -1).flatten(0, -4).float().sum(0).movedim(-1, 0).cpu().numpy()

    @property
    def activity(self) -> Activity:
        counts = [total / self._windows for total in self._counts]
        return Activity(self._inputs / self._windows, list(self._spikes / self._windows), counts)


@dataclass(frozen=True, eq=False)
class Evaluation(Classification):
    outputs: np.ndarray = field(repr=False)  # Y: [trial, image, class]
    steps: int
    meter: ActivityMeter | None = field(repr=False)  # None without spiking blocks
    noise_warning: str | None = None  # if the readout was fitted under other noise

    def to_dict(self) -> dict[str, Any]:
        """Spikes and synaptic events are for all of an image's trials."""
        trials = len(self.outputs)
        figures = super().to_dict() | {"steps": self.steps, "trials": trials}
        if self.noise_warning:
            figures["noise_warning"] = self.noise_warning
        if self.meter:
            activity = self.meter.activity
            events = synaptic_events(self.meter.circuit, activity)
            figures["spikes_per_image"] = trials * float(sum(activity.spikes))
            figures["synaptic_events_per_image"] = trials * events.total
        return figures
