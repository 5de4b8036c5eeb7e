"""The compiled loops. Each runs a chunk of windows of one layer, row by row within the cache.

A function that returns a kernel compiles one for each value of its arguments.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import int16, int32, uint8, uint32

from sffl_chip.fused.arrays import LANES
from sffl_chip.fused.draws import draw
from sffl_chip.fused.lanes import convert, item, kernel, load, load_bits, store, zeros
from sffl_chip.fused.neuron_arrays import NeuronArrays
from sffl_chip.fused.neurons import Chunk, Row, fire, shifted
from sffl_chip.fused.plan import Mode, Wiring
from sffl_chip.fused.synapses import (
    Listing,
    list_events,
    list_spikes,
    sum_events,
    sum_spikes,
    sum_values,
)
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.parts import CERTAIN

Array = np.ndarray

# numba takes plain integers as constants.
_FAILURE = int(Source.FAILURE)
_DELAY = int(Source.DELAY)
_SPIKES, _VALUES, _EVENTS = map(int, Mode)


@cache
def connection_kernel(mode: int, lanes: int, detail: int) -> Callable[..., None]:
    """For bundles of so many `lanes`. `detail` matters only with neurons."""
    words = lanes // 2

    @kernel
    def connect(
        wiring: Wiring,
        source: Array,
        listing: Listing,
        sums: Array,
        neurons: NeuronArrays | None,
        chunk: Chunk,
    ) -> None:
        """Fills `sums`. With `neurons`, it holds only one `Row`, on which they fire at once."""
        windows, height, frames, width, channels = sums.shape
        if neurons is not None:
            windows, height = chunk.spikes.shape[:2]
        bundles_a_set = wiring.bundles_a_set
        for own_set, window in np.ndindex(len(wiring.weight) // bundles_a_set, windows):
            if mode == _EVENTS:
                list_events(source, own_set, window, listing)
            for y in range(height):
                if mode == _SPIKES:
                    list_spikes(wiring, source, window, y, 0, own_set, listing)
                for bundle in range(own_set * bundles_a_set, (own_set + 1) * bundles_a_set):
                    row = Row(window, y, bundle)
                    origin = 0
                    if neurons is None:
                        origin = (window * height + y) * frames * width * channels + bundle * lanes
                    if mode == _SPIKES:
                        sum_spikes(wiring, listing, bundle, sums, origin, zeros(int16, words))
                    elif mode == _VALUES:
                        sum_values(wiring, source, row, sums, origin)
                    else:
                        zero = convert(zeros(int16, lanes), sums)
                        sum_events(wiring, source, row, listing, sums, origin, zero)
                    if neurons is not None:
                        steps = 0, chunk.keys.shape[2]
                        fire(neurons, chunk, row, steps, sums, 0, wiring.shift, detail)

    return connect


@cache
def neuron_kernel(detail: int) -> Callable[..., None]:
    @kernel
    def respond(neurons: NeuronArrays, chunk: Chunk, currents: Array, shift: int) -> None:
        """To currents [window, y, frame, x, channel], in one bundle."""
        windows, height, frames, width, channels = currents.shape
        steps = 0, chunk.keys.shape[2]
        for window, y in np.ndindex(windows, height):
            origin = (window * height + y) * frames * width * channels
            fire(neurons, chunk, Row(window, y, 0), steps, currents, origin, shift, detail)

    return respond


@cache
def recurrent_kernel(lanes: int, detail: int) -> Callable[..., None]:
    words = lanes // 2

    @kernel
    def recur(
        wiring: Wiring,
        currents: Array,
        shift: int,
        listing: Listing,
        sums: Array,
        neurons: NeuronArrays,
        chunk: Chunk,
    ) -> None:
        """Step by step: a layer's own earlier spikes join its other connections' `currents`."""
        windows, height, frames, width, channels = currents.shape
        for window, step, y in np.ndindex(windows, chunk.keys.shape[2], height):
            list_spikes(wiring, chunk.spikes, window, y, step, 0, listing)
            frame = step if frames > 1 else 0
            origin = ((window * height + y) * frames + frame) * width * channels
            for bundle in range(len(wiring.weight)):
                sum_spikes(wiring, listing, bundle, sums, 0, zeros(int16, words))
                for x in range(width):
                    own = shifted(load(sums, x * lanes, lanes), wiring.shift)
                    others = load(currents, origin + x * channels + bundle * lanes, lanes)
                    store(sums, x * lanes, own + shifted(convert(others, int32), shift))
                fire(neurons, chunk, Row(window, y, bundle), (step, step + 1), sums, 0, 0, detail)

    return recur


@kernel
def set_steady_apart(words: Array, parted: Array) -> None:
    """From uint32 [place, step, word]: the spikes of every step, then each step's others."""
    places, steps, size = words.shape
    for place, word in np.ndindex(places, size):
        steady = words[place, 0, word]
        for step in range(1, steps):
            steady &= words[place, step, word]
        parted[place, 0, word] = steady
        for step in range(steps):
            parted[place, step + 1, word] = words[place, step, word] ^ steady


@kernel
def route(routes: Array, bits: Array, routed: Array) -> None:
    """Each set's input channels in bytes of its own. Both arrays are [place, byte]."""
    inputs, size = routes.shape
    for place in range(len(bits)):
        for start in range(0, size, 64):
            gathered = zeros(uint8, 64)
            for channel in range(inputs):
                byte = item(bits, place * bits.shape[1] + (channel >> 3))
                spike = (byte >> (channel & 7)) & 1
                gathered |= load(routes, channel * size + start, 64) & -spike
            store(routed, place * size + start, gathered)


@kernel
def pool(geometry: tuple, spikes: Array, pooled: Array) -> None:
    """OR over each pooling window. Both arrays are uint32 [window, y, x, word]."""
    rows, columns, stride_y, stride_x, padding_y, padding_x = geometry
    _, height, width, words = spikes.shape
    target = 0
    for window, y, x in np.ndindex(pooled.shape[:3]):
        top = y * stride_y - padding_y
        left = x * stride_x - padding_x
        for word in range(0, words, 4):  # a few past the last are overwritten by the next position
            union = zeros(uint32, 4)
            for row in range(max(top, 0), min(top + rows, height)):
                for column in range(max(left, 0), min(left + columns, width)):
                    position = (window * height + row) * width + column
                    union |= load(spikes, position * words + word, 4)
            store(pooled, target + word, union)
        target += words


@kernel
def transmit(table: Array, keys: Array, failure: int, delay: int, bits: Array, late: Array) -> None:
    """`dynamics.transmit` in place. `late` [window, y, x, byte] has the delayed spikes."""
    windows, height, width, steps, bytes_a_step = bits.shape
    sources = keys.shape[1]
    for window, position, vector in np.ndindex(windows, height * width, 8 * bytes_a_step // LANES):
        place = window * height * width + position
        byte = vector * LANES // 8
        own_table = load(table, 8 * (position * bytes_a_step + byte), LANES)
        held = load_bits(late, place * bytes_a_step + byte, LANES)
        for step in range(steps):
            at = (place * steps + step) * bytes_a_step + byte
            spike = load_bits(bits, at, LANES)
            if failure:
                key = item(keys, (window * sources + _FAILURE) * steps + step)
                spike &= draw(own_table, key, CERTAIN) > failure - 1
            if delay:
                key = item(keys, (window * sources + _DELAY) * steps + step)
                delayed = spike & (draw(own_table, key, CERTAIN) < delay)
                spike = (spike ^ delayed) | held
                held = delayed
            store(bits, at, spike)
        store(late, place * bytes_a_step + byte, held)
