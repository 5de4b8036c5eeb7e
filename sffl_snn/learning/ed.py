"""Effective dimensionality (ED), and the two terms of each ED loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.model.blocks import Total, alone
from sffl_snn.model.gradients import trial_moments

_TINY = 1e-12


def effective_dimensionality(matrix: Tensor) -> Tensor:
    """tr(M)² / ‖M‖²_F = (Σλ)² / Σλ² of second-moment matrices [..., k, k]; 0 where M is 0."""
    matrix = torch.as_tensor(matrix)
    trace = matrix.diagonal(dim1=-2, dim2=-1).sum(-1)
    silent = trace == 0
    # Dividing by the trace first makes the result free of scale, with no epsilon.
    unit = matrix / trace.masked_fill(silent, 1)[..., None, None]
    return ~silent / (unit.square().sum((-2, -1)) + silent)


def trial_ed_terms(
    counts: Tensor, projection: Tensor | None = None, *, total: Total = alone
) -> tuple[Tensor, Tensor]:
    """ED_c and ED_d of the default rule, whose loss is 3 · log ED_c − log ED_d.

    `counts` are [trial, image, channel, y, x], or [trial, image, channel] for a dense layer. They
    teach most when each trial is a window of one or two steps with noise of its own. They are
    centred, and multiplied by the `projection` [k, channel] if there is one.

    ED_c (consistency) is 1 plus the share of the variance that is noise: 1 if the trials at each
    position agree, and 2 if they are unrelated. ED_d (diversity) is the ED of what the trials
    share, which is the covariance of one trial with another: from 1 to k. With a single trial it
    is the ED of the covariance. `total` sums over the processes that share the batch.
    """
    projections = None if projection is None else torch.as_tensor(projection)[None]
    ed_c, ed_d = grouped_ed_terms(counts, 1, projections, total=total)
    return ed_c[0], ed_d[0]


@torch.autocast("cpu", enabled=False)  # the moments would overflow 16 bits
@torch.autocast("cuda", enabled=False)
def grouped_ed_terms(
    counts: Tensor, groups: int, projections: Tensor | None, *, total: Total = alone
) -> tuple[Tensor, Tensor]:
    """`trial_ed_terms` for each of so many equal groups of the channels: both are [group].

    Several `projections` [projection, k, channel of a group] must cover all directions equally.
    The mean of their ED_c, weighted by their variances, is then that of the unprojected counts.
    ED_d is the geometric mean of theirs.
    Projecting the covariance costs far less than projecting the counts, and gives the same.
    """
    vectors = _vectors(counts, None, keep_bfloat16=True).flatten(1, 2).unflatten(-1, (groups, -1))
    if projections is not None and len(projections) == 1:
        vectors = vectors @ projections[0].to(vectors).T
        projections = None
    trials, places, _, _ = vectors.shape
    sums = vectors.detach().sum(1).sum(0, dtype=torch.promote_types(vectors.dtype, torch.float32))
    mean = total(sums) / total(sums.new_tensor(trials * places))
    shared, variance = map(total, trial_moments(vectors, mean))
    ed_c = 2 - shared.diagonal(dim1=1, dim2=2).sum(1) / variance.clamp(min=_TINY)
    if projections is None:
        return ed_c, effective_dimensionality(shared).clamp(min=1)
    ed_d = effective_dimensionality(projections @ shared[:, None] @ projections.mT).clamp(min=1)
    return ed_c, ed_d.log().mean(1).exp()


@torch.autocast("cpu", enabled=False)
@torch.autocast("cuda", enabled=False)
def ed_terms(
    counts: Tensor,
    projection: Tensor | None = None,
    labels: Tensor | None = None,
    *,
    centred: bool = False,
    total: Total = alone,
) -> tuple[Tensor, Tensor]:
    """The paper's terms, of counts [trial, image, channel, y, x] behind a projection [k, channel].

    ED_c (consistency) is the mean over images of the ED over an image's trials and positions.
    With `labels` [image] it pools each class instead, weighted by the class's share.
    ED_d (diversity) is the ED of the trial means over all images and positions.
    `centred` takes covariances in place of second moments. `total` sums over the processes
    that share the batch.
    """
    vectors = _vectors(counts, projection)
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


def _vectors(counts: Tensor, projection: Tensor | None, keep_bfloat16: bool = False) -> Tensor:
    """[trial, image, position, k], in floats of 32 bits or more."""
    counts = torch.as_tensor(counts)
    if counts.ndim < 3:
        raise UserError(f"Counts are [trial, image, channel, ...], not {tuple(counts.shape)}.")
    vectors = counts.movedim(2, -1).reshape(*counts.shape[:2], -1, counts.shape[2])
    if not (keep_bfloat16 and vectors.dtype == torch.bfloat16):
        vectors = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    return vectors if projection is None else vectors @ torch.as_tensor(projection).to(vectors).T


def _covariance(moments: Tensor) -> Tensor:
    sums = moments[..., :-1, -1:]
    size = moments[..., -1:, -1:].clamp(min=1)
    return moments[..., :-1, :-1] - sums @ sums.mT / size
