"""One step of each part, as pure functions on [..., channel, y, x]. This defines the arithmetic."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.graph.hashing import Source
from sffl_chip.graph.noise import happens
from sffl_chip.graph.parts import (
    FULL_LEAK,
    STATE_LIMIT,
    STATE_SHIFT,
    Neurons,
    Noise,
    Pooling,
    Synapses,
)

_POOLS = {  # how two values combine, and the padding that changes no result
    "or": (np.bitwise_or, 0),
    "sum": (np.add, 0),
    "max": (np.maximum, np.iinfo(np.int32).min),
}
_NOTHING = np.zeros(1, np.int32)

Integers = Any  # an array or a tensor


class Membrane(NamedTuple):
    """The neurons after a step, or at rest. All but the spikes are int32, in 64ths of a unit."""

    potential: np.ndarray = _NOTHING
    current: np.ndarray = _NOTHING
    spikes: np.ndarray = _NOTHING.astype(bool)
    reached: np.ndarray = _NOTHING  # the potential before any reset


def convolve(synapses: Synapses, inputs: np.ndarray) -> np.ndarray:
    """A connection's current, int32. float32 is exact for sums within the checked range."""
    inputs = inputs.astype(np.float32)
    groups = [slice(None)] if synapses.channels is None else synapses.channels
    kernels_by_group = np.split(synapses.weight.astype(np.float32), len(groups))
    sums_by_group = []
    for channels, kernels in zip(groups, kernels_by_group, strict=True):
        seen = patches(synapses, inputs[..., channels, :, :])
        # Over the channel, row and column of both.
        sums_by_group.append(np.tensordot(seen, kernels, axes=((-5, -2, -1), (1, 2, 3))))
    sums = np.moveaxis(np.concatenate(sums_by_group, axis=-1), -1, -3).astype(np.int32)
    return pool(synapses.pooling, shifted(sums, synapses.shift))


def shifted(sums: Integers, shift: int) -> Integers:
    """Integers divided by 2^shift and rounded down. A negative shift multiplies."""
    return sums >> max(shift, 0) << max(-shift, 0)


def wrapped(current: Integers) -> Integers:
    """int32 wrapped into (−2^23, 2^23], as Lava wraps a current at 24 bits."""
    return ((current - 1) << 8 >> 8) + 1


def fire(
    neurons: Neurons, before: Membrane, arriving: np.ndarray, jitter: np.ndarray | int = 0
) -> Membrane:
    """Lava's fixed-point LIF. `arriving` is the sum of the connections' currents and the noise.

    u ← trunc(u · (4096 − current_leak) / 4096) + 64 · (arriving + current_bias)
    v ← clip(trunc(v · (4096 − leak) / 4096) + u + 64 · bias)
    spike = v > 64 · (threshold + jitter)

    A spike sets v to "zero", or "subtract"s the threshold. The other resets are snnTorch's. The
    delayed ones act on the next step's v. "subtract_ahead" is "subtract", but a neuron that stays
    above its threshold pays for its next spike beforehand, and is repaid if none comes.

    With `ranks`, a neuron fires past so many thresholds. It "subtract"s one for each that it has
    passed, up to the largest rank, whether it fires or not. So copies keep the same potential.
    """
    reset = neurons.reset
    threshold = np.int32(1 << STATE_SHIFT) * neurons.own_threshold
    if neurons.current_bias is not None:
        arriving = arriving + neurons.current_bias
    current = arriving << STATE_SHIFT
    if neurons.lingers:
        current = current + _leaked(before.current, neurons.current_leak)
    if neurons.wraps:
        current = wrapped(current)
    reached = _leaked(before.potential, neurons.leak) + current
    reached = reached + (neurons.bias.astype(np.int32) << STATE_SHIFT)
    owed = before.potential > threshold if reset == "subtract_ahead" else before.spikes
    if reset in ("subtract_delayed", "subtract_ahead"):
        reached = reached - owed * threshold
    elif reset == "zero_delayed":
        reached = reached * ~owed
    potential = reached = reached.clip(-STATE_LIMIT, STATE_LIMIT).astype(np.int32, copy=False)
    spikes = reached > (neurons.firing_level + jitter) << STATE_SHIFT
    if neurons.ranks is not None:
        for _ in range(neurons.spikes_a_step):
            potential = potential - (potential > threshold) * threshold
    elif reset == "zero":
        potential = reached * ~spikes
    elif reset == "subtract":
        potential = reached - spikes * threshold
    elif reset == "subtract_ahead":
        potential = reached - spikes * threshold + owed * threshold
    return Membrane(potential, current, spikes, reached)


def _leaked(values: np.ndarray, leak: np.ndarray | int) -> np.ndarray:
    """What is left after losing `leak` parts in FULL_LEAK, rounded towards zero."""
    if not np.any(leak):
        return values
    return (values * (1 - np.asarray(leak, float) / FULL_LEAK)).astype(np.int32)


def pool(pooling: Pooling | None, values: np.ndarray) -> np.ndarray:
    """Of spikes, or of currents. A sum of spikes is uint8."""
    if pooling is None:
        return values
    if pooling.kind == "sum" and values.dtype == bool:
        values = values.view(np.uint8)
    combine, neutral = _POOLS[pooling.kind]
    seen = patches(pooling, values, neutral)
    return reduce(combine, (seen[..., y, x] for y, x in np.ndindex(pooling.size)))


def transmit(
    noise: Noise, table: np.ndarray, keys: np.ndarray, spikes: np.ndarray, late: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Failure, then delay. Returns the spikes that arrive now and those held for the next step.

    `late` are the spikes held at the last step. One that lands on another merges with it.
    """
    if noise.failure:
        spikes = spikes & ~happens(noise.failure, table, keys, Source.FAILURE)
    if not noise.delay:
        return spikes, late
    held = spikes & happens(noise.delay, table, keys, Source.DELAY)
    on_time = spikes & ~held
    return on_time | late, held


def patches(sliding: Synapses | Pooling, values: np.ndarray, fill: int = 0) -> np.ndarray:
    """What each output position sees of values [..., y, x]: [..., y, x, row, column]."""
    if any(sliding.padding):
        margins = [(0, 0)] * (values.ndim - 2) + [(pad, pad) for pad in sliding.padding]
        values = np.pad(values, margins, constant_values=fill)
    down, across = sliding.stride
    seen = sliding_window_view(values, sliding.size, axis=(-2, -1))  # type: ignore[call-overload]
    return seen[..., ::down, ::across, :, :]
