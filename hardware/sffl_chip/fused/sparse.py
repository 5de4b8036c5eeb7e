"""Sparse convolutions: each neuron adds up its few synapses, at many positions at once.

The other kernels keep channels side by side in a vector, where a zero weight saves nothing. Here
a vector holds a *tile* of positions. A *plane* is what one tap of the kernel sees of one input
channel at those positions, so a synapse is one multiplication and one addition of a plane.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import int16

from sffl_chip.fused.lanes import inlined, item, kernel, load, store, store_transposed, zeros
from sffl_chip.fused.neurons import Chunk, fire
from sffl_chip.fused.plan import LANES, Cells, aligned, aligned_empty
from sffl_chip.graph import INPUT, Connection, Events
from sffl_chip.graph.ranges import PORT_LIMIT, peak_sum

Array = np.ndarray

_TILE = 64  # positions
_WORD = 16  # channels of spikes in an int16
_TRANSPOSED = 8  # neurons whose tiles are turned to channels-last together
# The largest share of a kernel's weights at which this beats the dense kernels. Those skip
# silent inputs, but multiply every graded one.
_DENSEST_ON_SPIKES = 0.35
_DENSEST_ON_VALUES = 0.5


class SparseWiring(NamedTuple):
    """Arrays are [neuron, synapse]. Neurons with fewer synapses are filled up with zeros."""

    planes: Array  # int32: where the synapse's plane begins in a tile's planes
    weights: Array  # int16
    on_spikes: bool


def is_sparse(connection: Connection) -> bool:
    """Whether this kernel can sum the connection, and faster than the others."""
    synapses, signal = connection.synapses, connection.signal
    if connection.dense or synapses.shift or synapses.pooling or isinstance(signal, Events):
        return False
    if connection.source != INPUT and signal.limit > 1:
        return False
    kernels = synapses.weight.reshape(len(synapses.weight), -1)
    density = np.count_nonzero(kernels, axis=1).max() / kernels.shape[1]
    densest = _DENSEST_ON_VALUES if connection.source == INPUT else _DENSEST_ON_SPIKES
    return density <= densest and peak_sum(connection) <= PORT_LIMIT


class SparseSumming:
    """One sparse connection, fused with the neurons that it drives."""

    lanes = LANES

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.channels = -(-len(connection.synapses.weight) // LANES) * LANES
        on_spikes = connection.source != INPUT
        inputs = connection.signal.shape[0]
        self._words = -(-inputs // _WORD) if on_spikes else inputs
        self._planes_a_tap = self._words * _WORD if on_spikes else inputs
        self.wiring = SparseWiring(*self._synapse_lists(), on_spikes)

    def fire(self, source: Array, cells: Cells, chunk: Chunk, detail: int) -> None:
        """From bits [window, y, x, step, byte], or the host's [window, frame, channel, y, x]."""
        if self.wiring.on_spikes:
            source = source.view(np.int16)[..., : self._words].transpose(0, 3, 4, 1, 2)
        source = self._in_runs(source)
        offsets = self._tap_offsets(source)
        frames = source.shape[1]
        width = self.connection.sum_shape[2]
        rows = max(_TILE // (frames * width), 1)
        tiles = -(-rows * frames * width // _TILE)
        taps = len(offsets) // self._words
        scratch = _Scratch(
            words=aligned_empty((len(offsets) + 1, _TILE), np.int16),
            planes=aligned_empty((tiles, taps * self._planes_a_tap + 1, _TILE), np.int16),
            totals=aligned_empty((_TRANSPOSED, _TILE), np.int16),
            sums=aligned_empty((1, rows + _TILE, frames, width, LANES), np.int16),
            runs=np.empty((_TILE, 2), np.int64),
        )
        stride = int(self.connection.synapses.stride[0])
        _sparse_kernel(detail)(self.wiring, source, offsets, stride, rows, scratch, cells, chunk)

    def _synapse_lists(self) -> tuple[Array, Array]:
        synapses = self.connection.synapses
        neuron, channel, row, column = np.nonzero(synapses.weight)
        weights = synapses.weight[neuron, channel, row, column]
        if synapses.channels is not None:
            group = neuron * len(synapses.channels) // len(synapses.weight)
            channel = synapses.channels[group, channel]
        plane = (row * synapses.size[1] + column) * self._planes_a_tap + channel
        place = np.arange(len(neuron)) - np.searchsorted(neuron, neuron)
        lists = np.zeros((2, self.channels, place.max(initial=0) + 1), np.int32)
        lists[:, neuron, place] = plane * _TILE, weights
        return aligned(lists[0], np.int32), aligned(lists[1], np.int16)

    def _in_runs(self, source: Array) -> Array:
        """Padded int16 [window, frame, word, y, x % stride, x // stride].

        So what a tap sees along a row of outputs is one run of memory, at any stride.
        """
        top, left = self.connection.synapses.padding
        stride = self.connection.synapses.stride[1]
        *leading, height, width = source.shape
        columns = -(-(width + 2 * left) // stride)
        padded = np.zeros((*leading, height + 2 * top, columns * stride), np.int16)
        padded[..., top : top + height, left : left + width] = source
        by_phase = padded.reshape(*padded.shape[:-1], columns, stride).swapaxes(-1, -2)
        return aligned(by_phase, np.int16)

    def _tap_offsets(self, source: Array) -> Array:
        """From a run's start in the source to each [row, column, word] of the kernel."""
        stride = source.shape[-2]
        row, column, word = np.indices((*self.connection.synapses.size, self._words))
        places = word, row, column % stride, column // stride
        return np.ravel_multi_index(places, source.shape[2:]).ravel()


class _Scratch(NamedTuple):
    words: Array  # [tap and word, position]: spikes before they are spread over planes
    planes: Array  # [tile, plane, position]
    totals: Array  # [neuron, position]
    sums: Array  # [1, row, frame, x, lane]: one bundle's, as the neurons read them
    runs: Array  # [run, 2]: its place in the tile, and in the source


@cache
def _sparse_kernel(detail: int) -> Callable[..., None]:
    @kernel
    def connect(
        wiring: SparseWiring,
        source: Array,
        offsets: Array,
        stride: int,
        rows: int,
        scratch: _Scratch,
        cells: Cells,
        chunk: Chunk,
    ) -> None:
        """Takes so many `rows` at a time: one row of every window, and then the next."""
        windows, frames = source.shape[:2]
        bundles, height, width, _ = cells.bias.shape
        steps = chunk.keys.shape[2]
        for first in range(0, windows * height, rows):
            stop = min(first + rows, windows * height)
            positions = (stop - first) * frames * width
            tiles = -(-positions // _TILE)
            for tile in range(tiles):
                start = first * frames * width + tile * _TILE
                length = min(positions - tile * _TILE, _TILE)
                runs = _list_runs(source, stride, width, start, length, scratch.runs)
                _fill_planes(wiring, source, offsets, runs, tile, scratch)
            for bundle in range(bundles):
                for tile in range(tiles):
                    _sum_tile(wiring, bundle, tile, scratch)
                for row in range(first, stop):
                    place = row % windows, row // windows, bundle, 0, steps
                    origin = (row - first) * frames * width * LANES
                    fire(cells, chunk, place, scratch.sums, origin, 0, detail)

    return connect


@inlined
def _list_runs(source: Array, stride: int, width: int, start: int, length: int, runs: Array) -> int:
    """Cuts a tile's positions, counted over [y, window, frame, x], into runs along x."""
    windows, frames, words, height, phases, columns = source.shape
    count = 0
    place = 0
    while place < length:
        line, x = divmod(start + place, width)
        y, picture = divmod(line, windows * frames)
        runs[count, 0] = place
        runs[count, 1] = (picture * words * height + y * stride) * phases * columns + x
        count += 1
        place += width - x
    return count


@inlined
def _fill_planes(
    wiring: SparseWiring, source: Array, offsets: Array, runs: int, tile: int, scratch: _Scratch
) -> None:
    """A run is copied as a whole tile, and the next one overwrites what is too much."""
    origin = tile * scratch.planes.shape[1] * _TILE
    for index in range(len(offsets)):
        for run in range(runs):
            values = load(source, item(scratch.runs, 2 * run + 1) + item(offsets, index), _TILE)
            place = index * _TILE + item(scratch.runs, 2 * run)
            if wiring.on_spikes:
                store(scratch.words, place, values)
            else:
                store(scratch.planes, origin + place, values)
    if wiring.on_spikes:
        for index in range(len(offsets)):
            word = load(scratch.words, index * _TILE, _TILE)
            for bit in range(_WORD):
                store(scratch.planes, origin + (index * _WORD + bit) * _TILE, word >> bit & 1)


@inlined
def _sum_tile(wiring: SparseWiring, bundle: int, tile: int, scratch: _Scratch) -> None:
    origin = tile * scratch.planes.shape[1] * _TILE
    synapses = wiring.weights.shape[1]
    for lane in range(0, LANES, _TRANSPOSED):
        for member in range(_TRANSPOSED):
            first = (bundle * LANES + lane + member) * synapses
            total = zeros(int16, _TILE)
            for synapse in range(first, first + synapses):
                plane = load(scratch.planes, origin + item(wiring.planes, synapse), _TILE)
                total += plane * item(wiring.weights, synapse)
            store(scratch.totals, member * _TILE, total)
        for position in range(0, _TILE, 16):
            target = (tile * _TILE + position) * LANES + lane
            store_transposed(scratch.sums, target, LANES, scratch.totals, position, _TILE)
