"""From spike counts to the readout's features and integer sums."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Readout
from sffl_chip.circuit.network import grid_cells


def cell_sums(counts: Tensor, grid: Sequence[int]) -> Tensor:
    """Counts [..., channel, y, x] summed over grid cells: float32 [..., cell y, cell x, channel].

    Channels come last because the engines store them so.
    """
    sums = counts.movedim(-3, -1).float()
    for axis, cells in zip((-3, -2), grid, strict=True):
        size = sums.shape[axis]
        if size % cells:
            index = torch.as_tensor(grid_cells(size, cells), device=sums.device)
            sums = torch.zeros_like(sums.narrow(axis, 0, cells)).index_add(axis, index, sums)
        elif size > cells:
            sums = sums.unflatten(axis, (cells, -1)).sum(axis)
    return sums


def readout_sums(readout: Readout, counts: Sequence[Tensor]) -> np.ndarray:
    """float64 [trial, image, class] from each layer's `Response.counts`."""
    parts = []
    for tap in readout.taps:
        features = cell_sums(counts[tap.layer], tap.weight.shape[2:]).flatten(2)
        weight = torch.as_tensor(tap.weight, device=features.device).movedim(1, -1)
        weight = weight.unflatten(0, (len(readout.bins), -1)).transpose(0, 1).flatten(1)
        parts.append(features.double() @ weight.double().T)  # exact, unlike float32
    return torch.stack(parts).sum(0).cpu().numpy()
