"""What classifying some inputs gave, on any executor."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sffl_chip.circuit.circuit import Circuit
from sffl_chip.circuit.comparison import Difference
from sffl_chip.circuit.decoders import Prediction
from sffl_chip.circuit.stopping import mean_of_first
from sffl_chip.errors import UserError
from sffl_chip.graph.activity import ActivityMeter, Costs, costs


@dataclass(frozen=True, eq=False)
class Result:
    """Scores and confidences; with `labels` also accuracies, and with a `meter` also costs.

    `labels` [input] are indices into the classes. The last four fields are a `Comparison`'s,
    and None if nothing was compared.
    """

    circuit: Circuit = field(repr=False)
    steps: int  # of each window
    sums: np.ndarray = field(repr=False)  # [trial, input, class]; 0 for a trial that was not run
    trials_used: np.ndarray = field(repr=False)  # [input]
    confidences: np.ndarray = field(repr=False)  # [input]
    seconds: float
    meter: ActivityMeter | None = field(default=None, repr=False)
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), repr=False)
    seen_in_training: int | None = None  # inputs that are copies of training inputs, if known
    noise_warning: str | None = None  # if the readout was fitted under other noise
    spikes_compared: int | None = None
    spikes_differing: int | None = None
    scores_differing: int | None = None
    first_difference: Difference | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.circuit.classes

    @property
    def simulation(self) -> "Result":
        """Itself, which holds the comparison with Lava."""
        return self

    @property
    def outputs(self) -> np.ndarray:
        """Y, [trial, input, class]. If inputs stopped early, the trials not run are masked."""
        outputs = self.circuit.readout.outputs(self.sums, self.steps)
        skipped = np.arange(len(outputs))[:, None] >= self.trials_used
        if not skipped.any():
            return outputs
        outputs[skipped] = np.nan
        return np.ma.masked_invalid(outputs)

    @property
    def scores(self) -> np.ndarray:
        """Logits [input, class]."""
        by_trial = self.circuit.readout.trial_scores(self.sums, self.steps)
        return mean_of_first(by_trial, self.trials_used)

    @property
    def predictions(self) -> list[Prediction]:
        best = self.scores.argmax(axis=1).tolist()
        pairs = zip(best, self.confidences.tolist(), strict=True)
        return [Prediction(self.classes[index], confidence) for index, confidence in pairs]

    @property
    def costs(self) -> Costs | None:
        """The mean operations and the estimated energy of one input, over the trials it used."""
        if self.meter is None:
            return None
        return costs(self.meter.graph, self.steps, self.meter.activity)

    @property
    def confusion(self) -> np.ndarray:
        """Counts of inputs, [true class, predicted class]."""
        if not len(self.labels):
            raise UserError("These inputs came without labels, so there is no accuracy.")
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(counts, (self.labels, self.scores.argmax(axis=1)), 1)
        return counts

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / len(self.trials_used))

    @property
    def recall(self) -> dict[str, float]:
        """For each class that has inputs, the share of them that were named rightly."""
        return {
            self.classes[index]: float(row[index] / row.sum())
            for index, row in enumerate(self.confusion)
            if row.any()
        }

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall, in which a small class counts as much as a large one."""
        return float(np.mean(list(self.recall.values())))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. Costs are for all the trials that an input used."""
        figures: dict[str, Any] = {}
        if len(self.labels):
            figures["accuracy"] = self.accuracy
            figures["balanced_accuracy"] = self.balanced_accuracy
            figures["recall"] = self.recall
            figures["seen_in_training"] = self.seen_in_training
        figures["images"] = len(self.trials_used)
        figures["seconds"] = self.seconds
        figures["images_per_second"] = len(self.trials_used) / self.seconds
        figures["steps"] = self.steps
        figures["trials"] = len(self.sums)
        figures["trials_per_image"] = float(self.trials_used.mean())
        if spent := self.costs:
            figures["spikes_per_image"] = spent.spikes
            figures["input_macs_per_image"] = spent.input_macs
            figures["synaptic_events_per_image"] = spent.synaptic_events
            figures["neuron_updates_per_image"] = spent.neuron_updates
            figures["estimated_microjoules_per_image"] = spent.microjoules
        if self.noise_warning:
            figures["noise_warning"] = self.noise_warning
        if self.spikes_compared is not None:
            figures["spikes_compared"] = self.spikes_compared
            figures["spikes_differing"] = self.spikes_differing
            figures["scores_differing"] = self.scores_differing
            figures["first_difference"] = self.first_difference and str(self.first_difference)
        return figures
