"""Engines that compute in torch: from each step's values on a device to a graph's outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.batching import batches_within
from sffl_chip.graph import Graph, Output, State, Stimulus
from sffl_chip.graph.layers import Quantity, grid_cells
from sffl_chip.graph.outputs import reduced, time_axis, weighted
from sffl_snn.engine.base import Engine

Signals = dict[tuple[int, Quantity], Tensor]  # by layer: [window, step, channel, y, x]

_UPDATES_AT_ONCE = {"cpu": 2**23, "cuda": 2**28}  # of one layer; on a GPU, about 1.5 GB


class TensorEngine(Engine):
    """It runs windows in batches that fit its device, and counts their spikes there."""

    def __init__(self, device: str) -> None:
        super().__init__()
        # With its index, a GPU stays the same one when another becomes current.
        plain_gpu = device == "cuda"
        self._device = torch.device(f"cuda:{torch.cuda.current_device()}" if plain_gpu else device)

    @property
    def device(self) -> torch.device:
        return self._device

    def tensors(self, graph: Graph, stimulus: Stimulus) -> list[Tensor]:
        self.check(graph)
        return self._outputs(graph, stimulus, None)[1]

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        held, results = self._outputs(graph, stimulus, state)
        return held, [result.cpu().numpy() for result in results]

    @torch.no_grad()
    def _outputs(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[Tensor]]:
        updates = stimulus.steps * largest_signal(graph)
        batches = batches_within(len(stimulus.keys), updates, _UPDATES_AT_ONCE[self.device.type])
        first = 0
        if state:  # which holds all windows together
            batches = [slice(None)]
            first = state.step
        by_batch = []
        for batch in batches:
            held, signals = self._signals(graph, stimulus.part(batch), state)
            by_batch.append([_reduced(output, signals, first) for output in graph.outputs])
        return held, [torch.cat(parts) for parts in zip(*by_batch, strict=True)]

    @abstractmethod
    def _signals(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, Signals]:
        """What the next state holds, and at least the signals that the outputs read."""


def largest_signal(graph: Graph) -> int:
    """The most values of one window and step."""
    sums = (connection.sum_shape for layer in graph.layers for connection in layer.connections)
    return max(map(prod, (graph.input.shape, *sums)))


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


def _reduced(output: Output, signals: Signals, first: int) -> Tensor:
    """Spikes are counted on the device, and the host does the rest."""
    values = signals[output.layer, output.quantity]
    if output.over == "total":
        return values.flatten(1).sum(1)
    if output.over != "sum" or output.quantity == "potential":
        return torch.as_tensor(reduced(output, values.cpu().numpy(), first), device=values.device)
    bins, edges = time_axis(output, first, values.shape[1])
    parts = values.split(np.diff(edges).tolist(), 1)
    counts = torch.stack([part.sum(1, dtype=torch.int16) for part in parts], 1)
    if output.cells:
        counts = cell_sums(counts, output.cells).int().movedim(-1, 2)
    if output.weight is None:
        return counts
    return torch.as_tensor(weighted(output, counts.cpu().numpy(), bins), device=values.device)
