"""A connection laid out for the kernels: channels last, in bundles that fill the registers.

A *bundle* is a run of output channels that are summed together. A *set* is a run of bundles that
see the same input channels: all of them, unless the synapses are in groups.
"""

from enum import IntEnum
from math import gcd
from typing import NamedTuple

import numpy as np

from sffl_chip.fused.arrays import INT16_MAX, LANES, aligned, aligned_empty, padded, rounded_up
from sffl_chip.fused.lanes import HAS_AVX512
from sffl_chip.graph import INPUT, Connection, Events, Graded
from sffl_chip.graph.ranges import WEIGHT_LIMIT, peak_sum

# The sums of 256 channels fit in the registers of AVX-512 alone.
_BUNDLE_SIZES = (256, 128, 64, 32) if HAS_AVX512 else (128, 64, 32)
_BUNDLE_OVERHEAD = 16  # what one more bundle costs, in lanes


class Mode(IntEnum):
    """How a connection sums its input."""

    SPIKES = 0  # bits: each adds one row of weights to sums in registers
    VALUES = 1  # the host's graded values, times a kernel, two at a time
    EVENTS = 2  # the host's sparse values: each that is not 0 adds to the sums around it


class Bundles(NamedTuple):
    """The `Layout` in which a vector holds neighbouring channels at one position."""

    lanes: int  # of a bundle
    used: int  # channels, without the padding of the last bundle

    @property
    def channels(self) -> int:
        """With padding."""
        return rounded_up(self.used, self.lanes)

    def by_neuron(self, values: np.ndarray, dtype: type, fill: int = 0) -> np.ndarray:
        by_bundle = padded(values, self.lanes, 0, fill).reshape(-1, self.lanes, *values.shape[1:])
        return aligned(by_bundle.transpose(0, 2, 3, 1), dtype)

    def for_all(self, value: int, dtype: type, fill: int = 0) -> np.ndarray:
        return self.by_neuron(np.full((self.used, 1, 1), value), dtype, fill)


class Wiring(NamedTuple):
    """A connection's synapses, as a kernel takes them."""

    weight: np.ndarray  # [bundle, column, row, input, lane], packed as its `Mode` reads it
    bundles_a_set: int
    safe_spikes: int  # how many weights can be summed in 16 bits
    stride_y: int
    stride_x: int
    top: int  # the padding
    left: int
    shift: int


class ConnectionPlan(NamedTuple):
    """How to sum one connection."""

    connection: Connection
    mode: Mode
    wiring: Wiring
    lanes: int  # of a bundle
    dtype: type  # that holds its sums
    set_channels: np.ndarray | None  # the input channels of each set, [set, input], if they differ
    routes: np.ndarray | None  # uint8 [bit of the source, byte]: where its spike goes in the sets

    @property
    def channels(self) -> int:
        """With padding."""
        return len(self.wiring.weight) * self.lanes

    @property
    def joins_windows(self) -> bool:
        """Whether it takes all windows as the frames of one, since each has only one position."""
        return self.mode == Mode.VALUES and self.connection.dense

    @property
    def fuses(self) -> bool:
        """Whether neurons can take its sums row by row."""
        return not (self.joins_windows or self.connection.synapses.pooling)


def plan_connection(
    connection: Connection, *, recurrent: bool = False, always_shifts: bool = False
) -> ConnectionPlan:
    """A `recurrent` one is summed without its groups.

    Sums that need a shift are held in 32 bits, unless whatever reads them `always_shifts`.
    """
    synapses = connection.synapses
    signal = connection.signal
    mode = _mode(connection)
    weight, set_channels = _in_sets(*_kernels(connection, mode, recurrent))
    routes = None
    if mode == Mode.SPIKES:  # a sum of spikes arrives as that many copies of the channels
        weight = np.tile(padded(weight, 8, axis=2), (1, 1, signal.limit, 1, 1))
        if set_channels is not None:
            routes = _routes(set_channels, signal.shape[0], signal.limit)
    sets, set_width = weight.shape[:2]
    lanes = LANES if mode == Mode.VALUES else _cheapest_bundle(sets, set_width)
    bundles = padded(weight, lanes, axis=1).reshape(-1, lanes, *weight.shape[2:])
    fits_16_bits = peak_sum(connection) <= INT16_MAX
    dtype = np.int16 if fits_16_bits and (always_shifts or not synapses.shift) else np.int32
    # NumPy's integers would each compile a kernel of their own.
    stride_y, stride_x = (1, 1) if connection.dense else map(int, synapses.stride)
    top, left = map(int, synapses.padding)
    wiring = Wiring(
        weight=_packed(bundles.transpose(0, 4, 3, 2, 1), mode, dtype),
        bundles_a_set=len(bundles) // sets,
        safe_spikes=bundles[0, 0].size if fits_16_bits else INT16_MAX // (WEIGHT_LIMIT + 1),
        stride_y=stride_y,
        stride_x=stride_x,
        top=top,
        left=left,
        shift=int(synapses.shift),
    )
    return ConnectionPlan(connection, mode, wiring, lanes, dtype, set_channels, routes)


def flat_input_shape(mode: Mode) -> tuple[int, int, int]:
    """How a dense connection sees the host's input: as one position, or for events as one row."""
    return (1, 1, -1) if mode == Mode.EVENTS else (-1, 1, 1)


def _mode(connection: Connection) -> Mode:
    signal = connection.signal
    binary = signal.limit == 1 and not signal.signed
    if connection.source != INPUT or (connection.dense and binary):
        return Mode.SPIKES
    graded = isinstance(signal, Graded) and not isinstance(signal, Events)
    return Mode.VALUES if graded else Mode.EVENTS


def _kernels(
    connection: Connection, mode: Mode, recurrent: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """The weights [out, in, y, x], and the input channels of any groups that they keep."""
    synapses = connection.synapses
    flat = connection.source == INPUT and connection.dense
    if not recurrent and not flat:
        return synapses.weight, synapses.channels
    weight = synapses.ungrouped(connection.signal.shape[0])
    return weight.reshape(len(weight), *flat_input_shape(mode)) if flat else weight, None


def _cheapest_bundle(sets: int, set_width: int) -> int:
    """A narrow bundle costs more for each lane, so a wide one may waste a little."""

    def cost(lanes: int) -> int:
        bundles = rounded_up(set_width, lanes) // lanes
        return bundles * (lanes + _BUNDLE_OVERHEAD)

    # Padding can lie only after the last channel, and so not between sets.
    sizes = [lanes for lanes in _BUNDLE_SIZES if sets == 1 or set_width % lanes == 0]
    return min(sizes, key=cost)


def _in_sets(weight: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Weights [set, out, in, y, x], and each set's input channels.

    Narrow groups are joined, with zeros between them, until they fill whole vectors.
    """
    if groups is None:
        return weight[None], None
    width = len(weight) // len(groups)
    joined = min(LANES // gcd(width, LANES), len(groups))
    by_group = padded(weight.reshape(len(groups), width, *weight.shape[1:]), joined, axis=0)
    by_group = by_group.reshape(-1, joined, width, 1, *weight.shape[1:])
    block_diagonal = by_group * np.eye(joined, dtype=np.int8)[:, None, :, None, None, None]
    sets = len(block_diagonal)
    set_channels = padded(groups, joined, axis=0).reshape(sets, -1)
    return block_diagonal.reshape(sets, joined * width, -1, *weight.shape[2:]), set_channels


def _routes(set_channels: np.ndarray, channels: int, copies: int) -> np.ndarray:
    """For each bit of the source, the bits that it sets among all sets' inputs."""
    sets, inputs = set_channels.shape
    hits = np.zeros((copies, rounded_up(channels, 8), sets, copies, rounded_up(inputs, 8)), bool)
    for copy in range(copies):
        hits[copy, set_channels, np.arange(sets)[:, None], copy, np.arange(inputs)] = True
    routes = np.packbits(hits.reshape(copies * hits.shape[1], -1), axis=1, bitorder="little")
    return aligned(padded(routes, 64, axis=1), np.uint8)


def _packed(weight: np.ndarray, mode: Mode, dtype: type) -> np.ndarray:
    """From [bundle, column, row, input, lane]."""
    if mode == Mode.EVENTS:
        return aligned(weight, dtype)
    if mode == Mode.SPIKES:
        # Two weights to a word: a bundle's first half, plus 128, low, and its second half high.
        # Summing words and their high bytes takes fewer instructions than widening each weight.
        words = aligned_empty((*weight.shape[:-1], weight.shape[-1] // 2), np.int16)
        low, high = np.split(weight, 2, axis=-1)
        words.view(np.int8)[..., ::2] = low ^ np.int8(-128)
        words.view(np.int8)[..., 1::2] = high
        return words
    # [bundle, 1, row, pair, lane]: each word holds two neighbours of a kernel's row.
    bundles, _, rows, _, lanes = weight.shape
    runs = padded(weight.swapaxes(1, 2).reshape(bundles, 1, rows, -1, lanes), 2, axis=3)
    pairs = aligned(runs.reshape(bundles, 1, rows, -1, 2, lanes).swapaxes(-1, -2), np.int16)
    return pairs.view(np.int32)[..., 0]
