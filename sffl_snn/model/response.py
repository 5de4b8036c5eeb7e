"""The noisy neuron's response to a steady drive, tabulated by running it."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from sffl_snn.model.neuron import NoisyLIF

# Drives, in thresholds a step. Beyond these a neuron is silent, or fires at every step.
LOWEST, HIGHEST, POINTS = -1.0, 2.0, 769
WINDOWS = 1024


class Response(NamedTuple):
    """A `NoisyLIF`, and the length of its window."""

    steps: int
    beta: float
    phase: float
    membrane: float

    def counts(self, drive: Tensor, draws: Tensor) -> Tensor:
        """For each drive, the count in the window that its draw, below WINDOWS, picks."""
        row = (drive - LOWEST) * ((POINTS - 1) / (HIGHEST - LOWEST))
        row = row.round_().clamp_(0, POINTS - 1).long()
        return count_table(*self).to(drive.device).take(row.mul_(WINDOWS).add_(draws))


@lru_cache(maxsize=16)
def count_table(steps: int, beta: float, phase: float, membrane: float) -> Tensor:
    """Spike counts of `NoisyLIF` over many windows: float32 [drive, window]."""
    neuron = NoisyLIF(beta, phase=phase, membrane=membrane, surrogate_disable=True)
    drive = torch.linspace(LOWEST, HIGHEST, POINTS)[:, None].expand(-1, WINDOWS)
    counts, potential = torch.zeros(drive.shape), torch.zeros(drive.shape)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for step in range(steps):
            spikes, potential = neuron.advance(drive, potential, first=step == 0)
            counts += spikes
    return counts
