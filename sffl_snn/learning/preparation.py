"""Fits the encoder and the timing of events, and draws augmented batches."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from sffl_chip.circuit import Encoder
from sffl_chip.circuit.encoding import KNEE, Look
from sffl_chip.graph import Events
from sffl_chip.graph.parts import INPUT_LIMIT
from sffl_chip.graph.ranges import EVENT_LIMIT
from sffl_chip.inputs.format import InputFormat
from sffl_snn.model.events import Timing
from sffl_snn.recipes.schema import InputSettings, Recipe
from sffl_snn.seeds import generator

_SAMPLE_PIXELS = 2**22
_PATCHES = 50_000
_KERNEL_PEAK = 2**12
_LOST_POWER = 0.1
_SHIFTS = (0, 0), (1, 1), (-1, 1), (0, -1), (1, 0), (-1, 0), (0, 1), (-1, -1)
_DELAYS_IN_A_RECORDING = 16  # so many span one of the median length, unless its frames are fewer


def fit_encoder(
    images: np.ndarray, settings: InputSettings, taken: InputFormat | None = None
) -> Encoder:
    """For uint8 training images [image, frame, channel, y, x], which were read as `taken`."""
    taken = taken or InputFormat(images.shape[1:])
    rng = np.random.default_rng(0)
    sample = _sample(images, rng)
    if taken.kind == "events":
        counts = _without_hot_pixels(sample)
        large = int(np.quantile(counts[counts > 0], 0.99, method="higher")) if counts.any() else 1
        return Encoder.of_events(taken, min(EVENT_LIMIT / large, 1.0), min(large, EVENT_LIMIT))
    mean = np.rint(sample.mean(axis=(0, 1, 3, 4))).astype(np.uint8)
    kernel = np.eye(len(mean))[..., None, None]
    if settings.whitening_size > 1:
        centred = sample.reshape(-1, *sample.shape[2:]) - mean.astype(np.float32)[:, None, None]
        kernel = _zca_kernel(centred / (centred.std() or 1), settings, rng)
    kernel = np.rint(kernel * _KERNEL_PEAK / np.abs(kernel).max()).astype(np.int16)
    encoder = Encoder(taken, mean, kernel, 1.0, looks=_looks(settings))
    if share := settings.contrast_control:  # at the usual contrast, that share of the divisor
        usual = float(abs(encoder.filter(sample)).sum((2, 3, 4)).mean()) or 1
        encoder = replace(encoder, damping=share / (1 - share) / usual)
    values = encoder.levels(sample)
    scale = settings.levels / _spread(values)
    return replace(encoder, scale=scale, tail=_tail(abs(values) * scale, settings.levels))


def fit_timing(images: np.ndarray, encoder: Encoder, recipe: Recipe) -> Timing:
    """The input's delays, and time bins that hold about equal shares of the training events."""
    frames, channels, height, width = encoder.shape
    events = encoder(_sample(images, np.random.default_rng(0))).sum((2, 3, 4))
    lengths = frames - (events[:, ::-1] > 0).argmax(1)
    spacing = max(round(np.median(lengths) / _DELAYS_IN_A_RECORDING), 1)
    delays = tuple(range(0, frames // 2 + 1, spacing))[: recipe.input.delays + 1]
    taken = Events((channels * len(delays), height, width), encoder.limit, delays=delays)
    if (count := recipe.readout.time_bins) >= frames:
        return Timing(taken, frames, tuple(range(frames)))
    mass = events.sum(0) + 1e-9
    owners = ((mass.cumsum() - mass / 2) / mass.sum() * count).astype(int).clip(max=count - 1)
    return Timing(taken, frames, tuple(np.unique(owners, return_index=True)[1].tolist()))


def pixel_spread(images: np.ndarray) -> float:
    """The standard deviation of the pixels around their channel's mean."""
    return float(_sample(images, np.random.default_rng(0)).var((0, 1, 3, 4), "f4").mean() ** 0.5)


def _looks(settings: InputSettings) -> tuple[Look, ...]:
    """The image as it is, and then only as the readout's views showed it."""
    shifts = _SHIFTS if settings.shift else ((0, 0),) * 2
    looks = tuple((*shift, settings.flip and n % 2 == 1) for n, shift in enumerate(shifts))
    return looks if settings.shift or settings.flip else ()


def _sample(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return images[rng.permutation(len(images))[: max(_SAMPLE_PIXELS // images[0].size, 16)]]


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


def _zca_kernel(
    frames: np.ndarray, settings: InputSettings, rng: np.random.Generator
) -> np.ndarray:
    """The rows of a patch's ZCA matrix that give its centre pixel: a filter for any image size."""
    size, channels = settings.whitening_size, frames.shape[1]
    padded = np.pad(frames, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2, mode="symmetric")
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    frame, y, x = (rng.integers(windows.shape[axis], size=_PATCHES) for axis in (0, 2, 3))
    patches = windows[frame, :, y, x].reshape(_PATCHES, -1).astype(np.float64)
    variances, axes = np.linalg.eigh(patches.T @ patches / _PATCHES)
    zca = axes / np.sqrt(variances.clip(min=0) + settings.whitening_floor) @ axes.T
    return zca.reshape(2 * (channels, size, size))[:, size // 2, size // 2]


def augment(
    inputs: np.ndarray, settings: InputSettings, rng: np.random.Generator, flips: np.ndarray
) -> np.ndarray:
    """Random shifts of [image, frame, channel, y, x] over mirrored borders, and chosen flips."""
    if settings.shift:
        reach = settings.shift
        padded = np.pad(inputs, [(0, 0)] * 3 + [(reach, reach)] * 2, mode="symmetric")
        y, x = rng.integers(2 * reach + 1, size=(2, len(inputs)))
        crops = sliding_window_view(padded, inputs.shape[3:], axis=(3, 4))
        inputs = crops[np.arange(len(inputs)), :, :, y, x]
    if settings.flip:
        inputs = np.where(flips[:, None, None, None, None], inputs[..., ::-1], inputs)
    return inputs


def draw_batch(
    images: int, size: int, number: int, seed: int, purpose: str
) -> tuple[np.ndarray, np.ndarray]:
    """Batch `number` of an endless walk through the images, shuffled anew for each pass.

    Returns indices, and which of them to flip. An image's flip alternates between passes, so
    that any two in a row show it both ways.
    """
    epoch, place = divmod(number, -(-images // size))
    order = generator(seed, purpose, epoch).permutation(images)
    chosen = order.take(np.arange(min(size, images)) + place * size, mode="wrap")
    return chosen, generator(seed, purpose, "flips").integers(2, size=images)[chosen] == epoch % 2
