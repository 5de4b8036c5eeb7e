"""Encoders turn inputs into the small integers that enter the graph.

This file has those of the networks that we train. `values.py` has that of converted models.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.batching import IN_CACHE, batches_within
from sffl_chip.errors import UserError
from sffl_chip.graph.parts import INPUT_LIMIT, Shape
from sffl_chip.graph.ranges import SUM_LIMIT
from sffl_chip.inputs.format import ImageShape, InputFormat
from sffl_chip.inputs.framing import Framer, Frames

KNEE = 16  # levels past this grow by `PixelEncoder.tail` times as much

_TILE = 4  # pixels a side, which the whitening filter computes together

Look = tuple[int, int, bool]  # a shift in y and in x, and then whether to mirror left and right


class Feeder(Protocol):
    """Encodes a stream: from chunks to int8 frames [input, frame, channel, y, x]."""

    def feed(self, chunk: Any, until: float | None) -> Iterator[Frames]: ...

    def finish(self) -> Iterator[Frames]: ...


class Encoder(ABC):
    """From a batch [input, frame, ...] to int8 [input, frame, channel, y, x].

    A batch holds either the bytes that files are read to, by the encoder's `format`, or numbers in
    a converted model's own units.
    """

    format: InputFormat
    batch_axis = 0  # of an array as the user gives it

    @property
    def shape(self) -> ImageShape:
        """The frames, channels, height and width of one input."""
        return self.format.shape

    @property
    def signal_shape(self) -> Shape:
        """Of one encoded frame."""
        return self.shape[1:]

    @abstractmethod
    def __call__(self, inputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def feeder(self) -> Feeder:
        """For a new stream."""

    def steps_a_frame(self, steps: int) -> int:
        """In a stream of a circuit whose window has so many `steps`."""
        return steps // self.shape[0]

    def values_of(self, inputs: Any) -> np.ndarray | None:
        """A batch, if the inputs are in a converted model's own units. Else they must be read."""
        return None

    def check_steps(self, steps: int, own_steps: int) -> None:
        """Refuse a window of so many `steps` in place of the circuit's, if it would be wrong."""
        return

    def look(self, encoded: np.ndarray, trials: range) -> np.ndarray:
        """What those trials see of encoded inputs: [trial, input, ...], or [1, ...] for all."""
        return encoded[None]

    def without_looks(self) -> "Encoder":
        """One whose trials all see an input as it is."""
        return self

    def _check_bytes(self, images: np.ndarray) -> None:
        if images.shape[1:] != self.format.shape or images.dtype != np.uint8:
            raise UserError(
                f"The network takes uint8 images of (frames, channels, height, width) = "
                f"{self.format.shape}, but these are {images.dtype} of {images.shape[1:]}."
            )


@dataclass(frozen=True, eq=False)
class PixelEncoder(Encoder):
    """Centres and whitens an image, evens out its contrast, and rounds it to ±`limit`.

    The filter and the contrast are integers, so the result is the same on every machine and at
    every batch size.
    """

    format: InputFormat
    mean: np.ndarray  # uint8 [channel]: the value that becomes 0
    kernel: np.ndarray  # int16 [channel, channel, size, size], over mirrored borders
    scale: float
    limit: int = INPUT_LIMIT  # at most 127
    tail: float = 1.0  # below 1 where rare, strong values would otherwise all clip
    damping: float = 0.0  # how fast a frame's gain falls as its contrast grows
    looks: tuple[Look, ...] = ()  # trials take these in turn

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        self._check_bytes(inputs)
        if self._changes_nothing:
            return np.minimum(inputs, self.limit).view(np.int8)
        encoded = np.empty(inputs.shape, np.int8)
        for batch in batches_within(len(inputs), prod(self.shape), IN_CACHE):
            levels = self.levels(inputs[batch])
            if self.tail != 1:
                near = levels.clip(-KNEE, KNEE)
                levels = near + (levels - near) * self.tail
            encoded[batch] = np.rint(levels).clip(-self.limit, self.limit)
        return encoded

    def feeder(self) -> Feeder:
        raise UserError(
            "Only a circuit for events can stream, and this one takes graded frames. Train one "
            "with the recipe `events`."
        )

    def look(self, encoded: np.ndarray, trials: range) -> np.ndarray:
        if not self.looks:
            return encoded[None]
        height, width = self.shape[2:]
        seen = np.empty((len(trials), *encoded.shape), encoded.dtype)
        for index, trial in enumerate(trials):
            down, across, mirrored = self.looks[trial % len(self.looks)]
            rows = _mirrored_at_borders(np.arange(height) + down, height)
            columns = _mirrored_at_borders(np.arange(width) + across, width)
            if mirrored:
                columns = columns[::-1]
            seen[index] = encoded.take(rows, axis=-2).take(columns, axis=-1)
        return seen

    def without_looks(self) -> "PixelEncoder":
        return replace(self, looks=())

    def levels(self, images: np.ndarray) -> np.ndarray:
        """The filtered pixels times each frame's gain, before any rounding or clipping."""
        values = self.filter(images)
        if not self.damping:
            return values * self.scale
        contrast = abs(values).sum((2, 3, 4), keepdims=True)
        return values * (self.scale / (1 + self.damping * contrast))

    def filter(self, images: np.ndarray) -> np.ndarray:
        """The centred and whitened pixels before scaling: whole numbers in float64.

        It is one matrix product, from the pixels around each tile to the tile's values.
        """
        centred = images - self.mean.astype(np.float32)[:, None, None]
        reach = self.kernel.shape[-1] // 2
        if reach == 0:
            return np.einsum("oc,nfcyx->nfoyx", self.kernel[..., 0, 0].astype(float), centred)
        matrix = self._tile_matrix
        count, frames, channels, height, width = images.shape
        padded = centred.take(_places_around_tiles(height, reach), axis=3)
        padded = padded.take(_places_around_tiles(width, reach), axis=4)
        padded = np.ascontiguousarray(padded.transpose(0, 1, 3, 4, 2))
        seen = _TILE + 2 * reach
        around = sliding_window_view(padded, (seen, seen, channels), axis=(2, 3, 4))  # type: ignore[call-overload]
        around = around[:, :, ::_TILE, ::_TILE]
        rows, columns = around.shape[2:4]
        tiles = around.reshape(-1, len(matrix)) @ matrix
        tiles = tiles.reshape(count, frames, rows, columns, channels, _TILE, _TILE)
        values = tiles.transpose(0, 1, 4, 2, 5, 3, 6).astype(np.float64, order="C")
        values = values.reshape(count, frames, channels, rows * _TILE, columns * _TILE)
        return values[..., :height, :width]

    @cached_property
    def _tile_matrix(self) -> np.ndarray:
        """[y · x · channel around a tile, channel · y · x in it], in floats that sum it exactly."""
        channels, _, size, _ = self.kernel.shape
        largest_sum = 255 * np.abs(self.kernel.astype(int)).sum((1, 2, 3)).max()
        dtype = np.float32 if largest_sum <= SUM_LIMIT else np.float64
        seen = _TILE + size - 1
        matrix = np.zeros((seen, seen, channels, channels, _TILE, _TILE), dtype)
        for y, x in np.ndindex(_TILE, _TILE):
            matrix[y : y + size, x : x + size, :, :, y, x] = self.kernel.transpose(2, 3, 1, 0)
        return matrix.reshape(seen * seen * channels, -1)

    @cached_property
    def _changes_nothing(self) -> bool:
        identity = np.array_equal(self.kernel, np.eye(len(self.mean))[..., None, None])
        return identity and self.scale == self.tail == 1 and not (self.mean.any() or self.damping)


@dataclass(frozen=True, eq=False)
class EventEncoder(Encoder):
    """min(⌈count · scale⌉, limit), so that events stay sparse and none vanishes.

    With `lone_pixels` off, a pixel's count is first held to what its neighbours have in that
    frame. A movement excites neighbours alike, and a hot pixel or a stray event does not.
    """

    format: InputFormat
    scale: float
    limit: int
    frames: int | None = None  # of the network's window, if recordings are padded to it
    lone_pixels: bool = True
    pause: int = 0  # frames: the longest silence that one training recording may have within it

    @property
    def shape(self) -> ImageShape:
        given_frames, channels, height, width = self.format.shape
        return self.frames or given_frames, channels, height, width

    @property
    def time_window(self) -> float | None:
        """The length of a frame, in the format's unit of time."""
        return self.format.time_window

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        self._check_bytes(inputs)
        encoded = self._encode(inputs)
        if missing := self.shape[0] - encoded.shape[1]:
            return np.pad(encoded, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])
        return encoded

    def feeder(self) -> Feeder:
        return RecordingFeeder(Framer(self.format, self.shape[0]), self._encode)

    def _encode(self, counts: np.ndarray) -> np.ndarray:
        if not self.lone_pixels:
            counts = held_to_neighbours(counts)
        if self.scale == 1:
            return np.minimum(counts, self.limit).view(np.int8)
        by_count = np.minimum(np.ceil(np.arange(256) * self.scale), self.limit)
        return by_count.astype(np.int8).take(counts)


@dataclass
class RecordingFeeder:
    """For one recording, in chunks of raw events, frames or sound."""

    framer: Framer
    encode: Callable[[np.ndarray], np.ndarray]  # from uint8 counts [1, frame, channel, y, x]

    def feed(self, chunk: Any, until: float | None) -> Iterator[Frames]:
        return map(self._encoded, self.framer.feed(chunk, until))

    def finish(self) -> Iterator[Frames]:
        return map(self._encoded, self.framer.finish())

    def _encoded(self, counts: Frames) -> Frames:
        return counts._replace(values=self.encode(counts.values))


def held_to_neighbours(counts: np.ndarray) -> np.ndarray:
    """Counts [..., polarity, y, x], each at most what two of the eight pixels around it reach."""
    height, width = counts.shape[-2:]
    pixels = counts.max(axis=-3, keepdims=True)
    padded = np.pad(pixels, [(0, 0)] * (counts.ndim - 2) + [(1, 1), (1, 1)])
    largest = second = np.zeros_like(pixels)
    for y, x in np.ndindex(3, 3):
        if (y, x) != (1, 1):
            neighbour = padded[..., y : y + height, x : x + width]
            second = np.maximum(second, np.minimum(largest, neighbour))
            largest = np.maximum(largest, neighbour)
    return np.minimum(counts, second)


@cache
def _places_around_tiles(size: int, reach: int) -> np.ndarray:
    """Along one axis: those that whole tiles cover, and so many more on each side."""
    covered = size + -size % _TILE
    return _mirrored_at_borders(np.arange(-reach, covered + reach), size)


def _mirrored_at_borders(places: np.ndarray, size: int) -> np.ndarray:
    """Places −1 and −2 become 0 and 1, and likewise past the end."""
    places = places % (2 * size)
    return np.minimum(places, 2 * size - 1 - places)
