"""Pixels to the signed integers that enter the first layer."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import INPUT_LIMIT
from sffl_chip.inputs.format import ImageShape, InputFormat

KNEE = 16  # levels past this grow by `Encoder.tail` times as much
_PIXELS_AT_ONCE = 2**19
_NUMBERS = "scale", "limit", "tail", "damping"

Look = tuple[int, int, bool]  # a shift in y and in x, and then whether to mirror left and right


@dataclass(frozen=True, eq=False)
class Encoder:
    """Centres and whitens an image, evens out its contrast, and rounds it to ±limit.

    The filter and the contrast are integers, so the result is the same on every machine and at
    every batch size. Without a filter it is min(ceil(counts · scale), limit): events stay sparse,
    and none vanishes.
    """

    format: InputFormat  # how files and arrays become the bytes that it takes
    mean: np.ndarray  # uint8 [channel]
    kernel: np.ndarray  # int16 [channel, channel, size, size], over mirrored borders
    scale: float
    limit: int = INPUT_LIMIT  # at most 127
    tail: float = 1.0  # below 1 where rare, strong values would otherwise all clip
    damping: float = 0.0  # how fast a frame's gain falls as its contrast grows
    looks: tuple[Look, ...] = ()  # trials take these in turn

    @classmethod
    def of_events(cls, taken: InputFormat, scale: float, limit: int) -> "Encoder":
        """One without a filter."""
        mean, kernel = np.zeros(0, np.uint8), np.zeros((0, 0, 1, 1), np.int16)
        return cls(taken, mean, kernel, scale, limit)

    @property
    def shape(self) -> ImageShape:
        return self.format.shape

    @property
    def time_window(self) -> float | None:
        return self.format.time_window

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 images to int8 inputs, both [image, frame, channel, y, x]."""
        if images.shape[1:] != self.shape or images.dtype != np.uint8:
            raise UserError(
                f"The network takes uint8 images of (frames, channels, height, width) = "
                f"{self.shape}, but these are {images.dtype} of {images.shape[1:]}."
            )
        return self.encode(images)

    def with_looks(self, kept: bool) -> "Encoder":
        return self if kept else replace(self, looks=())

    def by_trial(self, images: np.ndarray, trials: int) -> np.ndarray:
        """Each trial's look at the inputs: [trial, image, ...], or [1, image, ...] for all."""
        inputs = self(images)
        if not self.looks:
            return inputs[None]
        reach, (height, width) = int(np.abs(self.looks).max()), self.shape[2:]
        padded = np.pad(inputs, [(0, 0)] * 3 + [(reach, reach)] * 2, mode="symmetric")
        shown = np.empty((trials, *inputs.shape), np.int8)
        for trial, (y, x, mirrored) in zip(shown, cycle(self.looks)):
            crop = padded[..., reach + y :, reach + x :][..., :height, :width]
            trial[:] = crop[..., ::-1] if mirrored else crop
        return shown

    def encode(self, images: np.ndarray) -> np.ndarray:
        """The same for any number of frames, unchecked."""
        if self._changes_nothing:
            return np.minimum(images, self.limit).view(np.int8)
        inputs = np.empty(images.shape, np.int8)
        chunk = max(1, _PIXELS_AT_ONCE // int(np.prod(self.shape)))
        for start in range(0, len(images), chunk):
            part = images[start : start + chunk]
            levels = self.levels(part) if self.kernel.size else np.ceil(part * self.scale)
            if self.tail != 1:
                near = levels.clip(-KNEE, KNEE)
                levels = near + (levels - near) * self.tail
            inputs[start : start + chunk] = np.rint(levels).clip(-self.limit, self.limit)
        return inputs

    @cached_property
    def _changes_nothing(self) -> bool:
        identity = np.array_equal(self.kernel, np.eye(len(self.mean))[..., None, None])
        return identity and self.scale == self.tail == 1 and not (self.mean.any() or self.damping)

    def levels(self, images: np.ndarray) -> np.ndarray:
        """The filtered pixels times each frame's gain, before any rounding or clipping."""
        values = self.filter(images)
        contrast = abs(values).sum((2, 3, 4), np.int64, keepdims=True) if self.damping else 0
        return values * (self.scale / (1 + self.damping * contrast))

    def filter(self, images: np.ndarray) -> np.ndarray:
        """The centred and whitened pixels before scaling: whole numbers in float64."""
        centred = images - self.mean.astype(np.float64)[:, None, None]
        reach = self.kernel.shape[-1] // 2
        if reach == 0:
            return np.einsum("oc,nfcyx->nfoyx", self.kernel[..., 0, 0].astype(float), centred)
        padded = np.pad(centred, [(0, 0)] * 3 + [(reach, reach)] * 2, mode="symmetric")
        size = padded.shape[-2:]
        response = np.fft.rfft2(self.kernel.astype(float), size).conj()
        spectrum = np.einsum("ocyx,nfcyx->nfoyx", response, np.fft.rfft2(padded))
        # The true values are integers, so rounding removes the transform's error.
        return np.rint(np.fft.irfft2(spectrum, size)[..., : self.shape[2], : self.shape[3]])

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in a file's header, and its arrays."""
        header = self.format.pack() | {key: getattr(self, key) for key in (*_NUMBERS, "looks")}
        return header, {"encoder.mean": self.mean, "encoder.kernel": self.kernel}

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoder":
        """From what `pack` gave, in any format. `arrays` may hold others."""
        mean, kernel = arrays["encoder.mean"], arrays["encoder.kernel"]
        own = {key: header[key] for key in _NUMBERS if key in header}
        own["looks"] = tuple(map(tuple, header.get("looks", ())))
        taken = InputFormat.unpack({key: header[key] for key in header if key not in own})
        return cls(taken, mean, kernel, **own)
