"""Compares two executors' traces of the same inputs, spike for spike."""

from dataclasses import dataclass

import numpy as np

from sffl_chip.circuit.trace import Trace


@dataclass(frozen=True, order=True)
class Difference:
    """One place where two traces differ. Layers count from 1 and all else from 0.

    Differences sort by image, trial, layer and step, so a cause comes before its effects.
    """

    image: int
    trial: int
    layer: int  # one past the last layer is the readout
    step: int | None  # None for the readout, which sums over the window
    unit: str  # "neuron", "pooled output" or "class"
    index: tuple[int, ...]  # (channel, y, x), or (class,)
    found: int
    expected: int

    def __str__(self) -> str:
        place = f"layer {self.layer}, step {self.step}, {self.unit} (channel, y, x) = {self.index}"
        if self.step is None:
            place = f"readout, class {self.index[0]}"
        return (
            f"image {self.image}, trial {self.trial}, {place}: "
            f"found {self.found}, expected {self.expected}"
        )


@dataclass
class Comparison:
    """A running count of the differences between traces.

    A spike is one neuron or pooled output at one step of one trial, at which either trace fires.
    Silence is compared too, but where both are silent nothing is counted.
    """

    spikes_compared: int = 0
    spikes_differing: int = 0  # of those, the spikes that only one trace has
    scores_differing: int = 0  # readout sums: there is one for each trial, image and class
    first_difference: Difference | None = None

    def add(self, found: Trace, expected: Trace, trials: range, images: np.ndarray) -> None:
        """`trials` and `images` are the numbers of those that the traces hold."""
        if not expected.spikes or _shapes(found) != _shapes(expected):
            raise ValueError(
                f"Traces must record the same layers, but their shapes are {_shapes(found)} "
                f"and {_shapes(expected)}."
            )

        def differences(layer: int, unit: str, ours: np.ndarray, theirs: np.ndarray) -> int:
            """Counts them, and keeps the earliest."""
            differs = (ours != theirs).swapaxes(0, 1)
            if differs.any():
                image, trial, *place = map(int, np.unravel_index(differs.argmax(), differs.shape))
                values = int(ours[(trial, image, *place)]), int(theirs[(trial, image, *place)])
                step = None if unit == "class" else place.pop(0)
                window = int(images[image]), trials[trial]
                first = Difference(*window, layer, step, unit, tuple(place), *values)
                self.first_difference = min(first, self.first_difference or first)
            return int(np.count_nonzero(differs))

        for index in range(len(found.spikes)):
            for unit, ours, theirs in (
                ("neuron", found.spikes[index], expected.spikes[index]),
                ("pooled output", found.outputs[index], expected.outputs[index]),
            ):
                self.spikes_compared += int(np.count_nonzero(ours | theirs))
                self.spikes_differing += differences(index + 1, unit, ours, theirs)
        readout = len(found.spikes) + 1
        self.scores_differing += differences(readout, "class", found.sums, expected.sums)


def _shapes(trace: Trace) -> list[tuple[int, ...]]:
    return [array.shape for array in (trace.sums, *trace.spikes, *trace.outputs)]
