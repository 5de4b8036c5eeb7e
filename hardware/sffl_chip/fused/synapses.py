"""The sums of one `Row`, for each `Mode`.

`sums` is [window, y, frame, x, channel], and a row is written from its element `origin` on.
Where a function takes a vector of zeros, that only tells it the number and type of the lanes.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, uint32, uint64

from sffl_chip.fused.arrays import LANES
from sffl_chip.fused.lanes import (
    Vector,
    as_integer,
    convert,
    count_bits,
    inlined,
    item,
    join,
    load,
    multiply_pairs,
    pair,
    rolled,
    store,
    width_of,
    zeros,
)
from sffl_chip.fused.neurons import Row
from sffl_chip.fused.plan import Wiring

Array = np.ndarray

# For each byte, the places of its set bits, and then of the others.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not (byte >> bit) & 1) for byte in range(256)], np.uint32
)
# An event is listed as one integer: its frame, its channel and then its x, from these bits up.
_FRAME_BIT = 48
_CHANNEL_BIT = 28


class Listing(NamedTuple):
    """Room to list the spikes or events that a row sees."""

    entries: Array  # uint32 for spikes, and uint64 for events
    starts: Array  # uint32: the first entry of each [step, x] of spikes, or each [0, y] of events


@inlined
def list_spikes(
    wiring: Wiring, bits: Array, window: int, y: int, first: int, own_set: int, listing: Listing
) -> None:
    """The spikes that a row's kernels cover from step `first` on, as places in the weights.

    The list runs column by column, so each kernel's spikes are one stretch of it. No branch
    depends on a spike: each byte writes eight entries, and the next overwrites the unused ones.
    """
    _, height, width, steps, bytes_a_step = bits.shape
    _, _, rows, inputs, _ = wiring.weight.shape
    bytes_a_set = inputs >> 3
    top = y * wiring.stride_y - wiring.top
    first_row = max(-top, 0)
    stop_row = min(height - top, rows)
    end = 0
    for step in range(len(listing.starts)):
        for x in range(width):
            listing.starts[step, x] = end
            position = (window * height + top + first_row) * width + x
            start = (position * steps + first + step) * bytes_a_step + own_set * bytes_a_set
            places = zeros(uint32, 8) + (x * rows + first_row) * inputs
            for _ in range(first_row, stop_row):
                for index in range(start, start + bytes_a_set):
                    byte = item(bits, index)
                    store(listing.entries, end, load(_SET_BITS, 8 * byte, 8) + places)
                    places += 8
                    end += count_bits(byte)
                start += width * steps * bytes_a_step
        listing.starts[step, width] = end


@inlined
def sum_spikes(
    wiring: Wiring, listing: Listing, bundle: int, sums: Array, origin: int, zero: Vector
) -> None:
    """Adds a row of weights for each listed spike. `zero` has a word for each two channels.

    If there is one more list than there are steps, the first has the spikes of every step.
    """
    _, columns, rows, inputs, _ = wiring.weight.shape
    _, _, steps, width, channels = sums.shape
    lists, starts_a_list = listing.starts.shape
    for x in range(width):
        left = x * wiring.stride_x - wiring.left
        first_column = min(max(left, 0), starts_a_list - 1)
        stop_column = min(max(left + columns, 0), starts_a_list - 1)
        base = (bundle * columns - left) * rows * inputs
        steady = convert(join(zero, zero), sums)
        for listed in range(lists):
            first = item(listing.starts, listed * starts_a_list + first_column)
            end = item(listing.starts, listed * starts_a_list + stop_column)
            total = steady
            while True:  # in 16 bits, for as many spikes at a time as is safe
                stop = min(end, first + wiring.safe_spikes)
                total += convert(_sum_rows(wiring, listing, base, first, stop, zero), sums)
                if stop == end or sums.itemsize == 2:
                    break
                first = stop
            step = listed + steps - lists
            if step < 0:
                steady = total
            else:
                store(sums, origin + (step * width + x) * channels, total)


@inlined
def _sum_rows(
    wiring: Wiring, listing: Listing, base: int, first: int, stop: int, zero: Vector
) -> Vector:
    """int16 sums of the weights of some entries. `plan._packed` says how words hold those."""
    words = highs = zero
    for entry in range(first, stop):
        word = load(wiring.weight, (base + item(listing.entries, entry)) * width_of(zero), zero)
        words += word
        highs += word >> 8
    lows = words - (highs << 8) - 128 * (stop - first)
    return join(lows, highs)


@inlined
def sum_values(wiring: Wiring, values: Array, row: Row, sums: Array, origin: int) -> None:
    """`values` are int16 [set, window, frame, y, x, channel], with their padding.

    Four positions share each load of weights. Any past the row's end repeat its last.
    """
    _, windows, frames, height, input_width, inputs = values.shape
    _, _, rows, pairs, _ = wiring.weight.shape
    _, _, _, width, channels = sums.shape
    own_set = row.bundle // wiring.bundles_a_set
    top = (own_set * windows + row.window) * frames * height + row.y * wiring.stride_y
    lines = frames
    positions = width
    spacing = wiring.stride_x * inputs
    if width == 1:  # as for dense synapses. The four are then frames.
        lines = 1
        positions = frames
        spacing = height * input_width * inputs
    for line in range(lines):
        for x in range(0, positions, 4):
            to_second = min(1, positions - x - 1)
            to_third = min(2, positions - x - 1)
            to_fourth = min(3, positions - x - 1)
            first = second = third = fourth = zeros(int32, LANES)
            for kernel_row in range(rows):
                start = (top + line * height + kernel_row) * input_width * inputs + x * spacing
                tap = (row.bundle * rows + kernel_row) * pairs
                for index in range(pairs):
                    weights = load(wiring.weight, (tap + index) * LANES, LANES)
                    at = start + 2 * index
                    first += multiply_pairs(weights, pair(values, at))
                    second += multiply_pairs(weights, pair(values, at + to_second * spacing))
                    third += multiply_pairs(weights, pair(values, at + to_third * spacing))
                    fourth += multiply_pairs(weights, pair(values, at + to_fourth * spacing))
            target = origin + (line * positions + x) * channels
            store(sums, target, convert(first, sums))
            store(sums, target + to_second * channels, convert(second, sums))
            store(sums, target + to_third * channels, convert(third, sums))
            store(sums, target + to_fourth * channels, convert(fourth, sums))


@inlined
def list_events(counts: Array, own_set: int, window: int, listing: Listing) -> None:
    """The values of int8 [set, window, frame, channel, y, x] that are not 0, row by row."""
    _, windows, frames, inputs, height, width = counts.shape
    first_frame = (own_set * windows + window) * frames
    end = 0
    for y in range(height):
        listing.starts[0, y] = end
        for frame in range(frames):
            for channel in range(inputs):
                line = ((first_frame + frame) * inputs + channel) * height + y
                origin = (frame << _FRAME_BIT) + (channel << _CHANNEL_BIT)
                for x in range(0, width, 8):
                    byte = as_integer(load(counts, line * width + x, 8) > 0)
                    byte &= (1 << min(width - x, 8)) - 1  # none from past the row's end
                    places = convert(load(_SET_BITS, 8 * byte, 8), uint64)
                    store(listing.entries, end, places + (origin + x))
                    end += count_bits(byte)
    listing.starts[0, height] = end


@inlined
def sum_events(
    wiring: Wiring,
    counts: Array,
    row: Row,
    listing: Listing,
    sums: Array,
    origin: int,
    zero: Vector,
) -> None:
    """Events are few, so each adds its weights to the sums that it reaches."""
    _, windows, frames, inputs, height, input_width = counts.shape
    _, columns, rows, _, _ = wiring.weight.shape
    _, _, _, width, channels = sums.shape
    lanes = width_of(zero)
    top = row.y * wiring.stride_y - wiring.top
    first_frame = (row.bundle // wiring.bundles_a_set * windows + row.window) * frames
    for start in range(origin, origin + frames * width * channels, channels):
        store(sums, start, zero)
    for kernel_row in range(max(-top, 0), min(height - top, rows)):
        y = top + kernel_row
        for index in range(item(listing.starts, y), item(listing.starts, y + 1)):
            event = item(listing.entries, index)
            frame = event >> _FRAME_BIT
            channel = (event & ((1 << _FRAME_BIT) - 1)) >> _CHANNEL_BIT
            x = event & ((1 << _CHANNEL_BIT) - 1)
            line = ((first_frame + frame) * inputs + channel) * height + y
            count = zero + item(counts, line * input_width + x)
            left, right = _reached(x + wiring.left, columns, wiring.stride_x, width)
            column = row.bundle * columns + x + wiring.left - left * wiring.stride_x
            tap = ((column * rows + kernel_row) * inputs + channel) * lanes
            at = origin + (frame * width + left) * channels
            for _ in range(left, right):
                rolled()
                store(sums, at, load(sums, at, zero) + load(wiring.weight, tap, zero) * count)
                at += channels
                tap -= wiring.stride_x * rows * inputs * lanes


@inlined
def _reached(place: int, size: int, stride: int, outputs: int) -> tuple[int, int]:
    """The range of outputs along one axis whose kernels cover a place of the padded input."""
    if stride == 1:  # a division is slow
        return max(place - size + 1, 0), min(place + 1, outputs)
    return max(place - size + stride, 0) // stride, min(place // stride + 1, outputs)
