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
            quality = int(rng.integers(*_JPEG_QUALITIES))
            for frame in image:
                for picture in [frame.transpose(1, 2, 0)] if len(frame) == 3 else frame:
                    picture[:] = _compressed(picture, quality)
    return images


def _compressed(picture: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)
