"""A layer laid out for the kernels: channels last, in groups that fill the vector registers."""

from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from math import prod
from typing import NamedTuple, get_args

import numpy as np
import torch

from sffl_chip.circuit import Events, Graded, Layer, Pooling, Synapses
from sffl_chip.circuit.network import DEAD, FULL_LEAK, Shape
from sffl_chip.circuit.parts import Reset
from sffl_chip.circuit.ranges import peak_sum, weight_reach
from sffl_chip.circuit.stream import neuron_table

# The sums of 256 channels fit in the registers of AVX-512 alone.
GROUP_SIZES = (256, 128, 64, 32)[torch.backends.cpu.get_cpu_capability() != "AVX512" :]
FRAME_GROUP_SIZES = (64, 32)  # their 32-bit sums must stay in registers
COUNTS_GROUP = 32
RESETS = get_args(Reset)
_INT16_MAX = 2**15 - 1
_NO_POOLING = Pooling("or", (1, 1), (1, 1))


class Mode(IntEnum):
    """How a layer sums its input."""

    EVENTS = 0  # another layer's output: one row of weights for each spike
    FRAMES = 1  # the host's values, times a kernel, two at a time
    DENSE = 2  # the same, flattened for a dense layer; zeros are skipped
    LOOKUP = 3  # the host's spikes, where a kernel's row sees at most 8: a table holds its sums
    HOST_EVENTS = 4  # the host's other spikes: as EVENTS, but flattened for a dense layer
    COUNTS = 5  # the host's numbers of events: each that is not 0 adds to the currents around it

    @property
    def listed(self) -> bool:
        """Whether it reads a list of events."""
        return self in (Mode.EVENTS, Mode.HOST_EVENTS)


_GROUP_SIZES: dict[Mode, tuple[int, ...]] = {
    Mode.FRAMES: FRAME_GROUP_SIZES,
    Mode.DENSE: FRAME_GROUP_SIZES,
    Mode.LOOKUP: FRAME_GROUP_SIZES,
    Mode.COUNTS: (COUNTS_GROUP,),
}


class Plan(NamedTuple):
    """Channels are padded to whole groups with neurons that never fire."""

    weight: np.ndarray  # [group, y, x, input, lane], or [group, y, 1, code or pair, lane]
    bias: np.ndarray  # int16 [y, x, channel]
    thresholds: np.ndarray  # int32 [y, x, channel], or [1, 1, channel] without mismatch
    table: np.ndarray  # uint32 [y, x, channel]
    sent_table: np.ndarray
    safe_events: int  # how many weights can be summed in 16 bits
    stride_y: int
    stride_x: int
    top: int  # the synapses' padding
    left: int
    shift: int
    current_height: int
    current_width: int
    kept: int  # of the potential, out of FULL_LEAK
    reset: int  # an index into RESETS
    max_pool: tuple[int, ...]  # size, stride and padding, each along y and x
    or_pool: tuple[int, ...]
    phase: int
    membrane: int
    gaussian: int
    jitter: int
    failure: int
    delay: int


def mode_of(layer: Layer) -> Mode:
    """For a layer that the host feeds."""
    if isinstance(layer.input, Events):
        return Mode.COUNTS
    if isinstance(layer.input, Graded):
        return Mode.DENSE if layer.dense else Mode.FRAMES
    narrow = layer.weight[0, :, 0].size <= 8 and not layer.dense
    return Mode.LOOKUP if narrow else Mode.HOST_EVENTS


def make_plan(layer: Layer, mode: Mode = Mode.EVENTS) -> Plan:
    synapses, neurons, noise, out = layer.synapses, layer.neurons, layer.noise, len(layer.weight)
    if layer.dense and mode != Mode.EVENTS:
        synapses = Synapses.dense(layer.weight, (layer.weight[0].size, 1, 1), synapses.shift)
    if mode.listed:  # a sum of spikes arrives as that many copies of the channels
        whole_bytes = _padded(synapses.weight, -(-synapses.weight.shape[1] // 8) * 8, axis=1)
        synapses = replace(synapses, weight=np.tile(whole_bytes, (1, layer.input.limit, 1, 1)))
    # A narrow group costs more for each lane, so a wide one may waste a little.
    sizes = _GROUP_SIZES.get(mode, GROUP_SIZES)
    group = min(sizes, key=lambda lanes: -(-out // lanes) * (lanes + 16))
    padded = -(-out // group) * group
    weight = _padded(synapses.weight, padded)
    weight = weight.reshape(-1, group, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    thresholds = neurons.thresholds
    if thresholds is None:
        thresholds = np.full((out, 1, 1), neurons.threshold)
    safe = not mode.listed or weight_reach(synapses.weight) <= _INT16_MAX
    return Plan(
        _laid_out(layer, weight, mode),
        _channels_last(neurons.bias, padded, np.int16),
        _channels_last(thresholds, padded, np.int32, DEAD),
        _table(layer.shape, padded),
        _table(layer.sent_shape, padded),
        synapses.weight[0].size if safe else _INT16_MAX // 128,
        *synapses.stride,
        *synapses.padding,
        synapses.shift,
        *layer.current_shape[1:],
        FULL_LEAK - neurons.leak,
        RESETS.index(neurons.reset),
        _geometry(layer.pools("max_current") or _NO_POOLING),
        _geometry(layer.pools("or") or _NO_POOLING),
        noise.phase,
        noise.membrane,
        noise.gaussian,
        noise.threshold,
        noise.failure,
        noise.delay,
    )


def _geometry(pooling: Pooling) -> tuple[int, ...]:
    return tuple(map(int, (*pooling.size, *pooling.stride, *pooling.padding)))


def _laid_out(layer: Layer, weight: np.ndarray, mode: Mode) -> np.ndarray:
    if mode == Mode.COUNTS:
        return _aligned(weight, np.int16 if peak_sum(layer) <= _INT16_MAX else np.int32)
    if mode.listed:
        return _aligned(_packed(weight), np.int16)
    rows = weight.reshape(*weight.shape[:2], 1, -1, weight.shape[-1])
    if mode == Mode.LOOKUP:
        places = np.arange(rows.shape[3])[::-1]
        return _aligned((np.arange(2 ** len(places))[:, None] >> places & 1) @ rows, np.int32)
    rows = _padded(rows, rows.shape[3] + rows.shape[3] % 2, axis=3)
    return _aligned(paired(rows[..., ::2, :], rows[..., 1::2, :]), np.int32)


def paired(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """int32 words that each hold two values as int16, for `multiply_pairs`."""
    return np.stack([low, high], axis=-1, dtype=np.int16).view(np.int32)[..., 0]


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
    return _aligned(_padded(array, padded, fill=fill).transpose(1, 2, 0), dtype)


def _padded(array: np.ndarray, length: int, axis: int = 0, fill: int = 0) -> np.ndarray:
    if array.shape[axis] == length:
        return array
    margins = [(0, (length - array.shape[axis]) * (each == axis)) for each in range(array.ndim)]
    return np.pad(array, margins, constant_values=fill)


def _aligned(array: np.ndarray, dtype: type) -> np.ndarray:
    copy = aligned_empty(array.shape, np.dtype(dtype))
    copy[...] = array
    return copy


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A contiguous array that starts on a cache line, as torch's allocations do."""
    memory = torch.empty(prod(shape) * dtype.itemsize, dtype=torch.uint8).numpy()
    return memory.view(dtype).reshape(shape)
