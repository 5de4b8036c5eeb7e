"""Compares two executors' traces of the same images, spike for spike."""

from collections.abc import Iterator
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
        place = (
            f"readout, class {self.index[0]}"
            if self.step is None
            else f"layer {self.layer}, step {self.step}, {self.unit} (channel, y, x) = {self.index}"
        )
        return (
            f"image {self.image}, trial {self.trial}, {place}: "
            f"found {self.found}, expected {self.expected}"
        )


@dataclass
class Verification:
    """A running tally over consecutive chunks of images.

    A spike is one neuron or pooled output at one step of one trial, at which either trace fires.
    Silence is compared too, but where both are silent nothing is counted.
    """

    spikes_compared: int = 0
    spikes_differing: int = 0  # of those, the spikes that only one trace has
    scores_differing: int = 0  # readout sums: there is one for each trial, image and class
    first_difference: Difference | None = None

    def add(self, found: Trace, expected: Trace, first_image: int = 0) -> None:
        if not expected.spikes or _shapes(found) != _shapes(expected):
            raise ValueError(
                f"Traces must record the same layers, but their shapes are {_shapes(found)} "
                f"and {_shapes(expected)}."
            )
        differences = [self.first_difference] if self.first_difference else []
        for layer, unit, ours, theirs in _populations(found, expected):
            differs = ours != theirs
            count = int(np.count_nonzero(differs))
            self.spikes_compared += int(np.count_nonzero(ours | theirs))
            self.spikes_differing += count
            if count:
                image, trial, step, *index = _first(differs)
                at = trial, image, step, *index
                values = tuple(index), int(ours[at]), int(theirs[at])
                differences.append(
                    Difference(first_image + image, trial, layer, step, unit, *values)
                )
        differs = found.sums != expected.sums
        self.scores_differing += int(np.count_nonzero(differs))
        if differs.any():
            image, trial, label = _first(differs)
            at = trial, image, label
            values = (label,), int(found.sums[at]), int(expected.sums[at])
            readout = len(found.spikes) + 1
            differences.append(
                Difference(first_image + image, trial, readout, None, "class", *values)
            )
        self.first_difference = min(differences, default=None)


def _populations(
    found: Trace, expected: Trace
) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
    for index in range(len(found.spikes)):
        yield index + 1, "neuron", found.spikes[index], expected.spikes[index]
        yield index + 1, "pooled output", found.outputs[index], expected.outputs[index]


def _shapes(trace: Trace) -> list[tuple[int, ...]]:
    return [array.shape for array in (trace.sums, *trace.spikes, *trace.outputs)]


def _first(differs: np.ndarray) -> list[int]:
    """The first True of [trial, image, ...], as (image, trial, ...)."""
    differs = differs.swapaxes(0, 1)
    return [int(axis) for axis in np.unravel_index(differs.argmax(), differs.shape)]
