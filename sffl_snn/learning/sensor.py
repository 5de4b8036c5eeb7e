"""What a sensor does to a scene: noise that differs between trials, and a camera's changes.

All take and give uint8 [image, frame, channel, y, x]. `spread` is the standard deviation of the
training pixels, so that the same settings suit dim and bright data.
"""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

_MOST_NOISE = 0.3  # in standard deviations of the pixels
_MOST_BLUR = 1.3  # in pixels
_JPEG_QUALITIES = 40, 95


def with_pixel_noise(images: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    return _bytes(images + deviation * rng.standard_normal(images.shape, np.float32))


def with_camera_changes(
    images: np.ndarray, share: float, spread: float, rng: np.random.Generator
) -> np.ndarray:
    """A `share` of the images each get noise, blur or JPEG compression, of a random strength."""
    images = images.copy()
    for index in np.flatnonzero(rng.random(len(images)) < share):
        image, change = images[index], rng.integers(3)
        if change == 0:
            image[:] = with_pixel_noise(image, rng.uniform(0, _MOST_NOISE) * spread, rng)
        elif change == 1:
            blur = rng.uniform(0.3, _MOST_BLUR)
            image[:] = _bytes(gaussian_filter(image, blur, output=np.float32, axes=(2, 3)))
        else:
            image[:] = with_jpeg(image[None], int(rng.integers(*_JPEG_QUALITIES)))[0]
    return images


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
