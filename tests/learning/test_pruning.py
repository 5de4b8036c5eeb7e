"""Blocks and readouts that choose their synapses."""

import numpy as np
import pytest
import torch

from sffl_snn.model.blocks import SpikingBlock
from tiny import train_tiny


def synapses(layer):
    return np.count_nonzero(layer.weight.reshape(len(layer.weight), -1), axis=1)


def test_a_neuron_keeps_its_largest_weights_that_meet_the_input():
    block = SpikingBlock(1, 1, kernel=3)
    block.spatial.weight.data = torch.tensor([[[[9.0, 9, 9], [1, -3, 2], [9, 9, 9]]]])
    block.prune(2, sides=(1, 5))  # on a single row, the kernel's top and bottom see only padding
    assert block.spatial.weight.flatten().tolist() == [0, 0, 0, 0, -3, 2, 0, 0, 0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"learning.updates": 0},
        {"learning.updates": 1},
        {"learning.rounds": 2},
        {"learning.rule": "backprop"},
        {"tuning.updates": 3},
        {"noise.scale": 0},
    ],
    ids=str,
)
def test_every_way_of_learning_ends_as_sparse_as_asked(settings):
    first, second = train_tiny({"network.synapses": [4, 7]} | settings).circuit.layers
    assert synapses(first).max() == 4 and synapses(second).max() == 7


def test_learning_chooses_other_synapses_than_the_first_weights_would():
    sparse = {"network.synapses": [4, 7], "learning.updates": 40}
    learnt, untrained = (train_tiny(sparse | more) for more in ({}, {"learning.updates": 0}))
    kept, first_kept = (run.circuit.layers[1].weight != 0 for run in (learnt, untrained))
    assert (kept & first_kept).sum() < 0.8 * kept.sum()


def test_a_sparse_readout_has_its_share_of_weights_and_does_fewer_operations():
    dense, sparse = (train_tiny({"readout.density": share}) for share in (1, 0.2))
    weights = np.concatenate([output.weight.ravel() for output in sparse.circuit.graph.outputs])
    assert np.mean(weights != 0) == pytest.approx(0.2, abs=0.01)
    before, after = (run.evaluate(trials=1, progress=False) for run in (dense, sparse))
    assert after.costs.synaptic_events < 0.9 * before.costs.synaptic_events
    assert after.accuracy > before.accuracy - 0.1


def test_tuning_on_the_labels_moves_the_blocks_and_lowers_their_loss():
    tuned = train_tiny({"tuning.updates": 30})
    losses = [entry["loss"] for entry in tuned.metrics if entry["stage"] == "tuning"]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])
    assert not np.array_equal(tuned.circuit.layers[0].weight, train_tiny().circuit.layers[0].weight)
