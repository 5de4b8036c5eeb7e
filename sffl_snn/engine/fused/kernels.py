"""The compiled loops. Each runs a chunk of windows of one layer.

Spikes are bits: uint8 [window, y, x, step, channel / 8]. A group of neurons keeps its potentials in
registers for the whole window, and adds one row of weights for each spike that reaches it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numba import int16, int32, njit, uint32

from sffl_chip.circuit.network import CERTAIN, FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.circuit.ranges import SUM_LIMIT
from sffl_chip.circuit.stream import BELL_BITS, BELL_CENTRE, DRAW_BITS, GOLDEN, MULTIPLIERS, Source
from sffl_snn.engine.fused.lanes import (
    at_least,
    at_most,
    convert,
    count_bits,
    item,
    join,
    load,
    load_bits,
    multiply_pairs,
    store,
    where,
    width_of,
    zeros,
)
from sffl_snn.engine.fused.plan import COUNTS_GROUP, RESETS, Mode, Plan

Array = np.ndarray

# The kernels allocate nothing, so they need no reference counting.
_inlined = njit(_nrt=False, error_model="numpy", forceinline=True)


def _kernel(function: Callable) -> Any:
    compiled = njit(_nrt=False, error_model="numpy", nogil=True)(function)
    with suppress(RuntimeError):  # numba finds no writable folder, so each start compiles
        compiled.enable_caching()
    return compiled


_FIRST, _SECOND = MULTIPLIERS
_PHASE, _MEMBRANE, _GAUSSIAN, _THRESHOLD, _FAILURE, _DELAY = (
    int(Source[name]) for name in ("PHASE", "MEMBRANE", "GAUSSIAN", "THRESHOLD", "FAILURE", "DELAY")
)
_EVENTS, _DENSE, _LOOKUP, _COUNTS = map(int, (Mode.EVENTS, Mode.DENSE, Mode.LOOKUP, Mode.COUNTS))
_ZERO, _SUBTRACT, _DELAYED = map(RESETS.index, ("zero", "subtract", "subtract_delayed"))
# For each byte, the places of its set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint8
)


@_inlined
def _scramble(bits: Any) -> Any:
    bits = bits * _FIRST
    return (bits ^ bits >> 15) * _SECOND


@_inlined
def _draw(table: Any, key: int, span: int) -> Any:
    return convert((_scramble(table ^ key) >> 32 - DRAW_BITS) * span >> DRAW_BITS, int32)


@_inlined
def _draw_bell(table: Any, key: int, reach: int) -> Any:
    first = _scramble((table ^ key) + GOLDEN)
    first ^= first >> 16
    second = _scramble(first + GOLDEN)
    second ^= second >> 16
    even = 0x00FF00FF  # two sums of four bytes, side by side
    sums = (first & even) + (first >> 8 & even) + (second & even) + (second >> 8 & even)
    total = convert((sums & 0xFFFF) + (sums >> 16), int32) - BELL_CENTRE
    return total * reach + (1 << BELL_BITS - 1) >> BELL_BITS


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
def list_events(spikes: Array, used: int, events: Array, starts: Array) -> None:
    """Each spike as x · channels + channel, in the order [window, y, step, x], without a branch.

    `used` bytes of a position hold channels. `starts` [window, y, step, x + 1] marks where each
    position's events begin.
    """
    windows, height, width, steps, size = spikes.shape
    end = 0
    for row in range(windows * height):
        marks = starts[row // height, row % height]
        for step in range(steps):
            for x in range(width):
                marks[step, x] = end
                first = ((row * width + x) * steps + step) * size
                for index in range(used):
                    byte = item(spikes, first + index)
                    places = convert(load(_SET_BITS, 8 * byte, 8), uint32)
                    store(events, end, places + 8 * (x * used + index))
                    end += count_bits(byte)
            marks[step, width] = end


@_kernel
def spread_counts(plan: Plan, counts: Array, currents: Array) -> None:
    """Currents [window, frame, y, x, channel] from events [window, frame, channel, y, x].

    Events are few, so each input that has some adds its weights to the neurons that it reaches.
    """
    windows, frames, inputs, height, width = counts.shape
    (groups, rows, columns, _, lanes), (_, _, down, across, channels) = (
        plan.weight.shape,
        currents.shape,
    )
    zero, size = load(plan.weight, 0, COUNTS_GROUP) * 0, down * across * channels
    for frame in range(windows * frames):
        for place in range(frame * size, (frame + 1) * size, COUNTS_GROUP):
            store(currents, place, zero)
        for channel, y in np.ndindex(inputs, height):
            first = ((frame * inputs + channel) * height + y) * width
            top, bottom = _reached(y + plan.top, rows, plan.stride_y, down)
            for x in range(width):
                count = item(counts, first + x)
                if not count:
                    continue
                left, right = _reached(x + plan.left, columns, plan.stride_x, across)
                for group in range(groups):
                    for row in range(top, bottom):
                        place = frame * size + (row * across + left) * channels + group * lanes
                        tap = (group * rows + y + plan.top - row * plan.stride_y) * columns
                        tap = (
                            (tap + x + plan.left - left * plan.stride_x) * inputs + channel
                        ) * lanes
                        for _ in range(right - left):
                            weights = load(plan.weight, tap, zero)
                            store(currents, place, load(currents, place, zero) + weights * count)
                            place += channels
                            tap -= plan.stride_x * inputs * lanes


@_inlined
def _reached(place: int, size: int, stride: int, outputs: int) -> tuple[int, int]:
    """The range of outputs along one axis whose kernels cover a place of the padded input."""
    if stride == 1:
        return max(place - size + 1, 0), min(place + 1, outputs)
    return max(place - size + stride, 0) // stride, min(place // stride + 1, outputs)


@_inlined
def _sum_events(
    plan: Plan, events: Array, starts: Array, place: tuple, step: int, drive: Any, zero: Any
) -> Any:
    """Adds the weights of the spikes that reach a group, in 16 bits for as long as that is safe."""
    (group, window, y, x), (_, height, steps, marks) = place, starts.shape
    _, rows, columns, inputs, _ = plan.weight.shape
    room, words, highs = plan.safe_events, zero, zero
    y, x = y * plan.stride_y - plan.top, x * plan.stride_x - plan.left
    left, right = min(max(x, 0), marks - 1), min(max(x + columns, 0), marks - 1)
    for row in range(max(-y, 0), min(height - y, rows)):
        line = ((window * height + y + row) * steps + step) * marks
        first, last = item(starts, line + left), item(starts, line + right)
        base = ((group * rows + row) * columns - x) * inputs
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
def _sum_frame(plan: Plan, frames: Array, place: tuple, frame: int, drive: Any, mode: int) -> Any:
    """Adds a group's weights times its patch of the host's input."""
    (group, window, y, x), (_, count, height, width, inputs) = place, frames.shape
    if mode == _COUNTS:  # `spread_counts` has made the sums
        position = ((window * count + frame) * height + y) * width + x
        return drive + convert(
            load(frames, position * inputs + group * width_of(drive), drive), int32
        )
    rows, run = plan.weight.shape[1], plan.weight.shape[2] * plan.weight.shape[3]
    top = (window * count + frame) * height + y * plan.stride_y
    for row in range(rows):
        pixel, tap = ((top + row) * width + x * plan.stride_x) * inputs, (group * rows + row) * run
        if mode == _LOOKUP:
            sums = load(plan.weight, (tap + item(frames, pixel)) * width_of(drive), drive)
            drive += convert(sums, int32)
            continue
        for index in range(run):
            pair = item(frames, pixel + 2 * index)
            if mode != _DENSE or pair:
                weights = load(plan.weight, (tap + index) * width_of(drive), drive)
                drive += multiply_pairs(convert(weights, int32), pair)
    return drive


@_inlined
def _pooled(geometry: tuple, y: int, x: int, height: int, width: int) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of a pooling window, within the layer."""
    rows, columns, down, across, top, left = geometry
    y, x = y * down - top, x * across - left
    return max(y, 0), min(y + rows, height), max(x, 0), min(x + columns, width)


@_inlined
def _advance(
    plan: Plan,
    keys: Array,
    step: int,
    table: Any,
    threshold: Any,
    current: Any,
    potential: Any,
    reached: Array,
    place: int,
) -> tuple[Any, Any]:
    """`dynamics.fire` with the noise. `current` already holds the membrane noise's lower bound.

    The potential is returned with the next step's leak and delayed reset, so it is all the state.
    Before those, it is stored at `place` in `reached`, unless that is empty.
    """
    steps, passed = keys.shape[1], threshold
    if plan.membrane:
        current += _draw(table, item(keys, _MEMBRANE * steps + step), 2 * plan.membrane + 1)
    if plan.gaussian:
        current += _draw_bell(table, item(keys, _GAUSSIAN * steps + step), plan.gaussian)
    if plan.phase and step == 0:
        current += _draw(table, item(keys, _PHASE * steps), plan.phase)
    if plan.jitter:
        jitter = _draw(table, item(keys, _THRESHOLD * steps + step), 2 * plan.jitter + 1)
        passed += jitter - plan.jitter << STATE_SHIFT
    potential = at_most(at_least(potential + (current << STATE_SHIFT), -STATE_LIMIT), STATE_LIMIT)
    if reached.size:
        store(reached, place, potential)
    spike = potential > passed
    if plan.reset == _ZERO:
        potential = where(spike, 0, potential)
    elif plan.reset == _SUBTRACT:
        potential = where(spike, potential - threshold, potential)
    if plan.kept != FULL_LEAK:
        potential = _leak(potential, plan.kept)
    if plan.reset == _DELAYED:
        potential = where(spike, potential - threshold, potential)
    return spike, potential


@cache
def neuron_kernel(lanes: int, mode: int, reduces: bool) -> Callable[..., None]:
    """Synapses and neurons, for groups of `lanes` channels.

    `reduces` compiles in the shift and the max pooling of currents.
    """
    pairs = lanes // 2

    @_kernel
    def fire(
        plan: Plan,
        source: Array,
        starts: Array,
        all_keys: Array,
        shared: Array,
        spikes: Array,
        fired: Array,
        carried: Array,
        reached: Array,
    ) -> None:
        """`source` is an event list, or frames [window, frame, y, x, channel] with their padding.

        Keys are [window, source, step] and `shared` is a current [window, step]. Each window's
        number of spikes is added to `fired`. In a stream, `carried` [window, y, x, channel] has the
        potentials before and after; otherwise it is empty. `reached` [window, y, x, step, channel]
        gets the potentials before any reset, unless it is empty.
        """
        (height, width, channels), (windows, steps) = plan.bias.shape, shared.shape
        mismatched, none = plan.thresholds.size > channels, zeros(int32, lanes)
        frames = steps if mode == _EVENTS else source.shape[1]
        for place in np.ndindex(channels // lanes, windows, height, width):
            group, window, y, x = place
            keys, position, channel = all_keys[window], y * width + x, group * lanes
            neuron, first = position * channels + channel, window * height * width + position
            table = load(plan.table, neuron, lanes)
            bias = convert(load(plan.bias, neuron, lanes), int32) - plan.membrane
            limit = load(plan.thresholds, neuron if mismatched else channel, lanes) << STATE_SHIFT
            potential = drive = none
            if carried.size:
                potential = load(carried, first * channels + channel, lanes)
            frame = count = 0
            for step in range(steps):
                if mode == _EVENTS or step * frames >= frame * steps:
                    if reduces:
                        top, bottom, left, right = _pooled(
                            plan.max_pool, y, x, plan.current_height, plan.current_width
                        )
                        drive = none - SUM_LIMIT
                        for row in range(top, bottom):
                            for column in range(left, right):
                                at = group, window, row, column
                                if mode == _EVENTS:
                                    zero = zeros(int16, pairs)
                                    sums = _sum_events(plan, source, starts, at, step, none, zero)
                                else:
                                    sums = _sum_frame(plan, source, at, frame, none, mode)
                                drive = at_least(drive, sums)
                        drive = (drive >> plan.shift) + bias
                    elif mode == _EVENTS:
                        zero = zeros(int16, pairs)
                        drive = _sum_events(plan, source, starts, place, step, bias, zero)
                    else:
                        drive = _sum_frame(plan, source, place, frame, bias, mode)
                    frame += 1
                current = drive + item(shared, window * steps + step)
                bit = (first * steps + step) * channels + channel
                spike, potential = _advance(
                    plan, keys, step, table, limit, current, potential, reached, bit
                )
                store(spikes, bit >> 3, spike)
                count += count_bits(spike)
            fired[window] += count
            if carried.size:
                store(carried, first * channels + channel, potential)

    return fire


@_kernel
def pool(plan: Plan, spikes: Array, outputs: Array, windows: int) -> None:
    """OR over each pooling window. Both arrays are uint32 [window, y, x, word]."""
    _, height, width, words = spikes.shape
    for window, y, x in np.ndindex(windows, outputs.shape[1], outputs.shape[2]):
        top, bottom, left, right = _pooled(plan.or_pool, y, x, height, width)
        pooled = outputs[window, y, x]
        for word in range(words):
            pooled[word] = 0
        for row in range(top, bottom):
            for column in range(left, right):
                other = spikes[window, row, column]
                for word in range(words):
                    pooled[word] |= other[word]


@_kernel
def send(
    plan: Plan, all_keys: Array, outputs: Array, edges: Array, counts: Array, carried: Array
) -> None:
    """Applies transmission noise to `outputs`, and counts them between the steps in `edges`.

    `counts` are int16 [window · bin, y, x, channel]. In a stream, `carried` [window, y, x, byte]
    has the delayed spikes before and after.
    """
    (windows, height, width, steps, size), bins = outputs.shape, len(edges) - 1
    for window, position in np.ndindex(windows, height * width):
        keys, first = all_keys[window], window * height * width + position
        for byte in range(0, size, 4):
            late = zeros(int16, 32) > 0
            if carried.size:
                late = load_bits(carried, first * size + byte, 32)
            for own in range(bins):
                count = zeros(int16, 32)
                for step in range(item(edges, own), item(edges, own + 1)):
                    place = (first * steps + step) * size + byte
                    spike = load_bits(outputs, place, 32)
                    if plan.failure or plan.delay:
                        table = load(plan.sent_table, (position * size + byte) * 8, 32)
                        if plan.failure:
                            key = item(keys, _FAILURE * steps + step)
                            spike &= _draw(table, key, CERTAIN) > plan.failure - 1
                        if plan.delay:
                            key = item(keys, _DELAY * steps + step)
                            held = spike & (_draw(table, key, CERTAIN) < plan.delay)
                            spike, late = spike ^ held | late, held
                        store(outputs, place, spike)
                    count = where(spike, count + 1, count)
                at = (window * bins + own) * height * width + position
                store(counts, (at * size + byte) * 8, count)
            if carried.size:
                store(carried, first * size + byte, late)
