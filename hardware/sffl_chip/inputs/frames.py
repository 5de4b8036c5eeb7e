"""Recordings that come as frames, which count their events."""

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat

MAX_COUNT = 255
_TICKS_OF_A_CLOCK = 16  # a column of a table with more distinct values holds timestamps


def check_frames(frames: np.ndarray, name: str) -> None:
    """Refuse what cannot be frames, or is likelier a table of events."""
    if frames.dtype.kind not in "buif" or not 2 <= frames.ndim <= 4:
        raise UserError(
            f"{name} has a recording of type {frames.dtype} and shape {frames.shape}. Give raw "
            "events with named fields, a Sound, or counts as [step, neuron], [time, polarity, x] "
            "or [time, polarity, y, x]."
        )
    if frames.ndim == 2 and 2 <= min(frames.shape) <= 4:
        columns = frames.T if len(frames) > 4 else frames
        if any(len(np.unique(column)) > _TICKS_OF_A_CLOCK for column in columns):
            raise UserError(
                f"{name} has a table of shape {frames.shape}. If it lists events, name their "
                "fields, as in np.rec.fromarrays([x, y, t, p], names='x,y,t,p'). If it counts "
                "them, give it as [time, 1, neuron]."
            )


def standard_axes(frames: np.ndarray, time_axis: int | None, name: str) -> np.ndarray:
    """[time, polarity, y, x]. `time_axis` is as in a batch; None is that of formats 1 and 2."""
    check_frames(frames, name)
    axis = time_axis - 1 if time_axis and time_axis > 0 else time_axis or 0
    if not -frames.ndim <= axis < frames.ndim:
        raise UserError(f"{name} has a recording of shape {frames.shape}, and no axis {time_axis}.")
    frames = np.moveaxis(frames, axis, 0)
    if frames.ndim > (2 if time_axis is not None else 3):
        polarity_is_last = frames.shape[-1] <= 2 < min(frames.shape[1:-1])
        frames = np.moveaxis(frames, -1, 1) if polarity_is_last else frames
    missing = {2: (1, 2), 3: (2,) if frames.shape[1] <= 2 else (1,), 4: ()}
    return np.expand_dims(frames, missing[frames.ndim])


def not_counts(values: np.ndarray) -> np.ndarray:
    """The values that cannot be numbers of events."""
    if values.dtype.kind != "f":
        return values[values < 0]
    return values[~np.isfinite(values) | (values < 0) | (values != np.rint(values))]


def fit(frames: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """Counts [frame, channel, y, x] of the network's inputs, not yet merged in time."""
    channels, height, width = shape = taken.shape[1:]
    given = frames.shape
    if given[1:] != shape:
        frames = standard_axes(frames, taken.time_axis, name)
    if (wrong := not_counts(frames)).size:
        raise UserError(
            f"{name} has the value {wrong[0]:g} in its event frames; a count of events is a whole "
            "number from 0 up."
        )
    if not frames.any():  # Tonic gives an empty recording other axes
        return np.zeros((len(frames), *shape), np.uint8)
    if frames.shape[1:] == shape or (taken.unordered and frames[0].size == channels):
        return frames.reshape(-1, *shape)
    any_size = taken.sensor is None or taken.time_axis is None  # as in training, or not recorded
    if taken.unordered or not (
        frames.shape[1] == channels if any_size else frames.shape[1:] == taken.sensor
    ):
        raise UserError(
            f"{name} has a recording of shape {given}, whose frames have (polarities, height, "
            f"width) = {frames.shape[1:]}, where {taken.sensor or shape} are needed. Give its axes "
            "as in training."
        )
    rows, columns = _bins(frames.shape[2], height), _bins(frames.shape[3], width)
    return rows @ frames.astype(np.float32) @ columns.T


def to_merge(frames: np.ndarray, taken: InputFormat) -> int:
    """How many of these make one. Those that only loading gives their shape are merged already."""
    reshaped = taken.time_axis not in (0, 1) or taken.sensor not in (None, taken.shape[1:])
    return 1 if reshaped and frames.shape[1:] == taken.shape[1:] else taken.merged


def merge(counts: np.ndarray, frames: int) -> np.ndarray:
    if frames == 1:
        return counts
    return np.add.reduceat(counts, np.arange(0, len(counts), frames), dtype=np.float32)


def as_bytes(counts: np.ndarray, taken: InputFormat) -> np.ndarray:
    """uint8, rounded up so that no event vanishes."""
    if taken.span:
        counts = np.ceil(counts.astype(np.float32) * MAX_COUNT / taken.span[1])
    return np.minimum(counts, np.uint8(MAX_COUNT)).astype(np.uint8)


def _bins(old: int, new: int) -> np.ndarray:
    """[new, old]: 1 where an old pixel's events land."""
    return (np.arange(old) * new // old == np.arange(new)[:, None]).astype(np.float32)
