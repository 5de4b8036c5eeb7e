"""Sparse convolutions: each neuron adds up its few synapses, at many positions at once.

The other kernels keep channels side by side in a vector, where a zero weight saves nothing. Here
a vector holds a *tile* of positions. A *plane* is what one tap of the kernel sees of one input
channel at those positions, so a synapse is one multiplication and one addition of a plane. The
neurons fire in that same order, and only their spikes, as bits, are turned to channels-last.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from sffl_chip.fused import sparse_kernels
from sffl_chip.fused.arrays import INT16_MAX, LANES, aligned, aligned_empty, padded, rounded_up
from sffl_chip.fused.neuron_arrays import Detail, NeuronArrays
from sffl_chip.fused.neurons import Chunk
from sffl_chip.fused.sparse_kernels import TILE, WORD, Scratch, TileWiring
from sffl_chip.graph import INPUT, Connection, Events
from sffl_chip.graph.parts import Shape
from sffl_chip.graph.ranges import peak_sum

Array = np.ndarray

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
    filled = positions / rounded_up(positions, TILE)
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
        flat = padded(padded(values.reshape(len(values), -1), TILE, 1, fill), LANES, 0, fill)
        by_tile = flat.reshape(len(flat), -1, TILE).swapaxes(0, 1)
        return aligned(by_tile, dtype).reshape(1, -1, LANES, TILE)

    def for_all(self, value: int, dtype: type, fill: int = 0) -> Array:
        return np.full((1, 1, 1, TILE), value, dtype)

    def channels_last(self, tiled: Array) -> Array:
        """[window, y, x, step, channel] from [window, "y", "x", step, lane]."""
        windows, _, _, steps, _ = tiled.shape
        _, height, width = self.shape
        by_position = tiled.reshape(windows, -1, self.channels, steps, TILE).swapaxes(2, 4)
        flat = by_position.reshape(windows, -1, steps, self.channels)
        return flat[:, : height * width].reshape(windows, height, width, steps, self.channels)


class SparseConnection:
    """One sparse connection, fused with the neurons that it drives."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.layout = Tiles(connection.sum_shape)
        on_spikes = connection.source != INPUT
        inputs, height, width = connection.signal.shape
        top, left = connection.synapses.padding
        stride = connection.synapses.stride[1]
        self._planes_a_tap = rounded_up(inputs, WORD) if on_spikes else inputs
        words = self._planes_a_tap // WORD if on_spikes else inputs
        # A padded frame as [word, y, x % stride, x // stride]. What a tap sees along a row of
        # outputs is then one run of memory, at any stride.
        columns = rounded_up(width + 2 * left, stride) // stride
        self._frame_shape = words, height + 2 * top, stride, columns
        self._wiring = TileWiring(
            *self._synapse_lists(), self._taps(), *self._runs(), on_spikes, self.layout.shape[0]
        )

    def fire(self, source: Array, neurons: NeuronArrays, chunk: Chunk, detail: int) -> None:
        """Fill the chunk's spikes, from bits or from the host's [window, frame, channel, y, x]."""
        source = self._padded_frames(source)
        scratch = self._scratch(frames=source.shape[1])
        windows, _, steps = chunk.keys.shape
        words = chunk.spikes.reshape(windows, -1, steps, self.layout.channels // 8).view(np.uint32)
        if detail == Detail.ONE_STEP:
            sparse_kernels.connect_once(self._wiring, source, scratch, neurons, chunk, words)
            return
        by_tile = windows, *neurons.bias.shape[1:3], steps
        tiled = chunk._replace(spikes=aligned_empty((*by_tile, TILE // 8), np.uint8))
        if chunk.reached.size:
            tiled = tiled._replace(reached=np.empty((*by_tile, TILE), np.int32))
        sparse_kernels.window_kernel(detail)(self._wiring, source, scratch, neurons, tiled)
        sparse_kernels.to_channels_last(self._wiring, tiled.spikes, scratch, words)
        if chunk.reached.size:
            chunk.reached[...] = self.layout.channels_last(tiled.reached)

    def _scratch(self, frames: int) -> Scratch:
        planes = prod(self.connection.synapses.size) * self._planes_a_tap
        blocks = self.layout.channels // LANES if frames > 1 else 1
        return Scratch(  # the last run of a tile overruns into one more row
            words=aligned_empty((len(self._wiring.taps) + 1, TILE), np.int16),
            planes=aligned_empty((planes + 1, TILE), np.int16),
            sums=aligned_empty((1, blocks, frames, LANES, TILE), np.int16),
            spikes=np.empty(TILE, np.uint32),
        )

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
        planes[neuron, place] = (tap * self._planes_a_tap + channel) * TILE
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
        tile_edges = np.arange(0, positions + TILE, TILE)
        starts = np.union1d(np.arange(0, positions, width), tile_edges[:-1])
        y, x = np.divmod(starts, width)
        in_frame = y * self.connection.synapses.stride[0] * prod(self._frame_shape[2:]) + x
        return np.column_stack([starts % TILE, in_frame]), np.searchsorted(starts, tile_edges)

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
