"""From spike counts to the readout's features and integer sums."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Readout, Tap
from sffl_chip.circuit.network import grid_cells

_MATRICES: WeakKeyDictionary[Tap, dict[tuple[int, torch.device], Tensor]] = WeakKeyDictionary()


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
        parts.append(features.double() @ _matrix(tap, len(readout.bins), features.device))
    return torch.stack(parts).sum(0).cpu().numpy()


def _matrix(tap: Tap, bins: int, device: torch.device) -> Tensor:
    """[feature, class] in float64, whose sums are exact. It is made once, as it may be large."""
    made = _MATRICES.setdefault(tap, {})
    if (bins, device) not in made:
        weight = torch.as_tensor(tap.weight, device=device).movedim(1, -1)
        made[bins, device] = weight.unflatten(0, (bins, -1)).transpose(0, 1).flatten(1).double().T
    return made[bins, device]
