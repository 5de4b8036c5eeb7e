"""`dynamics.fire` with its noise, for neurons that keep their state in registers over a window.

The `@inlined` functions work on vectors of LANES neurons. Their `detail` is a constant of the
kernel that inlines them, so the compiler drops the code that a lower one does not need.
"""

from typing import NamedTuple

import numpy as np
from numba import int16, int32

from sffl_chip.fused.arrays import INT16_MAX, LANES
from sffl_chip.fused.draws import draw, draw_bell, draw_centred, draw_int16
from sffl_chip.fused.lanes import (
    Vector,
    at_least,
    at_most,
    convert,
    inlined,
    item,
    load,
    load_bits,
    rolled,
    store,
    where,
    zeros,
)
from sffl_chip.fused.neuron_arrays import RESETS, Detail, NeuronArrays
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.parts import STATE_LIMIT, STATE_SHIFT

Array = np.ndarray


# numba takes plain integers as constants.
_ONE_STEP, _PLAIN, _LEAKY, _SYNAPTIC, _FULL = map(int, Detail)
_PHASE = int(Source.PHASE)
_MEMBRANE = int(Source.MEMBRANE)
_GAUSSIAN = int(Source.GAUSSIAN)
_THRESHOLD = int(Source.THRESHOLD)
_ZERO = RESETS.index("zero")
_ZERO_DELAYED = RESETS.index("zero_delayed")
_SUBTRACT = RESETS.index("subtract")
_SUBTRACT_DELAYED = RESETS.index("subtract_delayed")
_SUBTRACT_AHEAD = RESETS.index("subtract_ahead")


class Chunk(NamedTuple):
    """A layer's arrays for a few windows."""

    keys: Array  # uint32 [window, source, step]
    shared: Array  # int32 [window, step]: a current into every neuron; or empty
    spikes: Array  # uint8 [window, y, x, step, byte]; any steps before the chunk's come first
    carried: Array  # int32 [window, 3, bundle, y, x, lane]: the `_State` between calls; or empty
    reached: Array  # int32 [window, y, x, step, channel]: potentials before any reset; or empty
    begins: bool  # whether its first step is the window's


class Row(NamedTuple):
    """One bundle of channels, at all x of one y in one window."""

    window: int
    y: int
    bundle: int


class _Constants(NamedTuple):
    """Of one vector of neurons."""

    table: Vector
    bias: Vector  # in 64ths of a unit, as is the threshold
    threshold: Vector
    rank: Vector
    kept: Vector
    current_kept: Vector
    current_bias: Vector


class _State(NamedTuple):
    potential: Vector
    current: Vector
    spike: Vector


@inlined
def fire(
    neurons: NeuronArrays,
    chunk: Chunk,
    row: Row,
    steps: tuple[int, int],
    sums: Array,
    origin: int,
    shift: int,
    detail: int,
) -> None:
    """Take a row through a range of the chunk's `steps`, and store its spikes.

    The row's currents are `sums` [..., frame, x, channel] from element `origin` on, once they are
    shifted. Their frames share those steps.
    """
    if detail == _ONE_STEP:
        _fire_once(neurons, chunk, row, sums, origin, shift)
        return
    first, stop = steps
    _, height, width, lanes = neurons.bias.shape
    _, _, frames, _, pitch = sums.shape
    _, _, _, stored_steps, bytes_a_step = chunk.spikes.shape
    chunk_steps = chunk.keys.shape[2]
    at_rest = chunk.begins and first == 0
    for x in range(width):
        position = (row.window * height + row.y) * width + x
        for lane in range(0, lanes, LANES):
            neuron = ((row.bundle * height + row.y) * width + x) * lanes + lane
            channel = row.bundle * lanes + lane
            constants = _constants(neurons, neuron, channel)
            state = _resumed(neurons, chunk, row.window, neuron, at_rest, detail)
            phase = zeros(int32, LANES)
            if at_rest and neurons.phase:
                phase = draw(constants.table, phase_key(chunk, row.window), neurons.phase)
            current_at = origin + x * pitch + lane
            spike_at = ((position + 1) * stored_steps - chunk_steps + first) * bytes_a_step
            frame_progress = 0
            for step in range(first, stop):
                arriving = _current(sums, current_at, shift, detail) + phase
                phase = zeros(int32, LANES)
                arriving, passed = _noisy(neurons, constants, chunk, row, step, arriving, detail)
                state, reached = _step(neurons, constants, state, arriving, passed, detail)
                store(chunk.spikes, spike_at + (channel >> 3), state.spike)
                if detail == _FULL and chunk.reached.size:
                    reached_at = (position * chunk_steps + step) * 8 * bytes_a_step + channel
                    store(chunk.reached, reached_at, reached)
                spike_at += bytes_a_step
                frame_progress += frames
                if frame_progress >= stop - first:  # the next step sees the next frame
                    frame_progress -= stop - first
                    current_at += width * pitch
            if chunk.carried.size:
                _keep(neurons, chunk, row.window, neuron, state, detail)


@inlined
def _fire_once(
    neurons: NeuronArrays, chunk: Chunk, row: Row, sums: Array, origin: int, shift: int
) -> None:
    _, height, width, lanes = neurons.bias.shape
    pitch = sums.shape[4]
    bytes_a_step = chunk.spikes.shape[4]
    key = phase_key(chunk, row.window)
    for lane in range(0, lanes, LANES):
        channel = row.bundle * lanes + lane
        threshold = saturated(load(neurons.thresholds, channel, LANES))
        neuron = (row.bundle * height + row.y) * width * lanes + lane
        spike_at = (row.window * height + row.y) * width * bytes_a_step + (channel >> 3)
        for x in range(width):
            rolled()
            current = saturated(_current(sums, origin + x * pitch + lane, shift, _ONE_STEP))
            spike = first_spike(neurons, neuron + x * lanes, threshold, key, current)
            store(chunk.spikes, spike_at + x * bytes_a_step, spike)


@inlined
def first_spike(
    neurons: NeuronArrays, neuron: int, threshold: Vector, key: int, current: Vector
) -> Vector:
    """From rest, a neuron fires if its int16 current passes threshold − bias − phase."""
    phase = draw_int16(load(neurons.table, neuron, current), key, neurons.phase)
    return current > threshold - load(neurons.bias, neuron, current) - phase


@inlined
def phase_key(chunk: Chunk, window: int) -> int:
    return _key(chunk, window, _PHASE, 0)


@inlined
def _step(
    neurons: NeuronArrays,
    constants: _Constants,
    before: _State,
    arriving: Vector,
    passed: Vector,
    detail: int,
) -> tuple[_State, Vector]:
    """The next state, and the potential before any reset. Neurons fire above `passed`."""
    reset = neurons.reset
    threshold = constants.threshold
    potential = before.potential
    current = arriving << STATE_SHIFT
    if detail >= _SYNAPTIC and neurons.lingers:
        current += _leaked(before.current, constants.current_kept)
        current = ((current - 1) << 8 >> 8) + 1  # wraps at 24 bits, as Lava's does
    pays_ahead = detail == _FULL and reset == _SUBTRACT_AHEAD
    owed = potential > threshold if pays_ahead else before.spike
    if detail >= _LEAKY:
        potential = _leaked(potential, constants.kept)
        if reset == _SUBTRACT_DELAYED or pays_ahead:
            potential = where(owed, potential - threshold, potential)
    reached = at_most(at_least(potential + (current + constants.bias), -STATE_LIMIT), STATE_LIMIT)
    if detail == _FULL and reset == _ZERO_DELAYED:
        reached = where(owed, 0, reached)
    spike = reached > passed
    potential = _after_reset(neurons, reached, spike, owed, threshold, detail)
    return _State(potential, current, spike), reached


@inlined
def _after_reset(
    neurons: NeuronArrays,
    potential: Vector,
    spike: Vector,
    owed: Vector,
    threshold: Vector,
    detail: int,
) -> Vector:
    reset = neurons.reset
    if detail == _PLAIN or reset == _ZERO:
        return where(spike, 0, potential)
    if detail == _FULL and neurons.spikes_a_step:
        for _ in range(neurons.spikes_a_step):
            potential = where(potential > threshold, potential - threshold, potential)
    elif detail == _FULL and reset in (_SUBTRACT, _SUBTRACT_AHEAD):
        potential = where(spike, potential - threshold, potential)
        if reset == _SUBTRACT_AHEAD:
            potential = where(owed, potential + threshold, potential)
    return potential


@inlined
def _noisy(
    neurons: NeuronArrays,
    constants: _Constants,
    chunk: Chunk,
    row: Row,
    step: int,
    arriving: Vector,
    detail: int,
) -> tuple[Vector, Vector]:
    """The arriving current with its bias and this step's noise, and the level to fire at."""
    table = constants.table
    threshold = constants.threshold
    if detail >= _LEAKY and neurons.membrane:
        key = _key(chunk, row.window, _MEMBRANE, step)
        arriving += draw_centred(table, key, neurons.membrane)
    if detail >= _SYNAPTIC:
        arriving += constants.current_bias
    if detail == _FULL:
        threshold *= constants.rank
        if chunk.shared.size:
            arriving += item(chunk.shared, row.window * chunk.keys.shape[2] + step)
        if neurons.gaussian:
            key = _key(chunk, row.window, _GAUSSIAN, step)
            arriving += draw_bell(table, key, neurons.gaussian)
        if neurons.jitter:
            key = _key(chunk, row.window, _THRESHOLD, step)
            threshold += draw_centred(table, key, neurons.jitter) << STATE_SHIFT
    return arriving, threshold


@inlined
def _current(sums: Array, offset: int, shift: int, detail: int) -> Vector:
    """int32. For speed, sums in 16 bits have no shift unless the detail is SYNAPTIC or more."""
    current = convert(load(sums, offset, LANES), int32)
    if sums.itemsize == 4 or detail >= _SYNAPTIC:
        return shifted(current, shift)
    return current


@inlined
def shifted(sums: Vector, shift: int) -> Vector:
    return sums >> max(shift, 0) << max(-shift, 0)


@inlined
def _constants(neurons: NeuronArrays, neuron: int, channel: int) -> _Constants:
    return _Constants(
        load(neurons.table, neuron, LANES),
        convert(load(neurons.bias, neuron, LANES), int32) << STATE_SHIFT,
        _constant(neurons, neurons.thresholds, neuron, channel) << STATE_SHIFT,
        _constant(neurons, neurons.ranks, neuron, channel),
        _constant(neurons, neurons.kept, neuron, channel),
        _constant(neurons, neurons.current_kept, neuron, channel),
        _constant(neurons, neurons.current_bias, neuron, channel),
    )


@inlined
def _constant(neurons: NeuronArrays, values: Array, neuron: int, channel: int) -> Vector:
    by_neuron = values.size == neurons.bias.size
    return convert(load(values, neuron if by_neuron else channel, LANES), int32)


@inlined
def _resumed(
    neurons: NeuronArrays, chunk: Chunk, window: int, neuron: int, at_rest: bool, detail: int
) -> _State:
    """What `_keep` stored, or rest."""
    potential = current = zeros(int32, LANES)
    spike = potential > 0
    if chunk.carried.size and not at_rest:
        size = neurons.bias.size
        offset = 3 * window * size + neuron
        potential = load(chunk.carried, offset, LANES)
        if detail >= _SYNAPTIC:
            current = load(chunk.carried, offset + size, LANES)
        if detail >= _LEAKY:
            spike = load_bits(chunk.carried, offset + 2 * size, LANES)
    return _State(potential, current, spike)


@inlined
def _keep(
    neurons: NeuronArrays, chunk: Chunk, window: int, neuron: int, state: _State, detail: int
) -> None:
    size = neurons.bias.size
    offset = 3 * window * size + neuron
    store(chunk.carried, offset, state.potential)
    if detail >= _SYNAPTIC:
        store(chunk.carried, offset + size, state.current)
    if detail >= _LEAKY:
        store(chunk.carried, offset + 2 * size, state.spike)


@inlined
def _leaked(value: Vector, kept: Vector) -> Vector:
    """trunc(value · kept / 4096), in two halves so that it stays within 32 bits."""
    towards_zero = (value >> 31) & 4095
    return (value >> 12) * kept + (((value & 4095) * kept + towards_zero) >> 12)


@inlined
def saturated(values: Vector) -> Vector:
    """The nearest int16."""
    return convert(at_most(at_least(values, -INT16_MAX - 1), INT16_MAX), int16)


@inlined
def _key(chunk: Chunk, window: int, source: int, step: int) -> int:
    _, sources, steps = chunk.keys.shape
    return item(chunk.keys, (window * sources + source) * steps + step)
