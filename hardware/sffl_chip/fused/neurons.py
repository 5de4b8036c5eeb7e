"""`dynamics.fire` with its noise, for neurons that keep their state in registers over a window."""

from typing import Any, NamedTuple

import numpy as np
from numba import int32

from sffl_chip.fused.lanes import (
    at_least,
    at_most,
    convert,
    inlined,
    item,
    load,
    store,
    where,
    zeros,
)
from sffl_chip.fused.plan import LANES, RESETS, Cells, Detail
from sffl_chip.graph.hashing import BELL_BITS, BELL_CENTRE, DRAW_BITS, GOLDEN, MULTIPLIERS, Source
from sffl_chip.graph.parts import STATE_LIMIT, STATE_SHIFT

Array = np.ndarray

_FIRST, _SECOND = MULTIPLIERS
_PHASE, _MEMBRANE, _GAUSSIAN, _THRESHOLD = (
    int(Source[name]) for name in ("PHASE", "MEMBRANE", "GAUSSIAN", "THRESHOLD")
)
_ZERO, _ZERO_DELAYED, _SUBTRACT, _DELAYED, _AHEAD = map(
    RESETS.index, ("zero", "zero_delayed", "subtract", "subtract_delayed", "subtract_ahead")
)
_ONE_STEP, _LEAKY, _FULL = int(Detail.ONE_STEP), int(Detail.LEAKY), int(Detail.FULL)


class Chunk(NamedTuple):
    """A layer's arrays for a few windows."""

    keys: Array  # uint32 [window, source, step]
    shared: Array  # int32 [window, step]: a current into every neuron
    spikes: Array  # uint8 [window, y, x, step, byte]; any steps before the chunk's come first
    carried: Array  # int32 [window, 3, bundle, y, x, lane]: potential, current, spike; or empty
    reached: Array  # int32 [window, y, x, step, channel]: potentials before any reset; or empty
    begins: bool  # whether its first step is the window's


@inlined
def _scramble(bits: Any) -> Any:
    bits = bits * _FIRST
    return (bits ^ bits >> 15) * _SECOND


@inlined
def draw(table: Any, key: int, span: int) -> Any:
    return convert((_scramble(table ^ key) >> 32 - DRAW_BITS) * span >> DRAW_BITS, int32)


@inlined
def _draw_bell(table: Any, key: int, reach: int) -> Any:
    first = _scramble((table ^ key) + GOLDEN)
    first ^= first >> 16
    second = _scramble(first + GOLDEN)
    second ^= second >> 16
    even = 0x00FF00FF  # two sums of four bytes, side by side
    sums = (first & even) + (first >> 8 & even) + (second & even) + (second >> 8 & even)
    total = convert((sums & 0xFFFF) + (sums >> 16), int32) - BELL_CENTRE
    return total * reach + (1 << BELL_BITS - 1) >> BELL_BITS


@inlined
def _leak(value: Any, kept: Any) -> Any:
    """trunc(value · kept / 4096), in two halves so that it stays within 32 bits."""
    return (value >> 12) * kept + ((value & 4095) * kept + (value >> 31 & 4095) >> 12)


@inlined
def _own(cells: Cells, values: Array, neuron: int, channel: int) -> Any:
    return convert(
        load(values, neuron if values.size == cells.bias.size else channel, LANES), int32
    )


@inlined
def _fire_once(
    cells: Cells, chunk: Chunk, place: tuple, sums: Array, origin: int, shift: int
) -> None:
    """Without any state, a neuron fires if its current, bias and phase pass its threshold."""
    window, y, bundle, _, _ = place
    _, height, width, lanes = cells.bias.shape
    pitch = sums.shape[4]
    size = chunk.spikes.shape[4]
    key = item(chunk.keys, window * chunk.keys.shape[1] + _PHASE)
    for lane in range(0, lanes, LANES):
        channel = bundle * lanes + lane
        for x in range(width):
            neuron = ((bundle * height + y) * width + x) * lanes + lane
            current = convert(load(sums, origin + x * pitch + lane, LANES), int32)
            if sums.itemsize == 4:  # sums in 16 bits are never shifted
                current = current >> max(shift, 0) << max(-shift, 0)
            current += convert(load(cells.bias, neuron, LANES), int32)
            current += draw(load(cells.table, neuron, LANES), key, cells.phase)
            spikes = current > _own(cells, cells.thresholds, neuron, channel)
            store(chunk.spikes, ((window * height + y) * width + x) * size + (channel >> 3), spikes)


@inlined
def fire(
    cells: Cells, chunk: Chunk, place: tuple, sums: Array, origin: int, shift: int, detail: int
) -> None:
    """One row of a bundle, from step `first` to `stop`. Its sums' frames share those steps."""
    if detail == _ONE_STEP:
        _fire_once(cells, chunk, place, sums, origin, shift)
        return
    (window, y, bundle, first, stop), (_, height, width, lanes) = place, cells.bias.shape
    (_, _, frames, _, pitch), (_, _, _, length, size) = sums.shape, chunk.spikes.shape
    (_, sources, steps), none = chunk.keys.shape, zeros(int32, LANES)
    keys, reset, neurons = window * sources * steps, cells.reset, cells.bias.size
    down, up, shown = max(shift, 0), max(-shift, 0), stop - first
    at_rest = chunk.begins and first == 0
    phase, lingers = cells.phase if at_rest else 0, detail == _FULL and cells.lingers
    owes = detail >= _LEAKY and reset in (_DELAYED, _ZERO_DELAYED)
    for x in range(width):
        for lane in range(0, lanes, LANES):
            neuron, channel = (
                ((bundle * height + y) * width + x) * lanes + lane,
                bundle * lanes + lane,
            )
            position, state = (window * height + y) * width + x, 3 * window * neurons + neuron
            table = load(cells.table, neuron, LANES)
            bias = convert(load(cells.bias, neuron, LANES), int32) << STATE_SHIFT
            threshold = _own(cells, cells.thresholds, neuron, channel) << STATE_SHIFT
            kept = _own(cells, cells.kept, neuron, channel)
            current_kept = _own(cells, cells.current_kept, neuron, channel)
            current_bias = _own(cells, cells.current_bias, neuron, channel)
            ranked = detail == _FULL and cells.ranks.size > 0
            firing_level = threshold
            if ranked:
                firing_level = threshold * _own(cells, cells.ranks, neuron, channel)
            potential, current, spike, noise = none, none, none > 0, none
            if not at_rest and chunk.carried.size:
                potential = load(chunk.carried, state, LANES)
                if lingers:
                    current = load(chunk.carried, state + neurons, LANES)
                if owes:
                    spike = load(chunk.carried, state + 2 * neurons, LANES) > 0
            if phase:
                noise = draw(table, item(chunk.keys, keys + _PHASE * steps), phase)
            at, due = origin + x * pitch + lane, 0
            byte = (position * length + length - steps + first) * size + (channel >> 3)
            for step in range(first, stop):
                key, passed, owed = keys + step, firing_level, spike
                if detail >= _LEAKY and cells.membrane:
                    span = 2 * cells.membrane + 1
                    noise += draw(table, item(chunk.keys, key + _MEMBRANE * steps), span)
                    noise -= cells.membrane
                if detail == _FULL:
                    noise += current_bias
                    if chunk.shared.size:
                        noise += item(chunk.shared, window * steps + step)
                    if cells.gaussian:
                        own = item(chunk.keys, key + _GAUSSIAN * steps)
                        noise += _draw_bell(table, own, cells.gaussian)
                    if cells.jitter:
                        own = item(chunk.keys, key + _THRESHOLD * steps)
                        passed += (
                            draw(table, own, 2 * cells.jitter + 1) - cells.jitter << STATE_SHIFT
                        )
                    if reset == _AHEAD:
                        owed = potential > threshold
                arriving = convert(load(sums, at, LANES), int32)
                if sums.itemsize == 4:  # sums in 16 bits are never shifted
                    arriving = arriving >> down << up
                arriving, noise = arriving + noise << STATE_SHIFT, none
                if lingers:  # which wraps at 24 bits, as Lava's does
                    arriving = current = (arriving + _leak(current, current_kept) - 1 << 8 >> 8) + 1
                if detail >= _LEAKY:
                    potential = _leak(potential, kept)
                    if reset == _DELAYED or (detail == _FULL and reset == _AHEAD):
                        potential = where(owed, potential - threshold, potential)
                potential = at_most(
                    at_least(potential + (arriving + bias), -STATE_LIMIT), STATE_LIMIT
                )
                if detail == _FULL and reset == _ZERO_DELAYED:
                    potential = where(owed, 0, potential)
                if detail == _FULL and chunk.reached.size:
                    store(chunk.reached, (position * steps + step) * size * 8 + channel, potential)
                spike = potential > passed
                store(chunk.spikes, byte, spike)
                if ranked:
                    for _ in range(cells.spikes_a_step):
                        potential = where(potential > threshold, potential - threshold, potential)
                elif detail < _LEAKY or reset == _ZERO:
                    potential = where(spike, 0, potential)
                elif detail == _FULL and (reset == _SUBTRACT or reset == _AHEAD):  # noqa: SIM109
                    potential = where(spike, potential - threshold, potential)
                    if reset == _AHEAD:
                        potential = where(owed, potential + threshold, potential)
                byte, due = byte + size, due + frames
                if due >= shown:  # the next step sees the next frame
                    at, due = at + width * pitch, due - shown
            if chunk.carried.size:
                store(chunk.carried, state, potential)
                if lingers:
                    store(chunk.carried, state + neurons, current)
                if owes:
                    store(chunk.carried, state + 2 * neurons, where(spike, 1, none))
