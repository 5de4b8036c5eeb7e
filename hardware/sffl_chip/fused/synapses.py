"""The sums of one row of positions, for one bundle of channels: a function for each `Mode`.

`sums` is [window, y, frame, x, channel], and a row is written from its element `origin` on.
"""

from typing import Any

import numpy as np
from numba import int32, uint32, uint64

from sffl_chip.fused.lanes import (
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
from sffl_chip.fused.plan import LANES, Wiring

Array = np.ndarray

# For each byte, the places of its set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint32
)


@inlined
def list_spikes(wiring: Wiring, bits: Array, place: tuple, events: Array, marks: Array) -> None:
    """The spikes that a row's kernels cover, as places in the weights, without a branch.

    `bits` are uint8 [window, y, x, step, byte]. The list runs column by column, so each kernel's
    spikes are one stretch of it. `marks` [step, x + 1] says where each column begins.
    """
    (window, y, first_step, own_set), (_, height, width, length, size) = place, bits.shape
    _, _, rows, inputs, _ = wiring.weight.shape
    y, used, end = y * wiring.stride_y - wiring.top, inputs >> 3, 0
    top, bottom = max(-y, 0), min(height - y, rows)
    for step in range(len(marks)):
        for x in range(width):
            marks[step, x] = end
            start = (((window * height + y + top) * width + x) * length + first_step + step) * size
            start += own_set * used
            places = zeros(uint32, 8) + (x * rows + top) * inputs
            for _ in range(top, bottom):
                for index in range(start, start + used):
                    byte = item(bits, index)
                    store(events, end, load(_SET_BITS, 8 * byte, 8) + places)
                    places += 8
                    end += count_bits(byte)
                start += width * length * size
        marks[step, width] = end


@inlined
def sum_spikes(
    wiring: Wiring, events: Array, marks: Array, bundle: int, sums: Array, origin: int, zero: Any
) -> None:
    """Adds a row of weights for each listed spike, in 16 bits for as long as that is safe.

    If there is one more list than there are steps, the first has the spikes of every step.
    """
    weight, (_, _, steps, width, channels), last = wiring.weight, sums.shape, marks.shape[1] - 1
    _, columns, rows, inputs, _ = weight.shape
    for x in range(width):
        left = x * wiring.stride_x - wiring.left
        base = (bundle * columns - left) * rows * inputs
        steady = convert(join(zero, zero), sums)
        for listed in range(len(marks)):
            first = item(marks, listed * (last + 1) + min(max(left, 0), last))
            end = item(marks, listed * (last + 1) + min(max(left + columns, 0), last))
            total, step = steady, listed + steps - len(marks)
            while True:
                stop, words, highs = min(end, first + wiring.safe_events), zero, zero
                for event in range(first, stop):
                    word = load(weight, (base + item(events, event)) * width_of(zero), zero)
                    words += word
                    highs += word >> 8
                total += convert(join(words - (highs << 8) - 128 * (stop - first), highs), sums)
                if stop == end or sums.itemsize == 2:
                    break
                first = stop
            if step < 0:
                steady = total
            else:
                store(sums, origin + (step * width + x) * channels, total)


@inlined
def sum_values(wiring: Wiring, values: Array, place: tuple, sums: Array, origin: int) -> None:
    """`values` are int16 [set, window, frame, y, x, channel], with their padding.

    Four positions share each load of weights. Any past the row's end repeat its last.
    """
    (window, y, bundle), (_, windows, frames, height, span, inputs) = place, values.shape
    (_, _, rows, pairs, _), (_, _, _, width, channels) = wiring.weight.shape, sums.shape
    top = (
        bundle // wiring.bundles_a_set * windows + window
    ) * frames * height + y * wiring.stride_y
    # Dense synapses have one position in each frame, so their four are frames.
    lines, count = (frames, width) if width > 1 else (1, frames)
    apart = (wiring.stride_x if width > 1 else height * span) * inputs
    for line in range(lines):
        for x in range(0, count, 4):
            b, c, d = min(1, count - x - 1), min(2, count - x - 1), min(3, count - x - 1)
            first = second = third = fourth = zeros(int32, LANES)
            for row in range(rows):
                start = (top + line * height + row) * span * inputs + x * apart
                tap = (bundle * rows + row) * pairs
                for index in range(pairs):
                    weights, at = (
                        load(wiring.weight, (tap + index) * LANES, LANES),
                        start + 2 * index,
                    )
                    first += multiply_pairs(weights, pair(values, at))
                    second += multiply_pairs(weights, pair(values, at + b * apart))
                    third += multiply_pairs(weights, pair(values, at + c * apart))
                    fourth += multiply_pairs(weights, pair(values, at + d * apart))
            target = origin + (line * count + x) * channels
            store(sums, target, convert(first, sums))
            store(sums, target + b * channels, convert(second, sums))
            store(sums, target + c * channels, convert(third, sums))
            store(sums, target + d * channels, convert(fourth, sums))


@inlined
def list_events(counts: Array, own_set: int, window: int, events: Array, marks: Array) -> None:
    """The values of int8 [set, window, frame, channel, y, x] that are not 0, row by row.

    Each is listed as frame · 2^48 + channel · 2^28 + x. `marks` says where each row begins.
    """
    (_, windows, frames, inputs, height, width), end = counts.shape, 0
    for y in range(height):
        marks[0, y] = end
        for frame in range(frames):
            for channel in range(inputs):
                start = (
                    ((own_set * windows + window) * frames + frame) * inputs + channel
                ) * height
                for x in range(0, width, 8):
                    byte = as_integer(load(counts, (start + y) * width + x, 8) > 0)
                    byte &= (1 << min(width - x, 8)) - 1
                    places = convert(load(_SET_BITS, 8 * byte, 8), uint64)
                    store(events, end, places + ((frame << 48) + (channel << 28) + x))
                    end += count_bits(byte)
    marks[0, height] = end


@inlined
def sum_events(
    wiring: Wiring,
    counts: Array,
    place: tuple,
    events: Array,
    marks: Array,
    sums: Array,
    origin: int,
    zero: Any,
) -> None:
    """Events are few, so each adds its weights to the sums that it reaches."""
    (window, y, bundle), (_, windows, frames, inputs, height, span) = place, counts.shape
    (_, columns, rows, _, _), (_, _, _, width, channels) = wiring.weight.shape, sums.shape
    y, lanes = y * wiring.stride_y - wiring.top, width_of(zero)
    first = (bundle // wiring.bundles_a_set * windows + window) * frames
    for start in range(origin, origin + frames * width * channels, channels):
        store(sums, start, zero)
    for row in range(max(-y, 0), min(height - y, rows)):
        for index in range(item(marks, y + row), item(marks, y + row + 1)):
            event = item(events, index)
            frame, channel, x = event >> 48, event >> 28 & 2**20 - 1, event & 2**28 - 1
            line = ((first + frame) * inputs + channel) * height
            count = zero + item(counts, (line + y + row) * span + x)
            left, right = _reached(x + wiring.left, columns, wiring.stride_x, width)
            column = bundle * columns + x + wiring.left - left * wiring.stride_x
            tap = ((column * rows + row) * inputs + channel) * lanes
            at, back = origin + (frame * width + left) * channels, wiring.stride_x * rows * inputs
            for _ in range(left, right):
                rolled()
                store(sums, at, load(sums, at, zero) + load(wiring.weight, tap, zero) * count)
                at += channels
                tap -= back * lanes


@inlined
def _reached(place: int, size: int, stride: int, outputs: int) -> tuple[int, int]:
    """The range of outputs along one axis whose kernels cover a place of the padded input."""
    if stride == 1:
        return max(place - size + 1, 0), min(place + 1, outputs)
    return max(place - size + stride, 0) // stride, min(place // stride + 1, outputs)
