"""Effective dimensionality (ED), and the two terms of the loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.model.blocks import Total, alone


def effective_dimensionality(matrix: Tensor) -> Tensor:
    """tr(M)² / ‖M‖²_F = (Σλ)² / Σλ² of second-moment matrices [..., k, k]; 0 where M is 0."""
    matrix = torch.as_tensor(matrix)
    trace = matrix.diagonal(dim1=-2, dim2=-1).sum(-1)
    silent = trace == 0
    # Dividing by the trace first makes the result free of scale, with no epsilon.
    unit = matrix / trace.masked_fill(silent, 1)[..., None, None]
    return ~silent / (unit.square().sum((-2, -1)) + silent)


@torch.autocast("cpu", enabled=False)  # the moments would overflow 16 bits
@torch.autocast("cuda", enabled=False)
def ed_terms(
    counts: Tensor,
    projection: Tensor | None = None,
    labels: Tensor | None = None,
    *,
    centred: bool = False,
    total: Total = alone,
) -> tuple[Tensor, Tensor]:
    """ED_c and ED_d of counts [trial, image, channel, y, x], behind a projection [k, channel].

    ED_c (consistency) is the mean over images of the ED over an image's trials and positions.
    With `labels` [image] it pools each class instead, weighted by the class's share.
    ED_d (diversity) is the ED of the trial means over all images and positions.
    `centred` takes covariances in place of second moments. `total` sums over the processes
    that share the batch.
    """
    counts = torch.as_tensor(counts)
    if counts.ndim < 3:
        raise UserError(f"Counts are [trial, image, channel, ...], not {tuple(counts.shape)}.")
    vectors = counts.movedim(2, -1).reshape(*counts.shape[:2], -1, counts.shape[2])
    vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    if projection is not None:
        vectors = vectors @ torch.as_tensor(projection).to(vectors).T
    if centred:  # a constant coordinate makes the moments carry the means too
        vectors = F.pad(vectors, (0, 1), value=1.0)

    def ed(moments: Tensor) -> Tensor:
        return effective_dimensionality(_covariance(moments) if centred else moments)

    samples = vectors.transpose(0, 1).flatten(1, 2)  # [image, trial and position, k]
    moments = samples.mT @ samples
    sizes = samples.new_ones(len(samples))
    if labels is None:
        ed_c = total(ed(moments).sum()) / total(sizes.sum())
    else:
        labels = torch.as_tensor(labels, device=samples.device)
        if labels.numel() == len(samples):  # not one-hot already
            labels = F.one_hot(labels.flatten().unique(return_inverse=True)[1])
        members = labels.to(samples).T
        sizes = total(members @ sizes)
        ed_c = ed(total(torch.tensordot(members, moments, 1))) @ sizes / sizes.sum()
    means = vectors.mean(0).flatten(0, 1)
    return ed_c, ed(total(means.T @ means))


def orthonormal_projection(channels: int, k: int, generator: torch.Generator) -> Tensor:
    """k random orthonormal rows, [k, channel], at right angles to a change of all channels alike.

    Gain control gives all channels about the same mean count. Left in, that one direction would
    dominate the second moments, and no change of the kernels could remove it.
    """
    basis = torch.randn(channels, k, generator=generator, dtype=torch.float64)
    if k < channels:
        basis -= basis.mean(0)
    return torch.linalg.qr(basis).Q.T.float()


def _covariance(moments: Tensor) -> Tensor:
    sums, size = moments[..., :-1, -1:], moments[..., -1:, -1:].clamp(min=1)
    return moments[..., :-1, :-1] - sums @ sums.mT / size
