"""One step of each part, as pure functions on [..., channel, y, x]. This defines the arithmetic."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.circuit.network import FULL_LEAK, STATE_LIMIT, STATE_SHIFT
from sffl_chip.circuit.noise import happens
from sffl_chip.circuit.parts import Neurons, Noise, Pooling, Synapses
from sffl_chip.circuit.stream import Source

_POOLS = {  # how two values combine, and the padding that changes no result
    "or": (np.bitwise_or, 0),
    "sum": (np.add, 0),
    "max_current": (np.maximum, np.iinfo(np.int32).min),
}


class Membrane(NamedTuple):
    """The neurons' state after a step. Potentials are int32, in 64ths of a unit of current."""

    potential: np.ndarray
    spikes: np.ndarray
    reached: np.ndarray  # the potential before any reset

    @classmethod
    def at_rest(cls) -> "Membrane":
        return cls(np.zeros(1, np.int32), np.zeros(1, bool), np.zeros(1, np.int32))


def convolve(synapses: Synapses, inputs: np.ndarray) -> np.ndarray:
    """The synaptic current, int32. float32 is exact for sums within the checked range."""
    seen, weight = patches(synapses, inputs.astype(np.float32)), synapses.weight.astype(np.float32)
    sums = np.tensordot(seen, weight, axes=((-5, -2, -1), (1, 2, 3)))
    return np.moveaxis(sums, -1, -3).astype(np.int32) >> synapses.shift


def fire(
    neurons: Neurons, before: Membrane, current: np.ndarray, jitter: np.ndarray | int = 0
) -> Membrane:
    """Lava's fixed-point LIF without synaptic memory, and with two more kinds of reset.

    v ← clip(trunc(v · (4096 − leak) / 4096) + 64 · (current + bias));
    spike = v > 64 · (threshold + jitter). `current` includes the noise.
    """
    potential, threshold = before.potential, neurons.own_threshold << STATE_SHIFT
    if neurons.leak:
        potential = (potential * ((FULL_LEAK - neurons.leak) / FULL_LEAK)).astype(np.int32)
    if neurons.reset == "subtract_delayed":
        potential = potential - before.spikes.astype(np.int32) * threshold
    reached = (potential + (current + neurons.bias << STATE_SHIFT)).clip(-STATE_LIMIT, STATE_LIMIT)
    spikes = reached > threshold + (jitter << STATE_SHIFT)
    if neurons.reset == "zero":
        return Membrane(reached * ~spikes, spikes, reached)
    if neurons.reset == "subtract":
        return Membrane(reached - spikes.astype(np.int32) * threshold, spikes, reached)
    return Membrane(reached, spikes, reached)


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
    return spikes & ~held | late, held


def patches(sliding: Synapses | Pooling, values: np.ndarray, fill: int = 0) -> np.ndarray:
    """What each output position sees of values [..., y, x]: [..., y, x, row, column]."""
    if any(sliding.padding):
        margins = [(0, 0)] * (values.ndim - 2) + [(pad, pad) for pad in sliding.padding]
        values = np.pad(values, margins, constant_values=fill)
    down, across = sliding.stride
    seen = sliding_window_view(values, sliding.size, axis=(-2, -1))  # type: ignore[call-overload]
    return seen[..., ::down, ::across, :, :]
