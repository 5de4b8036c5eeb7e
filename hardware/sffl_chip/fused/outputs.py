"""An `Output`, gathered from the bits and potentials of each chunk of windows."""

from collections.abc import Sequence

import numpy as np

from sffl_chip.fused import kernels
from sffl_chip.fused.layer import Fired, FusedLayer
from sffl_chip.graph import Graph, Output, Stimulus
from sffl_chip.graph.dynamics import pool
from sffl_chip.graph.outputs import cell_edges, reduced, time_axis, weighted

_INT16_MAX = 2**15 - 1


class Reader:
    """Counts of spikes come straight from the bits. All else is reduced from each step's values."""

    def __init__(
        self,
        output: Output,
        graph: Graph,
        layers: Sequence[FusedLayer],
        stimulus: Stimulus,
        first: int,
    ) -> None:
        layer, windows = graph.layers[output.layer], len(stimulus.keys)
        self.output, self.first, self.channels = output, first, layer.shape[0]
        self.summing = layer.pools("sum") if output.quantity == "sent" else None
        self.parts: dict[int, np.ndarray] = {}
        self.counts: np.ndarray | None = None
        self.borrowed = False
        self.binary = output.quantity != "potential" and not self.summing
        self.bins, edges = time_axis(output, first, stimulus.steps)
        if self.binary and (output.over == "sum" or output.weight is not None):
            _, *sides = layer.shape if output.quantity == "spikes" else layer.output_shape
            self.edges = edges, *map(cell_edges, sides, output.cells or sides)
            most = stimulus.steps * int(self.edges[1][1] * self.edges[2][1])  # in the first cell
            shape = windows, *(len(each) - 1 for each in self.edges), layers[output.layer].channels
            self.counts = np.empty(shape, np.int16 if most <= _INT16_MAX else np.int32)

    def share(self, other: "Reader") -> None:
        """Use the other's counts, if they are the same ones."""
        kinds = {(each.output.layer, each.output.quantity) for each in (self, other)}
        counted = len(kinds) == 1 and self.counts is not None and other.counts is not None
        if counted and all(map(np.array_equal, self.edges, other.edges)):
            self.counts, self.borrowed = other.counts, True

    def add(self, part: slice, fired: Fired) -> None:
        output = self.output
        bits = fired.spikes if output.quantity == "spikes" else fired.transmitted
        if self.counts is not None:
            kernels.count(bits, *self.edges, self.counts[part])
        elif self.binary and output.over == "total":
            self.parts[part.start] = totals = np.empty(len(bits), np.int64)
            kernels.count_all(bits.reshape(len(bits), -1).view(np.uint32), totals)
        else:
            values = fired.reached
            if output.quantity != "potential":
                values = (
                    np.unpackbits(bits, bitorder="little").view(bool).reshape(*bits.shape[:4], -1)
                )
            values = pool(self.summing, values[..., : self.channels].transpose(0, 3, 4, 1, 2))
            self.parts[part.start] = reduced(output, values, self.first)

    def result(self) -> np.ndarray:
        if self.counts is None:
            return np.concatenate([self.parts[start] for start in sorted(self.parts)])
        return weighted(
            self.output, np.moveaxis(self.counts[..., : self.channels], -1, 2), self.bins
        )
