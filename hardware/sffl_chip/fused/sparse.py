"""Sparse convolutions: each neuron adds up its few synapses, at many positions at once.

The other kernels keep channels side by side in a vector, where a zero weight saves nothing. Here
a vector holds a *tile* of positions. A *plane* is what one tap of the kernel sees of one input
channel at those positions, so a synapse is one multiplication and one addition of a plane. The
neurons fire in that same order, and only their spikes, as bits, are turned to channels-last.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numba import int16, uint16, uint32

from sffl_chip.fused.arrays import INT16_MAX, LANES, aligned, aligned_empty, padded, rounded_up
from sffl_chip.fused.lanes import (
    Vector,
    convert,
    inlined,
    item,
    kernel,
    load,
    load_bits,
    store,
    where,
    zeros,
)
from sffl_chip.fused.neuron_arrays import NeuronArrays
from sffl_chip.fused.neurons import Chunk, Row, fire
from sffl_chip.graph import INPUT, Connection, Events
from sffl_chip.graph.parts import Shape
from sffl_chip.graph.ranges import peak_sum

Array = np.ndarray

_TILE = 64  # positions
_WORD = 16  # channels of spikes in an int16
# The largest share of a kernel's weights at which this beats the dense kernels. Those skip
# silent inputs, but multiply every graded one.
_DENSEST_ON_SPIKES = 0.35
_DENSEST_ON_VALUES = 0.5
_EMPTIEST_TILES = 0.5  # the share of their lanes that a small map must fill


def is_sparse(connection: Connection) -> bool:
    """Whether this kernel can sum the connection, and faster than the others."""
    synapses = connection.synapses
    if connection.dense or synapses.shift or synapses.pooling:
        return False
    from_host = connection.source == INPUT
    if isinstance(connection.signal, Events) or (not from_host and connection.signal.limit > 1):
        return False
    positions = prod(connection.sum_shape[1:])
    filled = positions / rounded_up(positions, _TILE)
    kernels = synapses.weight.reshape(len(synapses.weight), -1)
    density = np.count_nonzero(kernels, axis=1).max() / kernels.shape[1]
    densest = _DENSEST_ON_VALUES if from_host else _DENSEST_ON_SPIKES
    worthwhile = filled >= _EMPTIEST_TILES and density <= densest * filled
    return worthwhile and peak_sum(connection) <= INT16_MAX


class Tiles(NamedTuple):
    """The `Layout` in which a vector holds neighbouring positions of one channel.

    The neurons' code takes arrays [bundle of channels, y, x, lane of a vector]. Here those axes
    hold [1, tile and block of LANES channels, channel in the block, position in the tile].
    """

    shape: Shape  # of the layer

    @property
    def channels(self) -> int:
        """With padding."""
        return rounded_up(self.shape[0], LANES)

    def by_neuron(self, values: Array, dtype: type, fill: int = 0) -> Array:
        flat = padded(padded(values.reshape(len(values), -1), _TILE, 1, fill), LANES, 0, fill)
        by_tile = flat.reshape(len(flat), -1, _TILE).swapaxes(0, 1)
        return aligned(by_tile, dtype).reshape(1, -1, LANES, _TILE)

    def for_all(self, value: int, dtype: type, fill: int = 0) -> Array:
        return np.full((1, 1, 1, _TILE), value, dtype)

    def channels_last(self, tiled: Array) -> Array:
        """[window, y, x, step, channel] from [window, "y", "x", step, lane]."""
        windows, _, _, steps, _ = tiled.shape
        _, height, width = self.shape
        by_position = tiled.reshape(windows, -1, self.channels, steps, _TILE).swapaxes(2, 4)
        flat = by_position.reshape(windows, -1, steps, self.channels)
        return flat[:, : height * width].reshape(windows, height, width, steps, self.channels)


class _Wiring(NamedTuple):
    planes: Array  # int32 [channel, synapse]: where the synapse's plane begins among a tile's
    weights: Array  # int16 [channel, synapse], filled up with zeros
    taps: Array  # [kernel row · column · word]: from a run's start in a frame to what that tap sees
    runs: Array  # [run, 2]: a stretch of a tile along x. Its place in the tile, and in a frame.
    first_runs: Array  # [tile + 1]
    on_spikes: bool


class _Scratch(NamedTuple):
    words: Array  # [tap · word, position]: spikes before they are spread over planes
    planes: Array  # [plane, position]
    sums: Array  # [1, block, frame, channel in the block, position]


class SparseConnection:
    """One sparse connection, fused with the neurons that it drives."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.layout = Tiles(connection.sum_shape)
        on_spikes = connection.source != INPUT
        inputs, height, width = connection.signal.shape
        top, left = connection.synapses.padding
        stride = connection.synapses.stride[1]
        self._planes_a_tap = rounded_up(inputs, _WORD) if on_spikes else inputs
        words = self._planes_a_tap // _WORD if on_spikes else inputs
        # A padded frame as [word, y, x % stride, x // stride]. What a tap sees along a row of
        # outputs is then one run of memory, at any stride.
        columns = rounded_up(width + 2 * left, stride) // stride
        self._frame_shape = words, height + 2 * top, stride, columns
        self._wiring = _Wiring(*self._synapse_lists(), self._taps(), *self._runs(), on_spikes)

    def fire(self, source: Array, neurons: NeuronArrays, chunk: Chunk, detail: int) -> None:
        """Fill the chunk's spikes, from bits or from the host's [window, frame, channel, y, x]."""
        source = self._padded_frames(source)
        windows, frames = source.shape[:2]
        steps = chunk.keys.shape[2]
        planes = prod(self.connection.synapses.size) * self._planes_a_tap
        blocks = self.layout.channels // LANES if frames > 1 else 1
        scratch = _Scratch(  # the last run of a tile overruns into one more row
            words=aligned_empty((len(self._wiring.taps) + 1, _TILE), np.int16),
            planes=aligned_empty((planes + 1, _TILE), np.int16),
            sums=aligned_empty((1, blocks, frames, LANES, _TILE), np.int16),
        )
        by_tile = windows, *neurons.bias.shape[1:3], steps
        tiled = chunk._replace(spikes=aligned_empty((*by_tile, _TILE // 8), np.uint8))
        if chunk.reached.size:
            tiled = tiled._replace(reached=np.empty((*by_tile, _TILE), np.int32))
        _sparse_kernel(detail)(self._wiring, source, scratch, neurons, tiled)
        words = chunk.spikes.reshape(windows, -1, steps, self.layout.channels // 8).view(np.uint32)
        _to_channels_last(tiled.spikes, self.layout.shape[0], np.empty(_TILE, np.uint32), words)
        if chunk.reached.size:
            chunk.reached[...] = self.layout.channels_last(tiled.reached)

    def _synapse_lists(self) -> tuple[Array, Array]:
        synapses = self.connection.synapses
        neuron, channel, row, column = np.nonzero(synapses.weight)
        values = synapses.weight[neuron, channel, row, column]
        if synapses.channels is not None:
            group = neuron * len(synapses.channels) // len(synapses.weight)
            channel = synapses.channels[group, channel]
        tap = row * synapses.size[1] + column
        place = np.arange(len(neuron)) - np.searchsorted(neuron, neuron)  # in its neuron's list
        shape = self.layout.channels, place.max(initial=0) + 1
        planes = np.zeros(shape, np.int32)
        weights = np.zeros(shape, np.int16)
        planes[neuron, place] = (tap * self._planes_a_tap + channel) * _TILE
        weights[neuron, place] = values
        return planes, weights

    def _taps(self) -> Array:
        words, _, stride, _ = self._frame_shape
        row, column, word = np.indices((*self.connection.synapses.size, words))
        places = word, row, column % stride, column // stride
        return np.ravel_multi_index(places, self._frame_shape).ravel()

    def _runs(self) -> tuple[Array, Array]:
        _, height, width = self.layout.shape
        positions = height * width
        tile_edges = np.arange(0, positions + _TILE, _TILE)
        starts = np.union1d(np.arange(0, positions, width), tile_edges[:-1])
        y, x = np.divmod(starts, width)
        in_frame = y * self.connection.synapses.stride[0] * prod(self._frame_shape[2:]) + x
        return np.column_stack([starts % _TILE, in_frame]), np.searchsorted(starts, tile_edges)

    def _padded_frames(self, source: Array) -> Array:
        """int16 [window, frame, ...], with each frame as `_frame_shape` says."""
        words, padded_height, stride, columns = self._frame_shape
        if self._wiring.on_spikes:
            source = source.view(np.int16)[..., :words].transpose(0, 3, 4, 1, 2)
        top, left = self.connection.synapses.padding
        *leading, height, width = source.shape
        frames = np.zeros((*leading, padded_height, columns * stride), np.int16)
        frames[..., top : top + height, left : left + width] = source
        by_phase = frames.reshape(*leading, padded_height, columns, stride).swapaxes(-1, -2)
        return aligned(by_phase, np.int16)


@cache
def _sparse_kernel(detail: int) -> Callable[..., None]:
    @kernel
    def connect(
        wiring: _Wiring, source: Array, scratch: _Scratch, neurons: NeuronArrays, chunk: Chunk
    ) -> None:
        """One tile of every window, and then the next, so that its neurons stay in the cache."""
        windows, frames = source.shape[:2]
        frame_size = source.size // (windows * frames)
        blocks = len(wiring.weights) // LANES
        steps = 0, chunk.keys.shape[2]
        for tile, window, frame in np.ndindex(len(wiring.first_runs) - 1, windows, frames):
            _fill_planes(wiring, source, (window * frames + frame) * frame_size, tile, scratch)
            for block in range(blocks):
                # With one frame the neurons fire at once, so all blocks can use the same sums.
                origin = block * frames * LANES * _TILE if frames > 1 else 0
                _sum_block(wiring, block, scratch, origin + frame * LANES * _TILE)
                if frame == frames - 1:
                    row = Row(window, tile * blocks + block, 0)
                    fire(neurons, chunk, row, steps, scratch.sums, origin, 0, detail)

    return connect


@inlined
def _fill_planes(wiring: _Wiring, source: Array, frame: int, tile: int, scratch: _Scratch) -> None:
    """A run is copied as a whole tile, and the next one overwrites what is too much."""
    target = scratch.words if wiring.on_spikes else scratch.planes
    runs = range(item(wiring.first_runs, tile), item(wiring.first_runs, tile + 1))
    for tap in range(len(wiring.taps)):
        for run in runs:
            start = frame + item(wiring.runs, 2 * run + 1) + item(wiring.taps, tap)
            store(target, tap * _TILE + item(wiring.runs, 2 * run), load(source, start, _TILE))
    if wiring.on_spikes:
        for tap in range(len(wiring.taps)):
            word = load(scratch.words, tap * _TILE, _TILE)
            for bit in range(_WORD):
                store(scratch.planes, (tap * _WORD + bit) * _TILE, (word >> bit) & 1)


@inlined
def _sum_block(wiring: _Wiring, block: int, scratch: _Scratch, origin: int) -> None:
    """Four channels at a time, whose sums do not wait for each other."""
    synapses = wiring.weights.shape[1]
    for channel in range(0, LANES, 4):
        start = (block * LANES + channel) * synapses
        first = second = third = fourth = zeros(int16, _TILE)
        for synapse in range(start, start + synapses):
            first += _weighted_plane(wiring, scratch, synapse)
            second += _weighted_plane(wiring, scratch, synapse + synapses)
            third += _weighted_plane(wiring, scratch, synapse + 2 * synapses)
            fourth += _weighted_plane(wiring, scratch, synapse + 3 * synapses)
        store(scratch.sums, origin + channel * _TILE, first)
        store(scratch.sums, origin + (channel + 1) * _TILE, second)
        store(scratch.sums, origin + (channel + 2) * _TILE, third)
        store(scratch.sums, origin + (channel + 3) * _TILE, fourth)


@inlined
def _weighted_plane(wiring: _Wiring, scratch: _Scratch, synapse: int) -> Vector:
    plane = load(scratch.planes, item(wiring.planes, synapse), _TILE)
    return plane * item(wiring.weights, synapse)


@kernel
def _to_channels_last(tiled: Array, channels: int, scratch: Array, words: Array) -> None:
    """From the bits of `Tiles` to uint32 [window, position, step, block of channels]."""
    windows, positions, steps, blocks = words.shape
    tiles = tiled.shape[1] // blocks
    pitch = steps * _TILE // 8  # from one channel's bits to the next's
    for window, tile, block, step in np.ndindex(windows, tiles, blocks, steps):
        start = ((window * tiles + tile) * blocks + block) * LANES * pitch + step * _TILE // 8
        low = convert(_word_of_spikes(tiled, start, pitch), uint32)
        high = convert(_word_of_spikes(tiled, start + _WORD * pitch, pitch), uint32)
        real_channels = (1 << min(channels - block * LANES, LANES)) - 1
        store(scratch, 0, (low | (high << _WORD)) & real_channels)
        target = ((window * positions + tile * _TILE) * steps + step) * blocks + block
        for position in range(min(positions - tile * _TILE, _TILE)):
            store(words, target + position * steps * blocks, load(scratch, position, 1))


@inlined
def _word_of_spikes(tiled: Array, start: int, pitch: int) -> Vector:
    """For each position of a tile, the spikes of 16 channels."""
    word = zeros(uint16, _TILE)
    for bit in range(_WORD):
        word = where(load_bits(tiled, start + bit * pitch, _TILE), word + (1 << bit), word)
    return word
