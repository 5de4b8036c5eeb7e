"""How the readout's parameters become its weights: blurred, whitened and standardised."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_snn.model.blocks import Total
from sffl_snn.model.products import fast_float, map_rows, pieces
from sffl_snn.recipes.schema import ReadoutSettings

_DETAIL = 0.4  # of each time bin that is not blurred, so that neighbouring bins can differ
_FLOOR = 0.3  # of a block's mean variance
_AXES = 128  # the strongest directions of a block's channels, which whitening treats one by one
_PASSES = 3  # that find them


class Shaping(nn.Module):
    """A fixed linear map of vectors [vector, feature], fitted to a sample of the features.

    `cells` are the rows, columns and channels of each block that is read, in each of the `bins`.
    """

    mean: Tensor  # of each feature
    scale: Tensor  # one over its spread, times the gain of its block's weak axes

    def __init__(
        self, cells: Mapping[int, tuple[int, ...]], bins: int, settings: ReadoutSettings
    ) -> None:
        super().__init__()
        self.cells, self.bins, self.settings = cells, bins, settings
        self.sizes = [bins * prod(each) for each in cells.values()]
        self.register_buffer("mean", torch.zeros(sum(self.sizes)))
        self.register_buffer("scale", torch.ones(sum(self.sizes)))
        for block, (*_, channels) in cells.items() if settings.whitening else ():
            # Whitening adds vector · axes · changes to each vector of channels.
            self.register_buffer(f"axes{block}", torch.zeros(channels, min(channels, _AXES)))
            self.register_buffer(f"changes{block}", torch.zeros(min(channels, _AXES), channels))

    def forward(self, vectors: Tensor, transposed: bool, dtype: torch.dtype) -> Tensor:
        """Weights from parameters. The transpose gives features as the parameters see them."""
        own = {name: each.to(fast_float(each.device)) for name, each in self.named_buffers()}

        def shaped(some: Tensor, transposed: bool) -> Tensor:
            parts = []
            for block, maps in self.maps(some * own["scale"] if transposed else some):
                places = self._blurred(maps, transposed).flatten(0, 2)
                if self.settings.whitening:
                    places = places.addmm(places @ own[f"axes{block}"], own[f"changes{block}"])
                parts.append(places.reshape(len(some), -1))
            return torch.cat(parts, 1) if transposed else torch.cat(parts, 1).mul_(own["scale"])

        return map_rows(shaped, vectors, transposed, dtype)

    def maps(self, vectors: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each block's part of [vector, feature], as [vector · bin, y, x, channel]."""
        parts = vectors.split(self.sizes, 1)
        for (block, cells), part in zip(self.cells.items(), parts, strict=True):
            yield block, part.unflatten(1, (self.bins, *cells)).flatten(0, 1)

    def fit(self, sample: Sequence[Tensor], total: Total) -> None:
        """To batches of features [row, feature]. `total` sums over the processes."""
        sample = [batch[piece] for batch in sample for piece in pieces(batch, 8)]
        sums = self.mean.new_zeros(2, len(self.mean), dtype=torch.float64)
        for rows in map(Tensor.float, sample):
            sums += torch.stack([rows.sum(0), rows.square().sum(0)])
        mean, power = total(sums) / total(sums.new_tensor(sum(map(len, sample))))
        variances = (power - mean.square()).clamp(min=0).split(self.sizes)
        # A floor under the variances keeps rare features from taking the largest weights.
        floored = [part + _FLOOR * part.mean() + 1e-6 for part in variances]
        self.mean.copy_(mean)
        self.scale.copy_(torch.cat(floored).rsqrt())
        for block in self.cells if self.settings.whitening else ():
            self._whiten(block, sample, total)

    def _whiten(self, block: int, sample: Sequence[Tensor], total: Total) -> None:
        """Finds the strong axes of the block's channels by subspace iteration.

        The others count as equally weak, so the cost grows with the channels and not their square.
        """
        mean, scale = (dict(self.maps(each[None]))[block] for each in (self.mean, self.scale))
        axes, dtype = self.get_buffer(f"axes{block}"), fast_float(mean.device)
        channels, rank = axes.shape
        turned = torch.randn(axes.shape, generator=torch.Generator().manual_seed(0)).to(axes)
        for _ in range(1 if rank == channels else _PASSES):
            basis = torch.linalg.qr(turned).Q
            turned, power, short = torch.zeros_like(basis), basis.new_zeros(()), basis.to(dtype)
            for rows in sample:
                maps = dict(self.maps(rows))[block].unflatten(0, (-1, self.bins))
                standard = maps.sub(mean).mul_(scale).flatten(0, 1).to(dtype)
                places = self._blurred(standard, transposed=True).flatten(0, 2)
                turned += places.T @ (places @ short)
                power += places.float().square().sum()
            turned = total(turned)
        strong, rotation = torch.linalg.eigh((basis.T @ turned).double())
        weak = (total(power) - strong.sum()) / max(channels - rank, 1)
        gains = _zca_gains(
            torch.cat([strong, weak.expand(channels - rank)]), self.settings.whitening
        )
        common = gains[-1] if rank < channels else 1
        axes.copy_(basis.double() @ rotation)
        self.get_buffer(f"changes{block}").copy_((axes * (gains[:rank] / common - 1)).T)
        scale *= common

    def _blurred(self, maps: Tensor, transposed: bool) -> Tensor:
        """Blurring weights is the same as blurring features by the transpose."""

        def blur(cells: int, width: float, detail: float = 0) -> Tensor:
            matrix = _blur(cells, width, detail, maps.device, maps.dtype)
            return matrix.T if transposed else matrix

        if self.bins > 1 and self.settings.time_smoothing:
            times = blur(self.bins, self.settings.time_smoothing, _DETAIL)
            maps = (times @ maps.reshape(-1, self.bins, maps[0].numel())).view(maps.shape)
        if not self.settings.smoothing:
            return maps
        rows, columns = (blur(side, self.settings.smoothing) for side in maps.shape[1:3])
        return (rows @ (columns @ maps).flatten(2)).view(maps.shape)


def _zca_gains(variances: Tensor, share: float) -> Tensor:
    """(share·λ + 1 − share)^−½ for variances λ of mean 1, scaled to keep their sum."""
    variances = variances.clamp(min=1e-9)  # a silent block is left as it is
    variances /= variances.mean()
    gains = 1 / (share * variances + 1 - share)
    return (gains / (gains * variances).mean()).sqrt()


@cache
def _blur(
    cells: int, width: float, detail: float, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """A Gaussian [cell, cell] that keeps the variance. `width` is a share of the side."""
    places = torch.arange(cells) / cells
    gaussian = F.normalize((-0.5 * ((places[:, None] - places) / width).square()).exp())
    return F.normalize(gaussian + detail * torch.eye(cells)).to(device, dtype)
