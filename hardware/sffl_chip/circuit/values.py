"""A converted model's inputs, in its own shape and units, to the integers that enter the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt, prod
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import Signal
from sffl_chip.inputs.format import ImageShape, InputFormat

_VALUES_AT_ONCE = 2**17
MOST_CLIPPED = 0.1


@dataclass(frozen=True, eq=False)
class ValueEncoder:
    """level = round((value − origin) / unit), clipped to the signal's range.

    A batch is [input, *features], with a step axis at `time_axis`. If that is 0, inputs are second.
    """

    features: tuple[int, ...]  # the axes of one input at one step
    signal: Signal
    unit: np.ndarray  # float32; it and `origin` broadcast to the signal's shape
    origin: np.ndarray
    time_axis: int | None = None  # a still input has none
    frames: int = 1  # of the examples
    any_length: bool = True  # else the model's number of steps is fixed
    counts: bool = False  # the values are spikes or events, which are neither rounded nor clipped
    order: np.ndarray | None = None  # the flat feature at each place of the signal, if they differ
    pixels: np.ndarray | None = None  # float32 [2, channel, 1, 1]: what black and white become
    longest: int | None = None  # the most steps in which the neurons keep within their range

    @property
    def shape(self) -> ImageShape:
        return self.frames, *(self.signal.shape if self.pixels is None else self.format.shape[1:])

    @property
    def format(self) -> InputFormat:
        """Of the pictures that it takes. A square number of features is a grey one."""
        if self.pixels is None:
            raise UserError(
                f"The circuit takes arrays of {self.layout} in the units of its examples, which "
                "were no pixels. For pictures, convert with pixels=(black, white): the values that "
                "the model is given for these."
            )
        side = isqrt(prod(self.features))
        square = len(self.features) == 1 and side**2 == self.features[0]
        channels, height, width = (1, 1, *((side, side) if square else self.features))[-3:]
        return InputFormat((1, channels, height, width))

    @property
    def layout(self) -> str:
        axes = ["input", *map(str, self.features)]
        if self.time_axis is not None:
            axes.insert(self.time_axis, "step" if self.any_length else f"{self.frames} steps")
        return f"[{', '.join(axes)}]"

    @property
    def batch_axis(self) -> int:
        return int(self.time_axis == 0)

    def read(self, paths: Sequence[Any]) -> np.ndarray:
        """A batch from .npy files of one input each."""
        try:
            return np.stack([np.load(path) for path in paths], self.batch_axis)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read the files as inputs of one shape: {error}") from error

    def arranged(self, inputs: Any, whole: bool = True) -> np.ndarray:
        """[input, frame, *features] from a batch as the model takes it, or a chunk of its steps."""
        given, axis = np.asarray(inputs), self.time_axis
        if given.dtype.kind in "buif" and given.ndim == len(self.features) + 1 + (axis is not None):
            values = given[:, None] if axis is None else np.moveaxis(given, axis, 1)
            fits = self.any_length or not whole or values.shape[1] == self.frames
            if fits and values.size and values.shape[2:] == self.features:
                self.check_length(values.shape[1])
                return values.astype(np.float32) if values.dtype == np.uint8 else values
        raise UserError(
            f"The circuit takes numbers of {self.layout}, as its examples were, but these are "
            f"{given.dtype} of {list(given.shape)}."
        )

    def check_length(self, steps: int) -> None:
        if self.longest and steps > self.longest:
            raise UserError(
                f"The circuit takes at most {self.longest} steps, not {steps}: its neurons leak so "
                "little that they could outgrow their range. Convert with examples of this length."
            )

    def __call__(self, values: np.ndarray, most_clipped: float = MOST_CLIPPED) -> np.ndarray:
        """int8 [input, frame, channel, y, x] from `arranged` values, or from uint8 pictures.

        They are refused if clipping takes more from any input than this share of what it leaves.
        """
        if values.dtype == np.uint8:
            if values.shape[1:] != (shape := self.format.shape) or self.pixels is None:
                raise UserError(f"The circuit takes pictures of {shape}, not {values.shape[1:]}.")
            black, white = self.pixels
            values = values * ((white - black) / 255) + black
        levels = np.empty((*values.shape[:2], *self.signal.shape), np.int8)
        size = max(_VALUES_AT_ONCE // prod(values.shape[1:]), 1)
        for start in range(0, len(values), size):
            part = values[start : start + size]
            if self.order is not None:
                part = part.reshape(*part.shape[:2], -1)[..., self.order]
            own = levels[start : start + size]
            if self.counts:
                self._count(part.reshape(own.shape), own)
            else:
                self._round(part.reshape(own.shape), own, most_clipped)
        return levels

    def with_looks(self, _: bool) -> "ValueEncoder":
        """It has none."""
        return self

    def by_trial(self, values: np.ndarray, trials: int) -> np.ndarray:
        """All trials see the same."""
        return self(values)[None]

    @property
    def _range(self) -> tuple[int, int]:
        return -self.signal.limit * self.signal.signed, self.signal.limit

    def _round(self, values: np.ndarray, levels: np.ndarray, most_clipped: float) -> None:
        exact, (low, high) = np.rint((values - self.origin) / self.unit), self._range
        least, most = exact.min(), exact.max()
        if not np.isfinite([least, most]).all():
            raise UserError("The inputs have values that are NaN or infinite.")
        within = low <= least and most <= high
        levels[:] = exact if within else exact.clip(low, high)
        if within:
            return
        lost, left = (np.abs(each).sum((1, 2, 3, 4)) for each in (exact - levels, levels))
        if (wrong := values[lost / left.clip(1) > most_clipped]).size:
            bottom, top = (self.origin + self.unit * each for each in self._range)
            raise UserError(
                f"Some inputs run from {wrong.min():g} to {wrong.max():g}, and the circuit takes "
                f"{bottom.min():g} to {top.max():g}. Give them in the units of the examples, or "
                "convert with examples like these."
            )

    def _count(self, values: np.ndarray, levels: np.ndarray) -> None:
        low, high = self._range
        if (low, high) == (0, 1):  # comparisons are faster than casts
            wrong = np.equal(values, 1, out=levels.view(bool)) ^ (values != 0)
        else:
            with np.errstate(invalid="ignore"):
                levels[:] = values
            wrong = (levels != values) | (levels < low) | (levels > high)
        if wrong.any():
            raise UserError(
                f"An input is {values[wrong][0]:g}, but the examples were spikes or counts, so the "
                f"circuit takes whole numbers from {low} to {high}. Convert with such examples."
            )
