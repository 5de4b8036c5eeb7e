"""The encoding of a converted network's input, fitted to examples."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from sffl_chip.circuit import Encoder, Graded
from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, finite_extremes, to_bytes


class Scaling(NamedTuple):
    """An input level n of the circuit stands for the value n · `unit` + `origin`."""

    encoder: Encoder
    input: Graded
    unit: float
    origin: float


def as_examples(given: Any) -> np.ndarray:
    """float32 [image, feature] or [image, channel, y, x]."""
    if isinstance(given, torch.Tensor) and given.is_floating_point():
        given = given.detach().float().cpu().numpy()
    floats = isinstance(given, np.ndarray) and given.dtype.kind == "f"
    if not (floats and 2 <= given.ndim <= 4 and given.size):
        raise UserError(
            "The examples must be one tensor or array of floats, as the network takes them at one "
            "step: [image, channel, y, x] or [image, feature]."
        )
    return np.asarray(given[:, None] if given.ndim == 3 else given, np.float32)


def fit_input(examples: np.ndarray, limit: int, keep_zero: bool) -> Scaling:
    """Levels up to ±`limit` that cover the examples.

    Level 0 is the commonest value, so that a plain background is exact and costs no work. With
    `keep_zero` it is the value 0, which a convolution pads with.
    """
    low, high = finite_extremes(examples, "The array of examples")
    if low == high:
        raise UserError(f"All examples have only the value {low:g}, which gives no range.")
    for white in (1, 255):
        if low >= 0 and white / 4 < high <= white:
            low, high = 0, white
    if keep_zero:
        low, high = min(low, 0), max(high, 0)
    step = (high - low) / 255
    if keep_zero:
        rest = round(-low / step)
        low, high = -rest * step, (255 - rest) * step
    else:
        some = examples[:: math.ceil(len(examples) / 256)]
        rest = int(np.bincount(to_bytes(some, (low, high)).ravel()).argmax())
    scale, shape = limit / max(rest, 255 - rest), _image_shape(examples.shape[1:])
    identity = np.eye(shape[0], dtype=np.int16)[..., None, None]
    mean = np.full(shape[0], rest, np.uint8)
    encoder = Encoder(InputFormat((1, *shape), span=(low, high)), mean, identity, scale, limit)
    return Scaling(encoder, Graded(shape, limit, signed=rest > 0), step / scale, low + rest * step)


def some_images(examples: np.ndarray, encoder: Encoder, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many examples, spread evenly: as they are, and as the circuit's bytes."""
    some = examples[:: math.ceil(len(examples) / most)]
    return some, to_bytes(some, encoder.format.span or (0, 255)).reshape(-1, *encoder.shape)


def _image_shape(axes: tuple[int, ...]) -> tuple[int, int, int]:
    """A square number of features is a grey image, so that image files fit too."""
    if len(axes) == 3:
        return axes[0], axes[1], axes[2]
    side = math.isqrt(axes[0])
    return (1, side, side) if side**2 == axes[0] else (1, 1, axes[0])
