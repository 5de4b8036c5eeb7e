"""From a layer's values at each step to an `Output`: over time, over a grid, and by weights."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from sffl_chip.batching import IN_CACHE, batches
from sffl_chip.graph.layers import Graph, Output
from sffl_chip.graph.parts import Pair
from sffl_chip.graph.ranges import PORT_LIMIT, SUM_LIMIT, WEIGHT_LIMIT

_SHORTEST_PIECE = 256  # features in one matrix product, below which its call costs too much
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
    """The output, from values [window, step, channel, y, x] that begin at step `first`."""
    if output.over == "total":
        return values.sum((1, 2, 3, 4), dtype=np.int64)
    bins, edges = time_axis(output, first, values.shape[1])
    if output.over == "sum":
        dtype = np.int64 if output.quantity == "potential" else np.int32
        by_bin = np.split(values, edges[1:-1], axis=1)
        values = np.stack([steps.sum(1, dtype) for steps in by_bin], axis=1)
    elif output.over == "max":
        values = values.max(1, keepdims=True)
    elif output.over == "last":
        values = values[:, -1:]
    return weighted(output, cell_sums(values, output.cells), bins)


def time_axis(output: Output, first: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The time bin of each entry along a result's time axis, and the edges between the entries.

    Entry i covers the call's steps from edges[i] up to edges[i + 1].
    """
    lengths = output.bin_steps(first, steps)
    if output.over == "each":
        return np.repeat(np.arange(len(lengths)), lengths), np.arange(steps + 1)
    (bins,) = lengths.nonzero()
    return bins, np.concatenate([[0], lengths[bins].cumsum()])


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
    matrices = _matrices(output)
    windows, times = counts.shape[:2]
    features = np.moveaxis(counts, 2, -1).reshape(windows, times, -1)
    largest_product = (WEIGHT_LIMIT + 1) * int(features.max(initial=1))
    piece = max(IN_CACHE // windows, _SHORTEST_PIECE)
    dtype: type = np.float64
    if largest_product <= SUM_LIMIT:
        dtype = np.float32
        piece = min(piece, SUM_LIMIT // largest_product)
    sums = np.zeros((windows, times, matrices.shape[-1]))
    for time, time_bin in enumerate(bins):
        for part in batches(features.shape[-1], piece):
            sums[:, time] += features[:, time, part].astype(dtype) @ matrices[time_bin, part]
    return sums.astype(np.int64)


def _matrices(output: Output) -> np.ndarray:
    """Its weights as float32 [bin, feature, row], with channels last as the engines hold them."""
    assert output.weight is not None
    if output not in _MATRICES:
        by_bin = output.weight.reshape(len(output.starts), -1, *output.weight.shape[1:])
        matrices = by_bin.transpose(0, 3, 4, 2, 1).astype(np.float32, order="C")
        _MATRICES[output] = matrices.reshape(len(matrices), -1, matrices.shape[-1])
    return _MATRICES[output]


def assign_parts(weight: np.ndarray, limit: int = 1) -> np.ndarray:
    """The partial sum that each weight adds to. Both are [row, input], for inputs up to `limit`.

    Weighted spikes outgrow the 16 bits of a chip's synapse output, so the chip sums them in parts
    and the host adds those. Positive and negative weights fill the parts independently, since
    they can only cancel.
    """
    size = np.abs(weight.astype(np.int32))
    positive_so_far = np.cumsum(size * (weight > 0), axis=1, dtype=np.int32)
    negative_so_far = np.cumsum(size, axis=1, dtype=np.int32) - positive_so_far
    before = np.where(weight > 0, positive_so_far, negative_so_far) - size
    return before // part_capacity(limit)


def part_capacity(limit: int) -> int:
    """The sum of |weight| after which a part is closed. One more weight still fits PORT_LIMIT."""
    return PORT_LIMIT // limit - WEIGHT_LIMIT
