"""How else a recording could have come out: from a noisier sensor, or in another voice.

All take and give uint8 [recording, frame, channel, y, x].
"""

from typing import NamedTuple

import numpy as np

from sffl_chip.inputs.frames import MAX_COUNT

_FEWEST_KEPT = 0.15  # the share of a recording's events
_MOST_BACKGROUND = 4  # events for each real one
_JITTER = 0.2  # in frames
_MOST_SHIFT = 0.1  # as a share of a recording's length

# A cochlea's counts are levels. Those below are shares of its range, which is 40 dB by default.
_MOST_STRETCH = 0.55  # the logarithm of a factor on the duration
_MOST_SWAY = 0.3  # the same, between the parts of one word
_MOST_DELAY = 3  # in frames, either way
_MOST_WARP = 0.03  # as a share of all bands
_COLOURING = 0.06  # the standard deviation of each of the slowest ripples over the bands
_RIPPLES = 3
_HIGHEST_MASK = 0.5  # the level under which a noisy room hides a sound
_MASKED = 0.4  # the share of the changed recordings that are in such a room


class _Sensing(NamedTuple):
    kept: float = 1  # the share of the events
    background: float = 0  # events for each one that is kept
    jitter: float = _JITTER
    shift: float = 0  # in time, as a share of the recording's length


def with_event_noise(frames: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Events are lost, joined by background and jittered: at `level` 1, as in the worst views."""
    sensing = _Sensing(_FEWEST_KEPT**level, level * _MOST_BACKGROUND, level * _JITTER)
    return np.array([_sensed_again(counts, sensing, rng) for counts in frames])


def with_event_changes(frames: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A `share` of the recordings shift in time, and lose or gain events, to a random degree."""
    frames = frames.copy()
    for index in np.flatnonzero(rng.random(len(frames)) < share):
        degree = rng.random()
        shift = rng.uniform(-_MOST_SHIFT, _MOST_SHIFT)
        if rng.integers(2):
            sensing = _Sensing(kept=_FEWEST_KEPT**degree, shift=shift)
        else:
            sensing = _Sensing(background=_MOST_BACKGROUND * degree, shift=shift)
        frames[index] = _sensed_again(frames[index], sensing, rng)
    return frames


def with_voice_changes(frames: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A `share` of a cochlea's recordings sound as from another speaker, microphone and room."""
    frames = frames.copy()
    chosen = rng.random(len(frames)) < share
    levels = frames[chosen, :, 0, 0].astype(np.float32)  # [recording, frame, band]
    count, length, bands = levels.shape

    def uniform(most: float) -> np.ndarray:
        return rng.uniform(-most, most, (count, 1))

    sway = uniform(_MOST_SWAY) * np.cos(np.linspace(0, 4 * np.pi, length) + uniform(np.pi))
    paces = np.exp(uniform(_MOST_STRETCH) + sway)
    times = paces.cumsum(axis=1) - paces[:, :1] + uniform(_MOST_DELAY)
    levels = interpolation(times) @ levels
    places = np.arange(bands) + uniform(_MOST_WARP) * bands
    levels = levels @ interpolation(places.clip(0, bands - 1)).swapaxes(1, 2)

    loudest = levels.max(axis=(1, 2), keepdims=True)
    levels += loudest * _ripples(count, bands, rng) * levels.clip(max=1)
    mask = rng.uniform(0, _HIGHEST_MASK, (count, 1, 1)) + _ripples(count, bands, rng)
    is_masked = rng.random((count, 1, 1)) < _MASKED
    gain = loudest - levels.max(axis=(1, 2), keepdims=True)  # as the cochlea's gain control does
    levels += gain * levels.clip(0, 1)
    levels[is_masked & (levels < mask * loudest)] = 0
    frames[chosen, :, 0, 0] = as_counts(levels, rng)
    return frames


def as_counts(levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rounded up or down by chance, as a neuron's charge would have it."""
    return np.floor(levels + rng.random(levels.shape)).clip(0, MAX_COUNT).astype(np.uint8)


def interpolation(positions: np.ndarray) -> np.ndarray:
    """[recording, new, old]: reads a row at fractional `positions` [recording, new]."""
    distances = abs(positions[..., None] - np.arange(positions.shape[1]))
    return (1 - distances).clip(min=0).astype(np.float32)


def _ripples(count: int, bands: int, rng: np.random.Generator) -> np.ndarray:
    """[recording, 1, band]: random smooth curves. The slowest ripple tilts the spectrum."""
    phases = np.pi * np.outer(np.arange(1, _RIPPLES + 1), np.linspace(0, 1, bands))
    return rng.normal(0, _COLOURING, (count, 1, _RIPPLES)) @ np.cos(phases)


def _sensed_again(counts: np.ndarray, sensing: _Sensing, rng: np.random.Generator) -> np.ndarray:
    """One recording. Background falls on all inputs alike, for as long as the recording lasts."""
    inputs = counts[0].size
    cells = np.flatnonzero(counts)
    events = cells.repeat(counts.ravel()[cells])
    length = cells.max(initial=0) // inputs + 1  # in frames
    strays = rng.poisson(sensing.kept * sensing.background * len(events))
    background = rng.integers(length * inputs, size=strays)

    frame, place = np.divmod(events[rng.random(len(events)) < sensing.kept], inputs)
    within_frame = rng.random(len(frame))
    moves = np.floor(within_frame + rng.normal(sensing.shift * length, sensing.jitter, len(frame)))
    moved = (frame + moves.astype(int)).clip(0, len(counts) - 1) * inputs + place
    sensed = np.bincount(np.append(moved, background), minlength=counts.size)
    return sensed.clip(max=MAX_COUNT).astype(np.uint8).reshape(counts.shape)
