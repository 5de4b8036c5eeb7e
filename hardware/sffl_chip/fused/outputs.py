"""A graph's outputs, gathered from the bits and potentials of each chunk of windows."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from math import gcd
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import int16, int32, int64

from sffl_chip.fused.arrays import INT16_MAX, aligned, aligned_empty, padded
from sffl_chip.fused.lanes import (
    HAS_AVX512,
    Vector,
    convert,
    count_bits,
    inlined,
    item,
    kernel,
    load,
    load_bits,
    multiply_pairs,
    rolled,
    store,
    sum_of_lanes,
    where,
    zeros,
)
from sffl_chip.fused.layer import Fired
from sffl_chip.graph import Graph, Output
from sffl_chip.graph.dynamics import pool
from sffl_chip.graph.layers import grid_cells
from sffl_chip.graph.outputs import reduced, time_axis, weighted
from sffl_chip.graph.parts import Pair

Array = np.ndarray

# Channels, if the layer has a multiple of that. Without AVX-512, LLVM loads 128 bits one by one.
_COUNTED_AT_ONCE = 128 if HAS_AVX512 else 64
_WEIGHED_AT_ONCE = 64  # words of two counts: several registers, whose sums need not wait
_COUNTS_A_PIECE = 1024  # of a weighted sum: its weights stay in the cache, and its sums in 32 bits
_WEIGHTS: WeakKeyDictionary[Output, dict[int, Array]] = WeakKeyDictionary()  # by padded channels


class Gatherer:
    """Collects the `outputs` of one call. `channels` are each layer's, with their padding."""

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[Output],
        channels: Mapping[int, int],
        windows: int,
        steps: range,
    ) -> None:
        self._readers = [
            _Reader(graph, output, channels[output.layer], windows, steps) for output in outputs
        ]

    def add(self, windows: slice, fired: dict[int, Fired]) -> None:
        """A chunk's. Several threads may add at once."""
        for reader in self._readers:
            reader.add(windows, fired[reader.output.layer])

    def results(self) -> list[Array]:
        return [reader.result() for reader in self._readers]


class _Boxes(NamedTuple):
    """Which spikes are counted together: those of one time bin and one cell of a grid."""

    step_edges: Array  # [bin + 1]
    positions: Array  # flat, and sorted by their cell
    cell_edges: Array  # [cell + 1]: where each cell's positions begin


class _Reader:
    """Counts of spikes come straight from the bits. All else is reduced from each step's values."""

    def __init__(
        self, graph: Graph, output: Output, padded_channels: int, windows: int, steps: range
    ) -> None:
        layer = graph.layers[output.layer]
        self.output = output
        self._first_step = steps.start
        self._channels = layer.shape[0]
        self._lanes = gcd(padded_channels, _COUNTED_AT_ONCE)
        self._sum_pooling = layer.pools("sum") if output.quantity == "sent" else None
        self._of_bits = output.quantity != "potential" and not self._sum_pooling
        self._parts: dict[int, Array] = {}  # of the result, by their first window
        self._counts = None  # [window, bin, cell y, cell x, channel]
        self._weights = None  # for spikes that are weighted as they are counted
        if not self._of_bits or (output.over != "sum" and output.weight is None):
            return
        _, height, width = layer.shape if output.quantity == "spikes" else layer.output_shape
        grid = output.cells or (height, width)
        positions, cell_edges, largest_cell = _positions_by_cell((height, width), grid)
        self._bins, step_edges = time_axis(output, steps.start, len(steps))
        self._boxes = _Boxes(step_edges, positions, cell_edges)
        dtype = np.int16 if len(steps) * largest_cell <= INT16_MAX else np.int32
        if output.weight is not None and dtype == np.int16:
            self._weights = _weight_words(output, padded_channels)
        else:
            self._counts = np.empty((windows, len(self._bins), *grid, padded_channels), dtype)

    def add(self, windows: slice, fired: Fired) -> None:
        output = self.output
        bits = fired.spikes if output.quantity == "spikes" else fired.transmitted
        if self._counts is not None:
            _counting_kernel(self._lanes)(bits, self._boxes, self._counts[windows])
        elif self._weights is not None:
            self._parts[windows.start] = self._weighted(bits, self._weights)
        elif self._of_bits and output.over == "total":
            totals = self._parts[windows.start] = np.empty(len(bits), np.int64)
            _count_all(bits.reshape(len(bits), -1).view(np.uint32), totals)
        else:
            values = fired.reached if output.quantity == "potential" else _unpacked(bits)
            by_step = values[..., : self._channels].transpose(0, 3, 4, 1, 2)
            sent = pool(self._sum_pooling, by_step)
            self._parts[windows.start] = reduced(output, sent, self._first_step)

    def result(self) -> Array:
        if self._counts is None:
            return np.concatenate([self._parts[start] for start in sorted(self._parts)])
        counts = self._counts[..., : self._channels].transpose(0, 1, 4, 2, 3)
        return weighted(self.output, counts, self._bins)

    def _weighted(self, bits: Array, weights: Array) -> Array:
        sums = np.zeros((len(bits), len(self._bins), weights.shape[2]), np.int64)
        counts = aligned_empty((_COUNTS_A_PIECE,), np.int16)
        weigh = _weighing_kernel(self._lanes)
        weigh(bits, self._boxes, self._bins, weights, counts, counts.view(np.int32), sums)
        return sums


def _unpacked(bits: Array) -> Array:
    return np.unpackbits(bits, bitorder="little").view(bool).reshape(*bits.shape[:4], -1)


@lru_cache(maxsize=64)
def _positions_by_cell(sides: Pair, grid: Pair) -> tuple[Array, Array, int]:
    """Two fields of `_Boxes`, and the number of positions in the largest cell."""
    rows, columns = map(grid_cells, sides, grid)
    cells = (rows[:, None] * grid[1] + columns).ravel()
    sizes = np.bincount(cells)
    return cells.argsort(kind="stable"), np.append(0, sizes.cumsum()), int(sizes.max())


def _weight_words(output: Output, padded_channels: int) -> Array:
    """[bin, piece, row, word]: two int16 weights to a word, in the order of the counts."""
    assert output.weight is not None
    by_width = _WEIGHTS.setdefault(output, {})
    if padded_channels not in by_width:
        weight = padded(np.moveaxis(output.weight, 1, -1), padded_channels, axis=-1)
        by_bin = weight.reshape(len(output.starts), -1, weight[0].size)
        by_bin = padded(by_bin, 2 * _WEIGHED_AT_ONCE, axis=-1)
        piece = min(_COUNTS_A_PIECE, by_bin.shape[-1])
        by_piece = padded(by_bin, piece, axis=-1).reshape(*by_bin.shape[:2], -1, piece)
        by_width[padded_channels] = aligned(by_piece.swapaxes(1, 2), np.int16).view(np.int32)
    return by_width[padded_channels]


@inlined
def _count(
    bits: Array, boxes: _Boxes, window: int, time: int, cell: int, byte: int, zero: Vector
) -> Vector:
    """The spikes in one box, for as many channels from that `byte` on as `zero` has lanes."""
    _, height, width, steps, bytes_a_step = bits.shape
    total = zero
    for step in range(item(boxes.step_edges, time), item(boxes.step_edges, time + 1)):
        origin = (window * height * width * steps + step) * bytes_a_step + byte
        for member in range(item(boxes.cell_edges, cell), item(boxes.cell_edges, cell + 1)):
            rolled()
            at = origin + item(boxes.positions, member) * steps * bytes_a_step
            total = where(load_bits(bits, at, zero), total + 1, total)
    return total


@cache
def _counting_kernel(lanes: int) -> Callable[..., None]:
    @kernel
    def count(bits: Array, boxes: _Boxes, counts: Array) -> None:
        """Fills [window, bin, cell y, cell x, channel] from bits [window, y, x, step, byte]."""
        windows, times, rows, columns, channels = counts.shape
        zero = convert(zeros(int16, lanes), counts)
        target = 0
        for window, time, cell in np.ndindex(windows, times, rows * columns):
            for channel in range(0, channels, lanes):
                store(counts, target, _count(bits, boxes, window, time, cell, channel >> 3, zero))
                target += lanes

    return count


@cache
def _weighing_kernel(lanes: int) -> Callable[..., None]:
    @kernel
    def weigh(
        bits: Array,
        boxes: _Boxes,
        bins: Array,
        weights: Array,
        counts: Array,
        words: Array,
        sums: Array,
    ) -> None:
        """Adds to sums [window, time, row]. `counts` and `words` are the same room for a piece."""
        _, pieces, rows, words_a_piece = weights.shape
        channels = 8 * bits.shape[4]
        features = (len(boxes.cell_edges) - 1) * channels
        for time, piece, window in np.ndindex(len(bins), pieces, len(bits)):
            first = 2 * piece * words_a_piece
            length = min(features - first, 2 * words_a_piece)
            cell, channel = divmod(first, channels)
            for feature in range(0, length, lanes):
                zero = zeros(int16, lanes)
                store(counts, feature, _count(bits, boxes, window, time, cell, channel >> 3, zero))
                channel += lanes
                if channel == channels:
                    cell += 1
                    channel = 0
            for row in range(rows):
                start = ((item(bins, time) * pieces + piece) * rows + row) * words_a_piece
                sums[window, time, row] += _dot(weights, start, words, length >> 1)

    return weigh


@inlined
def _dot(weights: Array, start: int, words: Array, length: int) -> int:
    """Of words that each hold two int16. The last vector may reach weights that are padding."""
    total = zeros(int32, _WEIGHED_AT_ONCE)
    for word in range(0, length, _WEIGHED_AT_ONCE):
        counts = load(words, word, _WEIGHED_AT_ONCE)
        total += multiply_pairs(load(weights, start + word, _WEIGHED_AT_ONCE), counts)
    return sum_of_lanes(convert(total, int64))


@kernel
def _count_all(words: Array, totals: Array) -> None:
    """The set bits in each row of uint32 [window, word]."""
    for window in range(len(words)):
        total = 0
        for index in range(window * words.shape[1], (window + 1) * words.shape[1]):
            total += count_bits(item(words, index))
        totals[window] = total
