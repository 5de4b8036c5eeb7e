"""Test images as another camera would give them. Training has its own code for such changes."""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from sffl_snn.data import Split
from sffl_snn.seeds import generator


def _compressed(pixels: np.ndarray, quality: float, _: object) -> np.ndarray:
    frames = pixels.reshape(-1, 3 if pixels.shape[2] == 3 else 1, *pixels.shape[-2:])
    for frame in frames:
        picture = frame.transpose(1, 2, 0) if len(frame) == 3 else frame[0]
        Image.fromarray(picture.astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG", quality=quality
        )
        picture[:] = Image.open(file)
    return frames.reshape(pixels.shape)


CHANGES: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "pixel noise": lambda x, level, rng: x + 255 * level * rng.standard_normal(x.shape, "f"),
    "blur": lambda x, level, rng: gaussian_filter(x, (0, 0, 0, level, level)),
    "contrast": lambda x, level, rng: level * x + (1 - level) * x.mean((1, 3, 4), keepdims=True),
    "JPEG": _compressed,
}


def changed(split: Split, name: str, level: float, seed: int) -> Split:
    pixels = CHANGES[name](split.images.astype(np.float32), level, generator(seed, name))
    return replace(split, images=pixels.round().clip(0, 255).astype(np.uint8))
