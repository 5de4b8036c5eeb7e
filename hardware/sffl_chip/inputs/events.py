"""Raw events as Tonic has them: a structured array with the fields `t`, `x`, `y` and `p`."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, Mistimed, Sensor, TimeUnit

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_PREFIXES: dict[str, TimeUnit] = {
    "": "s",
    **dict.fromkeys(("m", "milli"), "ms"),
    **dict.fromkeys(("u", "μ", "micro"), "us"),
    **dict.fromkeys(("n", "nano"), "ns"),
}
_UNIT = rf"(?P<prefix>{'|'.join(_UNIT_PREFIXES)})s(?:ec|ecs|econds)?"
_SPELLINGS = {  # of each field's name, in lower case
    "t": re.compile(rf"(?:t|ts|time|timestamp)(?:[ _/(\[]+{_UNIT}[)\]]?)?"),
    "x": re.compile("x"),
    "y": re.compile("y"),
    "p": re.compile("p|pol|polarity|on"),
}
_ANOTHER_UNIT = 100  # units differ by 1,000 times, and recordings by far less than this
_FEWEST_FOR_A_PACE = 10  # events


class Timed(NamedTuple):
    """Events, checked and in the order of their times."""

    times: np.ndarray  # [event], in the network's unit
    places: np.ndarray  # [event]: the index of each in the network's flattened frame

    def part(self, chosen: slice) -> "Timed":
        return Timed(self.times[chosen], self.places[chosen])

    def joined(self, later: "Timed") -> "Timed":
        if len(self.times) == 0:  # then their type may differ
            return later
        return Timed(np.append(self.times, later.times), np.append(self.places, later.places))


NO_EVENTS = Timed(np.zeros(0, np.int64), np.zeros(0, np.int64))


def is_raw(recording: Any) -> bool:
    """Whether a recording lists its events, and does not count them in frames."""
    return isinstance(recording, np.ndarray) and bool(recording.dtype.names)


def field_named(spelling: str) -> str | None:
    """Which of t, x, y and p a name such as `Time (ms)` stands for, if any."""
    return next((key for key in _SPELLINGS if _SPELLINGS[key].fullmatch(spelling.casefold())), None)


def unit_in_name(spelling: str) -> TimeUnit | None:
    """The unit in a name of the timestamps, such as `t_ms`."""
    found = _SPELLINGS["t"].fullmatch(spelling.casefold())
    return _UNIT_PREFIXES.get(found["prefix"]) if found else None


def named_unit(events: np.ndarray) -> TimeUnit | None:
    """The unit of these events' timestamps, if the name of their field gives it."""
    return unit_in_name(_spelling_of("t", events))


def _spelling_of(key: str, events: np.ndarray) -> str:
    """The name that these events have for a field, or "" if they lack it."""
    return _spellings(events.dtype.names or ()).get(key, "")


@lru_cache
def _spellings(names: tuple[str, ...]) -> dict[str | None, str]:
    """For each of t, x, y and p, the first of these names that stands for it."""
    return {field_named(name): name for name in reversed(names)}


def field(events: np.ndarray, key: str, name: str) -> np.ndarray:
    """The field t, x, y or p, as int64 or float64 [event]. A missing y or p is 0."""
    fields = events.dtype.names or ()
    if not fields:
        raise UserError(f"{name} has both raw events and frames. Give all recordings in one form.")
    spellings = _spellings(fields)
    if events.ndim != 1 or "t" not in spellings or "x" not in spellings:
        raise UserError(
            f"{name} has events of shape {events.shape} with the fields {', '.join(fields)}. A "
            "recording is one row of events with the fields t and x, and y and p if it has any."
        )
    if key not in spellings:
        if unknown := set(fields) - set(map(spellings.get, _SPELLINGS)):
            raise UserError(
                f"{name} has events with a field {min(unknown)!r}, but no field {key}. If it is "
                f"the {'polarity' if key == 'p' else 'row'}, name it {key}; if not, leave it out."
            )
        return np.zeros(len(events), np.int64)
    values = events[spellings[key]]
    if len(values) and values.dtype.kind not in "buif":
        raise UserError(f"{name} has events whose {key} is no number, such as {str(values[0])!r}.")
    if values.dtype.kind != "f":
        return values.astype(np.int64)
    if not np.isfinite(values).all():
        raise UserError(f"{name} has an event whose {key} is missing, NaN or infinite.")
    return values.astype(np.float64)


def in_unit(times: Any, given: str | None, wanted: str) -> Any:
    """Times in the unit `wanted`. If their unit is not `given`, they are in it already."""
    if given in (None, wanted):
        return times
    return np.rint(times * float(NANOSECONDS[given])) / NANOSECONDS[wanted]


def frame_length(input_format: InputFormat, name: str) -> float:
    """The time of one frame, which raw events need."""
    if input_format.time_window is None:
        raise UserError(
            f"{name} has raw events, but the network was trained on frames, whose length in time "
            "it does not know. Make frames as for training, with Tonic's ToFrame."
        )
    return input_format.time_window


def timestamps(events: np.ndarray, input_format: InputFormat, name: str) -> np.ndarray:
    """The events' times in the network's unit."""
    coarsest = frame_length(input_format, name) / 10
    times = field(events, "t", name)
    unit = named_unit(events)
    stored = events[_spelling_of("t", events)]
    if stored.dtype.kind == "f":
        resolution = float(np.spacing(abs(stored).max(initial=0)))
        if in_unit(resolution, unit, input_format.time_unit) > coarsest:
            raise UserError(
                f"{name} has timestamps as {stored.dtype}, which near {stored.max():g} are rounded "
                f"to steps of {resolution:g}. Keep them as int64 or float64."
            )
    return in_unit(times, unit, input_format.time_unit)


def in_order(recording: np.ndarray, input_format: InputFormat, name: str) -> Timed:
    times = timestamps(recording, input_format, name)
    given = Timed(times, places(recording, input_format, name))
    if (times[1:] >= times[:-1]).all():
        return given
    order = times.argsort(kind="stable")
    return Timed(times[order], given.places[order])


def check_pace(
    count: int, duration: float, input_format: InputFormat, name: str, may_be_slow: bool = False
) -> None:
    """Refuse `count` events whose `duration` is far too short or long for the network's unit."""
    if input_format.typical is None:
        return
    usual_duration, usual_count = input_format.typical
    fewest = max(min(_FEWEST_FOR_A_PACE, usual_count), 2)
    too_fast = count >= fewest and duration < usual_duration / _ANOTHER_UNIT
    recordings_worth = max(count / usual_count, 0.1)  # even a few events may be far apart
    too_slow = duration > usual_duration * _ANOTHER_UNIT * recordings_worth
    if usual_duration and (too_fast or (too_slow and not may_be_slow)):
        unit = input_format.time_unit
        raise Mistimed(
            f"{name} has {count:,} events within {duration:,g} {unit}, where a training recording "
            f"has about {usual_count:,.0f} within {usual_duration:,g} {unit}. Mend any stray "
            "timestamp or wrapped clock, or state the unit by naming the field t_s, t_ms, t_us or "
            "t_ns."
        )


def places(events: np.ndarray, input_format: InputFormat, name: str) -> np.ndarray:
    """int64 [event]: the index of each in the network's frame [channel, y, x], flattened."""
    sensor = input_format.sensor or input_format.shape[1:]
    polarities, height, width = sensor
    p, y, x = (field(events, key, name) for key in "pyx")
    for key, size in zip("pyx", sensor, strict=True):
        if size > 1 and not _spelling_of(key, events):
            raise UserError(
                f"{name} has no field {key}, unlike the network's {_described(sensor)}."
            )
    p = _channels(p, polarities, name)
    y, x = _pixels(y, x, sensor, name)
    if input_format.unordered:
        return (p * height + y) * width + x
    rows, columns = input_format.shape[2:]
    if (rows, columns) != (height, width):
        y = y * rows // height
        x = x * columns // width
    return (p * rows + y) * columns + x


def _channels(codes: np.ndarray, polarities: int, name: str) -> np.ndarray:
    """int64 [event]: the channel of each polarity. They count from 0, but -1 and 1 are 0 and 1."""
    if len(codes) == 0 or (polarities == 1 and codes.min() == codes.max()):
        return np.zeros(len(codes), np.int64)  # Tonic's cochleas give every event p = 1
    channels = codes.astype(np.int64)
    is_whole = codes.dtype.kind != "f" or np.array_equal(channels, codes)
    if polarities == 2 and channels.all():
        channels[channels == -1] = 0
    if not (is_whole and channels.min() >= 0 and channels.max() < polarities):
        raise UserError(
            f"{name} has the polarities {listed_codes(codes)}, but the sensor has {polarities} "
            "channel(s). Number the polarities from 0, or give two as -1 and 1."
        )
    return channels


def listed_codes(codes: np.ndarray) -> str:
    """The first few distinct values, for a message."""
    distinct = [f"{code:g}" for code in np.unique(codes)]
    return ", ".join(distinct if len(distinct) <= 5 else [*distinct[:3], "…", distinct[-1]])


def _pixels(
    y: np.ndarray, x: np.ndarray, sensor: Sensor, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each event, as int64 [event], checked to lie on the sensor."""
    has_fractions = x.dtype.kind == "f" and (x % 1).any()
    if len(x) > 1 and has_fractions and max(abs(x).max(), abs(y).max()) <= 1:
        raise UserError(f"{name} has x from {x.min():g} to {x.max():g}. Give x and y in pixels.")
    for key, values, size in ("y", y, sensor[1]), ("x", x, sensor[2]):
        if len(values) and not 0 <= values.min() <= values.max() < size:
            worst = values.min() if values.min() < 0 else values.max()
            raise UserError(
                f"{name} has an event at {key} = {math.floor(worst)}, off the "
                f"{_described(sensor)}. If it is larger, train with input.sensor_size."
            )
    return y.astype(np.int64, copy=False), x.astype(np.int64, copy=False)


def _described(sensor: Sensor) -> str:
    return f"sensor, whose (width, height, polarities) are {sensor[::-1]}"


def count(
    numbers: np.ndarray, places: np.ndarray, frames: int, input_format: InputFormat
) -> np.ndarray:
    """Counts [frame, channel, y, x] from the number of each event's frame, and its place there.

    Events after so many `frames` are left out.
    """
    frame_shape = input_format.shape[1:]
    frame_size = math.prod(frame_shape)
    indices = (numbers * frame_size + places)[numbers < frames]
    return np.bincount(indices, minlength=frames * frame_size).reshape(frames, *frame_shape)


def from_counts(counts: np.ndarray, fields: str, tick: int) -> np.ndarray:
    """The raw events that `counts` count.

    `fields`, such as "tx", name its axes. Time comes first, in steps of `tick`.
    """
    cells = np.flatnonzero(counts > 0)
    indices = np.unravel_index(cells.repeat(counts.ravel()[cells]), counts.shape)
    events = np.empty(len(indices[0]), [("t", "i8"), *((key, "i2") for key in fields[1:])])
    events["t"] = indices[0] * tick
    for key, values in zip(fields[1:], indices[1:], strict=True):
        events[key] = values
    return events
