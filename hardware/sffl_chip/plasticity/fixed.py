"""Fixed-point arithmetic on int64, with the same result on every machine."""

from typing import Any

import numpy as np

from sffl_chip.graph.hashing import DRAW_BITS, draw, neuron_table

# The integer that stands for 1.0, in each of three formats.
TRACE_ONE = 2**24  # traces, which are running means, and firing rates
RATIO_ONE = 2**16  # learning rates and ratios
WEIGHT_ONE = 2**8  # weights and biases while they learn: 8 more bits than the circuit has


def divide(values: Any, divisor: Any) -> Any:
    """To the nearest integer."""
    return (values + divisor // 2) // divisor


def exact_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A product of integer matrices, through BLAS: in any order, no partial sum is rounded."""
    largest_sum = len(right) * _largest(left) * _largest(right)
    dtype = np.float32 if largest_sum <= 2**24 else np.float64
    return (left.astype(dtype) @ right.astype(dtype)).astype(np.int64)


def _largest(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min()))


def mean_of(total: np.ndarray, count: int) -> np.ndarray:
    """total / count, in the units of a trace. In two parts, so that nothing overflows."""
    whole, rest = np.divmod(total, count)
    return whole * TRACE_ONE + rest * TRACE_ONE // count


def channel_means(counts: np.ndarray, steps: int = 1) -> np.ndarray:
    """Of counts [..., channel] for each of their steps, in the units of a trace."""
    rows = counts.reshape(-1, counts.shape[-1])
    return mean_of(rows.sum(0, dtype=np.int64), len(rows) * steps)


def running_mean(trace: np.ndarray, value: np.ndarray, memory: int) -> np.ndarray:
    """The trace after one more value. It averages over about `memory` of them."""
    return trace + divide(value - trace, memory)


def round_at_random(values: np.ndarray, key: np.ndarray) -> np.ndarray:
    """values / RATIO_ONE, rounded up as often as its fraction says. `key` is the noise stream's."""
    span = 2**DRAW_BITS
    return (values // (RATIO_ONE // span) + draw(neuron_table(values.shape), key, span)) // span
