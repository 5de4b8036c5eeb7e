"""Effective dimensionality, ED = tr(M)² / ‖M‖², of uncentred second moments M = E[xxᵀ].

x is the channel vector at one position, behind an optional projection [k, channel].
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from sffl_chip.errors import UserError
from sffl_snn.analysis.arrays import COUNTS, numbers, with_axes
from sffl_snn.learning.ed import effective_dimensionality


class EdTerms(NamedTuple):
    ed_c: float  # within an image, over its trials and positions; the mean over images
    ed_d: float  # over images and positions, of the mean over trials

    @property
    def ratio(self) -> float:
        """ED_d / ED_c, or 0 for a silent block."""
        return self.ed_d / self.ed_c if self.ed_c else 0.0


class EdSplit(NamedTuple):
    """Two parts that add up to ED_c."""

    position: float  # what ED_c would be if every trial gave the expected counts
    noise: float  # what the differences between trials add to that


def ed_terms(counts: ArrayLike, projection: ArrayLike | None = None) -> EdTerms:
    """The two terms of the paper's loss. A silent image has an ED of 0."""
    vectors = _vectors(with_axes(counts, COUNTS), projection)
    ed_c = np.mean([_ed(_moments(image, image)) for image in vectors])
    means = vectors.mean(axis=1)
    return EdTerms(float(ed_c), _ed(_moments(means, means)))


def split_ed_c(counts: ArrayLike, projection: ArrayLike | None = None) -> EdSplit:
    """The noise-free M comes from products of different trials, so few trials do not bias it."""
    vectors = _vectors(with_axes(counts, COUNTS, trial=2), projection)
    parts = []
    for image in vectors:
        other_trials = image.sum(axis=0) - image
        position = _ed(_moments(other_trials, image))
        parts.append((position, _ed(_moments(image, image)) - position))
    return EdSplit(*np.mean(parts, axis=0).tolist())


def eigenspectrum(counts: ArrayLike, projection: ArrayLike | None = None) -> np.ndarray:
    """The eigenvalues of ED_d's matrix, largest first: [k]."""
    means = _vectors(with_axes(counts, COUNTS), projection).mean(axis=1)
    return np.linalg.eigvalsh(_moments(means, means))[::-1].clip(min=0)


def kernel_orthogonality(weight: ArrayLike) -> float:
    """The paper's COS for kernels [out, ...]: the mean over pairs of 1 − |cosine|.

    Kernels of all zeros have no direction and are left out. With fewer than two others it is 0.
    """
    kernels = numbers(weight).astype(float)
    kernels = kernels.reshape(len(kernels), -1)
    kernels = kernels[kernels.any(axis=1)]
    if len(kernels) < 2:
        return 0.0
    kernels /= np.linalg.norm(kernels, axis=1, keepdims=True)
    cosines = np.abs(kernels @ kernels.T)
    distinct_pairs = ~np.eye(len(kernels), dtype=bool)
    return float(1 - cosines[distinct_pairs].mean())


def _vectors(counts: np.ndarray, projection: ArrayLike | None) -> np.ndarray:
    """[image, trial, position, k]"""
    trials, images, channels = counts.shape[:3]
    vectors = counts.reshape(trials, images, channels, -1).transpose(1, 0, 3, 2)
    vectors = vectors.astype(float, order="C")
    if projection is None:
        return vectors
    projection = with_axes(projection, ("k", "channel"))
    if projection.shape[1] != channels:
        raise UserError(
            f"The projection takes {projection.shape[1]} channels, but the counts have {channels}."
        )
    return vectors @ projection.T


def _moments(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """M = E[left · rightᵀ], [k, k], over vectors [..., k]."""
    left = left.reshape(-1, left.shape[-1])
    return left.T @ right.reshape(left.shape) / len(left)


def _ed(moments: np.ndarray) -> float:
    return float(effective_dimensionality(torch.from_numpy(moments)))
