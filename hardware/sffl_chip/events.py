"""Recordings to frames that count their events, the same way in training, tests and streams.

A recording is frames, or raw events as Tonic has them: a structured array with the fields `t` and
`x`, and `y` and `p` if the sensor has rows and polarities.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.errors import UserError, reading
from sffl_chip.input_format import InputFormat

MAX_COUNT = 255
_RISES_OF_A_CLOCK = 16


def is_raw(recording: Any) -> bool:
    return isinstance(recording, np.ndarray) and bool(recording.dtype.names)


def is_recording_file(path: Any) -> bool:
    return isinstance(path, str | Path) and Path(path).suffix.lower() == ".npy"


def load_recording(path: Any) -> np.ndarray:
    """From a .npy file. Nothing in it is ever unpickled."""
    if not is_recording_file(path):
        raise UserError(
            f"The network takes events, and {path} has none. Give it arrays or .npy files."
        )
    with reading(path), Path(path).expanduser().open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise UserError(f"{path} is not a whole .npy file of numbers ({error}).") from error


def window_counts(recording: np.ndarray, taken: InputFormat, name: str) -> tuple[np.ndarray, bool]:
    """The window's counts [frame, channel, y, x], and whether they hold the whole recording."""
    frames = taken.shape[0]
    if is_raw(recording):
        times = field(recording, "t", name)
        numbers = frame_numbers(times, times.min() if len(times) else 0, taken, name)
        counts = count_events(numbers, input_numbers(recording, taken, name), frames, taken)
        return counts, bool(numbers.max(initial=0) < frames)
    counts = fit_frames(frame_axes(recording, name), taken, name)
    if len(counts) > frames:
        raise UserError(
            f"{name} has {len(counts)} frames, where up to {frames} frame(s) are needed. Make the "
            "frames as for training. A stream takes a recording of any length."
        )
    return np.concatenate(
        [counts, np.zeros((frames - len(counts), *counts.shape[1:]), np.uint8)]
    ), True


def not_counts(values: np.ndarray) -> np.ndarray:
    """The values that cannot be numbers of events."""
    if values.dtype.kind != "f":
        return values[values < 0]
    return values[~np.isfinite(values) | (values < 0) | (values != np.rint(values))]


def field(events: np.ndarray, key: str, name: str) -> np.ndarray:
    """One field of raw events, as int64 or float64. A missing `y` or `p` is 0."""
    fields = events.dtype.names or ()
    if not fields:
        raise UserError(f"{name} has both raw events and frames. Give all recordings in one form.")
    if events.ndim != 1 or not {"t", "x"} <= set(fields):
        raise UserError(
            f"{name} has events of shape {events.shape} with the fields {', '.join(fields)}. A "
            "recording is one row of events with the fields t and x, and y and p if it has any."
        )
    if key not in fields:
        if unknown := [other for other in fields if other not in ("t", "x", "y", "p")]:
            raise UserError(
                f"{name} has events with a field {unknown[0]!r}, but no field {key}. If it is "
                f"the {'polarity' if key == 'p' else 'row'}, name it {key}; if not, leave it out."
            )
        return np.zeros(len(events), np.int64)
    values = events[key]
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError(f"{name} has an event whose {key} is NaN or infinite.")
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)


def frame_numbers(times: np.ndarray, onset: float, taken: InputFormat, name: str) -> np.ndarray:
    """The frame that each timestamp falls in. Frame 0 starts at `onset`."""
    if taken.time_window is None:
        raise UserError(
            f"{name} has raw events, but the network was trained on frames, whose length in time "
            "it does not know. Make frames as for training, with Tonic's ToFrame."
        )
    return np.floor((times - onset) / taken.time_window).astype(np.int64)


def input_numbers(events: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """The place of each raw event in a flattened frame [channel, y, x]."""
    polarities, height, width = sensor = taken.sensor or taken.shape[1:]
    p, y, x = (np.floor(field(events, key, name)).astype(np.int64) for key in "pyx")
    if polarities == 1 and len(p) and p.min() == p.max():
        p = p * 0  # Tonic's cochleas give 1
    elif polarities == 2:
        p = np.where(p == -1, 0, p)
    for key, values, size in zip("pyx", (p, y, x), sensor, strict=True):
        if len(values) and not 0 <= values.min() <= values.max() < size:
            worst = values.min() if values.min() < 0 else values.max()
            raise UserError(
                f"{name} has an event at {key} = {worst}, off the sensor, whose (width, height, "
                f"polarities) are {sensor[::-1]}. If it is larger, train with input.sensor_size."
            )
    if _unordered(taken):
        return (p * height + y) * width + x
    rows, columns = taken.shape[2:]
    return (p * rows + y * rows // height) * columns + x * columns // width


def count_events(
    numbers: np.ndarray, places: np.ndarray, frames: int, taken: InputFormat
) -> np.ndarray:
    """[frame, channel, y, x] from `frame_numbers` and `input_numbers`. Others are left out."""
    size, inside = math.prod(taken.shape[1:]), (numbers >= 0) & (numbers < frames)
    counts = np.bincount((numbers * size + places)[inside], minlength=frames * size)
    return counts.reshape(frames, *taken.shape[1:])


def frame_axes(frames: np.ndarray, name: str) -> np.ndarray:
    """[frame, polarity, y, x] from that, [frame, polarity, x], [frame, y, x] or [frame, neuron]."""
    if frames.dtype.kind not in "buif" or not 2 <= frames.ndim <= 4:
        raise UserError(
            f"{name} has a recording of type {frames.dtype} and shape {frames.shape}. Give raw "
            "events with named fields, or counts as [step, neuron], [time, polarity, x] or "
            "[time, polarity, y, x]."
        )
    if _lists_events(frames):
        raise UserError(
            f"{name} has a recording of shape {frames.shape} with values that only rise, like "
            "timestamps. If it lists events, name their fields, as in "
            "np.rec.fromarrays([x, y, t, p], names='x,y,t,p')."
        )
    missing = {2: (1, 2), 3: (2,) if frames.shape[1] <= 2 else (1,), 4: ()}
    return np.expand_dims(frames, missing[frames.ndim])


def fit_frames(frames: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """Counts [frame, polarity, y, x] in the network's [frame, channel, y, x]."""
    if (wrong := not_counts(frames)).size:
        raise UserError(
            f"{name} has the value {wrong[0]:g} in its event frames; a count of events is a whole "
            "number from 0 up."
        )
    channels, height, width = shape = taken.shape[1:]
    if not frames.any():  # Tonic gives an empty recording other axes
        return np.zeros((len(frames), *shape), np.uint8)
    if _unordered(taken) and frames[0].size == channels:
        return frames.reshape(-1, *shape)
    if _unordered(taken) or frames.shape[1] != channels:
        given, kind = (
            (frames[0].size, "neuron") if _unordered(taken) else (len(frames[0]), "channel")
        )
        raise UserError(f"{name} has frames of {given} {kind}(s), where {channels} are needed.")
    if frames.shape[2:] == (height, width):
        return frames
    return (
        _bins(frames.shape[2], height) @ frames.astype(np.float32) @ _bins(frames.shape[3], width).T
    )


def as_bytes(counts: np.ndarray, taken: InputFormat) -> np.ndarray:
    """uint8, rounded up so that no event vanishes."""
    if taken.span:
        counts = np.ceil(counts.astype(np.float32) * MAX_COUNT / taken.span[1])
    return np.minimum(counts, np.uint8(MAX_COUNT)).astype(np.uint8)


def _lists_events(array: np.ndarray) -> bool:
    """Whether it is a table of events. Read as [step, neuron], its times would be counts."""
    if array.ndim != 2 or not 2 <= min(array.shape) <= 4:
        return False
    table = array if len(array) > 4 else array.T
    later, earlier = table[1:], table[:-1]
    return bool(np.any((later >= earlier).all(0) & ((later > earlier).sum(0) >= _RISES_OF_A_CLOCK)))


def _unordered(taken: InputFormat) -> bool:
    """Whether each of the sensor's inputs is a channel."""
    return taken.sensor is not None and taken.shape[1:] == (math.prod(taken.sensor), 1, 1)


def _bins(old: int, new: int) -> np.ndarray:
    """[new, old]: 1 where an old pixel's events land."""
    return (np.arange(old) * new // old == np.arange(new)[:, None]).astype(np.float32)
