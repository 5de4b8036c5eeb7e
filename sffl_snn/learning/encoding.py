"""Fits the encoder to the training inputs, and for events the delays and time bins."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from sffl_chip.circuit import Encoder, EventEncoder, PixelEncoder
from sffl_chip.circuit.encoders import KNEE, Look, held_to_neighbours
from sffl_chip.graph import Events
from sffl_chip.graph.parts import INPUT_LIMIT
from sffl_chip.graph.ranges import EVENT_LIMIT
from sffl_chip.inputs.format import InputFormat
from sffl_snn.model.timing import TimeBins
from sffl_snn.recipes.schema import InputSettings

_SAMPLE_PIXELS = 2**22  # enough for any of these statistics
_PATCHES = 50_000  # for the whitening filter
_KERNEL_PEAK = 2**12  # of that filter in integers, so that rounding it changes little
_BACKGROUND_SHARE = 1 / 3  # of the pixels: one value that is as common is a plain background
_LOST_POWER = 0.1  # the share of the input's power that clipping may take
_SHIFTS = (0, 0), (1, 1), (-1, 1), (0, -1), (1, 0), (-1, 0), (0, 1), (-1, -1)
_TOGETHER = 0.85  # the share of a camera's events that neighbours must back, for others to be noise
_SILENT = 0.05  # a frame with at most this share of the busiest one's events
_PAUSES_COVERED = 0.95  # a share of the recordings; the others may hold a stray sound
_DELAYS_IN_A_RECORDING = 16  # so many span one of the median length, unless its frames are fewer


def fit_encoder(
    images: np.ndarray, settings: InputSettings, reading: InputFormat | None = None
) -> Encoder:
    """For uint8 training images [image, frame, channel, y, x], which were read by that format."""
    reading = reading or InputFormat(images.shape[1:])
    if reading.kind == "events":
        return _fit_event_encoder(_sample(images), reading)
    return _fit_pixel_encoder(_sample(images), settings, reading)


def fit_delays(images: np.ndarray, encoder: Encoder, most: int) -> Events:
    """The input of a network on events, which sees each frame again at up to `most` delays."""
    frames, channels, height, width = encoder.shape
    has_events = _events_by_frame(images, encoder) > 0
    lengths = frames - has_events[:, ::-1].argmax(axis=1)
    spacing = max(round(np.median(lengths) / _DELAYS_IN_A_RECORDING), 1)
    delays = tuple(range(0, frames // 2 + 1, spacing))[: most + 1]
    return Events((channels * len(delays), height, width), encoder.limit, delays=delays)  # type: ignore[attr-defined]


def fit_time_bins(images: np.ndarray, encoder: Encoder, most: int) -> TimeBins:
    """Up to `most` bins that hold about equal shares of the training events."""
    frames = encoder.shape[0]
    if most >= frames:
        return TimeBins(frames, tuple(range(frames)))
    events = _events_by_frame(images, encoder).sum(axis=0) + 1e-9
    share_before_middle = (events.cumsum() - events / 2) / events.sum()
    bin_of_frame = (share_before_middle * most).astype(int).clip(max=most - 1)
    return TimeBins(frames, tuple(np.unique(bin_of_frame, return_index=True)[1].tolist()))


def pixel_spread(images: np.ndarray) -> float:
    """The standard deviation of the pixels around their channel's mean."""
    return float(_sample(images).var((0, 1, 3, 4), "f4").mean() ** 0.5)


def window_frames(frames: int, steps: int) -> int:
    """What recordings of so many `frames` are padded to, if a window of `steps` is asked for.

    Loihi 2 needs a window that is a power of two, so such a one stays one.
    """
    return 2 ** (frames - 1).bit_length() if steps.bit_count() == 1 else frames


def _fit_event_encoder(sample: np.ndarray, reading: InputFormat) -> EventEncoder:
    counts = _without_hot_pixels(sample)
    large = int(np.quantile(counts[counts > 0], 0.99, method="higher")) if counts.any() else 1
    is_camera = min(sample.shape[3:]) > 1
    moves_together = is_camera and held_to_neighbours(counts).sum() > _TOGETHER * counts.sum()
    return EventEncoder(
        reading,
        scale=min(EVENT_LIMIT / large, 1.0),
        limit=min(large, EVENT_LIMIT),
        lone_pixels=not moves_together,
        pause=_longest_pause(counts.sum((2, 3, 4))),
    )


def _longest_pause(events: np.ndarray) -> int:
    """The most silent frames in a row in nearly all recordings, from counts [recording, frame]."""
    pauses = []
    for by_frame in events:
        busy = np.flatnonzero(by_frame > _SILENT * by_frame.max())
        pauses.append(np.diff(busy).max(initial=1) - 1)
    return int(np.quantile(pauses, _PAUSES_COVERED, method="higher"))


def _fit_pixel_encoder(
    sample: np.ndarray, settings: InputSettings, reading: InputFormat
) -> PixelEncoder:
    centre = np.array([_centre(channel) for channel in np.moveaxis(sample, 2, 0)], np.uint8)
    kernel = np.eye(len(centre))[..., None, None]
    if settings.whitening_size > 1:
        frames = sample.reshape(-1, *sample.shape[2:]).astype(np.float32)
        centred = frames - frames.mean((0, 2, 3), keepdims=True)
        kernel = _zca_kernel(centred / (centred.std() or 1), settings)
    kernel = np.rint(kernel * _KERNEL_PEAK / np.abs(kernel).max()).astype(np.int16)
    encoder = PixelEncoder(reading, centre, kernel, scale=1.0, looks=looks(settings))
    if share := settings.contrast_control:  # at the usual contrast, that share of the divisor
        usual_contrast = float(abs(encoder.filter(sample)).sum((2, 3, 4)).mean()) or 1
        encoder = replace(encoder, damping=share / (1 - share) / usual_contrast)
    values = encoder.levels(sample)
    scale = settings.levels / _spread(values)
    return replace(encoder, scale=scale, tail=_tail(abs(values) * scale, settings.levels))


def _centre(pixels: np.ndarray) -> int:
    """The value that is encoded as 0, and so costs nothing: a plain background, or the mean."""
    shares = np.bincount(pixels.ravel()) / pixels.size
    return int(shares.argmax()) if shares.max() > _BACKGROUND_SHARE else round(pixels.mean())


def _events_by_frame(images: np.ndarray, encoder: Encoder) -> np.ndarray:
    """[recording, frame], for a sample of the recordings."""
    return encoder(_sample(images)).sum((2, 3, 4))


def looks(settings: InputSettings) -> tuple[Look, ...]:
    """The image as it is, and then only as the readout's views showed it."""
    shifts = _SHIFTS if settings.shift else ((0, 0),) * 2
    looks = tuple((*shift, settings.flip and n % 2 == 1) for n, shift in enumerate(shifts))
    return looks if settings.shift or settings.flip else ()


def _sample(images: np.ndarray) -> np.ndarray:
    count = max(_SAMPLE_PIXELS // images[0].size, 16)
    return images[np.random.default_rng(0).permutation(len(images))[:count]]


def _without_hot_pixels(events: np.ndarray) -> np.ndarray:
    """A pixel that fires far more than its neighbours would set the scale, and hide the rest."""
    rates = events.mean(axis=(0, 1))
    return events * (rates <= 1 + 10 * median_filter(rates, (1, 3, 3), mode="mirror"))


def _spread(values: np.ndarray) -> float:
    """The standard deviation of [image, frame, channel, y, x], or a third of a large value.

    The second is for images that are mostly a uniform background, whose rare other values would
    otherwise all clip.
    """
    heights = abs(values - np.median(values, axis=(0, 1, 3, 4), keepdims=True))
    large = 0.0
    if (foreground := heights > 0).any():
        large = min(np.quantile(abs(values[foreground]), 0.95), 8 * np.median(heights[foreground]))
    return float(max(values.std(), large / 3) or 1)


def _tail(levels: np.ndarray, unit: float) -> float:
    """The slope past the knee: 1, unless clipping would cut off much of the input's power.

    That is so when rare, strong values stand on a noisy background, which sets the scale.
    """
    limit = max(INPUT_LIMIT, 4 * unit)
    clipped = levels[levels > limit]
    if np.sum((clipped - limit) ** 2) <= _LOST_POWER * np.sum(levels**2):
        return 1.0
    return (INPUT_LIMIT - KNEE) / (float(np.quantile(clipped, 0.99)) - KNEE)


def _zca_kernel(frames: np.ndarray, settings: InputSettings) -> np.ndarray:
    """The rows of a patch's ZCA matrix that give its centre pixel: a filter for any image size."""
    size = settings.whitening_size
    channels = frames.shape[1]
    rng = np.random.default_rng(0)
    padded = np.pad(frames, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2, mode="symmetric")
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    frame, y, x = (rng.integers(windows.shape[axis], size=_PATCHES) for axis in (0, 2, 3))
    patches = windows[frame, :, y, x].reshape(_PATCHES, -1).astype(np.float64)
    variances, axes = np.linalg.eigh(patches.T @ patches / _PATCHES)
    zca = axes / np.sqrt(variances.clip(min=0) + settings.whitening_floor) @ axes.T
    return zca.reshape(2 * (channels, size, size))[:, size // 2, size // 2]
