"""What a sensor does to a scene: noise that differs between trials, and a camera's changes.

All take and give uint8 [image, frame, channel, y, x]. `spread` is the standard deviation of the
training pixels, so that the same settings suit dim and bright data.
"""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

_MOST_NOISE = 0.3  # in standard deviations of the pixels
_BLURS = 0.3, 1.3  # in pixels
_JPEG_QUALITIES = 40, 95
_BLOCK_SIDE = 2  # of a pixelated picture
_SHARES = 0.25, 0.35, 0.2, 0.2  # of noise, blur, JPEG and pixelation among the changes


def with_pixel_noise(images: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    return _bytes(images + deviation * rng.standard_normal(images.shape, np.float32))


def with_camera_changes(
    images: np.ndarray, share: float, spread: float, rng: np.random.Generator
) -> np.ndarray:
    """A `share` of the images each get noise, blur, JPEG compression or pixelation."""
    changes = (
        lambda image: with_pixel_noise(image, rng.uniform(0, _MOST_NOISE) * spread, rng),
        lambda image: with_blur(image, rng.uniform(*_BLURS)),
        lambda image: with_jpeg(image, int(rng.integers(*_JPEG_QUALITIES))),
        lambda image: pixelated(image, _BLOCK_SIDE),
    )
    images = images.copy()
    for index in np.flatnonzero(rng.random(len(images)) < share):
        change = changes[rng.choice(len(changes), p=_SHARES)]
        images[index] = change(images[index : index + 1])[0]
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
    frames = images.reshape(-1, *images.shape[2:]).copy()
    for frame in frames:
        for picture in [frame.transpose(1, 2, 0)] if len(frame) == 3 else frame:
            Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=quality)
            picture[:] = Image.open(file)
    return frames.reshape(images.shape)


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)
