"""The compiled loops of a sparse convolution. `sparse` explains its tiles and planes.

They end in `words` of spikes, uint32 [window, position, step, block of LANES channels].
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import int16, uint16, uint32

from sffl_chip.fused.arrays import LANES
from sffl_chip.fused.lanes import (
    Vector,
    convert,
    inlined,
    item,
    kernel,
    load,
    load_bits,
    rolled,
    store,
    where,
    zeros,
)
from sffl_chip.fused.neuron_arrays import NeuronArrays
from sffl_chip.fused.neurons import Chunk, Row, fire, first_spike, phase_key, saturated

Array = np.ndarray

TILE = 64  # positions
WORD = 16  # channels of spikes in an int16


class TileWiring(NamedTuple):
    planes: Array  # int32 [channel, synapse]: where the synapse's plane begins among a tile's
    weights: Array  # int16 [channel, synapse], filled up with zeros
    taps: Array  # [kernel row · column · word]: from a run's start in a frame to what that tap sees
    runs: Array  # [run, 2]: a stretch of a tile along x. Its place in the tile, and in a frame.
    first_runs: Array  # [tile + 1]
    on_spikes: bool
    channels: int  # of the layer, without padding


class Scratch(NamedTuple):
    words: Array  # [tap · word, position]: spikes before they are spread over planes
    planes: Array  # [plane, position]
    sums: Array  # [1, block, frame, channel in the block, position]
    spikes: Array  # uint32 [position]: of one block of channels


@kernel
def connect_once(
    wiring: TileWiring,
    source: Array,
    scratch: Scratch,
    neurons: NeuronArrays,
    chunk: Chunk,
    words: Array,
) -> None:
    """Windows of one step have no state, so sums and spikes can stay in the registers."""
    windows, _, _, blocks = words.shape
    for tile, window in np.ndindex(len(wiring.first_runs) - 1, windows):
        _fill_planes(wiring, source, window * (source.size // windows), tile, scratch)
        key = phase_key(chunk, window)
        for block in range(blocks):
            low = _first_spikes(wiring, scratch, neurons, key, tile, block * LANES)
            high = _first_spikes(wiring, scratch, neurons, key, tile, block * LANES + WORD)
            _store_words(wiring, low, high, (window, tile, 0, block), scratch, words)


@cache
def window_kernel(detail: int) -> Callable[..., None]:
    @kernel
    def connect(
        wiring: TileWiring, source: Array, scratch: Scratch, neurons: NeuronArrays, chunk: Chunk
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
                origin = block * frames * LANES * TILE if frames > 1 else 0
                _sum_block(wiring, block, scratch, origin + frame * LANES * TILE)
                if frame == frames - 1:
                    row = Row(window, tile * blocks + block, 0)
                    fire(neurons, chunk, row, steps, scratch.sums, origin, 0, detail)

    return connect


@kernel
def to_channels_last(wiring: TileWiring, tiled: Array, scratch: Scratch, words: Array) -> None:
    """From the bits that a `window_kernel` has stored."""
    windows, _, steps, blocks = words.shape
    tiles = tiled.shape[1] // blocks
    pitch = steps * TILE // 8  # from one channel's bits to the next's
    for window, tile, block, step in np.ndindex(windows, tiles, blocks, steps):
        start = ((window * tiles + tile) * blocks + block) * LANES * pitch + step * TILE // 8
        low = _stored_spikes(tiled, start, pitch)
        high = _stored_spikes(tiled, start + WORD * pitch, pitch)
        _store_words(wiring, low, high, (window, tile, step, block), scratch, words)


@inlined
def _fill_planes(
    wiring: TileWiring, source: Array, frame: int, tile: int, scratch: Scratch
) -> None:
    """A run is copied as a whole tile, and the next one overwrites what is too much."""
    target = scratch.words if wiring.on_spikes else scratch.planes
    runs = range(item(wiring.first_runs, tile), item(wiring.first_runs, tile + 1))
    for tap in range(len(wiring.taps)):
        for run in runs:
            start = frame + item(wiring.runs, 2 * run + 1) + item(wiring.taps, tap)
            store(target, tap * TILE + item(wiring.runs, 2 * run), load(source, start, TILE))
    if wiring.on_spikes:
        for tap in range(len(wiring.taps)):
            word = load(scratch.words, tap * TILE, TILE)
            for bit in range(WORD):
                store(scratch.planes, (tap * WORD + bit) * TILE, (word >> bit) & 1)


@inlined
def _sum_block(wiring: TileWiring, block: int, scratch: Scratch, origin: int) -> None:
    for channel in range(0, LANES, 2):
        first, second = _two_sums(wiring, scratch, block * LANES + channel)
        store(scratch.sums, origin + channel * TILE, first)
        store(scratch.sums, origin + (channel + 1) * TILE, second)


@inlined
def _two_sums(wiring: TileWiring, scratch: Scratch, channel: int) -> tuple[Vector, Vector]:
    """Of this channel and the next, which need not wait for each other. More outgrow AVX2."""
    synapses = wiring.weights.shape[1]
    first = second = zeros(int16, TILE)
    for synapse in range(channel * synapses, (channel + 1) * synapses):
        rolled()
        first += _weighted_plane(wiring, scratch, synapse)
        second += _weighted_plane(wiring, scratch, synapse + synapses)
    return first, second


@inlined
def _weighted_plane(wiring: TileWiring, scratch: Scratch, synapse: int) -> Vector:
    plane = load(scratch.planes, item(wiring.planes, synapse), TILE)
    return plane * item(wiring.weights, synapse)


@inlined
def _first_spikes(
    wiring: TileWiring, scratch: Scratch, neurons: NeuronArrays, key: int, tile: int, first: int
) -> Vector:
    """For each position of a tile, the spikes of WORD channels from the `first` on."""
    threshold = saturated(load(neurons.thresholds, 0, TILE))
    word = zeros(uint16, TILE)
    for pair in range(0, WORD, 2):
        rolled()
        sums = _two_sums(wiring, scratch, first + pair)
        for index in range(2):
            neuron = (tile * len(wiring.weights) + first + pair + index) * TILE
            spike = first_spike(neurons, neuron, threshold, key, sums[index])
            word = where(spike, word + (1 << (pair + index)), word)
    return word


@inlined
def _stored_spikes(tiled: Array, start: int, pitch: int) -> Vector:
    """The same from each channel's bits."""
    word = zeros(uint16, TILE)
    for bit in range(WORD):
        word = where(load_bits(tiled, start + bit * pitch, TILE), word + (1 << bit), word)
    return word


@inlined
def _store_words(
    wiring: TileWiring,
    low: Vector,
    high: Vector,
    place: tuple[int, int, int, int],
    scratch: Scratch,
    words: Array,
) -> None:
    """A block's `low` and `high` channels, at each position of a tile."""
    window, tile, step, block = place
    _, positions, steps, blocks = words.shape
    spikes = convert(low, uint32) | (convert(high, uint32) << WORD)
    real_channels = (1 << min(wiring.channels - block * LANES, LANES)) - 1
    store(scratch.spikes, 0, spikes & real_channels)
    target = ((window * positions + tile * TILE) * steps + step) * blocks + block
    for position in range(min(positions - tile * TILE, TILE)):
        store(words, target + position * steps * blocks, load(scratch.spikes, position, 1))
