"""Made-up inputs that are none of the classes: featureless pictures, stray events, other sounds.

From these, a network learns what to give no confidence, though it was only given its classes.
A sound's levels are [sound, frame, band], from 0 for silence to 1 for the cochlea's loudest.
"""

import numpy as np

from sffl_snn.learning.event_sensor import as_counts, interpolation

_STRONGEST_GRAIN = 80  # grey levels
_FEWEST_STRAYS = 1e-4  # as a share of a recording's events
_SHORTEST = 2  # frames
_LONGEST = 2  # windows
_OVERTONES = 3
_SQUEEZE = 3.5, 10  # factors on the pace, far beyond what a speaker does
_STRETCH = 2.5, 8
_LEAST_ROLL = 0.2  # as a share of the bands


def featureless_pictures(
    count: int, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """uint8 [picture, frame, channel, y, x]: of any brightness, and from blank to pure noise."""
    brightness, strength = rng.random((2, count, 1, 1, 1, 1))
    grain = _STRONGEST_GRAIN * strength**2 * rng.standard_normal((count, *shape), np.float32)
    return (255 * brightness + grain).clip(0, 255).astype(np.uint8)


def stray_events(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Like encoded recordings [recording, ...], with all to none of their events, anywhere."""
    strays = np.zeros_like(frames).reshape(len(frames), -1)
    for recording, stray in zip(frames, strays, strict=True):
        values = recording[recording > 0]
        count = rng.binomial(len(values), _FEWEST_STRAYS ** rng.random())
        stray[rng.integers(len(stray), size=count)] = rng.choice(values, count)
    return strays.reshape(frames.shape)


def other_sounds(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each encoded recording, int8 [recording, frame, 1, 1, band], in the same form."""
    counts = frames[:, :, 0, 0].astype(np.float32)
    peaks = counts.max(axis=(1, 2), keepdims=True).clip(min=1)
    makers = _noises, _tones, _noises, _tones, _upside_down, _rolled, _squeezed, _stretched
    for number, maker in enumerate(makers):
        share = slice(number, None, len(makers))
        counts[share] = peaks[share] * maker(counts[share] / peaks[share], rng)
    return np.minimum(as_counts(counts, rng), frames.max()).astype(np.int8)[:, :, None, None]


def _noises(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Knocks, rustling and hiss: any spectrum, which changes a little as it fades."""
    count, length, bands = like.shape
    spectrum = _curves((count, 1), bands, rng) * _uniform(0.03, 0.5, count, rng)
    changes = _curves((count, 4), length, rng).swapaxes(1, 2) @ _curves((count, 4), bands, rng)
    return _sounding(spectrum + changes * _uniform(0, 0.06, count, rng), rng)


def _tones(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Beeps, bells and chirps: a few narrow peaks that glide together, over a floor."""
    count, length, bands = like.shape
    glide = _curves((count, 1), length, rng).swapaxes(1, 2) * _uniform(0, 0.3, count, rng) ** 2
    pitch = _uniform(0, 1, count, rng) + glide  # as a share of the bands
    levels = -_uniform(0.3, 1.5, count, rng)
    for overtone in range(_OVERTONES + 1):
        place = pitch + _uniform(0, 0.7, count, rng) * bool(overtone)
        height = -_uniform(0, 1, count, rng) * bool(overtone)
        width = _uniform(0.05, 0.15, count, rng)
        levels = np.maximum(levels, height - ((np.linspace(0, 1, bands) - place) / width) ** 2)
    return _sounding(levels, rng)


def _upside_down(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return levels[..., ::-1]


def _rolled(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Moved far up the bands, with the highest coming in below."""
    count, _, bands = levels.shape
    shifts = (bands * _uniform(_LEAST_ROLL, 1 - _LEAST_ROLL, count, rng)).astype(int)
    return np.take_along_axis(levels, (np.arange(bands) - shifts) % bands, axis=2)


def _squeezed(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    paces = rng.uniform(*_SQUEEZE, (len(levels), 1))
    return interpolation(np.arange(levels.shape[1]) * paces) @ levels


def _stretched(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    paces = 1 / rng.uniform(*_STRETCH, (len(levels), 1))
    return interpolation(np.arange(levels.shape[1]) * paces) @ levels


def _sounding(spectra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For a random time, wavering and fading. The cochlea's gain then lifts the peak to 1."""
    count, length, _ = spectra.shape
    durations = np.exp(_uniform(np.log(_SHORTEST), np.log(_LONGEST * length + 1), count, rng))
    elapsed = np.arange(length)[:, None] / durations
    wavering = _curves((count, 1), length, rng).swapaxes(1, 2) * _uniform(0, 0.2, count, rng)
    levels = spectra + wavering - elapsed * _uniform(0, 1.2, count, rng)
    levels = np.where(elapsed <= 1, levels, -np.inf)
    return (1 + levels - levels.max(axis=(1, 2), keepdims=True)).clip(min=0)


def _curves(shape: tuple[int, ...], points: int, rng: np.random.Generator) -> np.ndarray:
    """[*shape, point]: random and smooth, as sums of cosines of which the faster are weaker."""
    orders = np.arange(16)
    amplitudes = rng.normal(size=(*shape, len(orders))) / np.sqrt(1 + orders)
    return amplitudes @ np.cos(np.pi * np.outer(orders, np.linspace(0, 1, points)))


def _uniform(low: float, high: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """One number for each sound, [sound, 1, 1]."""
    return rng.uniform(low, high, (count, 1, 1))
