"""The linear readout, trained with its 8-bit rounding in place."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.circuit import Readout, Tap
from sffl_chip.circuit.network import Shape
from sffl_chip.circuit.ranges import WEIGHT_LIMIT
from sffl_snn.engine.readout import cell_sums
from sffl_snn.model.blocks import Total
from sffl_snn.model.events import Timing
from sffl_snn.model.gradients import weighted_sums
from sffl_snn.recipes.schema import ReadoutSettings, of_block

# Y starts well above zero, where Y² is monotonic and its slope is 2·_START.
_START = 4.0
_DETAIL = 0.4  # of each time bin that is not blurred, so that neighbouring bins can differ
_FLOOR = 0.3  # of a block's mean variance


class LinearReadout(nn.Module):
    """Y = W · standardised features + b. A feature is a channel's count in one grid cell."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        shapes: Sequence[Shape],
        classes: int,
        settings: ReadoutSettings,
        timing: Timing | None = None,
    ) -> None:
        """`shapes` are those of the blocks' outputs. With `timing`, each time bin has features."""
        super().__init__()
        self.score, self.smoothing = settings.score, settings.smoothing
        self.whitening, self.time_smoothing = settings.whitening, settings.time_smoothing
        self.timing, self.bins = timing, len(timing.bins) if timing else 1
        self.cells = {}  # by block: rows, columns and channels
        for block, (channels, *sides) in enumerate(shapes):
            if settings.blocks == "every" or block == len(shapes) - 1:
                grid = of_block(settings.grid, block)
                self.cells[block] = (*(min(side, grid) for side in sides), channels)
        self.sizes = [self.bins * math.prod(cells) for cells in self.cells.values()]
        self.weight = nn.Parameter(torch.zeros(classes, sum(self.sizes)))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(sum(self.sizes)))
        self.register_buffer("spread", torch.ones(sum(self.sizes)))
        if self.whitening:
            for block, (*_, channels) in self.cells.items():
                self.register_buffer(f"mixing{block}", torch.eye(channels))

    def features(self, counts: Sequence[Tensor]) -> Tensor:
        """[trial, image, feature] from each block's counts [trial, image, channel, y, x]."""
        parts = [cell_sums(counts[block], cells[:2]) for block, cells in self.cells.items()]
        return torch.cat([part.flatten(2) for part in parts], dim=-1)

    def standardise(self, mean: Tensor, variance: Tensor) -> None:
        """A floor under the variances keeps rare features from taking the largest weights."""
        floored = [part + _FLOOR * part.mean() + 1e-6 for part in variance.split(self.sizes)]
        self.mean.copy_(mean)
        self.spread.copy_(torch.cat(floored).sqrt())

    def whiten(self, batches: Iterable[Tensor], total: Total) -> None:
        """Fits each block's mixing of channels to batches of features. Standardise first."""
        moments: dict[int, Tensor | float] = dict.fromkeys(self.cells, 0.0)
        for features in batches:
            standard = (features.flatten(0, 1) - self.mean) / self.spread
            for block, maps in self._maps(standard):
                places = self._blurred(maps, transposed=True).flatten(0, 2)
                moments[block] += (places.T @ places).double()
        for block, moment in moments.items():
            mixing = _shrunk_zca(total(torch.as_tensor(moment)), self.whitening)
            self.get_buffer(f"mixing{block}").copy_(mixing)

    def forward(self, features: Tensor) -> Tensor:
        """Scores [image, class] from features [trial, image, feature]."""
        levels, scale, bias = self._rounded()
        sums = weighted_sums(levels, features.flatten(0, 1))
        outputs = sums.unflatten(0, features.shape[:2]) * scale + bias
        return (outputs.square() if self.score == "square" else outputs).mean(0)

    @torch.no_grad()
    def quantise(self, steps: int) -> Readout:
        levels, scale, bias = (tensor.cpu() for tensor in self._rounded())
        taps = tuple(
            Tap(block, self._by_bin(maps).flatten(0, 1).movedim(-1, 1).contiguous().numpy())
            for block, maps in self._maps(levels.round().to(torch.int8))
        )
        readout = Readout(taps, scale.double().numpy() * steps, bias.double().numpy(), self.score)
        if not self.timing:
            return readout
        bins, frames = self.timing.bins, self.timing.frames
        usual = sum(
            self._by_bin(maps).sum((2, 3, 4)) for _, maps in self._maps(levels * self.mean.cpu())
        )
        lengths = np.diff(bins, append=frames)[:, None] * (steps // frames)
        return replace(readout, bins=bins, usual=np.asarray(usual, float) / lengths)

    def _by_bin(self, maps: Tensor) -> Tensor:
        return maps.unflatten(0, (-1, self.bins)).transpose(0, 1)

    def _maps(self, vectors: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each block's part of [vector, feature], as [vector · bin, y, x, channel]."""
        parts = vectors.split(self.sizes, 1)
        for (block, cells), part in zip(self.cells.items(), parts, strict=True):
            yield block, part.unflatten(1, (self.bins, *cells)).flatten(0, 1)

    def _blurred(self, maps: Tensor, transposed: bool = False) -> Tensor:
        """Blurring weights is the same as blurring features by the transpose."""
        if self.bins > 1 and self.time_smoothing:
            times = _blur(self.bins, self.time_smoothing, maps.device)
            times = F.normalize(times + _DETAIL * torch.eye(self.bins, device=maps.device))
            series = maps.reshape(-1, self.bins, maps[0].numel())
            maps = ((times.T if transposed else times) @ series).view(maps.shape)
        if not self.smoothing:
            return maps
        rows, columns = (_blur(side, self.smoothing, maps.device) for side in maps.shape[1:3])
        if transposed:
            rows, columns = rows.T, columns.T
        return (rows @ (columns @ maps).flatten(2)).view(maps.shape)

    def _shaped(self) -> Tensor:
        """The weights are the parameters, blurred over space and time, and mixed over channels."""
        parts = []
        for block, maps in self._maps(self.weight):
            maps = self._blurred(maps)
            parts.append(maps @ self.get_buffer(f"mixing{block}") if self.whitening else maps)
        return torch.cat([part.reshape(len(self.weight), -1) for part in parts], dim=1)

    def _rounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """Integer weights, each class's scale, and the bias, on raw features."""
        squared = self.score == "square"
        # These units let one learning rate serve either score and any number of features.
        unit = 1 / (2 * _START) if squared else 1.0
        weight = self._shaped() * (unit / self.weight.shape[1] ** 0.5 / self.spread)
        values = weight.detach()
        scale = values.amax(1).maximum(-values.amin(1)).clamp(min=1e-12) / WEIGHT_LIMIT
        levels = weight / scale[:, None]
        levels.detach().round_()  # in place, so the gradient goes straight through
        return levels, scale, self.bias * unit + _START * squared - levels @ self.mean * scale


def _shrunk_zca(moments: Tensor, share: float) -> Tensor:
    """(share·C + (1 − share)·I)^−½ for C of mean variance 1, scaled to keep the total variance."""
    variances, axes = torch.linalg.eigh(moments)
    variances = variances.clamp(min=1e-9)  # a silent block is left as it is
    variances /= variances.mean()
    gains = 1 / (share * variances + 1 - share)
    return axes * (gains / (gains * variances).mean()).sqrt() @ axes.T


@cache
def _blur(cells: int, width: float, device: torch.device) -> Tensor:
    """A Gaussian [cell, cell] that keeps the variance. `width` is a share of the side."""
    places = torch.arange(cells, device=device) / cells
    return F.normalize((-0.5 * ((places[:, None] - places) / width).square()).exp())
