"""What a sensor does to a recording. All take and give uint8 [recording, frame, channel, y, x]."""

import numpy as np

_FEWEST_KEPT = 0.15  # the share of a recording's events
_MOST_BACKGROUND = 4  # events for each real one
_JITTER = 0.2  # in frames
_MOST_SHIFT = 0.1  # as a share of a recording's length


def with_event_noise(frames: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Events are lost, joined by background and jittered: at `level` 1, as in the worst views."""
    changes = _FEWEST_KEPT**level, level * _MOST_BACKGROUND, level * _JITTER
    return np.array([_sensed_again(each, rng, *changes) for each in frames])


def with_event_changes(frames: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A `share` of the recordings shift in time, and lose or gain events, to a random degree."""
    frames = frames.copy()
    for index in np.flatnonzero(rng.random(len(frames)) < share):
        degree, shift = rng.random(), rng.uniform(-_MOST_SHIFT, _MOST_SHIFT)
        kept, extra = (
            (_FEWEST_KEPT**degree, 0) if rng.integers(2) else (1, _MOST_BACKGROUND * degree)
        )
        frames[index] = _sensed_again(frames[index], rng, kept, extra, _JITTER, shift)
    return frames


def _sensed_again(
    counts: np.ndarray,
    rng: np.random.Generator,
    kept: float,
    background: float,
    jitter: float,
    shift: float = 0,
) -> np.ndarray:
    """One recording. Background falls on all inputs alike, for as long as the recording lasts."""
    size, cells = counts[0].size, np.flatnonzero(counts)
    events = cells.repeat(counts.ravel()[cells])
    length = cells.max(initial=0) // size + 1
    added = rng.integers(length * size, size=rng.poisson(kept * background * len(events)))
    frame, place = np.divmod(events[rng.random(len(events)) < kept], size)
    moves = np.floor(rng.random(len(frame)) + rng.normal(shift * length, jitter, len(frame)))
    events = np.append((frame + moves.astype(int)).clip(0, len(counts) - 1) * size + place, added)
    return (
        np.bincount(events, minlength=counts.size)
        .clip(max=255)
        .astype(np.uint8)
        .reshape(counts.shape)
    )
