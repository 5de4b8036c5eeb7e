"""Event frames. Their values count events, so they are never rescaled like brightness."""

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.images import ImageShape

MAX_COUNT = 255


def are_events(shape: ImageShape) -> bool:
    """Several frames, or the two polarities of one."""
    return shape[0] > 1 or shape[1] == 2


def fit_events(counts: np.ndarray, shape: ImageShape, name: str) -> np.ndarray:
    """Both [image, frame, polarity, y, x]. Empty frames follow a short recording."""
    frames, polarities, height, width = shape
    if counts.shape[1] > frames or counts.shape[2] != polarities:
        raise UserError(
            f"{name} has {counts.shape[1]} frame(s) of {counts.shape[2]} channel(s) to an image, "
            f"where up to {frames} frame(s) of {polarities} are needed."
        )
    counts = counts.astype(np.float32)
    wrong = counts[~np.isfinite(counts) | (counts < 0) | (counts != np.rint(counts))]
    if wrong.size:
        raise UserError(
            f"{name} has the value {wrong[0]:g} in its event frames; a count of events is a whole "
            "number from 0 up."
        )
    if counts.shape[3:] != (height, width):
        counts = _bins(counts.shape[3], height) @ counts @ _bins(counts.shape[4], width).T
    fitted = np.zeros((len(counts), *shape), np.uint8)
    fitted[:, : counts.shape[1]] = counts.clip(max=MAX_COUNT)
    return fitted


def _bins(old: int, new: int) -> np.ndarray:
    """[new, old]: 1 where an old pixel's events land, so that resizing loses none."""
    return (np.arange(old) * new // old == np.arange(new)[:, None]).astype(np.float32)
