"""The linear readout, which learns in floats and is then rounded to 8 bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sffl_chip.circuit import Readout
from sffl_chip.graph import Output
from sffl_chip.graph.parts import Pair, Shape
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_snn.engine.tensors import cell_sums
from sffl_snn.model.products import fast_float, weighted_sums
from sffl_snn.model.shaping import Shaping
from sffl_snn.model.timing import TimeBins
from sffl_snn.recipes.schema import ReadoutSettings, of_block

# Y starts well above zero, where Y² is monotonic and its slope is 2·_START.
_START = 4.0


class RoundedReadout(NamedTuple):
    outputs: tuple[Output, ...]  # of the graph, with the weights
    decoder: Readout


class LinearReadout(nn.Module):
    """Y = W · (features − their mean) + b.

    A feature is a channel's count in one grid cell and time bin. W is the `shaping` of the
    parameters, which must be fitted first, with zeros where synapses were pruned. `shapes` are
    those of the blocks' outputs.
    """

    kept: Tensor | None  # bool [class, feature]: the synapses, if it is to be sparse

    def __init__(
        self,
        shapes: Sequence[Shape],
        classes: int,
        settings: ReadoutSettings,
        bins: TimeBins | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.bins = bins or TimeBins()
        self.grids: dict[int, Pair] = {}  # of the blocks that it reads
        for block, (_, height, width) in enumerate(shapes):
            if settings.blocks == "every" or block == len(shapes) - 1:
                side = of_block(settings.grid, block)
                self.grids[block] = min(height, side), min(width, side)
        cells = {block: (*grid, shapes[block][0]) for block, grid in self.grids.items()}
        self.shaping = Shaping(cells, len(self.bins), settings)
        self.weight = nn.Parameter(torch.zeros(classes, sum(self.shaping.sizes)))
        self.bias = nn.Parameter(torch.zeros(classes))
        sparse = settings.density < 1
        self.register_buffer(
            "kept", torch.ones_like(self.weight, dtype=torch.bool) if sparse else None
        )
        # These units let one learning rate serve either score and any number of features.
        squares = settings.score == "square"
        self.start = _START if squares else 0
        self.bias_unit = 1 / (2 * _START) if squares else 1
        self.weight_unit = self.bias_unit / self.weight.shape[1] ** 0.5

    def count_outputs(self, steps: int) -> list[Output]:
        """Those of a graph that give its features, in windows of so many steps."""
        starts = self.bins.first_steps(steps)
        return [Output(block, starts=starts, grid=grid) for block, grid in self.grids.items()]

    def features(self, counts: Sequence[Tensor]) -> Tensor:
        """[trial, image, feature] from each block's counts [trial, image, ..., channel, y, x]."""
        parts = [cell_sums(counts[block], grid) for block, grid in self.grids.items()]
        return torch.cat([part.flatten(2) for part in parts], dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        """Scores [image, class] from features [trial, image, feature]."""
        windows = features.flatten(0, 1)
        mean = self.shaping.mean
        dtype = fast_float(windows.device)
        if len(windows) < len(self.weight) and self.kept is None:
            weight: Tensor = self.weight  # it costs less to shape the few features
            windows = self.shaping(windows, True, dtype)
            mean = self.shaping(mean[None], True, dtype)[0].float()
        else:
            weight = self.shaped_weight(dtype)
        sums = weighted_sums(weight, windows, mean).unflatten(0, features.shape[:2])
        outputs = sums * self.weight_unit + self.bias * self.bias_unit + self.start
        return (outputs.square() if self.settings.score == "square" else outputs).mean(0)

    def shaped_weight(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """W, [class, feature], in units of `weight_unit`."""
        weight = self.shaping(self.weight, False, dtype)
        return weight if self.kept is None else weight * self.kept

    @torch.no_grad()
    def prune(self, remaining: float = 0.0) -> None:
        """Cut the weakest synapses: all that the settings have no room for but this share.

        A synapse's cost and the variance of its input both go with that input's firing rate. So
        the size of its weight is what it earns for each event.
        """
        if self.kept is not None:
            density = self.settings.density + remaining * (1 - self.settings.density)
            sizes = self.shaped_weight().abs()
            cut = round((1 - density) * sizes.numel())
            if cut:
                self.kept &= sizes >= sizes.flatten().kthvalue(cut).values

    @torch.no_grad()
    def quantise(self, steps: int) -> RoundedReadout:
        """For windows of so many steps. Each class's weights have a scale of their own."""
        levels = self.shaped_weight()
        scale = levels.abs().amax(1).clamp(min=1e-12) / WEIGHT_LIMIT
        levels.div_(scale[:, None]).round_()
        scale = scale.double() * self.weight_unit
        bias = self.bias * self.bias_unit + self.start - levels @ self.shaping.mean * scale
        starts = self.bins.first_steps(steps)
        outputs = []
        for block, maps in self.shaping.maps(levels.to("cpu", torch.int8)):
            weight = self._by_bin(maps).flatten(0, 1).movedim(-1, 1).contiguous()
            outputs.append(Output(block, starts=starts, weight=weight.numpy()))
        usual = self._usual_sums(levels) / np.diff(starts, append=steps)[:, None]
        scale = scale.cpu().numpy() * steps
        decoder = Readout(scale, bias.cpu().numpy(), self.settings.score, usual)
        return RoundedReadout(tuple(outputs), decoder)

    def _usual_sums(self, levels: Tensor) -> np.ndarray:
        """[bin, class]: the weighted spikes of the mean training input."""
        shares = self.shaping.maps((levels * self.shaping.mean).cpu())
        by_block = [self._by_bin(maps).sum((2, 3, 4)) for _, maps in shares]
        return torch.stack(by_block).sum(0).double().numpy()

    def _by_bin(self, maps: Tensor) -> Tensor:
        """[bin, class, y, x, channel] from [class · bin, y, x, channel]."""
        return maps.unflatten(0, (-1, len(self.bins))).transpose(0, 1)
