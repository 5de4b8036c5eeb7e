"""The compiled loops. Each runs a chunk of windows of one layer, row by row within the cache.

Spikes are bits: uint8 [window, y, x, step, channel / 8]. numba renews its cache only when this
file changes, so touch it after editing a function that it inlines.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import int16, uint8

from sffl_chip.fused.lanes import (
    convert,
    item,
    kernel,
    load,
    load_bits,
    store,
    zeros,
)
from sffl_chip.fused.neurons import Chunk, draw, fire
from sffl_chip.fused.plan import LANES, Cells, Detail, Mode, Wiring
from sffl_chip.fused.synapses import list_events, list_spikes, sum_events, sum_spikes, sum_values
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.parts import CERTAIN

Array = np.ndarray

_FAILURE, _DELAY = int(Source.FAILURE), int(Source.DELAY)
_SPIKES, _VALUES, _EVENTS, _FULL = map(int, (*Mode, Detail.FULL))


@cache
def connection_kernel(mode: int, lanes: int, detail: int) -> Callable[..., None]:
    """For bundles of so many `lanes`. `detail` matters only with neurons."""
    words = lanes // 2

    @kernel
    def connect(
        wiring: Wiring,
        source: Array,
        events: Array,
        marks: Array,
        sums: Array,
        cells: Cells | None,
        chunk: Chunk,
    ) -> None:
        """Fills `sums`. With `cells`, it holds one bundle's row, on which they fire at once."""
        windows, height, frames, width, channels = sums.shape
        bundles, each = len(wiring.weight), wiring.bundles_a_set
        if cells is not None:
            windows, height = chunk.spikes.shape[:2]
        for own_set, window in np.ndindex(bundles // each, windows):
            if mode == _EVENTS:
                list_events(source, own_set, window, events, marks)
            for y in range(height):
                if mode == _SPIKES:
                    list_spikes(wiring, source, (window, y, 0, own_set), events, marks)
                for bundle in range(own_set * each, (own_set + 1) * each):
                    origin = 0
                    if cells is None:
                        origin = (window * height + y) * frames * width * channels
                        origin += bundle * (channels // bundles)
                    if mode == _SPIKES:
                        sum_spikes(wiring, events, marks, bundle, sums, origin, zeros(int16, words))
                    elif mode == _VALUES:
                        sum_values(wiring, source, (window, y, bundle), sums, origin)
                    else:
                        zero = convert(zeros(int16, lanes), sums)
                        sum_events(
                            wiring, source, (window, y, bundle), events, marks, sums, origin, zero
                        )
                    if cells is not None:
                        place = window, y, bundle, 0, chunk.keys.shape[2]
                        fire(cells, chunk, place, sums, 0, wiring.shift, detail)

    return connect


@cache
def neuron_kernel(detail: int) -> Callable[..., None]:
    @kernel
    def respond(cells: Cells, chunk: Chunk, currents: Array, shift: int) -> None:
        """To currents [window, y, frame, x, channel], in one bundle."""
        windows, height, frames, width, channels = currents.shape
        for window, y in np.ndindex(windows, height):
            origin = (window * height + y) * frames * width * channels
            fire(
                cells,
                chunk,
                (window, y, 0, 0, chunk.keys.shape[2]),
                currents,
                origin,
                shift,
                detail,
            )

    return respond


@cache
def recurrent_kernel(lanes: int) -> Callable[..., None]:
    words = lanes // 2

    @kernel
    def recur(
        wiring: Wiring,
        currents: Array,
        shift: int,
        events: Array,
        marks: Array,
        sums: Array,
        cells: Cells,
        chunk: Chunk,
    ) -> None:
        """Step by step: a layer's own earlier spikes join its other connections' `currents`."""
        (windows, height, frames, width, channels), steps = currents.shape, chunk.keys.shape[2]
        down, up = max(wiring.shift, 0), max(-wiring.shift, 0)
        for window, step, y in np.ndindex(windows, steps, height):
            list_spikes(wiring, chunk.spikes, (window, y, step, 0), events, marks)
            row = ((window * height + y) * frames + (step if frames > 1 else 0)) * width
            for bundle in range(len(wiring.weight)):
                sum_spikes(wiring, events, marks, bundle, sums, 0, zeros(int16, words))
                for x in range(width):
                    others = load(currents, (row + x) * channels + bundle * lanes, lanes)
                    others = convert(others, sums) >> max(shift, 0) << max(-shift, 0)
                    store(sums, x * lanes, (load(sums, x * lanes, lanes) >> down << up) + others)
                fire(cells, chunk, (window, y, bundle, step, step + 1), sums, 0, 0, _FULL)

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
                spike = item(bits, place * bits.shape[1] + (channel >> 3)) >> (channel & 7) & 1
                gathered |= load(routes, channel * size + start, 64) & -spike
            store(routed, place * size + start, gathered)


@kernel
def pool(geometry: tuple, spikes: Array, pooled: Array) -> None:
    """OR over each pooling window. Both arrays are uint32 [window, y, x, word]."""
    (rows, columns, down, across, top, left), (_, height, width, words) = geometry, spikes.shape
    for window, y, x in np.ndindex(pooled.shape[:3]):
        first, start = y * down - top, x * across - left
        target = ((window * pooled.shape[1] + y) * pooled.shape[2] + x) * words
        for word in range(0, words, 4):  # a few past the last are overwritten by the next position
            union = load(spikes, 0, 4) * 0
            for row in range(max(first, 0), min(first + rows, height)):
                for column in range(max(start, 0), min(start + columns, width)):
                    union |= load(
                        spikes, ((window * height + row) * width + column) * words + word, 4
                    )
            store(pooled, target + word, union)


@kernel
def transmit(table: Array, keys: Array, failure: int, delay: int, bits: Array, late: Array) -> None:
    """`dynamics.transmit` in place. `late` [window, y, x, byte] has the delayed spikes."""
    (windows, height, width, steps, size), sources = bits.shape, keys.shape[1]
    for window, position, word in np.ndindex(windows, height * width, size // 4):
        first, byte = window * height * width + position, 4 * word
        own = load(table, (position * size + byte) * 8, LANES)
        held = load_bits(late, first * size + byte, LANES)
        for step in range(steps):
            key, place = window * sources * steps + step, (first * steps + step) * size + byte
            spike = load_bits(bits, place, LANES)
            if failure:
                spike &= draw(own, item(keys, key + _FAILURE * steps), CERTAIN) > failure - 1
            if delay:
                now = spike & (draw(own, item(keys, key + _DELAY * steps), CERTAIN) < delay)
                spike, held = spike ^ now | held, now
            store(bits, place, spike)
        store(late, first * size + byte, held)
