"""The compiled loops. Each runs one window of one layer.

Spikes are bits: uint8 [y, x, step, channel / 8]. A group of neurons keeps its potentials in
registers for the whole window, and adds one row of weights for each spike that reaches it.
"""

from collections.abc import Callable
from contextlib import suppress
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
    width_of,
    zeros,
)
from sffl_snn.engine.fused.plan import Plan

Array = np.ndarray

# The kernels allocate nothing, so they need no reference counting.
_inlined = njit(_nrt=False, error_model="numpy", forceinline=True)


def _kernel(function: Callable) -> Any:
    compiled = njit(_nrt=False, error_model="numpy", nogil=True)(function)
    with suppress(RuntimeError):  # numba finds no writable folder, so each start compiles
        compiled.enable_caching()
    return compiled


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


@_inlined
def _sum_events(
    plan: Plan, events: Array, starts: Array, place: tuple, step: int, drive: Any, zero: Any
) -> Any:
    """Adds the weights of the spikes that reach a group, in 16 bits for as long as that is safe."""
    (group, y, x), (height, steps, marks) = place, starts.shape
    _, size, _, inputs, _ = plan.weight.shape
    reach, room, words, highs = size // 2, plan.safe_events, zero, zero
    left, right = max(x - reach, 0), min(x + reach + 1, marks - 1)
    for row in range(max(reach - y, 0), min(height + reach - y, size)):
        line = ((y + row - reach) * steps + step) * marks
        first, last = item(starts, line + left), item(starts, line + right)
        base = ((group * size + row) * size + reach - x) * inputs
        while True:
            stop = min(last, first + room)
            room -= stop - first
            for event in range(first, stop):
                word = load(plan.weight, (base + item(events, event)) * width_of(zero), zero)
                words += word
                highs += word >> 8
            if stop == last:
                break
            drive += _unpack(words, highs, plan.safe_events)
            first, room, words, highs = stop, plan.safe_events, zero, zero
    return drive + _unpack(words, highs, plan.safe_events - room)


@_inlined
def _sum_graded(plan: Plan, frames: Array, place: tuple, frame: int, drive: Any) -> Any:
    """Adds a group's weights times its patch of the input."""
    (group, y, x), (_, height, width, inputs) = place, frames.shape
    size = plan.weight.shape[1]
    run = size * inputs
    for row in range(size):
        pixel, tap = ((frame * height + y + row) * width + x) * inputs, (group * size + row) * run
        for index in range(run):
            weights = load(plan.weight, (tap + index) * width_of(drive), drive)
            drive += weights * item(frames, pixel + index)
    return drive


@_inlined
def _advance(
    plan: Plan, keys: Array, step: int, table: Any, threshold: Any, current: Any, potential: Any
) -> tuple[Any, Any]:
    """`dynamics.fire` with the noise. `current` already holds the membrane noise's lower bound."""
    steps = keys.shape[1]
    if plan.membrane:
        current += _draw(table, item(keys, _MEMBRANE * steps + step), 2 * plan.membrane + 1)
    if plan.phase and step == 0:
        current += _draw(table, item(keys, _PHASE * steps), plan.phase)
    if plan.jitter:
        jitter = _draw(table, item(keys, _THRESHOLD * steps + step), 2 * plan.jitter + 1)
        threshold += jitter - plan.jitter << STATE_SHIFT
    if plan.kept != FULL_LEAK:
        potential = _leak(potential, plan.kept)
    potential = at_most(at_least(potential + (current << STATE_SHIFT), -STATE_LIMIT), STATE_LIMIT)
    spike = potential > threshold
    return spike, where(spike, 0, potential)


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
        (height, width, channels), steps, fired = plan.bias.shape, len(shared), 0
        mismatched = plan.thresholds.size > channels
        for place in np.ndindex(channels // lanes, height, width):
            group, y, x = place
            position, channel = y * width + x, group * lanes
            neuron = position * channels + channel
            table = load(plan.table, neuron, lanes)
            bias = convert(load(plan.bias, neuron, lanes), int32) - plan.membrane
            limit = load(plan.thresholds, neuron if mismatched else channel, lanes) << STATE_SHIFT
            potential = drive = zeros(int32, lanes)
            frame = 0
            for step in range(steps):
                if not graded:
                    drive = _sum_events(
                        plan, source, starts, place, step, bias, zeros(int16, pairs)
                    )
                elif step * len(source) >= frame * steps:
                    drive = _sum_graded(plan, source, place, frame, bias)
                    frame += 1
                current = drive + item(shared, step)
                spike, potential = _advance(plan, keys, step, table, limit, current, potential)
                store(spikes, (position * steps + step) * channels + channel >> 3, spike)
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
