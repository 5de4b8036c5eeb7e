"""What the float network does on the examples, in memory that does not grow with the steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sffl_chip.graph import INPUT
from sffl_snn.conversion.network import ZERO, Population, pooled, run


@dataclass(frozen=True, eq=False)
class Firing:
    """Of one population. The first three are [input, channel, y, x], and the others [channel]."""

    rates: Tensor
    sent: Tensor  # the rates after pooling
    last: Tensor  # potential
    farthest: Tensor  # of the potentials, from zero
    telling: Tensor  # the farthest from which a neuron still started or stopped firing
    current: Tensor  # the largest, of either sign


def measure(
    populations: list[Population], batches: Sequence[Tensor], steps: int
) -> dict[int, Firing]:
    """By the index of each source, for batches [input, frame, channel, y, x]."""
    parts = zip(*(_measure(populations, batch, steps) for batch in batches), strict=True)
    means, activity = torch.cat([batch.mean(1) for batch in batches]), {}
    for index, own in enumerate(parts):
        rates, sent, last, *far = map(torch.cat, zip(*own, strict=True))
        activity[index] = Firing(rates / steps, sent / steps, last, *(p.amax(0) for p in far))
    return activity | {INPUT: Firing(means, means, ZERO, ZERO, ZERO, ZERO)}


def _measure(populations: list[Population], batch: Tensor, steps: int) -> list[list[Tensor]]:
    frames = [batch[:, 0]] * steps if batch.shape[1] == 1 else batch.unbind(1)
    totals = [[ZERO] * 6 for _ in populations]
    for cells in run(populations, frames):
        for total, cell, population in zip(totals, cells, populations, strict=True):
            counts, sent, farthest, telling, current, before = total
            farthest = farthest.maximum(cell.reached.abs())
            telling = torch.where(cell.spikes != before, farthest, telling)
            sent = sent + pooled(population.pooling, cell.spikes)
            current = current.maximum(cell.current.abs())
            total[:] = counts + cell.spikes, sent, farthest, telling, current, cell.spikes
    pairs = zip(totals, cells, strict=True)
    return [[*t[:2], cell.reached, *(each.amax((2, 3)) for each in t[2:5])] for t, cell in pairs]
