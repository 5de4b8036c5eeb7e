"""Executors that training can use: they have a torch device. Importing this imports no torch."""

from abc import ABC
from typing import TYPE_CHECKING

from sffl_chip.graph import Executor, Graph, Stimulus

if TYPE_CHECKING:
    import torch


class Engine(Executor, ABC):
    """An executor that can also leave its results on its device, as tensors."""

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cpu")

    def tensors(self, graph: Graph, stimulus: Stimulus) -> list["torch.Tensor"]:
        """The outputs of whole windows, on the device."""
        import torch

        return [torch.from_numpy(result) for result in self.read(graph, stimulus)]
