"""Simulated sensors, which turn pictures and sound into raw events. Timestamps are in µs."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

from sffl_chip.errors import UserError
from sffl_chip.inputs.events import from_counts
from sffl_chip.inputs.sound import TICK, Cochlea, Sound

TRIANGLE = ((-1.5, -1.5), (1.5, 0.0), (-1.5, 1.5), (-1.5, -1.5))  # three saccades, as in N-MNIST


def event_camera(
    image: ArrayLike, path: ArrayLike = TRIANGLE, *, duration: float = 0.3, contrast: float = 0.15
) -> np.ndarray:
    """The events (x, y, t, p) of a camera before which a uint8 image [y, x] moves.

    The image moves through the offsets in `path`, [point, (y, x)] in pixels, in `duration`
    seconds. A pixel fires for each step of `contrast`, a share of white, by which it gets brighter
    (p = 1) or darker (p = 0).
    """
    image = np.asarray(image)
    path = np.asarray(path, float)
    if image.ndim != 2 or image.dtype != np.uint8:
        raise UserError(f"The image is {image.dtype} of {image.shape}; give uint8 [y, x].")
    ticks = round(duration * 1e6 / TICK) + 1
    progress = np.linspace(0, len(path) - 1, ticks)
    offsets = np.array([np.interp(progress, range(len(path)), axis) for axis in path.T])
    seen_points = (
        np.indices(image.shape)[:, None] - offsets[..., None, None]
    )  # [(y, x), tick, y, x]
    levels = map_coordinates(image / (255 * contrast), seen_points, order=1, mode="nearest")

    # Each pixel keeps the level of its last event, and fires for the whole steps away from it.
    changes = np.zeros(levels.shape, int)
    reference = levels[0].copy()
    for tick, level in enumerate(levels):
        changes[tick] = level - reference
        reference += changes[tick]
    counts = np.stack([-changes, changes], -1).clip(min=0)  # [tick, y, x, polarity]
    return repack_fields(from_counts(counts, "tyxp", TICK)[["x", "y", "t", "p"]])


def cochlea(sound: ArrayLike, rate: float, **settings: Any) -> np.ndarray:
    """The spikes (t, x) of a `Cochlea` with these settings, for a sound [sample] at `rate` Hz."""
    model = Cochlea(highest=min(rate / 2, Cochlea().highest))._replace(**settings)
    return from_counts(model.spikes(Sound(sound, rate)), "tx", TICK)
