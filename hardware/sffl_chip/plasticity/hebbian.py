"""What the synapses make of the errors. Kernels here are int64 [out, in · y · x]."""

import numpy as np

from sffl_chip.graph import Layer
from sffl_chip.plasticity.fixed import RATIO_ONE, TRACE_ONE, WEIGHT_ONE, divide, exact_product
from sffl_chip.plasticity.wiring import scatter, seen_by, taps_on_input

_LONGEST_STEP = 8  # of one weight, as a multiple of its kernel's mean step


def correlations(
    layer: Layer, errors: np.ndarray, fired: np.ndarray, inputs: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Each weight's sum of error × (its neuron fired) × (its input − the `usual` one).

    `errors` are the interneurons'. They, `fired` and `inputs` are [trial, image, y, x, channel],
    and `usual` is a trace [channel]. The result is in units of WEIGHT_ONE.
    """
    out, channels = layer.weight.shape[:2]
    gated = scatter(layer.pooling, errors, layer.shape[1:]) * fired
    patches = seen_by(layer.connection.synapses, inputs).reshape(gated.size // out, -1)
    uncentred = exact_product(gated.reshape(-1, out).T, patches).reshape(out, -1, channels)
    # The usual input's part is the same at each position, except where a tap lies on padding.
    by_position = gated.sum((0, 1), dtype=np.int64).reshape(-1, out)
    by_tap = exact_product(by_position.T, taps_on_input(layer))
    usual_part = by_tap[..., None] * divide(usual, TRACE_ONE // WEIGHT_ONE)
    return (uncentred * WEIGHT_ONE - usual_part).swapaxes(1, 2).reshape(out, -1)


def with_oja_decay(changes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The changes without their part along the kernel, whose length is homeostasis's job."""
    squared_length = np.maximum((weight * weight).sum(1), 1)
    along = (changes * weight).sum(1) * WEIGHT_ONE // squared_length
    return changes - weight * along[:, None] // WEIGHT_ONE


def mean_size(kernels: np.ndarray) -> np.ndarray:
    """Each kernel's mean absolute value."""
    return np.abs(kernels).sum(1) // kernels.shape[1]


def normalised(
    changes: np.ndarray, sizes: np.ndarray, kernels: np.ndarray, rate: int
) -> np.ndarray:
    """Steps of `rate` times each kernel's mean |synapse|, for changes of their usual `sizes`.

    The rate and the steps are out of RATIO_ONE. No error, however large, makes a long step.
    """
    relative = divide(changes * WEIGHT_ONE, np.maximum(sizes, 1)[:, None])
    relative = relative.clip(-_LONGEST_STEP * WEIGHT_ONE, _LONGEST_STEP * WEIGHT_ONE)
    kernel_sizes = np.maximum(mean_size(kernels), WEIGHT_ONE)
    usual_steps = kernel_sizes * rate // (RATIO_ONE // WEIGHT_ONE)
    return relative * usual_steps[:, None]
