"""What a test of a run measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.budget import ActivityMeter, costs
from sffl_chip.circuit import Circuit
from sffl_snn.data import Split, load_test
from sffl_snn.inference.classification import Classification


def images_to_test(
    circuit: Circuit, data: Any, data_dir: str | Path, trained_on: str = ""
) -> Split:
    taken, classes, seen = circuit.encoder.format, circuit.classes, circuit.seen
    return load_test(data, taken, classes, data_dir=data_dir, trained_on=trained_on, seen=seen)


def first_images(split: Split, limit: int | None) -> Split:
    """All of a split, or a fixed sample of `limit` images with each class in its share."""
    return split if limit is None or limit >= len(split) else split.subset(limit)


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
            per_image = costs(self.meter.graph, self.steps, self.meter.activity)
            figures["spikes_per_image"] = per_image.spikes
            figures["synaptic_events_per_image"] = per_image.synaptic_events
        return figures
