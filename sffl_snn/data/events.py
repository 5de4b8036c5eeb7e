"""Loads a data set of recordings: chooses their sensor and frames, and counts their events."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.inputs import events, frames
from sffl_chip.inputs.files import check_format_is_read, is_recording_file, load_recording
from sffl_chip.inputs.format import InputFormat, Sensor, Span, TimeUnit
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.recordings import Recordings, window_of
from sffl_chip.inputs.sound import Cochlea, RateTooLow, Sound
from sffl_chip.inputs.tracks import from_content
from sffl_snn.data.conforming import MISTIMED_SHARE, conform_recordings, sampled_values
from sffl_snn.data.layout import Size, median_by_proportions
from sffl_snn.data.limits import MAX_CHANNELS, check_shape, working_size
from sffl_snn.data.parts import Part, Parts, spread
from sffl_snn.recipes.schema import InputSettings

_CAMERA_FRAMES = 8  # of a median recording, unless a time window is given
_ROW_FRAMES = 16  # likewise, for a row of inputs such as frequency bands
_MOST_FRAMES = 256  # likewise, of the whole window
_STRETCH = 1.25  # frames grow by up to so much, if a power of two of them then suffices
_SPARE = 0.05  # of a frame, which such a window has left
_COVERED = 0.995  # the share of the recordings that end within the window
_RECORDINGS_TIMED = 2000  # enough to find that share
_OUTLYING = 4  # times as large as nine tenths of the recordings, one no longer sets their shape
_HIGHEST_BAND = 8000  # Hz, unless a sound has too few samples for it
_COUNTS_SAMPLED = 2**22  # to see whether they fit in bytes, from at most so many recordings:
_RECORDINGS_SAMPLED = 512
_EVENT_SETTINGS = ("sensor_size", "time_window", "time_unit", "time_axis", "ordered")


def holds_recordings(part: Part, settings: InputSettings) -> bool:
    """Whether the training images are recordings, and not pictures. It asks if both are likely."""
    first = part.images[0]
    check_format_is_read(first)
    if isinstance(first, Picture) and not is_recording_file(first):
        if settings.kind == "events":
            raise UserError(f"{part.name} has image files, which hold no events. Give arrays.")
        return False
    if settings.kind:
        return settings.kind == "events"
    if any(getattr(settings, key) is not None for key in _EVENT_SETTINGS):
        return True
    first = load_recording(first)
    if isinstance(first, Sound) or events.is_raw(first):
        return True

    if not (_may_be_frames(first.shape) and _may_be_counts(part)):
        return False
    if first.ndim == 4 and first.shape[1] == 2:  # [time, polarity, y, x]
        return True
    raise UserError(
        f"{part.name} has whole numbers of shape {first.shape}, which could be pictures or counts "
        "of events. Say which with --kind images or --kind events (kind= in Python)."
    )


def _may_be_frames(shape: tuple[int, ...]) -> bool:
    """Whether one image has two polarities, or several frames that are not in colour."""
    if len(shape) == 4:
        return shape[1] == 2 or (shape[0] > 1 and shape[1] != 3)
    if len(shape) == 3:
        return 2 in shape or (shape[0] > 1 and shape[1] == 1)
    return False


def _may_be_counts(part: Part) -> bool:
    samples = sampled_values(part.images).values()
    return bool(samples) and not any(frames.not_counts(values).size for values in samples)


def is_one_recording(array: np.ndarray, input_format: InputFormat) -> bool:
    """Whether an array for a network of several frames is one recording, and not a stack."""
    if events.is_raw(array):
        return array.ndim < 2
    if array.ndim not in (3, 4):
        return array.ndim < 3
    sensor = input_format.sensor or input_format.shape[1:]
    frame_shape = frames.standard_axes(array, input_format.time_axis, "The input").shape[1:]
    if math.prod(frame_shape) == math.prod(sensor) or array.shape[1:] == input_format.shape[1:]:
        return True
    # Its frames have another size. A stack of a camera's recordings would have another axis.
    polarities, height, _ = sensor
    return height > 1 and (array.ndim == 3 or polarities > 1 or array.shape[1] == 1)


def load_recordings(parts: Parts, settings: InputSettings) -> tuple[InputFormat, list[np.ndarray]]:
    """The format that the recordings call for, and the frames of each split."""
    first = load_recording(parts.train.images[0])
    if not isinstance(first, Sound):
        return _load(parts, settings, cochlea=None)

    # The cochlea hears as high as the lowest rate reaches. Sounds nearly always share one rate, so
    # starting again at a lower one is cheaper than opening every file beforehand.
    sensor_size = settings.sensor_size or parts.sensor_size
    cochlea = Cochlea(bands=sensor_size[0]) if sensor_size else Cochlea()
    lowest_rate = first.rate
    while True:
        cochlea = cochlea._replace(highest=min(lowest_rate / 2, _HIGHEST_BAND))
        try:
            return _load(parts, settings, cochlea)
        except RateTooLow as error:
            if not 0 < error.rate < lowest_rate:
                raise
            lowest_rate = error.rate


def _load(
    parts: Parts, settings: InputSettings, cochlea: Cochlea | None
) -> tuple[InputFormat, list[np.ndarray]]:
    """Choosing the format previews recordings. They are kept, so each is read and heard once."""
    splits = [Recordings(part.images, part.name, cochlea) for part in parts.splits]
    first = splits[0].preview(0)
    if events.is_raw(first):
        input_format = _of_raw_events(splits, settings, settings.sensor_size or parts.sensor_size)
    else:
        input_format = _of_frames(splits, settings)
    ordered = settings.ordered
    if ordered is None:
        ordered = first.ndim != 2  # [step, neuron] has no order
    input_format = _with_network_shape(input_format, settings.size, ordered, parts.train.name)
    check_shape(parts.train.name, len(parts), input_format.shape)
    input_format = replace(input_format, span=_count_span(splits[0], input_format))
    images = [conform_recordings(split, input_format, MISTIMED_SHARE) for split in splits]
    return input_format, images


def _with_network_shape(
    input_format: InputFormat, size: Size | None, ordered: bool, name: str
) -> InputFormat:
    """From the sensor's shape: resized, or with a channel for each input if they have no order."""
    length, polarities, height, width = input_format.shape
    if ordered:
        size = size or working_size(name, height, width, is_row_of_bands=height == 1)
        return replace(input_format, shape=(length, polarities, *size))
    if size not in (None, (1, 1)):
        raise UserError("Unordered neurons cannot be resized. Set input.ordered if they are not.")
    sensor = polarities, height, width
    return replace(input_format, shape=(length, math.prod(sensor), 1, 1), sensor=sensor)


def _previews(splits: list[Recordings]) -> Iterator[tuple[np.ndarray, str]]:
    """Each recording with its name. The longest or the widest may be in the test split."""
    for recordings in splits:
        for number in range(len(recordings)):
            yield recordings.preview(number), recordings.name(number)


def _without_outliers(values: Any) -> np.ndarray:
    values = np.asarray(values)
    usual = np.quantile(values, 0.9, method="lower") or values.max()
    return values[values <= _OUTLYING * usual]


def _of_frames(splits: list[Recordings], settings: InputSettings) -> InputFormat:
    """For recordings that come as frames: the longest one's length, and the median sensor."""
    merged = settings.time_window or 1
    if settings.sensor_size or settings.time_unit or merged % 1:
        raise UserError(
            f"{splits[0].source} has frames. sensor_size and time_unit are for raw events, and "
            "time_window is the whole number of frames to merge."
        )
    time_axis = _time_axis(splits) if settings.time_axis is None else settings.time_axis
    lengths = []
    sensors = []
    sensors_with_events = []  # Tonic gives an empty recording other axes
    for recording, name in _previews(splits):
        shape = frames.standard_axes(recording, time_axis, name).shape
        lengths.append(max(shape[0], 1))
        sensors.append(shape[1:])
        if recording.any():
            sensors_with_events.append(shape[1:])
    sensors = sensors_with_events or sensors
    polarities, height, width = median_by_proportions(sensors)
    length = math.ceil(_without_outliers(lengths).max() / merged)
    return InputFormat(
        shape=(length, polarities, height, width),
        kind="events",
        sensor=(polarities, height, width) if len(set(sensors)) == 1 else None,
        time_axis=time_axis,
        merged=int(merged),
    )


def _time_axis(splits: list[Recordings]) -> int:
    """The first or the last axis, if only its length varies, or the polarities' place shows it."""
    shapes: set[tuple[int, ...]] = set()
    for recording, name in _previews(splits):
        frames.check_frames(recording, name)
        if not shapes or recording.any():
            shapes.add(recording.shape)
    if len(shapes) > 1:
        if len({shape[1:] for shape in shapes}) == 1:
            return 1
        if len({shape[:-1] for shape in shapes}) == 1:
            return -1
    return _time_axis_by_polarities(min(shapes), splits[0].source)


def _time_axis_by_polarities(shape: tuple[int, ...], source: str) -> int:
    if len(shape) == 4 and shape[1:3] != (1, 1):
        first, second, _, last = shape
        polarities_come_later = min(second, last) <= 2
        if second == 2 or (first > 2 and polarities_come_later):
            return 1
        if first <= 2 and not polarities_come_later:  # [polarity, y, x, time]
            return -1
    raise UserError(
        f"{source} has recordings of shape {shape}, and any axis could be time. Set "
        "input.time_axis (time_axis= in load_data) as in a batch: 1 for [recording, time, ...], "
        "-1 for [recording, ..., time], or 0 for [time, recording, ...]."
    )


def _of_raw_events(
    splits: list[Recordings], settings: InputSettings, size: tuple[int, int, int] | None
) -> InputFormat:
    """For sound and raw events. `size` is the sensor's (width, height, polarities), if known."""
    train = splits[0]
    unit: TimeUnit = "us"
    if train.cochlea:
        size = train.cochlea.bands, 1, 1
    else:
        unit = settings.time_unit or events.named_unit(train.preview(0)) or unit
    sensor = size[::-1] if size else _smallest_sensor(splits, settings.ordered is not False)
    untimed = InputFormat(
        shape=(1, *sensor),
        kind="events",
        sensor=sensor,
        time_unit=unit,
        time_axis=1 if settings.time_axis is None else settings.time_axis,
        cochlea=train.cochlea,
        finds_content=True,
    )
    extents = {}
    for number in spread(range(len(train)), _RECORDINGS_TIMED):
        if len(recording := train.preview(number)):
            extents[number] = _extent_in_time(recording, unit, train.name(number))
    if not extents:
        raise UserError(f"{train.source} has no events.")
    if not train.cochlea:  # which leaves out what comes before the content by itself
        as_given = _timed(untimed, list(extents.values()), None, train.source)
        for number in extents:
            with suppress(UserError):  # it is named when all are read
                timed = events.in_order(train.preview(number), as_given, train.source)
                times = from_content(timed, as_given).times
                extents[number] = _Extent(times[-1] - times[0], len(times))
    return _timed(untimed, list(extents.values()), settings.time_window, train.source)


class _Extent(NamedTuple):
    duration: float
    events: int


def _extent_in_time(recording: np.ndarray, unit: TimeUnit, name: str) -> _Extent:
    times = events.in_unit(events.field(recording, "t", name), events.named_unit(recording), unit)
    return _Extent(times.max() - times.min(), len(times))


def _timed(
    untimed: InputFormat, extents: list[_Extent], time_window: float | None, name: str
) -> InputFormat:
    """With the frames, the window and the typical recording that these extents call for."""
    durations, counts = map(np.array, zip(*extents, strict=True))
    sensor = untimed.shape[1:]
    time_window, length = _timing(_without_outliers(durations), time_window, sensor, name)
    typical = None if untimed.cochlea else (float(np.median(durations)), float(np.median(counts)))
    return replace(untimed, shape=(length, *sensor), time_window=time_window, typical=typical)


def _smallest_sensor(splits: list[Recordings], ordered: bool) -> Sensor:
    """The smallest sensor that holds every event, but for strays, which are then refused."""
    lowest_polarity = math.inf
    extents = [[1, 1, 1]]
    for recording, name in _previews(splits):
        if len(recording) == 0:
            continue
        p, y, x = (events.field(recording, key, name) for key in "pyx")
        if ordered and p.max() >= MAX_CHANNELS:
            raise UserError(
                f"{name} has the polarities {events.listed_codes(p)}. Each number up to the "
                "largest is a channel, so number the polarities from 0."
            )
        lowest_polarity = min(lowest_polarity, p.min())
        extents.append([max(int(values.max()) + 1, 1) for values in (p, y, x)])
    polarities, height, width = (
        int(_without_outliers(side).max()) for side in zip(*extents, strict=True)
    )
    if lowest_polarity >= polarities - 1:  # all events have the same one
        polarities = 1
    return polarities, height, width


def _timing(
    durations: np.ndarray, time_window: float | None, sensor: Sensor, name: str
) -> tuple[float, int]:
    """The length of a frame, and the frames in a window."""
    covered = float(np.quantile(durations, _COVERED, method="higher"))
    if time_window is None:
        time_window = _frame_length(durations, covered, sensor)
    length = int(covered / time_window) + 1
    if length > MAX_STEPS:
        raise UserError(
            f"{name} has recordings of {covered:g}, which make {length:,} frames of "
            f"{time_window:g}; the limit is {MAX_STEPS:,}. Give the time window in the units of "
            "the timestamps."
        )
    return float(time_window), length


def _frame_length(durations: np.ndarray, covered: float, sensor: Sensor) -> float:
    """For a window that covers so long a time."""
    # Between whole timestamps, frames of a fractional length would hold unequal numbers of ticks.
    rounded = math.ceil if durations.dtype.kind == "i" else float
    typical = _CAMERA_FRAMES if sensor[1] > 1 else _ROW_FRAMES
    length = rounded(max(np.median(durations) / typical, covered / (_MOST_FRAMES - 1)) or 1)
    needed = int(covered / length) + 1
    power_of_two = 2 ** (needed.bit_length() - 1)
    if power_of_two < needed <= _STRETCH * power_of_two:  # or the window would be twice as long
        return rounded(covered / (power_of_two - _SPARE))
    return length


def _count_span(recordings: Recordings, input_format: InputFormat) -> Span | None:
    """The span by which counts are scaled down. None if all but a few hot pixels fit in a byte."""
    sample_size = min(_COUNTS_SAMPLED // math.prod(input_format.shape), _RECORDINGS_SAMPLED)
    sample = [np.zeros(1)]
    for number in spread(range(len(recordings)), max(sample_size, 1)):
        with suppress(UserError):  # it is named when all are read
            window, _ = window_of(recordings.preview(number), input_format, recordings.source)
            sample.append(window)
    counts = np.concatenate(sample, axis=None)
    if np.mean(counts > frames.MAX_COUNT) <= 0.01:
        return None
    return 0, float(np.quantile(counts, 0.999))
