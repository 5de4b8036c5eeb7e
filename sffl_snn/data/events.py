"""Decides once, from the training recordings, what a network takes from them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.inputs import events, frames
from sffl_chip.inputs.files import load_recording
from sffl_chip.inputs.format import InputFormat, Sensor, Span, TimeUnit
from sffl_chip.inputs.recordings import Recordings, window_counts
from sffl_chip.inputs.sound import Cochlea, RateTooLow, Sound
from sffl_snn.data.layout import Size
from sffl_snn.data.limits import MAX_CHANNELS, check_shape, working_size
from sffl_snn.data.parts import Parts, spread
from sffl_snn.data.pixels import MISTIMED_SHARE, conform_recordings
from sffl_snn.data.stated import Stated

_CAMERA_FRAMES, _ROW_FRAMES = 8, 16  # of a median recording, unless a time window is given
_MOST_FRAMES = 256  # likewise, of the whole window
_COVERED = 0.995  # the share of the recordings that end within the window
_RECORDINGS_TIMED = 2000
_HIGHEST_BAND = 8000  # Hz, unless a sound has too few samples for it


def load_recordings(
    parts: Parts, size: Size | None, stated: Stated
) -> tuple[InputFormat, list[np.ndarray]]:
    """The format that the recordings call for, and the frames of each split.

    Choosing the format looks at recordings that are then converted. `Recordings` keeps those, so a
    file is read, and a sound is heard, only once.
    """
    first = load_recording(parts.train.images[0])
    if not isinstance(first, Sound):
        return _load(parts, first, None, size, stated)
    sensor_size = stated.sensor_size or parts.sensor_size
    cochlea = Cochlea(bands=sensor_size[0]) if sensor_size else Cochlea()
    lowest_rate = first.rate
    while True:  # sounds nearly always share one rate, so it is cheaper to start again than to look
        cochlea = cochlea._replace(highest=min(lowest_rate / 2, _HIGHEST_BAND))
        try:
            return _load(parts, first, cochlea, size, stated)
        except RateTooLow as error:
            if not 0 < error.rate < lowest_rate:
                raise
            lowest_rate = error.rate


def _load(
    parts: Parts, first: Any, cochlea: Cochlea | None, size: Size | None, stated: Stated
) -> tuple[InputFormat, list[np.ndarray]]:
    splits = [Recordings(part.images, part.name, cochlea) for part in parts.splits]
    if cochlea or events.is_raw(first):
        taken = _of_raw_events(splits, stated, stated.sensor_size or parts.sensor_size)
        ordered = stated.ordered is not False
    else:
        taken = _of_frames(splits, stated)
        ordered = np.ndim(first) != 2 if stated.ordered is None else stated.ordered
    taken = _with_network_shape(taken, size, ordered, parts.train.name)
    check_shape(parts.train.name, len(parts), taken.shape)
    taken = replace(taken, span=_count_span(splits[0], taken))
    return taken, [conform_recordings(split, taken, MISTIMED_SHARE) for split in splits]


def _with_network_shape(
    taken: InputFormat, size: Size | None, ordered: bool, name: str
) -> InputFormat:
    """From the sensor's shape: resized, or with a channel for each input if they have no order."""
    length, polarities, height, width = taken.shape
    if ordered:
        shape = length, polarities, *(size or working_size(name, height, width, height == 1))
    elif size in (None, (1, 1)):
        taken = replace(taken, sensor=(polarities, height, width))
        shape = length, polarities * height * width, 1, 1
    else:
        raise UserError("Unordered neurons cannot be resized. Set input.ordered if they are not.")
    return replace(taken, shape=shape)


def is_one_recording(array: np.ndarray, taken: InputFormat) -> bool:
    """Whether an array for a network of several frames is one recording, and not a stack."""
    if events.is_raw(array) or array.ndim not in (3, 4):
        return array.ndim < (2 if events.is_raw(array) else 3)
    polarities, height, _ = sensor = taken.sensor or taken.shape[1:]
    frame = frames.standard_axes(array, taken.time_axis, "The input").shape[1:]
    if math.prod(frame) == math.prod(sensor) or array.shape[1:] == taken.shape[1:]:
        return True
    return height > 1 and (array.ndim == 3 or polarities > 1 or array.shape[1] == 1)


def _previews(splits: list[Recordings]) -> Iterator[tuple[np.ndarray, str]]:
    """Each recording with its name. The longest or the widest may be in the test split."""
    for recordings in splits:
        for number in range(len(recordings)):
            yield recordings.preview(number), recordings.name(number)


def _ordinary(values: Any, times: int = 4) -> np.ndarray:
    """Without those that are so many `times` as large as nearly all the others."""
    values = np.asarray(values)
    return values[values <= times * (np.quantile(values, 0.9, method="lower") or values.max())]


def _of_frames(splits: list[Recordings], stated: Stated) -> InputFormat:
    name, merged = splits[0].source, stated.time_window or 1
    if stated.sensor_size or stated.time_unit or merged % 1:
        raise UserError(
            f"{name} has frames. sensor_size and time_unit are for raw events, and time_window is "
            "the whole number of frames to merge."
        )
    axis = _time_axis(splits) if stated.time_axis is None else stated.time_axis
    lengths, sensors, empty = [], list[Any](), list[Any]()
    for recording, own in _previews(splits):
        length, *sensor = frames.standard_axes(np.asarray(recording), axis, own).shape
        lengths.append(max(length, 1))
        (sensors if recording.any() else empty).append(tuple(sensor))
    sensors = sorted(sensors or empty, key=lambda s: (s[1] / s[2], s[1]))
    usual = sensors[len(sensors) // 2]
    shape = math.ceil(_ordinary(lengths).max() / merged), *usual
    same = len(set(sensors)) == 1
    return InputFormat(
        shape, "events", sensor=usual if same else None, time_axis=axis, merged=int(merged)
    )


def _time_axis(splits: list[Recordings]) -> int:
    """The first or the last axis, if only its length varies, or the polarities' place shows it."""
    shapes = set[tuple[int, ...]]()
    for recording, name in _previews(splits):
        frames.check_frames(np.asarray(recording), name)
        shapes |= {recording.shape} if recording.any() or not shapes else set()
    shape = min(shapes)
    for axis, others in (1, slice(1, None)), (-1, slice(-1)):
        if len(shapes) > 1 and len({each[others] for each in shapes}) == 1:
            return axis
    if len(shape) == 4 and shape[1:3] != (1, 1):
        if shape[1] == 2 or shape[0] > 2 >= min(shape[1], shape[3]):
            return 1
        if shape[0] <= 2 < min(shape[1], shape[3]):
            return -1
    raise UserError(
        f"{splits[0].source} has recordings of shape {shape}, and any axis could be time. Set "
        "input.time_axis (time_axis= in load_data) as in a batch: 1 for [recording, time, ...], "
        "-1 for [recording, ..., time], or 0 for [time, recording, ...]."
    )


def _of_raw_events(
    splits: list[Recordings], stated: Stated, size: tuple[int, int, int] | None
) -> InputFormat:
    train, cochlea = splits[0], splits[0].cochlea
    unit: TimeUnit = "us"
    if cochlea:
        size = cochlea.bands, 1, 1
    else:
        unit = stated.time_unit or events.named_unit(train.preview(0)) or unit
    sensor = (size[2], size[1], size[0]) if size else _extent(splits, stated.ordered is not False)
    durations, counts = [], []
    for number in spread(range(len(train)), _RECORDINGS_TIMED):
        name = train.name(number)
        if len(each := train.preview(number)):
            times = events.in_unit(events.field(each, "t", name), events.named_unit(each), unit)
            durations.append(np.ptp(times))
            counts.append(len(times))
    if not durations:
        raise UserError(f"{train.source} has no events.")
    time_window, length = _timing(_ordinary(durations), stated.time_window, sensor, train.source)
    typical = None if cochlea else (float(np.median(durations)), float(np.median(counts)))
    taken = InputFormat((length, *sensor), "events", sensor=sensor, time_window=time_window)
    axis = 1 if stated.time_axis is None else stated.time_axis
    return replace(taken, time_unit=unit, typical=typical, time_axis=axis, cochlea=cochlea)


def _extent(splits: list[Recordings], ordered: bool) -> Sensor:
    """The smallest sensor that holds every event, but for strays, which are then refused."""
    lowest, sides = math.inf, [[1, 1, 1]]
    for recording, name in _previews(splits):
        if len(recording):
            p, y, x = (events.field(recording, key, name) for key in "pyx")
            lowest = min(lowest, p.min())
            if ordered and p.max() >= MAX_CHANNELS:
                raise UserError(
                    f"{name} has the polarities {events.listed_codes(p)}. Each number up to the "
                    "largest is a channel, so number the polarities from 0."
                )
            sides.append([max(int(each.max()) + 1, 1) for each in (p, y, x)])
    polarities, height, width = (int(_ordinary(each).max()) for each in np.transpose(sides))
    return polarities if lowest < polarities - 1 else 1, height, width


def _timing(
    durations: np.ndarray, time_window: float | None, sensor: Sensor, name: str
) -> tuple[float, int]:
    """The length of a frame, and the frames in a window."""
    covered = float(np.quantile(durations, _COVERED, method="higher"))
    if time_window is None:
        typical = _CAMERA_FRAMES if sensor[1] > 1 else _ROW_FRAMES
        time_window = max(np.median(durations) / typical, covered / (_MOST_FRAMES - 1)) or 1
        if durations.dtype.kind == "i":  # or frames would hold unequal numbers of ticks
            time_window = math.ceil(time_window)
    length = int(covered / time_window) + 1
    if length > MAX_STEPS:
        raise UserError(
            f"{name} has recordings of {covered:g}, which make {length:,} frames of "
            f"{time_window:g}; the limit is {MAX_STEPS:,}. Give the time window in the units of "
            "the timestamps."
        )
    return float(time_window), length


def _count_span(recordings: Recordings, taken: InputFormat) -> Span | None:
    """None while the counts, but for those of a few hot pixels, fit in a byte."""
    sample = [np.zeros(1)]
    for number in spread(range(len(recordings)), min(max(1, 2**22 // math.prod(taken.shape)), 512)):
        with suppress(UserError):  # it is named when all are read
            sample.append(window_counts(recordings.preview(number), taken, recordings.source)[0])
    counts = np.concatenate(sample, None)
    if np.mean(counts > frames.MAX_COUNT) <= 0.01:
        return None
    return 0, float(np.quantile(counts, 0.999))
