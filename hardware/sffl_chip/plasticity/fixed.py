"""Fixed-point arithmetic on int64, with the same result on every machine."""

from typing import Any

import numpy as np

from sffl_chip.graph.hashing import DRAW_BITS, draw, neuron_table

TRACE = 2**24  # a trace's value for a mean of one
SHARE = 2**16  # a rate or a ratio of one
TAG = 2**8  # a synapse holds its weight in units of 1 / TAG


def divide(values: Any, divisor: Any) -> Any:
    """To the nearest integer."""
    return (values + divisor // 2) // divisor


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product of integer matrices, through BLAS: in any order, no partial sum is rounded."""
    largest = [max(int(each.max()), -int(each.min())) for each in (left, right)]
    dtype = np.float32 if len(right) * largest[0] * largest[1] <= 2**24 else np.float64
    return (left.astype(dtype) @ right.astype(dtype)).astype(np.int64)


def mean_of(total: np.ndarray, count: int) -> np.ndarray:
    """In the units of a trace."""
    whole, rest = np.divmod(total, count)
    return whole * TRACE + rest * TRACE // count


def channel_means(counts: np.ndarray, steps: int = 1) -> np.ndarray:
    """Of counts [..., channel] for each of their steps, in the units of a trace."""
    rows = counts.reshape(-1, counts.shape[-1])
    return mean_of(rows.sum(0, dtype=np.int64), len(rows) * steps)


def follow(trace: np.ndarray, value: np.ndarray, memory: int) -> np.ndarray:
    """A running mean over about `memory` values."""
    return trace + divide(value - trace, memory)


def round_at_random(values: np.ndarray, key: np.ndarray) -> np.ndarray:
    """values / SHARE, rounded up as often as its fraction says. `key` is the noise stream's."""
    span = 2**DRAW_BITS
    return (values // (SHARE // span) + draw(neuron_table(values.shape), key, span)) // span
