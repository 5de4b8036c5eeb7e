"""The division of a group of neurons among cores, and what each core then takes in."""

from dataclasses import dataclass
from itertools import product
from math import ceil, prod

import numpy as np
from scipy import sparse

from sffl_chip.budget.netlist import SynapseSet
from sffl_chip.graph.parts import Shape


@dataclass(frozen=True)
class Tiling:
    """Each core holds a *tile* of the group: a run of channels in a rectangle of positions.

    Arrays with a value for each core are [run of channels, row of tiles, column of tiles].
    """

    shape: Shape  # of the group
    tile: Shape  # those at the group's far edges may be smaller

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis."""
        runs, rows, columns = np.ceil(np.divide(self.shape, self.tile)).astype(int).tolist()
        return runs, rows, columns

    @property
    def cores(self) -> int:
        return prod(self.grid)

    def by_run(self, by_channel: np.ndarray) -> np.ndarray:
        """Sums of values [channel] over each run of channels."""
        return np.add.reduceat(by_channel, np.arange(0, self.shape[0], self.tile[0]))

    def positions(self, synapses: SynapseSet) -> np.ndarray:
        """At how many positions each tile uses a kernel: [row of tiles, column of tiles]."""
        return np.outer(
            self._positions_needed(synapses, 0).sum(1), self._positions_needed(synapses, 1).sum(1)
        )

    def positions_seen(self, synapses: SynapseSet) -> np.ndarray:
        """The number of the source's positions in each core's receptive field."""
        rows = self._taps(synapses, 0).any(1).sum(1)
        columns = self._taps(synapses, 1).any(1).sum(1)
        connected = self.channels_seen(synapses) > 0
        return connected[:, None, None] * np.outer(rows, columns)

    def channels_seen(self, synapses: SynapseSet) -> np.ndarray:
        """The number of the source's channels that have a synapse on each run of channels."""
        return np.diff(self._merged_runs(synapses.links).indptr)

    def messages(self, synapses: SynapseSet, spikes: np.ndarray) -> np.ndarray:
        """How many of the source's `spikes` [channel, y, x] are sent to each core.

        Those are the spikes in its receptive field, of the channels that have a synapse on it.
        """
        rows = self._taps(synapses, 0).any(1)
        columns = self._taps(synapses, 1).any(1)
        in_field = rows @ spikes @ columns.T
        connected = self._merged_runs(synapses.links) > 0
        return (connected @ in_field.reshape(len(spikes), -1)).reshape(self.grid)

    def events(self, synapses: SynapseSet, spikes: np.ndarray) -> np.ndarray:
        """The synaptic events that the source's `spikes` [channel, y, x] cause on each core."""
        rows = self._taps(synapses, 0)
        columns = self._taps(synapses, 1)
        # i is the input channel, k and l the tap, and r and c the tile's row and column.
        by_tap = np.einsum("iyx,rky,clx->iklrc", spikes, rows, columns, optimize=True)
        kernels = self._merged_runs(synapses.kernels)
        return (kernels @ by_tap.reshape(kernels.shape[1], -1)).reshape(self.grid)

    def _merged_runs(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """The rows of a matrix [channel, ...], summed over each run of channels."""
        channels = np.arange(self.shape[0])
        runs = sparse.csr_array((np.ones_like(channels), (channels // self.tile[0], channels)))
        return runs @ matrix

    def _positions_needed(self, synapses: SynapseSet, axis: int) -> np.ndarray:
        """Along y (0) or x (1), the positions at which a tile needs a kernel: [tile, sum]."""
        side = self.shape[axis + 1]
        first = np.arange(0, side, self.tile[axis + 1])
        last = np.minimum(first + self.tile[axis + 1], side) - 1
        pooling = synapses.geometry.pooling
        if pooling:  # a neuron takes the largest of several sums
            first = first * pooling.stride[axis] - pooling.padding[axis]
            last = last * pooling.stride[axis] - pooling.padding[axis] + pooling.size[axis] - 1
        sums = np.arange(synapses.connection.sum_shape[axis + 1])
        return (first[:, None] <= sums) & (sums <= last[:, None])

    def _taps(self, synapses: SynapseSet, axis: int) -> np.ndarray:
        """Along an axis, whether a tile reads a source's position: [tile, tap, position]."""
        kernel = synapses.geometry
        sums = self._positions_needed(synapses, axis)
        starts = np.arange(sums.shape[1]) * kernel.stride[axis] - kernel.padding[axis]
        read = starts + np.arange(kernel.size[axis])[:, None]  # [tap, sum]
        tap, sum_index = np.nonzero((read >= 0) & (read < synapses.shape[axis + 1]))
        taps = np.zeros((len(sums), kernel.size[axis], synapses.shape[axis + 1]), bool)
        taps[:, tap, read[tap, sum_index]] = sums[:, sum_index]
        return taps


def tilings(shape: Shape, most_neurons: int) -> list[Tiling]:
    """The even divisions of a group into tiles of at most so many neurons, from the fewest cores.

    Among equals, tiles with more channels and a squarer rectangle come first: they need fewer
    messages. The last has one neuron on each core.
    """

    def preference(tile: Shape) -> tuple[int, ...]:
        channels, height, width = tile
        cores = prod(ceil(side / part) for side, part in zip(shape, tile, strict=True))
        return cores, -channels, height + width, height

    channels, heights, widths = (_even_parts(side) for side in shape)
    tiles = [tile for tile in product(channels, heights, widths) if prod(tile) <= most_neurons]
    return [Tiling(shape, tile) for tile in sorted(tiles, key=preference)]


def _even_parts(side: int) -> set[int]:
    return {ceil(side / parts) for parts in range(1, side + 1)}
