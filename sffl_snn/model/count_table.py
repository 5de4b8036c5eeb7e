"""The noisy neuron's response to a steady drive, tabulated by running it."""

from functools import lru_cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from sffl_snn.model.neuron import NoisyLIF

# Drives, in thresholds a step. Beyond these a neuron is silent, or fires at every step.
LOWEST = -1.0
HIGHEST = 2.0
POINTS = 769  # 256 to a threshold
WINDOWS = 1024  # that are tabulated at each drive


class CountTable(NamedTuple):
    """The counts of a `NoisyLIF` in windows of so many steps."""

    steps: int
    beta: float
    phase: float
    membrane: float

    def counts(self, drive: Tensor, draws: Tensor) -> Tensor:
        """For each drive, the count in the window that its draw, below WINDOWS, picks."""
        row = (drive - LOWEST) * ((POINTS - 1) / (HIGHEST - LOWEST))
        row = row.round_().clamp_(0, POINTS - 1).long()
        return _tabulated(*self).to(drive.device).take(row.mul_(WINDOWS).add_(draws))


@lru_cache(maxsize=16)
def _tabulated(steps: int, beta: float, phase: float, membrane: float) -> Tensor:
    """Spike counts of `NoisyLIF` over many windows: float32 [drive, window]."""
    drives = torch.linspace(LOWEST, HIGHEST, POINTS)[:, None].expand(steps, -1, WINDOWS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return reduce(
            torch.add, NoisyLIF(float(beta), phase=phase, membrane=membrane).window(drives)
        )
