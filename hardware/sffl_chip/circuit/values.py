"""A converted model's inputs, in its own shape and units, to the integers that enter the graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.batching import IN_CACHE, batches_within
from sffl_chip.circuit.encoders import Encoder, Feeder
from sffl_chip.errors import UserError
from sffl_chip.graph.parts import Shape, Signal
from sffl_chip.inputs.format import ImageShape, InputFormat
from sffl_chip.inputs.framing import Framer, Frames

REMAINDER_STEPS = 254  # in one level, so that half a level is 127


@dataclass(frozen=True, eq=False)
class ValueEncoder(Encoder):
    """level = round((value − origin) / unit). A level outside the signal's range is refused.

    A batch is [input, *features], with a step axis at `time_axis`. If that is 0, inputs are second.
    """

    features: tuple[int, ...]  # the axes of one input at one step
    signal: Signal
    unit: np.ndarray  # float32; it and `origin` broadcast to the `value_shape`
    origin: np.ndarray
    time_axis: int | None = None  # a still input has none
    frames: int = 1  # of the examples
    any_length: bool = True  # else the model's number of steps is fixed
    counts: bool = False  # the values are spikes or events, which are neither rounded nor clipped
    order: np.ndarray | None = None  # the flat feature at each place of the signal, if they differ
    pixels: np.ndarray | None = None  # float32 [2, channel, 1, 1]: what black and white become
    longest: int | None = None  # the most steps for which the circuit is the model
    recordings: InputFormat | None = None  # reads sound or events to the model's counts
    # An input is clipped instead of refused if that takes at most this share of what it leaves.
    # Files of format 3 do not state it; `convert` now states 0.
    most_clipped: float = 0.1
    remainders: bool = False  # the signal's second half has what rounding left, in finer steps

    @property
    def shape(self) -> ImageShape:
        return self.frames, *(self.signal.shape if self.pixels is None else self.format.shape[1:])

    @property
    def signal_shape(self) -> Shape:
        return self.signal.shape

    @property
    def format(self) -> InputFormat:  # type: ignore[override]
        """Of the recordings or pictures that it takes. A square number of features is grey."""
        if self.recordings:
            return self.recordings
        if self.pixels is None:
            raise UserError(
                f"The circuit takes arrays of {self.layout} in the units of its examples, which "
                "were no pixels. For pictures, convert with pixels=(black, white): the values that "
                "the model is given for these."
            )
        axes = self.features
        side = isqrt(prod(axes))
        if axes == (side**2,):
            axes = side, side
        channels, height, width = (1, 1, *axes)[-3:]
        return InputFormat((1, channels, height, width))

    @property
    def layout(self) -> str:
        axes = ["input", *map(str, self.features)]
        if self.time_axis is not None:
            axes.insert(self.time_axis, "step" if self.any_length else f"{self.frames} steps")
        return f"[{', '.join(axes)}]"

    @property
    def value_shape(self) -> Shape:
        """Of one step's values, as the first layers see them."""
        channels, height, width = self.signal.shape
        return channels // 2 if self.remainders else channels, height, width

    @property
    def value_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value that it takes. Both broadcast to the `value_shape`."""
        low, high = self._level_range
        return self.origin + self.unit * low, self.origin + self.unit * high

    @property
    def batch_axis(self) -> int:  # type: ignore[override]
        return int(self.time_axis == 0)

    def values_of(self, inputs: Any) -> np.ndarray | None:
        """From a batch or one input, or from a list or Dataset of inputs or of their .npy files."""
        if self._is_values(inputs):
            inputs = as_numbers(inputs)
            if inputs.ndim == self._axes_of_one:
                inputs = np.expand_dims(inputs, self.batch_axis)
            return self.arranged(inputs).astype(np.float32, copy=False)
        if not _is_collection(inputs) or not self._is_values(self._item(inputs, 0)):
            return None
        items = [as_numbers(self._item(inputs, index)) for index in range(len(inputs))]
        if len({item.shape for item in items}) > 1:
            raise UserError("The inputs differ in shape. Give those of each length on their own.")
        return self.values_of(np.stack(items, self.batch_axis).astype(np.float32))

    def feeder(self) -> Feeder:
        return _ValueFeeder(self)

    def steps_a_frame(self, steps: int) -> int:
        return steps if self.time_axis is None else 1

    def check_steps(self, steps: int, own_steps: int) -> None:
        if not self.any_length:
            raise UserError(
                f"The model's outputs hold only for its own {own_steps} steps. "
                f"For {steps}, change the model and convert it again."
            )
        self.check_length(steps)

    def arranged(self, inputs: Any, whole: bool = True) -> np.ndarray:
        """[input, frame, *features] from a batch as the model takes it, or a chunk of its steps."""
        given = as_numbers(inputs)
        axis = self.time_axis
        if given.dtype.kind in "buif" and given.ndim == self._axes_of_one + 1:
            values = given[:, None] if axis is None else np.moveaxis(given, axis, 1)
            length_fits = self.any_length or not whole or values.shape[1] == self.frames
            if length_fits and values.size and values.shape[2:] == self.features:
                self.check_length(values.shape[1])
                return values.astype(np.float32) if values.dtype == np.uint8 else values
        raise UserError(
            f"The circuit takes numbers of {self.layout}, as its examples were, but these are "
            f"{given.dtype} of {list(given.shape)}."
        )

    def check_length(self, steps: int) -> None:
        if self.longest and steps > self.longest:
            raise UserError(
                f"The circuit takes at most {self.longest} steps, not {steps}: it may not do what "
                "the model does on longer inputs. Convert with examples of this length."
            )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """int8 [input, frame, channel, y, x] from `arranged` values, or from uint8 pictures."""
        if values.dtype == np.uint8:
            self._check_bytes(values)
            values = self.from_bytes(values)
        levels = np.empty((*values.shape[:2], *self.signal.shape), np.int8)
        for batch in batches_within(len(values), prod(values.shape[1:]), IN_CACHE):
            part = values[batch]
            if self.order is not None:
                part = part.reshape(*part.shape[:2], -1)[..., self.order]
            encode = self._count if self.counts else self._round
            encode(part.reshape(*part.shape[:2], *self.value_shape), levels[batch])
        return levels

    def from_bytes(self, frames: np.ndarray) -> np.ndarray:
        """The model's values [input, frame, *features] for pictures, or for counts of events."""
        black, white = (0, 255) if self.pixels is None else self.pixels
        values = frames * np.float32((white - black) / 255) + black
        return values.reshape(*values.shape[:2], *self.features)

    def _is_values(self, array: Any) -> bool:
        """Whether this is an array in the model's units, and nothing that `format` reads."""
        if not is_array(array):
            return False
        reads_bytes = self.recordings or self.pixels is not None
        is_bytes = str(array.dtype).endswith("uint8")
        return not (reads_bytes and is_bytes)

    def _item(self, inputs: Any, index: int) -> Any:
        """One input of a list or Dataset, without any label."""
        item = inputs[index]
        if isinstance(item, tuple | list):
            return item[0]
        if isinstance(item, str | Path) and Path(item).suffix == ".npy" and not self.recordings:
            try:
                return np.load(item).astype(np.float32)
            except (OSError, ValueError) as error:
                raise UserError(f"Cannot read {item} as an input: {error}") from error
        return item

    @property
    def _axes_of_one(self) -> int:
        """Of a single input as the model takes it."""
        return len(self.features) + (self.time_axis is not None)

    @property
    def _level_range(self) -> tuple[int, int]:
        limit = self.signal.limit
        return -limit if self.signal.signed else 0, limit

    def _round(self, values: np.ndarray, levels: np.ndarray) -> None:
        """Fills in the `levels`."""
        low, high = self._level_range
        exact = (values - self.origin) / self.unit
        rounded = np.rint(exact)
        if not (low <= rounded.min() and rounded.max() <= high):
            rounded = self._clipped(values, rounded)
        channels = values.shape[2]
        levels[:, :, :channels] = rounded
        if self.remainders:
            levels[:, :, channels:] = np.rint((exact - rounded) * REMAINDER_STEPS)

    def _clipped(self, values: np.ndarray, rounded: np.ndarray) -> np.ndarray:
        """Or refused."""
        if not np.isfinite(values).all():
            raise UserError("The inputs have values that are NaN or infinite.")
        clipped = rounded.clip(*self._level_range)
        excess = np.abs(rounded - clipped)
        lost = excess.sum((1, 2, 3, 4))
        left = np.abs(clipped).sum((1, 2, 3, 4))
        if (lost <= self.most_clipped * left).all():
            return clipped
        worst = np.unravel_index(excess.argmax(), excess.shape)
        bottom, top = (np.broadcast_to(end, values.shape)[worst] for end in self.value_range)
        raise UserError(
            f"An input has the value {values[worst]:g}, where the circuit takes {bottom:g} to "
            f"{top:g}. Give inputs in the units of the examples, clamp them, or convert with "
            "examples that include such values."
        )

    def _count(self, values: np.ndarray, levels: np.ndarray) -> None:
        """Fills in the `levels`, which must be the values themselves."""
        low, high = self._level_range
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


class _ValueFeeder:
    """Takes a batch in chunks of steps or, if the encoder reads recordings, one of those."""

    def __init__(self, encoder: ValueEncoder) -> None:
        self._encoder = encoder
        self._framer: Framer | None = None
        self._inputs = 0
        self._steps = 0

    def feed(self, chunk: Any, until: float | None) -> Iterator[Frames]:
        encoder = self._encoder
        if encoder.time_axis is None:
            raise UserError("The model took still inputs, so its circuit cannot stream. Call it.")
        if encoder.recordings and not encoder._is_values(chunk):
            self._framer = self._framer or Framer(encoder.recordings, encoder.recordings.shape[0])
            yield from map(self._encode_counts, self._framer.feed(chunk, until))
        else:
            yield Frames(self._encode(encoder.arranged(chunk, whole=False)))

    def finish(self) -> Iterator[Frames]:
        if self._framer:
            yield from map(self._encode_counts, self._framer.finish())
        frames = self._encoder.frames
        if not self._encoder.any_length and 0 < self._steps < frames:
            raise UserError(f"The model runs for {frames} steps; the stream had {self._steps}.")

    def _encode_counts(self, counts: Frames) -> Frames:
        if counts.anew:
            self._steps = 0
        return counts._replace(values=self._encode(self._encoder.from_bytes(counts.values)))

    def _encode(self, values: np.ndarray) -> np.ndarray:
        encoder = self._encoder
        inputs, steps = values.shape[:2]
        if self._steps and inputs != self._inputs:
            raise UserError(f"The chunk has {inputs} inputs, but the stream has {self._inputs}.")
        if not encoder.any_length and self._steps + steps > encoder.frames:
            raise UserError(f"The model runs for {encoder.frames} steps, and so does its stream.")
        encoder.check_length(self._steps + steps)
        levels = encoder(values)
        self._inputs = inputs
        self._steps += steps
        return levels


def is_tensor(array: Any) -> bool:
    """A torch tensor is known by its methods, since this package does without torch."""
    return hasattr(array, "detach")


def is_array(array: Any) -> bool:
    """Whether it is a tensor or an array of plain numbers, unlike raw events."""
    return is_tensor(array) or (isinstance(array, np.ndarray) and not array.dtype.names)


def as_numbers(array: Any) -> np.ndarray:
    return array.detach().cpu().float().numpy() if is_tensor(array) else np.asarray(array)


def _is_collection(inputs: Any) -> bool:
    """Whether it is a list, a tuple or a Dataset, and not empty."""
    indexed = hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__")
    is_single = isinstance(inputs, str) or hasattr(inputs, "ndim")
    return indexed and not is_single and len(inputs) > 0
