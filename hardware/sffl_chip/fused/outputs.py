"""A graph's outputs, gathered from the bits and potentials of each chunk of windows."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import int16, int32, int64

from sffl_chip.fused.lanes import (
    convert,
    count_bits,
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
from sffl_chip.fused.plan import LANES, aligned
from sffl_chip.graph import Graph, Output
from sffl_chip.graph.dynamics import pool
from sffl_chip.graph.layers import grid_cells
from sffl_chip.graph.outputs import reduced, time_axis, weighted
from sffl_chip.graph.parts import Pair

Array = np.ndarray

_INT16_MAX = 2**15 - 1
_WORDS_A_PIECE = 1024  # of a weighted sum: they stay in the cache, and their sum within 32 bits
_WEIGHTS: WeakKeyDictionary[Output, dict[int, Array]] = WeakKeyDictionary()


class _Counting(NamedTuple):
    """Which spikes are counted together. Outputs that agree in this share their counts."""

    layer: int
    quantity: str
    step_edges: tuple[int, ...]  # of the time bins
    sides: Pair
    grid: Pair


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
        counted: dict[_Counting, Array] = {}
        # Counts that are kept come first, so that weighted sums can use them.
        for reader in sorted(self._readers, key=lambda reader: reader.output.weight is not None):
            reader.add(windows, fired[reader.output.layer], counted)

    def results(self) -> list[Array]:
        return [reader.result() for reader in self._readers]


class _Reader:
    """Counts of spikes come straight from the bits. All else is reduced from each step's values."""

    def __init__(
        self, graph: Graph, output: Output, padded_channels: int, windows: int, steps: range
    ) -> None:
        layer = graph.layers[output.layer]
        self.output = output
        self._first_step = steps.start
        self._channels = layer.shape[0]
        self._sum_pooling = layer.pools("sum") if output.quantity == "sent" else None
        self._of_bits = output.quantity != "potential" and not self._sum_pooling
        self._parts: dict[int, Array] = {}  # by their first window
        self._counting = None
        self._counts = None
        if self._of_bits and (output.over == "sum" or output.weight is not None):
            _, height, width = layer.shape if output.quantity == "spikes" else layer.output_shape
            rows, columns = grid = output.cells or (height, width)
            self._bins, edges = time_axis(output, steps.start, len(steps))
            key = output.layer, output.quantity, tuple(edges.tolist()), (height, width), grid
            self._counting = _Counting(*key)
            largest_count = len(steps) * -(-height // rows) * -(-width // columns)
            self._dtype = np.int16 if largest_count <= _INT16_MAX else np.int32
            self._shape = len(self._bins), rows, columns, padded_channels
            if output.weight is None:
                self._counts = np.empty((windows, *self._shape), self._dtype)

    def add(self, windows: slice, fired: Fired, counted: dict[_Counting, Array]) -> None:
        output = self.output
        bits = fired.spikes if output.quantity == "spikes" else fired.transmitted
        if self._counting and self._counts is not None:
            counted[self._counting] = self._count(self._counting, bits, self._counts[windows])
        elif self._counting:
            if self._counting not in counted:
                room = np.empty((len(bits), *self._shape), self._dtype)
                counted[self._counting] = self._count(self._counting, bits, room)
            self._parts[windows.start] = self._weighted(counted[self._counting])
        elif self._of_bits and output.over == "total":
            totals = self._parts[windows.start] = np.empty(len(bits), np.int64)
            _count_all(bits.reshape(len(bits), -1).view(np.uint32), totals)
        else:
            values = fired.reached if output.quantity == "potential" else _unpacked(bits)
            by_step = values[..., : self._channels].transpose(0, 3, 4, 1, 2)
            sent = pool(self._sum_pooling, by_step)
            self._parts[windows.start] = reduced(output, sent, self._first_step)

    def result(self) -> Array:
        if self._counts is not None:
            return self._channels_first(self._counts)
        return np.concatenate([self._parts[start] for start in sorted(self._parts)])

    def _count(self, counting: _Counting, bits: Array, counts: Array) -> Array:
        step_edges = np.array(counting.step_edges)
        _count_cells(bits, step_edges, *_positions_by_cell(counting.sides, counting.grid), counts)
        return counts

    def _weighted(self, counts: Array) -> Array:
        if counts.dtype != np.int16:
            return weighted(self.output, self._channels_first(counts), self._bins)
        weights = _weight_words(self.output, counts.shape[-1])
        sums = np.zeros((*counts.shape[:2], weights.shape[1]), np.int64)
        _weigh(counts.reshape(*counts.shape[:2], -1).view(np.int32), weights, self._bins, sums)
        return sums

    def _channels_first(self, counts: Array) -> Array:
        return np.moveaxis(counts[..., : self._channels], -1, 2)


def _unpacked(bits: Array) -> Array:
    return np.unpackbits(bits, bitorder="little").view(bool).reshape(*bits.shape[:4], -1)


@lru_cache(maxsize=64)
def _positions_by_cell(sides: Pair, grid: Pair) -> tuple[Array, Array]:
    """The flat positions, sorted by their cell of the grid, and where each cell's begin."""
    rows, columns = map(grid_cells, sides, grid)
    cells = (rows[:, None] * grid[1] + columns).ravel()
    return cells.argsort(kind="stable"), np.append(0, np.bincount(cells).cumsum())


def _weight_words(output: Output, padded_channels: int) -> Array:
    """[bin, row, word]: two int16 weights to a word, in the order of the counts."""
    assert output.weight is not None
    by_width = _WEIGHTS.setdefault(output, {})
    if padded_channels not in by_width:
        weight = np.moveaxis(output.weight, 1, -1)
        weight = np.pad(weight, [(0, 0)] * 3 + [(0, padded_channels - weight.shape[-1])])
        by_bin = weight.reshape(len(output.starts), -1, weight[0].size)
        by_width[padded_channels] = aligned(by_bin, np.int16).view(np.int32)
    return by_width[padded_channels]


@kernel
def _count_cells(
    bits: Array, step_edges: Array, positions: Array, cell_starts: Array, counts: Array
) -> None:
    """Fills [window, bin, cell y, cell x, channel] from bits [window, y, x, step, byte]."""
    windows, height, width, steps, size = bits.shape
    target = 0
    for window, time_bin, cell in np.ndindex(windows, len(step_edges) - 1, len(cell_starts) - 1):
        members = range(item(cell_starts, cell), item(cell_starts, cell + 1))
        first_step = item(step_edges, time_bin)
        stop_step = item(step_edges, time_bin + 1)
        for byte in range(0, size, LANES // 8):
            total = convert(zeros(int16, LANES), counts)
            for step in range(first_step, stop_step):
                origin = (window * height * width * steps + step) * size + byte
                for member in members:
                    rolled()
                    spikes = load_bits(bits, origin + item(positions, member) * steps * size, LANES)
                    total = where(spikes, total + 1, total)
            store(counts, target, total)
            target += LANES


@kernel
def _count_all(words: Array, totals: Array) -> None:
    """The set bits in each row of uint32 [window, word]."""
    for window in range(len(words)):
        total = 0
        for index in range(window * words.shape[1], (window + 1) * words.shape[1]):
            total += count_bits(item(words, index))
        totals[window] = total


@kernel
def _weigh(counts: Array, weights: Array, bins: Array, sums: Array) -> None:
    """Adds to sums [window, time, row], from counts [window, time, word] in pairs of int16."""
    windows, times, words = counts.shape
    rows = weights.shape[1]
    for time in range(times):
        for first in range(0, words, _WORDS_A_PIECE):
            for window, row in np.ndindex(windows, rows):
                count_at = (window * times + time) * words
                weight_at = (item(bins, time) * rows + row) * words
                total = zeros(int32, 16)
                for word in range(first, min(first + _WORDS_A_PIECE, words), 16):
                    pairs = load(counts, count_at + word, 16)
                    total += multiply_pairs(load(weights, weight_at + word, 16), pairs)
                sums[window, time, row] += sum_of_lanes(convert(total, int64))
