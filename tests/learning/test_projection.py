"""The projections that cover a block."""

import pytest
import torch

from sffl_snn.learning.ed import grouped_ed_terms, trial_ed_terms
from sffl_snn.learning.projection import block_projections, covering_projections
from sffl_snn.recipes import load_recipe
from tiny import train_tiny, weights


def test_they_are_narrow_and_orthonormal_and_cover_every_direction_equally():
    projections = covering_projections(12, torch.Generator().manual_seed(0))
    assert projections.shape == (8, 6, 12)
    torch.testing.assert_close(projections @ projections.mT, torch.eye(6).expand(8, 6, 6))
    torch.testing.assert_close((projections.mT @ projections).sum(0), 4 * torch.eye(12))


def test_each_groups_diversity_is_that_of_its_projected_counts():
    rng = torch.Generator().manual_seed(0)
    rates = torch.rand(1, 30, 24, 3, 3, generator=rng) ** 3
    counts = torch.bernoulli(rates.expand(2, -1, -1, -1, -1), generator=rng)
    projections = covering_projections(12, rng)
    ed_c, ed_d = grouped_ed_terms(counts, 2, projections)
    for index, group in enumerate(counts.chunk(2, dim=2)):
        behind_each = torch.stack([trial_ed_terms(group, rows)[1] for rows in projections])
        assert float(ed_d[index]) == pytest.approx(float(behind_each.log().mean().exp()), rel=1e-4)
        assert float(ed_c[index]) == pytest.approx(float(trial_ed_terms(group)[0]), rel=1e-5)


@pytest.mark.parametrize("name", ["demo", "quick", "best", "events"])
def test_the_recipes_learn_behind_them(name):
    recipe = load_recipe(name)
    for block in range(len(recipe.network.channels)):
        _, width, channels = block_projections(recipe, block).shape
        assert width < channels


def test_turning_them_off_changes_what_is_learnt():
    assert weights(train_tiny()) != weights(train_tiny({"learning.projection": "none"}))
