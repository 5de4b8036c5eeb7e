"""Raw events as Tonic has them: a structured array with the fields `t`, `x`, `y` and `p`."""

import math
import re
from typing import Any, cast

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, Misfit, TimeUnit

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SPELLINGS = {
    "t": re.compile(r"(?:t|ts|time|timestamp)(?:[ _(\[]+([mun]?s)[)\]]?)?", re.IGNORECASE),
    "x": re.compile("x", re.IGNORECASE),
    "y": re.compile("y", re.IGNORECASE),
    "p": re.compile("p|pol|polarity|on", re.IGNORECASE),
}
_ANOTHER_UNIT = 100  # units differ by 1,000 times, and recordings by far less than this
_FEW = 10  # events, which show no pace


def is_raw(recording: Any) -> bool:
    return isinstance(recording, np.ndarray) and bool(recording.dtype.names)


def field(events: np.ndarray, key: str, name: str) -> np.ndarray:
    """One field, as int64 or float64. A missing `y` or `p` is 0."""
    fields = events.dtype.names or ()
    if not fields:
        raise UserError(f"{name} has both raw events and frames. Give all recordings in one form.")
    if events.ndim != 1 or not (_spelt(events, "t") and _spelt(events, "x")):
        raise UserError(
            f"{name} has events of shape {events.shape} with the fields {', '.join(fields)}. A "
            "recording is one row of events with the fields t and x, and y and p if it has any."
        )
    if not (spelt := _spelt(events, key)):
        if unknown := set(fields) - {_spelt(events, each) for each in _SPELLINGS}:
            raise UserError(
                f"{name} has events with a field {min(unknown)!r}, but no field {key}. If it is "
                f"the {'polarity' if key == 'p' else 'row'}, name it {key}; if not, leave it out."
            )
        return np.zeros(len(events), np.int64)
    values = events[spelt]
    if len(values) and values.dtype.kind not in "buif":
        raise UserError(f"{name} has events whose {key} is no number, such as {str(values[0])!r}.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError(f"{name} has an event whose {key} is missing, NaN or infinite.")
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)


def named_unit(events: np.ndarray) -> TimeUnit | None:
    """The unit in the name of the timestamps, as in `t_ms`."""
    found = _SPELLINGS["t"].fullmatch(_spelt(events, "t"))
    return cast(TimeUnit, found[1].lower()) if found and found[1] else None


def in_unit(times: Any, given: str | None, wanted: str) -> Any:
    if given in (None, wanted):
        return times
    return np.rint(times * float(NANOSECONDS[given])) / NANOSECONDS[wanted]


def timestamps(events: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """In the network's unit."""
    if taken.time_window is None:
        raise UserError(
            f"{name} has raw events, but the network was trained on frames, whose length in time "
            "it does not know. Make frames as for training, with Tonic's ToFrame."
        )
    times, given = field(events, "t", name), events[_spelt(events, "t")]
    if given.dtype.kind == "f":
        grain = float(np.spacing(abs(given).max(initial=0)))
        if in_unit(grain, named_unit(events), taken.time_unit) > taken.time_window / 10:
            raise UserError(
                f"{name} has timestamps as {given.dtype}, which near {given.max():g} are rounded "
                f"to steps of {grain:g}. Keep them as int64 or float64."
            )
    return in_unit(times, named_unit(events), taken.time_unit)


def check_pace(count: int, duration: float, taken: InputFormat, name: str, *, over: bool) -> None:
    """Refuse events that last far too short or long a time for the network's unit.

    Unless the recording is `over`, they may be its first burst.
    """
    if taken.typical is None:
        return
    usual, usual_count = taken.typical
    enough = max(min(_FEW, usual_count) if over else usual_count, 2)
    fast = count >= enough and duration < usual / _ANOTHER_UNIT
    slow = duration > usual * _ANOTHER_UNIT * max(count / usual_count, 0.1)
    if usual and (fast or slow):
        raise Misfit(
            f"{name} has {count:,} events within {duration:,g} {taken.time_unit}, where a training "
            f"recording has about {usual_count:,.0f} within {usual:,g} {taken.time_unit}. Mend any "
            "stray timestamp or wrapped clock, or state the unit by naming the field t_s, t_ms, "
            "t_us or t_ns."
        )


def places(events: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """The place of each event in a flattened frame [channel, y, x]."""
    polarities, height, width = sensor = taken.sensor or taken.shape[1:]
    p, y, x = (field(events, key, name) for key in "pyx")
    if len(x) > 1 and abs(np.append(x, y)).max() <= 1 and (x % 1).any():
        raise UserError(f"{name} has x from {x.min():g} to {x.max():g}. Give x and y in pixels.")
    p, y, x = (np.floor(values).astype(np.int64) for values in (p, y, x))
    if polarities == 1 and len(p) and p.min() == p.max():
        p = p * 0  # Tonic's cochleas give 1
    elif polarities == 2:
        p = np.where(p == -1, 0, p)
    sides = f"whose (width, height, polarities) are {sensor[::-1]}"
    for key, values, size in zip("pyx", (p, y, x), sensor, strict=True):
        if size > 1 and not _spelt(events, key):
            raise UserError(f"{name} has no field {key}, unlike the network's sensor, {sides}.")
        if len(values) and not 0 <= values.min() <= values.max() < size:
            worst = values.min() if values.min() < 0 else values.max()
            raise UserError(
                f"{name} has an event at {key} = {worst}, off the sensor, {sides}. If it is "
                "larger, train with input.sensor_size."
            )
    if taken.unordered:
        return (p * height + y) * width + x
    rows, columns = taken.shape[2:]
    return (p * rows + y * rows // height) * columns + x * columns // width


def count(numbers: np.ndarray, places: np.ndarray, frames: int, taken: InputFormat) -> np.ndarray:
    """[frame, channel, y, x] from each event's frame and place. Later events are left out."""
    size = math.prod(taken.shape[1:])
    counts = np.bincount((numbers * size + places)[numbers < frames], minlength=frames * size)
    return counts.reshape(frames, *taken.shape[1:])


def from_counts(counts: np.ndarray, fields: str, tick: int, first: int = 0) -> np.ndarray:
    """The events that `counts` count. `fields` name its axes, of which t comes first."""
    indices = np.argwhere(counts).repeat(counts[counts > 0], axis=0)
    events = np.empty(len(indices), [(key, "i8" if key == "t" else "i2") for key in fields])
    for key, values in zip(fields, indices.T, strict=True):
        events[key] = (first + values) * tick if key == "t" else values
    return events


def _spelt(events: np.ndarray, key: str) -> str:
    """The name of a field in these events, or ""."""
    return next(filter(_SPELLINGS[key].fullmatch, events.dtype.names or ()), "")
