"""Recordings: what a network takes from them, decided once, and their reading."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sffl_chip import events
from sffl_chip.circuit.ranges import MAX_STEPS
from sffl_chip.errors import UserError
from sffl_chip.images import Picture
from sffl_chip.input_format import InputFormat, Sensor, Span
from sffl_snn.data.layout import Size, standard_axes
from sffl_snn.data.limits import check_shape, working_size
from sffl_snn.data.parts import Images, Part, Parts, as_array, log, spread

_CAMERA_FRAMES, _ROW_FRAMES = 8, 16  # of a median recording, unless a time window is given
_MOST_FRAMES = 256  # likewise, of the whole window
_COVERED = 0.995  # the share of the recordings that end within the window
_RECORDINGS_TIMED = 2000
_KEPT_BANDS, _WORKING_BANDS = 128, 64  # a longer ordered row shrinks, unless a size is given


@dataclass(frozen=True)
class Reading:
    """What the user has said about the recordings: see `load_data`."""

    sensor_size: tuple[int, int, int] | None = None
    time_window: float | None = None
    ordered: bool | None = None

    def __post_init__(self) -> None:
        sides = self.sensor_size
        if sides is not None and (np.shape(sides) != (3,) or min(sides) < 1):
            raise UserError(f"The sensor's size is {sides}; give (width, height, polarities).")
        if self.time_window is not None and not 0 < self.time_window < math.inf:
            raise UserError(f"The time window is {self.time_window}; it must be above 0.")

    def check_same(self, taken: InputFormat) -> None:
        """Refuse what data that is already loaded can no longer follow."""
        sensor = self.sensor_size and tuple(self.sensor_size[::-1])
        ordered = taken.shape[2:] != (1, 1)
        pairs = (
            (sensor, taken.sensor),
            (self.time_window, taken.time_window),
            (self.ordered, ordered),
        )
        for key, (asked, own) in zip(vars(self), pairs, strict=True):
            if asked not in (None, own):
                raise UserError(f"The data was loaded with another {key}. Give it to load_data.")


def choose_event_format(parts: Parts, size: Size | None, reading: Reading) -> InputFormat:
    train, ordered, time_window = parts.train, reading.ordered, None
    first = _loaded(train.images[0])
    if events.is_raw(first):
        stated = reading.sensor_size or parts.sensor_size
        sensor = (stated[2], stated[1], stated[0]) if stated else _extent(parts)
        typical = _CAMERA_FRAMES if sensor[1] > 1 else _ROW_FRAMES
        time_window, frames = _timing(train, reading.time_window, typical)
    elif reading.time_window or reading.sensor_size:
        raise UserError(f"{train.name} has frames. time_window and sensor_size are for raw events.")
    else:
        frames, sensor = _frames_and_sensor(parts, size)
        ordered = first.ndim != 2 if ordered is None else ordered
    polarities, height, width = sensor
    shape = frames, polarities, *(size or _working_size(height, width))
    if ordered is False:
        if size not in (None, (1, 1)):
            raise UserError(
                "Unordered neurons cannot be resized. Set input.ordered if they are not."
            )
        shape = frames, math.prod(sensor), 1, 1
    elif size is None and shape[2:] != (height, width):
        log.warning(
            "%s: a sensor of %d×%d shrinks to %d×%d. Give a size to choose another.",
            *(train.name, height, width, *shape[2:]),
        )
    check_shape(train.name, sum(len(part.labels) for part in (train, parts.test) if part), shape)
    taken = InputFormat(shape, "events", sensor=sensor, time_window=time_window)
    return replace(taken, span=_count_span(train, taken))


def fit_recordings(images: Images, taken: InputFormat, name: str) -> Iterator[np.ndarray]:
    """Blocks of uint8 [recording, frame, channel, y, x]. Empty frames follow a short recording."""
    if isinstance(images, np.ndarray) and (images.dtype, images.shape[1:]) == (
        np.uint8,
        taken.shape,
    ):
        yield images
        return
    cut = 0
    for number, recording in enumerate(images):
        counts, whole = _counts(recording, taken, f"{name}, at recording {number},")
        cut += not whole
        yield events.as_bytes(counts, taken)[None]
    if cut:
        log.warning(
            "%s: %d recording(s) last longer than the window of %d frames, and are cut there. A "
            "stream takes any length.",
            *(name, cut, taken.shape[0]),
        )


def is_one_recording(array: np.ndarray, taken: InputFormat) -> bool:
    """Whether an array for a network of several frames is one recording, and not a stack."""
    if events.is_raw(array):
        return array.ndim == 1
    polarities, height, _ = sensor = taken.sensor or taken.shape[1:]
    if array.ndim not in (3, 4):
        return array.ndim < 3
    if height > 1:
        return array.ndim == 3 or polarities > 1 or array.shape[1] == 1
    rows = (polarities, 1) if array.ndim == 4 else (polarities,)
    return array.shape[1:-1] == rows or array.shape[1:] in (sensor, taken.shape[1:])


def _loaded(recording: Any) -> np.ndarray:
    return (
        events.load_recording(recording) if isinstance(recording, Picture) else as_array(recording)
    )


def _named(recording: Any, otherwise: str) -> str:
    """For messages: its file, if it has one."""
    return str(recording) if events.is_recording_file(recording) else otherwise


def _counts(recording: Any, taken: InputFormat, name: str) -> tuple[np.ndarray, bool]:
    recording, name = _loaded(recording), _named(recording, name)
    if not events.is_raw(recording):
        recording = _frame_axes(recording, taken.shape[2:], name)
    return events.window_counts(recording, taken, name)


def _frame_axes(frames: np.ndarray, size: Size | None, name: str) -> np.ndarray:
    """Besides `events.frame_axes`: one frame of two polarities, and channels that are last."""
    single = frames.ndim == 3 and frames.shape[1] > 2 and 2 in frames.shape[::2]
    if (single or frames.ndim == 4) and frames.any():
        return standard_axes(frames[None], size, name)[0]
    return frames[None] if single else events.frame_axes(frames, name)


def _working_size(height: int, width: int) -> Size:
    if height == 1 and width > _KEPT_BANDS:
        return 1, _WORKING_BANDS
    return working_size(height, width)


def _recordings(parts: Parts) -> Iterator[tuple[np.ndarray, str]]:
    """Of both splits, since the longest or the widest may be a test one."""
    for part in filter(None, (parts.train, parts.test)):
        yield from ((_loaded(each), _named(each, part.name)) for each in part.images)


def _frames_and_sensor(parts: Parts, size: Size | None) -> tuple[int, Sensor]:
    """The most frames and polarities, and the median size."""
    frames, sensors, empty = 1, list[tuple[int, ...]](), list[tuple[int, ...]]()
    for recording, name in _recordings(parts):
        axes = _frame_axes(recording, size, name).shape
        frames = max(frames, axes[0])
        (sensors if recording.any() else empty).append(axes[1:])
    sensors = sensors or empty
    _, height, width = sorted(sensors, key=lambda s: (s[1] / s[2], s[1]))[len(sensors) // 2]
    return frames, (max(sensor[0] for sensor in sensors), height, width)


def _extent(parts: Parts) -> Sensor:
    """The smallest sensor that holds every event."""
    lows, highs = np.full(3, np.inf), np.zeros(3)
    for recording, name in _recordings(parts):
        if len(recording):
            places = np.array([events.field(recording, key, name) for key in "pyx"])
            lows, highs = np.minimum(lows, places.min(1)), np.maximum(highs, places.max(1))
    polarities, height, width = (int(high) + 1 for high in highs)
    return polarities if lows[0] < highs[0] else 1, height, width


def _timing(part: Part, time_window: float | None, typical: int) -> tuple[float, int]:
    """The length of a frame, and the frames in a window."""
    recordings = (_loaded(each) for each in spread(part.images, _RECORDINGS_TIMED))
    times = (events.field(each, "t", part.name) for each in recordings if len(each))
    durations = np.array([np.ptp(each) for each in times])
    if not durations.size:
        raise UserError(f"{part.name} has no events.")
    covered = float(np.quantile(durations, _COVERED, method="higher"))
    if time_window is None:
        time_window = max(np.median(durations) / typical, covered / (_MOST_FRAMES - 1)) or 1
        if durations.dtype.kind == "i":  # or frames would hold unequal numbers of ticks
            time_window = math.ceil(time_window)
    frames = int(covered / time_window) + 1
    if frames > MAX_STEPS:
        raise UserError(
            f"{part.name} has recordings of {covered:g}, which make {frames:,} frames of "
            f"{time_window:g}; the limit is {MAX_STEPS:,}. Give the time window in the units of "
            "the timestamps."
        )
    return float(time_window), frames


def _count_span(part: Part, taken: InputFormat) -> Span | None:
    """None while the counts, but for those of a few hot pixels, fit in a byte."""
    sample = spread(part.images, min(max(1, 2**22 // math.prod(taken.shape)), 512))
    counts = np.concatenate([_counts(each, taken, part.name)[0] for each in sample], None)
    if np.mean(counts > events.MAX_COUNT) <= 0.01:
        return None
    return 0, float(np.quantile(counts, 0.999))
