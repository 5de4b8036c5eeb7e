"""Event frames. Their values count events, so resizing adds them up."""

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.input_format import InputFormat

MAX_COUNT = 255


def not_counts(values: np.ndarray) -> np.ndarray:
    """The values that cannot be numbers of events."""
    return values[~np.isfinite(values) | (values < 0) | (values != np.rint(values))]


def fit_events(frames: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    """Both [image, frame, polarity, y, x]. Empty frames follow a short recording."""
    if frames.dtype == np.uint8 and frames.shape[1:] == taken.shape:
        return frames
    most, polarities, height, width = taken.shape
    if frames.shape[1] > most or frames.shape[2] != polarities:
        raise UserError(
            f"{name} has {frames.shape[1]} frame(s) of {frames.shape[2]} channel(s) to an image, "
            f"where up to {most} frame(s) of {polarities} are needed."
        )
    counts = frames.astype(np.float32)
    if (wrong := not_counts(counts)).size:
        raise UserError(
            f"{name} has the value {wrong[0]:g} in its event frames; a count of events is a whole "
            "number from 0 up."
        )
    counts = binned(counts, height, width)
    if taken.span:
        counts = np.ceil(counts * MAX_COUNT / taken.span[1])  # up, so that no event vanishes
    fitted = np.zeros((len(counts), *taken.shape), np.uint8)
    fitted[:, : counts.shape[1]] = counts.clip(max=MAX_COUNT)
    return fitted


def binned(counts: np.ndarray, height: int, width: int) -> np.ndarray:
    """[..., y, x] at another size, with every event kept."""
    if counts.shape[-2:] == (height, width):
        return counts
    return _bins(counts.shape[-2], height) @ counts @ _bins(counts.shape[-1], width).T


def _bins(old: int, new: int) -> np.ndarray:
    """[new, old]: 1 where an old pixel's events land."""
    return (np.arange(old) * new // old == np.arange(new)[:, None]).astype(np.float32)
