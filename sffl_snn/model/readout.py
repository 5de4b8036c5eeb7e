"""The linear readout, which learns in floats and is then rounded to 8 bits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from sffl_chip.circuit import Readout
from sffl_chip.circuit.whole import first_steps
from sffl_chip.graph import Output
from sffl_chip.graph.parts import Pair, Shape
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_snn.engine.tensors import cell_sums
from sffl_snn.model.events import Timing
from sffl_snn.model.products import fast_float, weighted_sums
from sffl_snn.model.shaping import Shaping
from sffl_snn.recipes.schema import ReadoutSettings, of_block

Rounded = tuple[tuple[Output, ...], Readout]  # a graph's outputs, and how they become scores

# Y starts well above zero, where Y² is monotonic and its slope is 2·_START.
_START = 4.0


class LinearReadout(nn.Module):
    """Y = W · (features − their mean) + b. A feature is a channel's count in one grid cell.

    W is the `shaping` of the parameters, which must be fitted first.
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        classes: int,
        settings: ReadoutSettings,
        timing: Timing | None = None,
    ) -> None:
        """`shapes` are those of the blocks' outputs. With `timing`, each time bin has features."""
        super().__init__()
        self.score, self.timing = settings.score, timing
        self.bins = len(timing.bins) if timing else 1
        self.grids: dict[int, Pair] = {}  # of the blocks that it reads
        for block, (_, height, width) in enumerate(shapes):
            if settings.blocks == "every" or block == len(shapes) - 1:
                side = of_block(settings.grid, block)
                self.grids[block] = min(height, side), min(width, side)
        cells = {block: (*grid, shapes[block][0]) for block, grid in self.grids.items()}
        self.shaping = Shaping(cells, self.bins, settings)
        self.weight = nn.Parameter(torch.zeros(classes, sum(self.shaping.sizes)))
        self.bias = nn.Parameter(torch.zeros(classes))
        # These units let one learning rate serve either score and any number of features.
        self.start = _START if self.score == "square" else 0
        self.bias_unit = 1 / (2 * _START) if self.score == "square" else 1
        self.weight_unit = self.bias_unit / self.weight.shape[1] ** 0.5

    def features(self, counts: Sequence[Tensor]) -> Tensor:
        """[trial, image, feature] from each block's counts [trial, image, channel, y, x]."""
        parts = [cell_sums(counts[block], grid) for block, grid in self.grids.items()]
        return torch.cat([part.flatten(2) for part in parts], dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        """Scores [image, class] from features [trial, image, feature]."""
        rows, weight, mean = features.flatten(0, 1), self.weight, self.shaping.mean
        dtype = fast_float(rows.device)
        if len(rows) < len(weight):  # then it costs less to shape the features
            rows, mean = (self.shaping(each, True, dtype) for each in (rows, mean[None]))
        else:
            weight = self.shaping(weight, False, dtype)
        sums = weighted_sums(weight, rows, mean.flatten().float()).unflatten(0, features.shape[:2])
        outputs = sums * self.weight_unit + self.bias * self.bias_unit + self.start
        return (outputs.square() if self.score == "square" else outputs).mean(0)

    @torch.no_grad()
    def quantise(self, steps: int) -> Rounded:
        levels, mean = self.shaping(self.weight, False, torch.float32), self.shaping.mean
        scale = levels.amax(1).maximum(-levels.amin(1)).clamp(min=1e-12) / WEIGHT_LIMIT
        levels.div_(scale[:, None]).round_()
        scale = scale.double() * self.weight_unit
        bias = self.bias * self.bias_unit + self.start - levels @ mean * scale
        starts = first_steps(self.timing.bins, self.timing.frames, steps) if self.timing else (0,)
        outputs = tuple(
            Output(
                block,
                starts=starts,
                weight=self._by_bin(maps).flatten(0, 1).movedim(-1, 1).contiguous().numpy(),
            )
            for block, maps in self.shaping.maps(levels.to("cpu", torch.int8))
        )
        readout = Readout(scale.cpu().numpy() * steps, bias.cpu().numpy(), self.score)
        if not self.timing:
            return outputs, readout
        bins, frames = self.timing.bins, self.timing.frames
        parts = self.shaping.maps((levels * mean).cpu())
        usual = sum(self._by_bin(maps).sum((2, 3, 4)) for _, maps in parts)
        lengths = np.diff(bins, append=frames)[:, None] * (steps // frames)
        return outputs, replace(readout, usual=np.asarray(usual, float) / lengths)

    def _by_bin(self, maps: Tensor) -> Tensor:
        return maps.unflatten(0, (-1, self.bins)).transpose(0, 1)
