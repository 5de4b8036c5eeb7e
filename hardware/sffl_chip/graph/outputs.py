"""From a layer's values at each step to an `Output`."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from sffl_chip.graph.layers import Graph, Output
from sffl_chip.graph.parts import Pair

_EXACT = 2**24  # the integers that float32 holds
_VALUES_AT_ONCE = 2**17  # that stay in the cache
_MATRICES: WeakKeyDictionary[Output, np.ndarray] = WeakKeyDictionary()


class OutputGroups:
    """Lets several readers share one run of a graph: each names its outputs, and gets those."""

    def __init__(self, graph: Graph, **groups: Sequence[Output]) -> None:
        self._groups = groups
        outputs = tuple(output for group in groups.values() for output in group)
        self.graph = graph if outputs == graph.outputs else graph.reading(outputs)

    def split(self, results: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
        """An executor's results for `graph`, by group."""
        remaining = iter(results)
        return {name: [next(remaining) for _ in group] for name, group in self._groups.items()}


def reduced(output: Output, values: np.ndarray, first: int = 0) -> np.ndarray:
    """Of values [window, step, channel, y, x] from step `first` on."""
    if output.over == "total":
        return values.sum((1, 2, 3, 4), dtype=np.int64)
    bins, edges = time_axis(output, first, values.shape[1])
    if output.over == "sum":
        wide = np.int64 if output.quantity == "potential" else np.int32
        values = np.stack([part.sum(1, wide) for part in np.split(values, edges[1:-1], 1)], 1)
    elif output.over != "each":
        values = values.max(1, keepdims=True) if output.over == "max" else values[:, -1:]
    return weighted(output, cell_sums(values, output.cells), bins)


def time_axis(output: Output, first: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step or each sum of a call: its time bin; and the call's steps that bound them."""
    lengths = output.bin_steps(first, steps)
    if output.over == "each":
        return np.repeat(np.arange(len(lengths)), lengths), np.arange(steps + 1)
    bins = np.flatnonzero(lengths)
    return bins, np.append(0, lengths[bins].cumsum())


def cell_sums(values: np.ndarray, grid: Pair | None) -> np.ndarray:
    """[..., cell y, cell x] from [..., y, x]."""
    for axis, cells in zip((-2, -1), grid or (), strict=False):
        if cells < values.shape[axis]:
            starts = cell_edges(values.shape[axis], cells)[:-1]
            values = np.add.reduceat(values, starts, axis, np.promote_types(values.dtype, np.int32))
    return values


def cell_edges(size: int, cells: int) -> np.ndarray:
    """The position at which each cell begins, and then `size`."""
    return -(-np.arange(cells + 1) * size // cells)


def weighted(output: Output, counts: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """int64 [window, time, row] from counts [window, time, channel, cell y, cell x], if weighted.

    The products are taken in float32, in pieces that are short enough to be exact.
    """
    if output.weight is None:
        return counts
    if output not in _MATRICES:  # [bin, feature, row], with channels last as engines hold them
        by_bin = output.weight.reshape(len(output.starts), -1, *output.weight.shape[1:])
        matrix = by_bin.transpose(0, 3, 4, 2, 1).astype(np.float32, order="C")
        _MATRICES[output] = matrix.reshape(len(matrix), -1, matrix.shape[-1])
    matrices, features = (
        _MATRICES[output],
        np.moveaxis(counts, 2, -1).reshape(*counts.shape[:2], -1),
    )
    exact = _EXACT // (128 * max(int(features.max(initial=1)), 1))
    piece = min(exact or _EXACT, max(_VALUES_AT_ONCE // len(features), 256))
    sums = np.zeros((*counts.shape[:2], matrices.shape[-1]))
    for time, own in enumerate(bins):
        for start in range(0, features.shape[-1], piece):
            some = features[:, time, start : start + piece].astype(np.float32 if exact else float)
            sums[:, time] += some @ matrices[own, start : start + piece]
    return sums.astype(np.int64)
