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

    Learning the parameters behind it is as if the features were standardised, blurred over space
    and time, and whitened over channels, but costs that only once for each class.
    `cells` are the rows, columns and channels of each block that is read, in each of the `bins`.
    """

    mean: Tensor  # of each feature
    scale: Tensor  # one over its spread, times the gain of its block's weak axes

    def __init__(
        self, cells: Mapping[int, tuple[int, ...]], bins: int, settings: ReadoutSettings
    ) -> None:
        super().__init__()
        self.cells = cells
        self.bins = bins
        self.settings = settings
        self.sizes = [bins * prod(shape) for shape in cells.values()]  # features of each block
        self.register_buffer("mean", torch.zeros(sum(self.sizes)))
        self.register_buffer("scale", torch.ones(sum(self.sizes)))
        if settings.whitening:  # which adds vector · axes · changes to each vector of channels
            for block, (*_, channels) in cells.items():
                rank = min(channels, _AXES)
                self.register_buffer(f"axes{block}", torch.zeros(channels, rank))
                self.register_buffer(f"changes{block}", torch.zeros(rank, channels))

    def forward(self, vectors: Tensor, transposed: bool, dtype: torch.dtype) -> Tensor:
        """Weights from parameters. The transpose gives features as the parameters see them."""
        short = fast_float(vectors.device)
        buffers = {name: buffer.to(short) for name, buffer in self.named_buffers()}

        def shaped(rows: Tensor, transposed: bool) -> Tensor:
            parts = []
            for block, maps in self.maps(rows * buffers["scale"] if transposed else rows):
                places = self._blurred(maps, transposed).flatten(0, 2)
                if self.settings.whitening:
                    along_axes = places @ buffers[f"axes{block}"]
                    places = places.addmm(along_axes, buffers[f"changes{block}"])
                parts.append(places.reshape(len(rows), -1))
            joined = torch.cat(parts, 1)
            return joined if transposed else joined.mul_(buffers["scale"])

        return map_rows(shaped, vectors, transposed, dtype)

    def maps(self, vectors: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each block's part of [vector, feature], as [vector · bin, y, x, channel]."""
        parts = vectors.split(self.sizes, 1)
        for (block, cells), part in zip(self.cells.items(), parts, strict=True):
            yield block, part.unflatten(1, (self.bins, *cells)).flatten(0, 1)

    def fit(self, sample: Sequence[Tensor], total: Total) -> None:
        """To batches of features [row, feature]. `total` sums over the processes."""
        sample = [batch[piece] for batch in sample for piece in pieces(batch, fewest=8)]
        sums = self.mean.new_zeros(2, len(self.mean), dtype=torch.float64)
        for rows in map(Tensor.float, sample):
            sums += torch.stack([rows.sum(0), rows.square().sum(0)])
        mean, power = total(sums) / total(sums.new_tensor(sum(map(len, sample))))
        variances = (power - mean.square()).clamp(min=0).split(self.sizes)
        # A floor under the variances keeps rare features from taking the largest weights.
        floored = [part + _FLOOR * part.mean() + 1e-6 for part in variances]
        self.mean.copy_(mean)
        self.scale.copy_(torch.cat(floored).rsqrt())
        if self.settings.whitening:
            for block in self.cells:
                self._whiten(block, sample, total)

    def _whiten(self, block: int, sample: Sequence[Tensor], total: Total) -> None:
        """Finds the strong axes of the block's channels by subspace iteration.

        The others count as equally weak, so the cost grows with the channels and not their square.
        """
        axes = self.get_buffer(f"axes{block}")
        channels, rank = axes.shape
        product = torch.randn(axes.shape, generator=torch.Generator().manual_seed(0)).to(axes)
        for _ in range(1 if rank == channels else _PASSES):
            basis = torch.linalg.qr(product).Q
            product, trace = map(total, self._times_covariance(block, sample, basis))
        strong, rotation = torch.linalg.eigh((basis.T @ product).double())
        weak = (trace - strong.sum()) / max(channels - rank, 1)
        variances = torch.cat([strong, weak.expand(channels - rank)])
        gains = _zca_gains(variances, self.settings.whitening)
        weak_gain = gains[-1] if rank < channels else 1
        axes.copy_(basis.double() @ rotation)
        self.get_buffer(f"changes{block}").copy_((axes * (gains[:rank] / weak_gain - 1)).T)
        self._map(self.scale[None], block).mul_(weak_gain)

    def _times_covariance(
        self, block: int, sample: Sequence[Tensor], basis: Tensor
    ) -> tuple[Tensor, Tensor]:
        """C · basis and the trace of C: the summed products of standardised, blurred channels."""
        mean = self._map(self.mean[None], block)
        scale = self._map(self.scale[None], block)
        short_basis = basis.to(fast_float(basis.device))
        product = torch.zeros_like(basis)
        trace = basis.new_zeros(())
        for rows in sample:
            maps = self._map(rows, block).unflatten(0, (-1, self.bins))
            standard = maps.sub(mean).mul_(scale).flatten(0, 1).to(short_basis.dtype)
            places = self._blurred(standard, transposed=True).flatten(0, 2)
            product += places.T @ (places @ short_basis)
            trace += places.float().square().sum()
        return product, trace

    def _map(self, vectors: Tensor, block: int) -> Tensor:
        return dict(self.maps(vectors))[block]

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
