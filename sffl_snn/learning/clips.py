"""A block learns from a few steps at a time. These choose them from a video or a recording."""

from math import prod

import numpy as np

_PLACES = 256  # a block with fewer positions learns from several clips of each recording


def clips_a_recording(sides: tuple[int, ...], steps: int) -> int:
    """For a block whose input has these sides, and recordings of so many steps."""
    return min(-(-_PLACES // prod(sides)), steps)


def busy_ends(frames: np.ndarray, clips: int, draws: np.ndarray) -> np.ndarray:
    """The last step of each clip, [image, clip]. A step ends one in proportion to its events.

    `frames` are [trial, image, step, channel, y, x], and `draws` [image] are uniform in [0, 1).
    """
    events_so_far = np.cumsum(frames.sum((0, 3, 4, 5)) + 1e-6, axis=1)
    evenly_spread = (np.arange(clips) + draws[:, None]) / clips * events_so_far[:, -1:]
    return (events_so_far[:, None, :-1] < evenly_spread[..., None]).sum(2)


def any_ends(frames: np.ndarray, length: int, draws: np.ndarray) -> np.ndarray:
    """The same for one clip of each video, which lies anywhere within it."""
    places = frames.shape[2] - length + 1
    return (draws[:, None] * places).astype(int) + length - 1


def cut(frames: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """[trial, image · clip, step, ...], with silence before a recording's start."""
    steps = ends[..., None] + np.arange(1 - length, 1)
    images = np.arange(len(ends))[:, None, None]
    clips = frames[:, images, steps.clip(min=0)]
    clips[:, steps < 0] = 0
    return clips.reshape(len(frames), -1, *clips.shape[3:])
