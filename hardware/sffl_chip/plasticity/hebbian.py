"""What the synapses make of the errors. Kernels here are int64 [out, in · y · x]."""

import numpy as np

from sffl_chip.graph import Layer
from sffl_chip.plasticity.fixed import SHARE, TAG, TRACE, divide, product
from sffl_chip.plasticity.wiring import inside, scatter, seen_by

_LONGEST_STEP = 8  # of one weight, as a multiple of its kernel's mean step


def correlations(
    layer: Layer, errors: np.ndarray, fired: np.ndarray, inputs: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Each weight's sum of error × (its neuron fired) × (its input − the `usual` one), times TAG.

    `errors` are the interneurons'. They, `fired` and `inputs` are [trial, image, y, x, channel].
    """
    out, channels = layer.weight.shape[:2]
    gated = scatter(layer.pooling, errors, layer.shape[1:]) * fired
    seen = seen_by(layer.connection.synapses, inputs).reshape(gated.size // out, -1)
    raw = product(gated.reshape(-1, out).T, seen).reshape(out, -1, channels)
    by_position = gated.sum((0, 1), dtype=np.int64).reshape(-1, out)
    expected = product(by_position.T, inside(layer))[..., None] * divide(usual, TRACE // TAG)
    return (raw * TAG - expected).swapaxes(1, 2).reshape(out, -1)


def turning(changes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Oja's decay: the changes without their part along the kernel, which is homeostasis's job."""
    along = (changes * weight).sum(1) * TAG // np.maximum((weight * weight).sum(1), 1)
    return changes - weight * along[:, None] // TAG


def mean_size(kernels: np.ndarray) -> np.ndarray:
    return np.abs(kernels).sum(1) // kernels.shape[1]


def normalised(
    changes: np.ndarray, sizes: np.ndarray, kernels: np.ndarray, rate: int
) -> np.ndarray:
    """Steps of `rate` times each kernel's mean |synapse|, for changes of their usual `sizes`.

    The rate and the steps are out of SHARE. No error, however large, makes a long step.
    """
    units = divide(changes * TAG, np.maximum(sizes, 1)[:, None])
    units = units.clip(-_LONGEST_STEP * TAG, _LONGEST_STEP * TAG)
    return units * (np.maximum(mean_size(kernels), TAG) * rate // (SHARE // TAG))[:, None]
