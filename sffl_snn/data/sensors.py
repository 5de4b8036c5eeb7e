"""Simulated sensors, which turn pictures and sound into raw events. Timestamps are in µs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

from sffl_chip.errors import UserError

TRIANGLE = ((-1.5, -1.5), (1.5, 0.0), (-1.5, 1.5), (-1.5, -1.5))  # three saccades, as in N-MNIST
_TICK = 5_000  # µs between the moments at which a sensor is sampled
_SOUND_WINDOW = 0.025  # s
_LOWEST_BAND, _HIGHEST_BAND = 100, 8000  # Hz


def event_camera(
    image: ArrayLike, path: ArrayLike = TRIANGLE, *, duration: float = 0.3, contrast: float = 0.15
) -> np.ndarray:
    """The events (x, y, t, p) of a camera before which a uint8 image [y, x] moves.

    The image moves through the offsets in `path`, [point, (y, x)] in pixels, in `duration`
    seconds. A pixel fires for each step of `contrast`, a share of white, by which it gets brighter
    (p = 1) or darker (p = 0).
    """
    image, path = np.asarray(image), np.asarray(path, float)
    if image.ndim != 2 or image.dtype != np.uint8:
        raise UserError(f"The image is {image.dtype} of {image.shape}; give uint8 [y, x].")
    progress = np.linspace(0, len(path) - 1, round(duration * 1e6 / _TICK) + 1)
    offsets = np.array([np.interp(progress, range(len(path)), axis) for axis in path.T])
    places = np.indices(image.shape)[:, None] - offsets[..., None, None]
    levels = map_coordinates(image / (255 * contrast), places, order=1, mode="nearest")
    changes, reference = np.zeros(levels.shape, int), levels[0].copy()
    for tick, level in enumerate(levels):
        changes[tick] = level - reference
        reference += changes[tick]
    tick, y, x = _each_event(abs(changes))
    return _events(x=x, y=y, t=tick * _TICK, p=changes[tick, y, x] > 0)


def cochlea(
    sound: ArrayLike, rate: float, *, bands: int = 32, decibels: float = 40, peak: float = 320
) -> np.ndarray:
    """The spikes (x, t) of frequency bands on the mel scale, for a sound [sample] at `rate` Hz.

    Each band's neuron integrates its level. It fires `peak` times a second at the level of the
    recording's loudest moment, and not at all from so many `decibels` below that.
    """
    sound = np.asarray(sound, float)
    if sound.ndim != 1 or not sound.size or not np.isfinite(sound).all():
        raise UserError(f"The sound has shape {sound.shape}; give finite samples of one channel.")
    length = round(_SOUND_WINDOW * rate)
    emphasised = np.pad(sound[1:] - 0.95 * sound[:-1], length // 2 + 1)
    starts = np.arange(0, len(sound), rate * _TICK / 1e6).astype(int)
    power = abs(np.fft.rfft(sliding_window_view(emphasised, length)[starts] * np.hanning(length)))
    centres = np.linspace(_mel(_LOWEST_BAND), _mel(min(_HIGHEST_BAND, rate / 2)), bands + 2)
    distances = abs(_mel(np.fft.rfftfreq(length, 1 / rate))[:, None] - centres[1:-1])
    energy = power**2 @ (1 - distances / (centres[1] - centres[0])).clip(min=0)
    level = 1 + 10 * np.log10((energy / (energy.max() or 1)).clip(min=1e-30)) / decibels
    spikes = np.cumsum(level.clip(min=0) * peak * _TICK / 1e6, axis=0).astype(int)
    tick, x = _each_event(np.diff(spikes, axis=0, prepend=0))
    return _events(x=x, t=tick * _TICK)


def _mel(hertz: ArrayLike) -> np.ndarray:
    return np.log1p(np.divide(hertz, 700))


def _each_event(counts: np.ndarray) -> np.ndarray:
    """The indices [axis, event] of counts, each repeated that often."""
    return np.argwhere(counts).repeat(counts[counts > 0], axis=0).T


def _events(**fields: np.ndarray) -> np.ndarray:
    types = [(name, np.int64 if name == "t" else np.int16) for name in fields]
    return np.array(np.rec.fromarrays(list(fields.values()), types), types)
