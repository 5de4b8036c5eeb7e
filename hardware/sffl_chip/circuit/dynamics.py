"""One step of a layer, as pure functions on [..., channel, y, x]. This defines the arithmetic."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.circuit.network import FULL_LEAK, STATE_LIMIT, STATE_SHIFT, Layer, Noise
from sffl_chip.circuit.noise import happens
from sffl_chip.circuit.stream import Source


def convolve(weight: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The synaptic current, int32. float32 is exact for currents within the checked range."""
    size = weight.shape[-1]
    padded = _pad(inputs.astype(np.float32), size // 2, size // 2)
    patches = sliding_window_view(padded, (size, size), axis=(-2, -1))
    current = np.tensordot(patches, weight.astype(np.float32), axes=((-5, -2, -1), (1, 2, 3)))
    return np.moveaxis(current, -1, -3).astype(np.int32)


def fire(
    potential: np.ndarray, current: np.ndarray, threshold: np.ndarray | int, leak: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lava's fixed-point LIF without synaptic memory. Returns the spikes and the new potential.

    v ← clip(trunc(v · (4096 − leak) / 4096) + 64 · current);  spike = v > 64 · threshold;
    v ← 0 where it spiked. `current` includes the bias and the noise.
    """
    if leak:
        potential = (potential * ((FULL_LEAK - leak) / FULL_LEAK)).astype(np.int32)
    potential = (potential + (current << STATE_SHIFT)).clip(-STATE_LIMIT, STATE_LIMIT)
    spikes = potential > threshold << STATE_SHIFT
    return spikes, potential * ~spikes


def or_pool(layer: Layer, spikes: np.ndarray) -> np.ndarray:
    padded = _pad(spikes, *layer.pool_padding)
    _, height, width = layer.output_shape
    stride = layer.pool_stride
    pooled = np.zeros((*spikes.shape[:-2], height, width), bool)
    for y, x in np.ndindex(layer.pool, layer.pool):
        pooled |= padded[..., y::stride, x::stride][..., :height, :width]
    return pooled


def transmit(
    noise: Noise, table: np.ndarray, keys: np.ndarray, spikes: np.ndarray, late: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Failure, then delay. Returns the spikes that arrive now and those held for the next step.

    `late` are the spikes held at the last step. One that lands on another merges with it.
    """
    if noise.failure:
        spikes = spikes & ~happens(noise.failure, table, keys, Source.FAILURE)
    if not noise.delay:
        return spikes, late
    held = spikes & happens(noise.delay, table, keys, Source.DELAY)
    return spikes & ~held | late, held


def _pad(array: np.ndarray, rows: int, columns: int) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + [(rows, rows), (columns, columns)])
