"""The linear readout, trained with its 8-bit rounding in place."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.circuit import Readout, Tap
from sffl_chip.circuit.network import Shape
from sffl_chip.circuit.ranges import WEIGHT_LIMIT
from sffl_snn.engine.readout import cell_sums
from sffl_snn.model.gradients import straight_through
from sffl_snn.recipes.schema import ReadoutSettings, of_block

# Y starts well above zero, where Y² is monotonic and its slope is 2·_START.
_START = 4.0
_FLOOR = 0.3  # of a block's mean variance


class LinearReadout(nn.Module):
    """Y = W · standardised features + b. A feature is a channel's count in one grid cell."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shapes: Sequence[Shape], classes: int, settings: ReadoutSettings) -> None:
        """`shapes` are those of the blocks' outputs."""
        super().__init__()
        self.score, self.smoothing = settings.score, settings.smoothing
        self.cells = {}  # by block: rows, columns and channels
        for block, (channels, *sides) in enumerate(shapes):
            if settings.blocks == "every" or block == len(shapes) - 1:
                grid = of_block(settings.grid, block)
                self.cells[block] = (*(min(side, grid) for side in sides), channels)
        self.sizes = [rows * columns * channels for rows, columns, channels in self.cells.values()]
        self.weight = nn.Parameter(torch.zeros(classes, sum(self.sizes)))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(sum(self.sizes)))
        self.register_buffer("spread", torch.ones(sum(self.sizes)))

    def features(self, counts: Sequence[Tensor]) -> Tensor:
        """[trial, image, feature] from each block's counts [trial, image, channel, y, x]."""
        parts = [cell_sums(counts[block], cells[:2]) for block, cells in self.cells.items()]
        return torch.cat([part.flatten(-3) for part in parts], dim=-1)

    def standardise(self, mean: Tensor, variance: Tensor) -> None:
        """A floor under the variances keeps rare features from taking the largest weights."""
        floored = [part + _FLOOR * part.mean() + 1e-6 for part in variance.split(self.sizes)]
        self.mean.copy_(mean)
        self.spread.copy_(torch.cat(floored).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        """Scores [image, class] from features [trial, image, feature]."""
        levels, scale, bias = self._rounded()
        sums = (levels @ features.flatten(0, 1).T).T  # twice as fast as features @ levels.T
        outputs = sums.unflatten(0, features.shape[:2]) * scale + bias
        return (outputs.square() if self.score == "square" else outputs).mean(0)

    @torch.no_grad()
    def quantise(self, steps: int) -> Readout:
        levels, scale, bias = (tensor.cpu() for tensor in self._rounded())
        parts = levels.round().to(torch.int8).split(self.sizes, dim=1)
        taps = tuple(
            Tap(block, part.unflatten(1, cells).movedim(-1, 1).contiguous().numpy())
            for (block, cells), part in zip(self.cells.items(), parts, strict=True)
        )
        return Readout(taps, scale.double().numpy() * steps, bias.double().numpy(), self.score)

    def _smoothed(self) -> Tensor:
        """The weights are blurred parameters, which favours maps that vary slowly over space."""
        if not self.smoothing:
            return self.weight
        parts = []
        for part, cells in zip(self.weight.split(self.sizes, 1), self.cells.values(), strict=True):
            rows, columns = (_blur(side, self.smoothing, part.device) for side in cells[:2])
            parts.append((rows @ (columns @ part.unflatten(1, cells)).flatten(2)).flatten(1))
        return torch.cat(parts, dim=1)

    def _rounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """Integer weights, each class's scale, and the bias, on raw features."""
        squared = self.score == "square"
        # These units let one learning rate serve either score and any number of features.
        unit = 1 / (2 * _START) if squared else 1.0
        weight = self._smoothed() * (unit / self.weight.shape[1] ** 0.5 / self.spread)
        scale = weight.detach().abs().amax(1).clamp(min=1e-12) / WEIGHT_LIMIT
        levels = weight / scale[:, None]
        levels = straight_through(levels.detach().round(), levels)
        return levels, scale, self.bias * unit + _START * squared - levels @ self.mean * scale


@cache
def _blur(cells: int, width: float, device: torch.device) -> Tensor:
    """A Gaussian [cell, cell] that keeps the variance. `width` is a share of the side."""
    places = torch.arange(cells, device=device) / cells
    return F.normalize((-0.5 * ((places[:, None] - places) / width).square()).exp())
