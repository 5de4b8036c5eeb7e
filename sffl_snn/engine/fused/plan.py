"""A layer laid out for the kernels: channels last, in groups that fill the vector registers."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from sffl_chip.circuit import Layer
from sffl_chip.circuit.network import DEAD, FULL_LEAK, Shape
from sffl_chip.circuit.stream import neuron_table

GROUP_SIZES = (256, 128, 64, 32)
GRADED_GROUP_SIZES = (64, 32)  # their 32-bit weights must stay in the L1 cache
_INT16_MAX = 2**15 - 1


class Plan(NamedTuple):
    """Channels are padded to whole groups with neurons that never fire."""

    weight: np.ndarray  # [group, y, x, input channel, lane]: int32 if graded, else `_packed`
    bias: np.ndarray  # int16 [y, x, channel]
    thresholds: np.ndarray  # int32 [y, x, channel], or [1, 1, channel] without mismatch
    table: np.ndarray  # uint32 [y, x, channel]
    output_table: np.ndarray
    safe_events: int  # how many weights can be summed in 16 bits
    kept: int  # of the potential, out of FULL_LEAK
    pool: int
    pool_stride: int
    pool_top: int
    pool_left: int
    phase: int
    membrane: int
    jitter: int
    failure: int
    delay: int


def make_plan(layer: Layer, input_channels: int | None) -> Plan:
    """`input_channels` is the padded width of the layer before; None stands for graded input."""
    out, channels, size, _ = layer.weight.shape
    # A narrow group costs more for each lane, so a wide one may waste a little.
    sizes = GROUP_SIZES if input_channels else GRADED_GROUP_SIZES
    group = min(sizes, key=lambda lanes: -(-out // lanes) * (lanes + 16))
    padded = -(-out // group) * group
    weight = np.zeros((padded, input_channels or channels, size, size), np.int8)
    weight[:out, :channels] = layer.weight
    weight = weight.reshape(-1, group, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    flat = layer.weight.reshape(out, -1)
    reach = max(flat.clip(min=0).sum(1).max(), -flat.clip(max=0).sum(1).min())
    thresholds = layer.thresholds
    if thresholds is None:
        thresholds = np.full((out, 1, 1), layer.threshold)
    noise = layer.noise
    return Plan(
        _aligned(_packed(weight), np.int16) if input_channels else _aligned(weight, np.int32),
        _channels_last(layer.bias, padded, np.int16),
        _channels_last(thresholds, padded, np.int32, DEAD),
        _table(layer.shape, padded),
        _table(layer.output_shape, padded),
        flat.shape[1] if reach <= _INT16_MAX else _INT16_MAX // 128,
        FULL_LEAK - layer.leak,
        layer.pool,
        layer.pool_stride,
        *layer.pool_padding,
        noise.phase,
        noise.membrane,
        noise.threshold,
        noise.failure,
        noise.delay,
    )


def _packed(weight: np.ndarray) -> np.ndarray:
    """Two weights to a word: a group's first half, plus 128, low, and its second half high.

    Summing words and their high bytes takes fewer instructions than widening each weight.
    """
    low, high = np.split(weight.astype(np.int16), 2, axis=-1)
    return high * 256 + (low + 128)


@lru_cache(maxsize=16)
def _table(shape: Shape, padded: int) -> np.ndarray:
    return _channels_last(neuron_table(shape), padded, np.uint32)


def _channels_last(array: np.ndarray, padded: int, dtype: type, fill: int = 0) -> np.ndarray:
    padding = [(0, padded - len(array)), (0, 0), (0, 0)]
    return _aligned(np.pad(array, padding, constant_values=fill).transpose(1, 2, 0), dtype)


def _aligned(array: np.ndarray, dtype: type) -> np.ndarray:
    """A contiguous copy that starts on a cache line, as torch's allocations do."""
    memory = torch.empty(array.size * np.dtype(dtype).itemsize, dtype=torch.uint8).numpy()
    copy: np.ndarray = memory.view(dtype).reshape(array.shape)
    copy[...] = array
    return copy
