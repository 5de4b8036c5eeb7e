"""Executors that training can use: they have a torch device. Importing this imports no torch."""

import os
import sys
from abc import ABC
from typing import TYPE_CHECKING

from sffl_chip.graph import Executor, Graph, Stimulus

if TYPE_CHECKING:
    import torch


class Engine(Executor, ABC):
    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cpu")

    def tensors(self, graph: Graph, stimulus: Stimulus) -> list["torch.Tensor"]:
        """The outputs of whole windows, on the device."""
        import torch

        return [torch.from_numpy(each) for each in self.read(graph, stimulus)]


def threads() -> int:
    """As many as torch uses, or would use."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else os.cpu_count() or 1
