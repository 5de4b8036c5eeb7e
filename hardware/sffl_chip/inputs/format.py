"""What a network takes, as training decided it, and how other numbers become its bytes."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.sound import Cochlea

ImageShape = tuple[int, int, int, int]  # frames, channels, height, width
Kind = Literal["images", "events"]
TimeUnit = Literal["s", "ms", "us", "ns"]
Sensor = tuple[int, int, int]  # polarities, height, width
Span = tuple[float, float]  # the values that become the bytes 0 and 255

USUAL_SPANS = ((0, 1), (0, 255), (0, 65535))


class OffScale(UserError):
    """Values that seem to be on another scale than the network's. `span` is the likeliest."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.span = span


class Misfit(UserError):
    """A recording whose timing contradicts that of the training data."""


@dataclass(frozen=True)
class InputFormat:
    shape: ImageShape
    kind: Kind = "images"
    span: Span | None = None  # of the training values; None if they were bytes
    resampling: Literal["lanczos", "bilinear"] = "lanczos"  # how pictures are resized
    label_pattern: str | None = None  # where the names of files hold their labels
    sensor: Sensor | None = None  # of the events, before any resizing; None if it varies
    time_window: float | None = None  # a frame's length in time, if raw events or sound came
    time_unit: TimeUnit = "us"  # of that, and of timestamps that do not name theirs
    typical: tuple[float, float] | None = None  # a training recording's duration and events
    time_axis: int | None = None  # in a batch of frames
    merged: int = 1  # frames that come, for each of the network's
    cochlea: Cochlea | None = None

    @property
    def unordered(self) -> bool:
        """Whether each of the sensor's inputs is a channel."""
        return self.sensor is not None and self.shape[1:] == (math.prod(self.sensor), 1, 1)

    def pack(self) -> dict[str, Any]:
        """Its keys in a file's header."""
        return asdict(self)

    @classmethod
    def unpack(cls, header: dict[str, Any]) -> "InputFormat":
        """From what `pack` gave, in any format."""
        entries: dict[str, Any] = {"kind": first_kind(header["shape"]), "resampling": "bilinear"}
        for key in header.keys() - {"format_1"}:
            entries[key] = tuple(header[key]) if isinstance(header[key], list) else header[key]
        if entries.get("cochlea"):
            entries["cochlea"] = Cochlea(*entries["cochlea"])
        return cls(**entries)

    def span_of(self, values: np.ndarray, name: str, *, alone: bool) -> Span:
        """The span by which to read images with these values, or one image `alone`.

        It is the training span. Only a network of ordinary pictures also takes other usual spans.
        """
        if values.dtype in (np.uint8, np.bool_):
            return (0, 255) if values.dtype == np.uint8 else (0, 1)
        low, high = finite_extremes(values, name)
        if self.span and _lie_on(self.span, values, low, high):
            return self.span
        white = 65535 if values.dtype == np.uint16 and high > 255 else 255 if high >= 2 else 1
        if doubt := self._doubt(values, low, high, white, alone):
            likeliest = self.span or (0, 65535 if values.dtype == np.uint16 else white)
            raise OffScale(f"{name} has pixels from {low:g} to {high:g}{doubt}", likeliest)
        return 0, white

    def _doubt(self, values: np.ndarray, low: float, high: float, white: int, alone: bool) -> str:
        """Why values that do not lie on the training span cannot be read as 0 to `white`."""
        if self.span and self.span not in USUAL_SPANS:
            return (
                f", but the network was trained on values from {self.span[0]:g} to "
                f"{self.span[1]:g}. Give them on that scale."
            )
        crushed = white == 255 and high < 32 and high % 1
        if crushed or low < -white / 510 or high > white + white / 510:
            return (
                ", but the network takes 0 to 1 or 0 to 255. Leave out any normalisation that its "
                "training images did not have."
            )
        few_bits = (alone and 0 < high <= 255) or 255 < high < 2**14
        if values.dtype == np.uint16 and few_bits:
            return (
                " in 16 bits: it is very dark, or uses fewer bits. The network's training images "
                "do not say which, so convert it to 8 bits."
            )
        return ""


def first_kind(shape: ImageShape) -> Kind:
    """The kind that format 1, which stored none, gave to a shape."""
    return "events" if shape[0] > 1 or shape[1] == 2 else "images"


def finite_extremes(values: np.ndarray, name: str) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name} has pixels that are NaN or infinite.")
    return low, high


def to_bytes(pixels: np.ndarray, span: Span) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    black, white = span
    heights = pixels.astype(np.float64) - black if black else pixels.astype(np.float32)
    return np.rint(heights * (255 / (white - black))).clip(0, 255).astype(np.uint8)


def _lie_on(span: Span, values: np.ndarray, low: float, high: float) -> bool:
    """Whether few values are far outside the span, and they are not fractions of a wide one."""
    (black, white), usual = span, span in USUAL_SPANS
    if low >= 0 and 0 < high <= 1 and white - black >= 16 and (usual or values.dtype.kind == "f"):
        return False
    margin = (white - black) / 10
    lit = values[values > low] if high > low else values  # most of a sparse image is background
    outside = np.mean((lit < np.float64(black - margin)) | (lit > np.float64(white + margin)))
    return bool(outside <= (0.01 if usual else 0.5))
