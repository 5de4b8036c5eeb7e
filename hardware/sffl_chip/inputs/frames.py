"""Recordings that come as frames, which count their events."""

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat

MAX_COUNT = 255
_POLARITIES = 2  # an axis that is no longer holds them
_FIELDS = range(2, 5)  # of a table of events: t and x, and perhaps y and p
_DISTINCT_COUNTS = 16  # a column with more distinct values holds timestamps, not counts


def check_frames(frames: np.ndarray, name: str) -> None:
    """Refuse what cannot be frames, or is likelier a table of events."""
    if frames.dtype.kind not in "buif" or not 2 <= frames.ndim <= 4:
        raise UserError(
            f"{name} has a recording of type {frames.dtype} and shape {frames.shape}. Give raw "
            "events with named fields, a Sound, or counts as [step, neuron], [time, polarity, x] "
            "or [time, polarity, y, x]."
        )
    if frames.ndim == 2 and min(frames.shape) in _FIELDS:
        columns = frames if len(frames) in _FIELDS else frames.T
        if any(len(np.unique(column)) > _DISTINCT_COUNTS for column in columns):
            raise UserError(
                f"{name} has a table of shape {frames.shape}. If it lists events, name their "
                "fields, as in np.rec.fromarrays([x, y, t, p], names='x,y,t,p'). If it counts "
                "them, give it as [time, 1, neuron]."
            )


def standard_axes(frames: np.ndarray, time_axis: int | None, name: str) -> np.ndarray:
    """One recording as [time, polarity, y, x]. `time_axis` is that of a batch of them."""
    check_frames(frames, name)
    axis = time_axis or 0
    if axis > 0:
        axis -= 1  # one recording lacks the batch's first axis
    if not -frames.ndim <= axis < frames.ndim:
        raise UserError(f"{name} has a recording of shape {frames.shape}, and no axis {time_axis}.")
    frames = np.moveaxis(frames, axis, 0)
    if frames.ndim == 2:
        return frames[:, None, None]

    # Networks of formats 1 and 2, which have no time axis, never took [time, x, polarity].
    may_be_last = frames.ndim == 4 or time_axis is not None
    if may_be_last and frames.shape[-1] <= _POLARITIES < min(frames.shape[1:-1]):
        frames = np.moveaxis(frames, -1, 1)
    if frames.ndim == 4:
        return frames
    has_polarities = frames.shape[1] <= _POLARITIES
    return frames[:, :, None] if has_polarities else frames[:, None]


def not_counts(values: np.ndarray) -> np.ndarray:
    """The values that cannot be numbers of events."""
    if values.dtype.kind != "f":
        return values[values < 0]
    return values[~np.isfinite(values) | (values < 0) | (values != np.rint(values))]


def fit(frames: np.ndarray, input_format: InputFormat, name: str) -> np.ndarray:
    """A recording as counts [frame, channel, y, x] of the network's inputs, not yet merged in time.

    Shrinking adds up the events of neighbouring inputs.
    """
    shape = input_format.shape[1:]
    channels, height, width = shape
    given_shape = frames.shape
    if frames.shape[1:] != shape:
        frames = standard_axes(frames, input_format.time_axis, name)
    if (wrong := not_counts(frames)).size:
        raise UserError(
            f"{name} has the value {wrong[0]:g} in its event frames; a count of events is a whole "
            "number from 0 up."
        )
    if not frames.any():  # Tonic gives an empty recording other axes
        return np.zeros((len(frames), *shape), np.uint8)
    if frames.shape[1:] == shape or (input_format.unordered and frames[0].size == channels):
        return frames.reshape(-1, *shape)
    if not _can_be_resized(frames.shape[1:], input_format):
        raise UserError(
            f"{name} has a recording of shape {given_shape}, whose frames have (polarities, "
            f"height, width) = {frames.shape[1:]}, where {input_format.sensor or shape} are "
            "needed. Give its axes as in training."
        )
    rows = _binning(frames.shape[2], height)
    columns = _binning(frames.shape[3], width)
    return rows @ frames.astype(np.float32) @ columns.T


def _can_be_resized(sensor: tuple[int, ...], input_format: InputFormat) -> bool:
    if input_format.unordered:
        return False
    if input_format.sensor is None or input_format.time_axis is None:
        return sensor[0] == input_format.shape[1]  # the size varied in training, or is not stored
    return sensor == input_format.sensor


def _binning(old: int, new: int) -> np.ndarray:
    """[new, old]: 1 where an old pixel's events land."""
    return (np.arange(old) * new // old == np.arange(new)[:, None]).astype(np.float32)


def to_merge(frames: np.ndarray, input_format: InputFormat) -> int:
    """How many of these frames make one of the network's.

    If they have the network's shape, and the training recordings had another, they come from
    loaded data, and are merged already.
    """
    shape = input_format.shape[1:]
    training_was_reordered = input_format.time_axis not in (0, 1)
    training_was_resized = input_format.sensor not in (None, shape)
    if frames.shape[1:] == shape and (training_was_reordered or training_was_resized):
        return 1
    return input_format.merged


def merge(counts: np.ndarray, frames: int) -> np.ndarray:
    """Add up each so many `frames` of counts [frame, ...]. The last sum may have fewer."""
    if frames == 1:
        return counts
    return np.add.reduceat(counts, np.arange(0, len(counts), frames), dtype=np.float32)


def as_bytes(counts: np.ndarray, input_format: InputFormat) -> np.ndarray:
    """Counts as uint8. If they are scaled down, they are rounded up so that no event vanishes."""
    if input_format.span:
        counts = np.ceil(counts.astype(np.float32) * MAX_COUNT / input_format.span[1])
    return np.minimum(counts, np.uint8(MAX_COUNT)).astype(np.uint8)
