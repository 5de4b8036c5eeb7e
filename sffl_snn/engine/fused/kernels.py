"""The compiled loops. Each runs one window of one layer.

Spikes are bits: uint8 [y, x, step, channel / 8]. A group of neurons keeps its potentials in
registers for the whole window, and adds one row of weights for each spike that reaches it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import int16, int32, njit, uint32

from sffl_chip.circuit.network import CERTAIN, FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.circuit.stream import DRAW_BITS, MULTIPLIERS, Source
from sffl_snn.engine.fused.lanes import (
    at_least,
    at_most,
    convert,
    count_bits,
    item,
    join,
    load,
    load_bits,
    store,
    where,
    zeros,
)
from sffl_snn.engine.fused.plan import Plan

Array = np.ndarray

# The kernels allocate nothing, so they need no reference counting.
_inlined = njit(_nrt=False, error_model="numpy", forceinline=True)
_kernel = njit(_nrt=False, error_model="numpy", nogil=True, cache=True)

_FIRST, _SECOND = MULTIPLIERS
_PHASE, _MEMBRANE, _THRESHOLD, _FAILURE, _DELAY = (
    int(Source[name]) for name in ("PHASE", "MEMBRANE", "THRESHOLD", "FAILURE", "DELAY")
)
# For each byte, the places of its set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint8
)


@_inlined
def _draw(table: Any, key: int, span: int) -> Any:
    bits = (table ^ key) * _FIRST
    bits = (bits ^ bits >> 15) * _SECOND
    return convert((bits >> 32 - DRAW_BITS) * span >> DRAW_BITS, int32)


@_inlined
def _leak(potential: Any, kept: int) -> Any:
    """trunc(potential · kept / 4096), in two halves so that it stays within 32 bits."""
    size = at_least(potential, potential * -1)
    size = (size >> 12) * kept + ((size & 4095) * kept >> 12)
    return where(potential < 0, size * -1, size)


@_inlined
def _unpack(words: Any, highs: Any, events: int) -> Any:
    """Sums of weights, from the sums of their packed words and of those words' high bytes."""
    return convert(join(words - (highs << 8) - 128 * events, highs), int32)


@_kernel
def list_events(spikes: Array, events: Array, starts: Array) -> None:
    """Each spike as x · channels + channel, in the order [y, step, x], without a branch.

    `starts` [y, step, x + 1] marks where each position's events begin.
    """
    height, width, steps, size = spikes.shape
    end = 0
    for y in range(height):
        for step in range(steps):
            for x in range(width):
                starts[y, step, x] = end
                first = ((y * width + x) * steps + step) * size
                for index in range(size):
                    byte = item(spikes, first + index)
                    places = convert(load(_SET_BITS, 8 * byte, 8), uint32)
                    store(events, end, places + 8 * (x * size + index))
                    end += count_bits(byte)
            starts[y, step, width] = end


@cache
def neuron_kernel(lanes: int, graded: bool) -> Callable[..., int]:
    """Synapses and neurons, for groups of `lanes` channels."""
    pairs = lanes // 2

    @_kernel
    def fire(
        plan: Plan, source: Array, starts: Array, keys: Array, shared: Array, spikes: Array
    ) -> int:
        """`source` is an event list, or graded inputs [frame, y, x, channel] with their padding.

        `keys` are [source, step] and `shared` is a current [step]. Returns the number of spikes.
        """
        weight = plan.weight
        groups, size, _, inputs, _ = weight.shape
        height, width, channels = plan.bias.shape
        steps, reach, fired = len(shared), size // 2, 0
        mismatched = plan.thresholds.size > channels
        for group in range(groups):
            for y in range(height):
                top, bottom = max(reach - y, 0), min(height + reach - y, size)
                for x in range(width):
                    left, right = max(x - reach, 0), min(x + reach + 1, width)
                    neuron = (y * width + x) * channels + group * lanes
                    table = load(plan.table, neuron, lanes)
                    bias = convert(load(plan.bias, neuron, lanes), int32) - plan.membrane
                    limit = load(plan.thresholds, neuron if mismatched else group * lanes, lanes)
                    limit = limit << STATE_SHIFT
                    potential = drive = zeros(int32, lanes)
                    frame = 0
                    for step in range(steps):
                        if not graded:
                            drive, room = bias, plan.safe_events
                            words = highs = zeros(int16, pairs)
                            for row in range(top, bottom):
                                line = ((y + row - reach) * steps + step) * (width + 1)
                                first, last = item(starts, line + left), item(starts, line + right)
                                base = ((group * size + row) * size + reach - x) * inputs
                                while True:
                                    stop = min(last, first + room)
                                    for event in range(first, stop):
                                        word = load(
                                            weight, (base + item(source, event)) * pairs, pairs
                                        )
                                        words += word
                                        highs += word >> 8
                                    room -= stop - first
                                    if stop == last:
                                        break
                                    drive += _unpack(words, highs, plan.safe_events)
                                    first, room = stop, plan.safe_events
                                    words = highs = zeros(int16, pairs)
                            drive += _unpack(words, highs, plan.safe_events - room)
                        elif step * len(source) >= frame * steps:
                            drive, run = bias, size * inputs
                            for row in range(size):
                                line = (frame * (height + size - 1) + y + row) * (width + size - 1)
                                for index in range(run):
                                    tap = ((group * size + row) * run + index) * lanes
                                    value = item(source, (line + x) * inputs + index)
                                    drive += load(weight, tap, lanes) * value
                            frame += 1

                        current = drive + item(shared, step)
                        if plan.membrane:
                            key = item(keys, _MEMBRANE * steps + step)
                            current += _draw(table, key, 2 * plan.membrane + 1)
                        if plan.phase and step == 0:
                            current += _draw(table, item(keys, _PHASE * steps), plan.phase)
                        if plan.kept != FULL_LEAK:
                            potential = _leak(potential, plan.kept)
                        potential += current << STATE_SHIFT
                        potential = at_most(at_least(potential, -STATE_LIMIT), STATE_LIMIT)
                        threshold = limit
                        if plan.jitter:
                            key = item(keys, _THRESHOLD * steps + step)
                            jitter = _draw(table, key, 2 * plan.jitter + 1) - plan.jitter
                            threshold += jitter << STATE_SHIFT
                        spike = potential > threshold
                        potential = where(spike, 0, potential)
                        place = ((y * width + x) * steps + step) * channels + group * lanes
                        store(spikes, place >> 3, spike)
                        fired += count_bits(spike)
        return fired

    return fire


@_kernel
def pool(plan: Plan, spikes: Array, outputs: Array) -> None:
    """OR over each pooling window. Both arrays are uint32 [y, x, word]."""
    height, width, words = spikes.shape
    for y in range(outputs.shape[0]):
        top = y * plan.pool_stride - plan.pool_top
        for x in range(outputs.shape[1]):
            left = x * plan.pool_stride - plan.pool_left
            pooled = outputs[y, x]
            for word in range(words):
                pooled[word] = 0
            for row in range(max(top, 0), min(top + plan.pool, height)):
                for column in range(max(left, 0), min(left + plan.pool, width)):
                    other = spikes[row, column]
                    for word in range(words):
                        pooled[word] |= other[word]


@_kernel
def send(plan: Plan, keys: Array, outputs: Array, counts: Array) -> None:
    """Applies transmission noise to `outputs`, and counts them into int16 [y, x, channel]."""
    height, width, steps, size = outputs.shape
    for position in range(height * width):
        for byte in range(0, size, 4):
            neuron = (position * size + byte) * 8
            count = zeros(int16, 32)
            late = count > 0
            for step in range(steps):
                place = (position * steps + step) * size + byte
                spike = load_bits(outputs, place, 32)
                if plan.failure or plan.delay:
                    table = load(plan.output_table, neuron, 32)
                    if plan.failure:
                        key = item(keys, _FAILURE * steps + step)
                        spike &= _draw(table, key, CERTAIN) > plan.failure - 1
                    if plan.delay:
                        key = item(keys, _DELAY * steps + step)
                        held = spike & (_draw(table, key, CERTAIN) < plan.delay)
                        spike, late = spike ^ held | late, held
                    store(outputs, place, spike)
                count = where(spike, count + 1, count)
            store(counts, neuron, count)
