"""The fixed orthonormal projections behind which a block's ED is taken."""

import torch
from torch import Tensor

from sffl_snn.recipes.schema import Recipe, of_block
from sffl_snn.seeds import derive, generator

# One rotation's halves leave half of the pairs of directions unseen, which costs accuracy.
_ROTATIONS = 4
_RANDOM_WIDTHS = 10, 61  # the paper's scheme "random"


def block_projections(recipe: Recipe, block: int) -> Tensor | None:
    """[projection, k, channel of a group]: several that cover the group, or the paper's one.

    It is None at full width: a rotation changes no ED, so it need not be multiplied out.
    """
    channels = recipe.network.channels[block] // recipe.network.groups(block)
    scheme = of_block(recipe.learning.projection, block)
    rng = torch.Generator().manual_seed(derive(recipe.seed, "projection", block))
    if scheme == "covering":
        return covering_projections(channels, rng)
    if scheme == "random":
        scheme = int(generator(recipe.seed, "k", block).integers(*_RANDOM_WIDTHS))
    if isinstance(scheme, str) or scheme >= channels:
        return None
    return orthonormal_projection(channels, scheme, rng)[None]


def covering_projections(channels: int, rng: torch.Generator) -> Tensor | None:
    """The two halves of each of a few random rotations, so that no direction is left untrained."""
    half = -(-channels // 2)
    if half < 2:  # the ED of one direction is always 1
        return None
    rotations = [orthonormal_projection(channels, channels, rng) for _ in range(_ROTATIONS)]
    return torch.stack([rows for turn in rotations for rows in (turn[:half], turn[-half:])])


def orthonormal_projection(channels: int, k: int, generator: torch.Generator) -> Tensor:
    """k random orthonormal rows, [k, channel].

    If they are fewer than the channels, they are at right angles to a change of all channels
    alike. Gain control gives all channels about the same mean count. Left in, that one direction
    would dominate the second moments, and no change of the kernels could remove it.
    """
    basis = torch.randn(channels, k, generator=generator, dtype=torch.float64)
    if k < channels:
        basis -= basis.mean(0)
    return torch.linalg.qr(basis).Q.T.float()
