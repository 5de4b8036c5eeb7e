"""Sums over kernels and pooling windows. Arrays are [..., y, x, channel], for fast products."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.graph import Layer, Pooling, Synapses
from sffl_chip.graph.dynamics import pool
from sffl_chip.plasticity.fixed import TRACE_ONE, divide, exact_product


def over_steps(values: np.ndarray) -> np.ndarray:
    """The sums, int32 [trial, image, y, x, channel], of [trial, image, step, channel, y, x]."""
    return np.ascontiguousarray(np.moveaxis(values, 3, -1).sum(2, dtype=np.int32))


def seen_by(sliding: Synapses | Pooling, values: np.ndarray) -> np.ndarray:
    """What each output position sees: [..., y, x, row, column, channel]."""
    if any(sliding.padding):
        margins = [(pad, pad) for pad in sliding.padding]
        values = np.pad(values, [(0, 0)] * (values.ndim - 3) + margins + [(0, 0)])
    down, across = sliding.stride
    seen = sliding_window_view(values, sliding.size, axis=(-3, -2))  # type: ignore[call-overload]
    return np.moveaxis(seen[..., ::down, ::across, :, :, :], -3, -1)


def gather(pooling: Pooling | None, values: np.ndarray) -> np.ndarray:
    """The sum of each pooling window."""
    if pooling is None:
        return values
    seen = seen_by(pooling, values)
    return reduce(np.add, (seen[..., y, x, :] for y, x in np.ndindex(pooling.size)))


def scatter(pooling: Pooling | None, values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The transpose of `gather`: each of size [y, x] places adds the windows that it lies in."""
    if pooling is None:
        return values
    top, left = pooling.padding
    down, across = pooling.stride
    rows, columns = values.shape[-3:-1]
    height, width = size
    padded = (*values.shape[:-3], height + 2 * top, width + 2 * left, values.shape[-1])
    total = np.zeros(padded, values.dtype)
    for y, x in np.ndindex(pooling.size):
        total[..., y : y + rows * down : down, x : x + columns * across : across, :] += values
    return total[..., top : top + height, left : left + width, :]


def taps_on_input(layer: Layer) -> np.ndarray:
    """[position, tap]: 1 where that tap of the kernel lies on the input, 0 on its padding."""
    ones = np.ones((*layer.connection.signal.shape[1:], 1), np.int8)
    return seen_by(layer.connection.synapses, ones).reshape(-1, layer.weight[0, 0].size)


def mean_current(layer: Layer, input_means: np.ndarray, unit: int) -> np.ndarray:
    """[channel, y, x] in units of 1 / `unit`, if each input channel stood at its trace."""
    shift = layer.connection.synapses.shift
    by_tap = np.einsum("oiyx,i->oyx", layer.weight, input_means).reshape(len(layer.weight), -1)
    by_tap = divide(by_tap << max(-shift, 0), (TRACE_ONE // unit) << max(shift, 0))
    current = exact_product(by_tap, taps_on_input(layer).T).reshape(layer.connection.sum_shape)
    return pool(layer.connection.synapses.pooling, current)
