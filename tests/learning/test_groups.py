import numpy as np
import pytest
import torch

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.model.blocks import draw_sources
from sffl_snn.recipes import load_recipe
from tiny import tiny_data, train_tiny, weights

GROUPED = {"network.channels": [8, 32], "network.group_size": ["all", 8], "network.fan_in": 3}


@pytest.mark.parametrize(
    ("channels", "size", "groups"), [(8192, 128, 64), (1000, 128, 8), (100, 128, 1), (97, 64, 1)]
)
def test_groups_are_equal_and_near_their_size(channels, size, groups):
    recipe = load_recipe("demo", {"network.channels": [channels], "network.group_size": size})
    assert recipe.network.groups(0) == groups


def test_groups_see_different_inputs_and_use_all_equally():
    torch.manual_seed(0)
    sources = draw_sources(96, 33, 20)
    assert (sources.diff() > 0).all() and len(sources.unique(dim=0)) == 33
    assert set(sources.flatten().bincount(minlength=96).tolist()) == {6, 7}
    assert draw_sources(96, 1, 20) is None


@pytest.mark.parametrize("rule", ["trial_ed", "ed"])
def test_a_group_learns_as_if_the_others_were_not_there(rule):
    settings = GROUPED | {"learning.rule": rule, "learning.rate": [0, 0.03], "readout.epochs": 1}
    settings |= {"network.synapses": "all"}  # or rounding could tip which synapse is pruned
    start = train_tiny(settings | {"learning.updates": 0})
    usual = train_tiny(settings, start=start).network.blocks[1].spatial.weight
    start.network.blocks[1].spatial.weight.detach()[8:].neg_()
    beside_others = train_tiny(settings, start=start).network.blocks[1].spatial.weight
    moved = (usual - start.network.blocks[1].spatial.weight)[:8].norm()
    assert (usual - beside_others)[:8].norm() < 0.15 * moved  # they share only the rounding


def test_groups_learn_and_are_saved_and_carried_over(tmp_path):
    run = train_tiny(GROUPED | {"learning.updates": 30}, tmp_path)
    losses = [entry["loss"] for entry in run.metrics if entry["stage"] == "block 2"]
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.05 and not run.warnings
    assert run.evaluate(progress=False).accuracy > 0.6
    assert weights(sffl_snn.load(tmp_path)) == weights(run)
    carried = train_tiny(GROUPED | {"learning.updates": 0, "seed": 1}, start=run)
    images = tiny_data().test.images[:20]
    ours, theirs = (
        each.with_settings(trials=8).counts(images)[1].mean(0) for each in (carried, run)
    )
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9
    with pytest.raises(UserError, match=r"network\.group_size"):
        train_tiny(GROUPED | {"network.group_size": ["all", 16]}, start=run)


@pytest.mark.parametrize("kind", ["rate", "relu"])
def test_other_kinds_of_block_have_groups_too(kind):
    run = train_tiny(GROUPED | {"network.blocks": kind})
    assert run.network.blocks[1].kernel().shape == (32, 3, 3, 3)
    assert run.evaluate(progress=False).accuracy > 0.5


@pytest.mark.parametrize("other", [{"learning.rule": "plastic"}, {"network.separable": True}])
def test_what_cannot_have_groups_says_so(other):
    with pytest.raises(UserError, match=r"needs network\.group_size=all"):
        load_recipe("demo", GROUPED | other)


def test_a_users_loss_gets_the_whole_block_and_not_one_group():
    widths = set()

    def loss(counts):
        widths.add(counts.shape[2])
        return -counts.var()

    train_tiny(GROUPED | {"learning.updates": 1}, loss=loss)
    assert widths == {8, 32}
