"""Test images as another camera would give them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from sffl_snn.data import Split
from sffl_snn.learning.sensor import with_jpeg
from sffl_snn.seeds import generator

CHANGES: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "pixel noise": lambda x, level, rng: x + 255 * level * rng.standard_normal(x.shape, "f"),
    "blur": lambda x, level, rng: gaussian_filter(x, (0, 0, 0, level, level)),
    "contrast": lambda x, level, rng: level * x + (1 - level) * x.mean((1, 3, 4), keepdims=True),
    "JPEG": lambda x, level, rng: with_jpeg(x.astype(np.uint8), level),
}


def changed(split: Split, name: str, level: float, seed: int) -> Split:
    pixels = CHANGES[name](split.images.astype(np.float32), level, generator(seed, name))
    return replace(split, images=pixels.round().clip(0, 255).astype(np.uint8))
