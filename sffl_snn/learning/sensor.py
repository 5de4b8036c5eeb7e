"""What a sensor does to a scene: noise that differs between trials, and a camera's changes.

All take and give uint8 [image, frame, channel, y, x]. `spread` is the standard deviation of the
training pixels, so that the same settings suit dim and bright data.
"""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from sffl_chip.batching import batches

_MOST_NOISE = 0.3  # in standard deviations of the pixels
_BLURS = 0.3, 1.3  # in pixels
_JPEG_QUALITIES = 40, 95
_CHANGED_ALIKE = 16  # images get a change of the same strength, in one call
_BLOCK_SIDE = 2  # of a pixelated picture
_SHARES = 0.25, 0.35, 0.2, 0.2  # of noise, blur, JPEG and pixelation among the changes


def with_pixel_noise(images: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    return _bytes(images + deviation * rng.standard_normal(images.shape, np.float32))


def with_camera_changes(
    images: np.ndarray, share: float, spread: float, rng: np.random.Generator
) -> np.ndarray:
    """A `share` of the images each get noise, blur, JPEG compression or pixelation."""
    changes = (
        lambda chosen, strength: with_pixel_noise(chosen, strength * _MOST_NOISE * spread, rng),
        lambda chosen, strength: with_blur(chosen, np.interp(strength, (0, 1), _BLURS)),
        lambda chosen, strength: with_jpeg(chosen, np.interp(strength, (0, 1), _JPEG_QUALITIES)),
        lambda chosen, strength: pixelated(chosen, _BLOCK_SIDE),
    )
    images = images.copy()
    kinds = rng.choice(len(changes), len(images), p=_SHARES)
    changed = rng.random(len(images)) < share
    for kind, change in enumerate(changes):
        indices = np.flatnonzero(changed & (kinds == kind))
        for alike in batches(len(indices), _CHANGED_ALIKE):
            images[indices[alike]] = change(images[indices[alike]], rng.random())
    return images


def with_blur(images: np.ndarray, deviation: float) -> np.ndarray:
    """Gaussian, of so many pixels."""
    return _bytes(gaussian_filter(images, deviation, output=np.float32, axes=(3, 4)))


def pixelated(images: np.ndarray, side: int) -> np.ndarray:
    """As if enlarged by repeating pixels: each square of this `side` takes its mean."""
    pixels: np.ndarray = images.astype(np.float32)
    for axis in (3, 4):
        starts = np.arange(0, images.shape[axis], side)
        widths = np.diff(starts, append=images.shape[axis])
        sums = np.add.reduceat(pixels, starts, axis).repeat(widths, axis)
        pixels = sums / widths.repeat(widths).reshape(-1, *[1] * (4 - axis))
    return _bytes(pixels)


def with_jpeg(images: np.ndarray, quality: float) -> np.ndarray:
    """Three channels are compressed as colours, and any others each as a grey picture."""
    *_, channels, height, width = images.shape
    pictures = images.reshape(-1, 3 if channels == 3 else 1, height, width).transpose(0, 2, 3, 1)
    pictures = pictures.copy()
    for picture in pictures if channels == 3 else pictures[..., 0]:
        Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=round(quality))
        picture[:] = Image.open(file)
    return pictures.transpose(0, 3, 1, 2).reshape(images.shape)


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)
