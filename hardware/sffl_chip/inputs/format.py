"""What a network takes, as training decided it, and how pixels on other scales become its bytes."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.bars import Framing
from sffl_chip.inputs.sound import Cochlea
from sffl_chip.inputs.steady_start import SteadyStartCochlea

ImageShape = tuple[int, int, int, int]  # frames, channels, height, width
Kind = Literal["images", "events"]
TimeUnit = Literal["s", "ms", "us", "ns"]
Sensor = tuple[int, int, int]  # polarities, height, width
Span = tuple[float, float]  # the values that become the bytes 0 and 255

STANDARD_SPANS = ((0, 1), (0, 255), (0, 65535))  # of ordinary pictures
_DARKEST_WHITE = 32  # of 255. Fractions that all lie below it are likelier normalised than dark
_DARKEST_16_BIT_WHITE = 2**14  # values that all lie below it may come from a camera with fewer bits
_WIDE_SPAN = 16  # values from 0 to 1 on a span so wide are likelier fractions of it


class OffScale(UserError):
    """Values that seem to be on another scale than the network's. `span` is the likeliest."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.span = span


class Mistimed(UserError):
    """A recording whose timing contradicts that of the training data."""


@dataclass(frozen=True)
class InputFormat:
    """How any input becomes a network's uint8 [frame, channel, y, x].

    It is chosen once, from the training data, and stored with the run and the circuit. So later
    input is read as the training data was.
    """

    shape: ImageShape
    kind: Kind = "images"
    span: Span | None = None  # of the training values; None if they were bytes
    resampling: Literal["lanczos", "bilinear"] = "lanczos"  # how pictures are resized
    label_pattern: str | None = None  # where the names of files hold their labels

    # The rest is for recordings.
    sensor: Sensor | None = None  # before any resizing; None if it varied in training
    time_window: float | None = None  # a frame's length in time; None if training had only frames
    time_unit: TimeUnit = "us"  # of that length, and of timestamps that do not name their unit
    typical: tuple[float, float] | None = None  # a training recording's duration, and its events
    time_axis: int | None = None  # in a batch of frames; None in files of formats 1 and 2
    merged: int = 1  # given frames that are added up to one of the network's
    cochlea: Cochlea | None = None  # if the network takes sound
    finds_content: bool = False  # else frames count from the first event, as in formats 1 to 3

    framing: Framing | None = None  # for pictures; without it, their bars stay

    @property
    def unordered(self) -> bool:
        """Whether the sensor's inputs have no spatial order, so that each is a channel."""
        return self.sensor is not None and self.shape[1:] == (math.prod(self.sensor), 1, 1)

    def pack(self) -> dict[str, Any]:
        """Its keys in a file's header."""
        return asdict(self)

    @classmethod
    def unpack(cls, header: dict[str, Any]) -> "InputFormat":
        """From what `pack` gave. Files of earlier formats lack some keys, and have an extra one."""
        entries: dict[str, Any] = {
            "kind": kind_in_format_1(header["shape"]),
            "resampling": "bilinear",
        }
        for key in header.keys() - {"format_1"}:
            entries[key] = tuple(header[key]) if isinstance(header[key], list) else header[key]
        if entries.get("cochlea"):
            kind = Cochlea if entries.get("finds_content") else SteadyStartCochlea
            entries["cochlea"] = kind(*entries["cochlea"])
        if entries.get("framing"):
            entries["framing"] = Framing(*entries["framing"])
        return cls(**entries)

    def span_of(self, values: np.ndarray, name: str, *, alone: bool) -> Span:
        """The span by which to read images with these values. `alone` says that there is only one.

        It is the training span, if they lie on it. Otherwise only a network of ordinary pictures
        takes them, and only on another standard span.
        """
        if values.dtype == np.uint8:
            return 0, 255
        if values.dtype == np.bool_:
            return 0, 1
        low, high = finite_extremes(values, name)
        if self.span and _lie_on(self.span, values, low, high):
            return self.span

        white = _standard_white(values.dtype, high)
        if self.span and self.span not in STANDARD_SPANS:
            objection = (
                f", but the network was trained on values from {self.span[0]:g} to "
                f"{self.span[1]:g}. Give them on that scale."
            )
        elif _seem_normalised(low, high, white):
            objection = (
                ", but the network takes 0 to 1 or 0 to 255. Leave out any normalisation that its "
                "training images did not have."
            )
        elif values.dtype == np.uint16 and _may_use_fewer_bits(high, alone):
            objection = (
                " in 16 bits: it is very dark, or uses fewer bits. The network's training images "
                "do not say which, so convert it to 8 bits."
            )
        else:
            return 0, white
        likeliest = self.span or (0, 65535 if values.dtype == np.uint16 else white)
        raise OffScale(f"{name} has pixels from {low:g} to {high:g}{objection}", likeliest)


def kind_in_format_1(shape: ImageShape) -> Kind:
    """Files of format 1 store no kind: it followed from the shape."""
    frames, channels, _, _ = shape
    return "events" if frames > 1 or channels == 2 else "images"


def finite_extremes(values: np.ndarray, name: str) -> tuple[float, float]:
    """The lowest and the highest pixel. NaN and infinity are refused."""
    low = float(values.min())
    high = float(values.max())
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name} has pixels that are NaN or infinite.")
    return low, high


def to_bytes(pixels: np.ndarray, span: Span) -> np.ndarray:
    """Map the span linearly to 0 to 255, and clip what lies outside it."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = span
    # float32 is faster, but would lose small differences on top of a large offset.
    above_black = pixels.astype(np.float64) - black if black else pixels.astype(np.float32)
    return np.rint(above_black * (255 / (white - black))).clip(0, 255).astype(np.uint8)


def _lie_on(span: Span, values: np.ndarray, low: float, high: float) -> bool:
    """Whether few values are far outside the span, and they are not fractions of a wide one."""
    black, white = span
    is_standard = span in STANDARD_SPANS
    are_fractions = low >= 0 and 0 < high <= 1 and (is_standard or values.dtype.kind == "f")
    if are_fractions and white - black >= _WIDE_SPAN:
        return False
    margin = (white - black) / 10
    foreground = values[values > low] if high > low else values  # most of an image may be empty
    too_low = foreground < np.float64(black - margin)
    too_high = foreground > np.float64(white + margin)
    # A standard span has hard ends. One that was fitted to the training data has none.
    most_outside = 0.01 if is_standard else 0.5
    return bool(np.mean(too_low | too_high) <= most_outside)


def _standard_white(dtype: np.dtype, high: float) -> int:
    """The top of the standard span that values up to `high` are likeliest on."""
    if dtype == np.uint16 and high > 255:
        return 65535
    return 255 if high >= 2 else 1


def _seem_normalised(low: float, high: float, white: int) -> bool:
    half_a_level = white / 510
    nearly_black = white == 255 and high < _DARKEST_WHITE and not high.is_integer()
    return nearly_black or low < -half_a_level or high > white + half_a_level


def _may_use_fewer_bits(high: float, alone: bool) -> bool:
    """Of 16-bit values. Many images without a value above 255 have 8 bits, but one may be dark."""
    return (alone and 0 < high <= 255) or 255 < high < _DARKEST_16_BIT_WHITE
