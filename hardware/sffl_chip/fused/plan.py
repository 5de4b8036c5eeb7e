"""A layer laid out for the kernels: channels last, in bundles that fill the vector registers."""

from enum import IntEnum
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple, get_args

import numpy as np

from sffl_chip.fused.lanes import HAS_AVX512
from sffl_chip.graph import INPUT, Connection, Events, Graded, Layer
from sffl_chip.graph.hashing import neuron_table
from sffl_chip.graph.parts import DEAD, FULL_LEAK, Pair, Reset, Shape
from sffl_chip.graph.ranges import peak_sum

LANES = 32  # neurons that step together; every bundle is a multiple
RESETS = get_args(Reset)
# The sums of 256 channels fit in the registers of AVX-512 alone.
BUNDLES = (256, 128, 64, 32)[not HAS_AVX512 :]
_INT16_MAX = 2**15 - 1


class Mode(IntEnum):
    """How a connection sums its input."""

    SPIKES = 0  # bits: each adds one row of weights to sums in registers
    VALUES = 1  # the host's graded values, times a kernel, two at a time
    EVENTS = 2  # the host's sparse values: each that is not 0 adds to the sums around it


class Detail(IntEnum):
    """How much of the neuron a kernel has compiled in. Less is faster."""

    ONE_STEP = 0  # phase noise, in a window that ends before any leak or reset could act
    PLAIN = 1  # also reset to zero
    LEAKY = 2  # also one leak, membrane noise and delayed subtraction
    FULL = 3


class Wiring(NamedTuple):
    """A connection. The bundles of a *set* see the same input channels."""

    weight: np.ndarray  # [bundle, column, row, input, lane], packed as its `Mode` reads it
    bundles_a_set: int
    safe_events: int  # how many weights can be summed in 16 bits
    stride_y: int
    stride_x: int
    top: int  # the padding
    left: int
    shift: int


class Cells(NamedTuple):
    """A layer's neurons. Arrays are [bundle, y, x, lane], or only [bundle, lane] if all the same.

    Channels are padded to whole bundles with neurons that never fire.
    """

    bias: np.ndarray  # int16
    table: np.ndarray  # uint32
    thresholds: np.ndarray  # int32
    kept: np.ndarray  # int16: of the potential, out of FULL_LEAK
    current_kept: np.ndarray
    current_bias: np.ndarray
    lingers: bool
    reset: int  # an index into RESETS
    phase: int
    membrane: int
    gaussian: int
    jitter: int
    ranks: np.ndarray  # int16; empty if the neurons have none
    spikes_a_step: int


class Summing(NamedTuple):
    """How to sum one connection."""

    connection: Connection
    mode: Mode
    wiring: Wiring
    lanes: int  # of a bundle
    dtype: type  # that holds its sums
    seen: np.ndarray | None  # the input channels of each set, [set, input], if they differ
    routes: np.ndarray | None  # uint8 [bit of the source, byte]: where its spike goes in the sets

    @property
    def channels(self) -> int:
        """With padding."""
        return len(self.wiring.weight) * self.lanes

    @property
    def batched(self) -> bool:
        """Whether it takes all windows as one, since each has only one position."""
        return self.mode == Mode.VALUES and self.connection.dense

    @property
    def fuses(self) -> bool:
        """Whether neurons can take its sums row by row."""
        return not (self.batched or self.connection.synapses.pooling)


def plan_summing(connection: Connection, recurrent: bool = False) -> Summing:
    """A `recurrent` one is summed without its groups."""
    signal, synapses, hosted = connection.signal, connection.synapses, connection.source == INPUT
    weight, seen, mode = synapses.weight, synapses.channels, Mode.SPIKES
    if recurrent or (hosted and connection.dense):
        weight, seen = synapses.ungrouped(signal.shape[0]), None
    if hosted and not (connection.dense and signal.limit == 1 and not signal.signed):
        graded = isinstance(signal, Graded) and not isinstance(signal, Events)
        mode = Mode.VALUES if graded else Mode.EVENTS
    if hosted and connection.dense:  # one position, or for events one row
        weight = weight.reshape(len(weight), *((1, 1, -1) if mode == Mode.EVENTS else (-1, 1, 1)))
    weight, seen = _in_sets(weight, seen)
    routes = None
    if mode == Mode.SPIKES:  # a sum of spikes arrives as that many copies of the channels
        weight = np.tile(_padded(weight, 8, axis=2), (1, 1, signal.limit, 1, 1))
        routes = None if seen is None else _routes(seen, signal.shape[0], signal.limit)
    width = weight.shape[1]
    # A narrow bundle costs more for each lane, so a wide one may waste a little.
    sizes = [size for size in BUNDLES if len(weight) == 1 or width % size == 0]
    cheapest = min(sizes, key=lambda size: -(-width // size) * (size + 16))
    lanes = LANES if mode == Mode.VALUES else cheapest
    bundles = _padded(weight, lanes, axis=1).reshape(-1, lanes, *weight.shape[2:])
    narrow = peak_sum(connection) <= _INT16_MAX
    dtype = np.int16 if narrow and not synapses.shift else np.int32
    wiring = Wiring(
        _packed(bundles.transpose(0, 4, 3, 2, 1), mode, dtype),
        len(bundles) // len(weight),
        bundles[0, 0].size if narrow else _INT16_MAX // 128,
        *_plain((1, 1) if connection.dense else synapses.stride),
        *_plain(synapses.padding),
        synapses.shift,
    )
    return Summing(connection, mode, wiring, lanes, dtype, seen, routes)


def plan_cells(layer: Layer, lanes: int, channels: int) -> tuple[Cells, Detail]:
    neurons, noise, out = layer.neurons, layer.noise, layer.shape[0]

    def own(values: np.ndarray | int, dtype: type, fill: int = 0) -> np.ndarray:
        whole = values if isinstance(values, np.ndarray) else np.full((out, 1, 1), values)
        return _bundled(whole, lanes, channels, dtype, fill)

    no_ranks = np.ones((0, 0, 0, 0), np.int16)
    cells = Cells(
        own(neurons.bias, np.int16),
        noise_table(layer.shape, lanes, channels),
        own(neurons.own_threshold, np.int32, DEAD),
        own(FULL_LEAK - neurons.leak, np.int16),
        own(FULL_LEAK - neurons.current_leak, np.int16),
        own(0 if neurons.current_bias is None else neurons.current_bias, np.int16),
        neurons.lingers or neurons.wraps,
        RESETS.index(neurons.reset),
        int(noise.phase),
        int(noise.membrane),
        int(noise.gaussian),
        int(noise.threshold),
        no_ranks if neurons.ranks is None else own(neurons.ranks, np.int16, 1),
        neurons.spikes_a_step,
    )
    rare = cells.lingers, neurons.current_bias is not None, noise.gaussian, noise.shared
    if any(rare) or noise.threshold or neurons.reset not in ("zero", "subtract_delayed"):
        return cells, Detail.FULL
    leaky = np.any(neurons.leak) or noise.membrane or neurons.reset != "zero"
    return cells, Detail.LEAKY if leaky else Detail.PLAIN


@lru_cache(maxsize=16)
def noise_table(shape: Shape, lanes: int, channels: int) -> np.ndarray:
    return _bundled(neuron_table(shape), lanes, channels, np.uint32)


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """A contiguous array that starts on a cache line, and may be read a little past its end."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 192, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned(array: np.ndarray, dtype: type) -> np.ndarray:
    copy = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy


def _plain(pair: Pair) -> Pair:
    """NumPy's integers would each compile a kernel of their own."""
    return int(pair[0]), int(pair[1])


def _in_sets(weight: np.ndarray, seen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Weights [set, out, in, y, x]. Narrow groups are joined until they fill whole vectors."""
    if seen is None:
        return weight[None], None
    width = len(weight) // len(seen)
    joined = min(LANES // gcd(width, LANES), len(seen))
    groups = _padded(weight.reshape(len(seen), width, *weight.shape[1:]), joined, axis=0)
    groups = groups.reshape(-1, joined, width, 1, *weight.shape[1:])
    sets = groups * np.eye(joined, dtype=np.int8)[:, None, :, None, None, None]
    seen = _padded(seen, joined, axis=0).reshape(len(sets), -1)
    return sets.reshape(len(sets), joined * width, -1, *weight.shape[2:]), seen


def _routes(seen: np.ndarray, channels: int, copies: int) -> np.ndarray:
    sets, inputs = seen.shape
    hits = np.zeros((copies, -(-channels // 8) * 8, sets, copies, -(-inputs // 8) * 8), bool)
    for copy in range(copies):
        hits[copy, seen, np.arange(sets)[:, None], copy, np.arange(inputs)] = True
    routes = np.packbits(hits.reshape(copies * hits.shape[1], -1), axis=1, bitorder="little")
    return aligned(_padded(routes, 64, axis=1), np.uint8)


def _packed(weight: np.ndarray, mode: Mode, dtype: type) -> np.ndarray:
    """From [bundle, column, row, input, lane]."""
    if mode == Mode.EVENTS:
        return aligned(weight, dtype)
    if mode == Mode.SPIKES:
        # Two weights to a word: a bundle's first half, plus 128, low, and its second half high.
        # Summing words and their high bytes takes fewer instructions than widening each weight.
        words = aligned_empty((*weight.shape[:-1], weight.shape[-1] // 2), np.int16)
        low, high = np.split(weight, 2, axis=-1)
        words.view(np.int8)[..., ::2], words.view(np.int8)[..., 1::2] = low ^ np.int8(-128), high
        return words
    # [bundle, 1, row, pair, lane]: each word holds two neighbours of a kernel's row.
    bundles, _, rows, _, lanes = weight.shape
    runs = _padded(weight.swapaxes(1, 2).reshape(bundles, 1, rows, -1, lanes), 2, axis=3)
    pairs = aligned(runs.reshape(bundles, 1, rows, -1, 2, lanes).swapaxes(-1, -2), np.int16)
    return pairs.view(np.int32)[..., 0]


def _bundled(
    array: np.ndarray, lanes: int, channels: int, dtype: type, fill: int = 0
) -> np.ndarray:
    by_bundle = _padded(array, channels, 0, fill).reshape(-1, lanes, *array.shape[1:])
    return aligned(by_bundle.transpose(0, 2, 3, 1), dtype)


def _padded(array: np.ndarray, multiple: int, axis: int, fill: int = 0) -> np.ndarray:
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.append(array, np.full(shape, fill, array.dtype), axis) if shape[axis] else array
