"""The local rule against autograd, and as a stage of training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sffl_snn
from sffl_chip.errors import UserError
from sffl_chip.plasticity import Adaptation, PlasticLayer, Rule, mean_activity, measure_setpoints
from sffl_chip.plasticity.chain import learn_batch
from sffl_snn.learning.plastic import PlasticStage
from tiny import tiny_data, train_tiny, weights

PLASTIC = {"learning.rule": "plastic", "network.pool": [2, 1], "network.steps": 4}
PLASTIC |= {
    "noise.sensor": 0,
    "noise.membrane": 0.1,
    "input.contrast_control": 0,
}  # as in `plastic`


@pytest.fixture(scope="module")
def untrained():
    return train_tiny(PLASTIC | {"learning.updates": 0})


def cosine(one, other):
    return float(F.cosine_similarity(one.flatten().double(), other.flatten().double(), dim=0))


def across(change, weight):
    """Without each kernel's part along itself, which only changes its gain."""
    change, weight = change.flatten(1).double(), F.normalize(weight.flatten(1).double())
    return F.normalize(change - weight * (change * weight).sum(1, keepdim=True))


def first_update(run, index, **settings):
    """Of one block on 64 images: its weights, their changes, and the windows behind them."""
    layers, inputs = run.trained.layers, run.trained.encoder(tiny_data().train.images[:64])
    rule = Rule(batch=64, scaling=0, **settings)
    pairs = zip(layers, mean_activity(layers, inputs[:16], run.steps), strict=True)
    chain = [PlasticLayer.of(*pair, rule) for pair in pairs]
    after, windows = learn_batch(chain, inputs, run.steps, seed=0)
    change = after[index].state.synapses - chain[index].state.synapses
    return torch.tensor(chain[index].layer.weight).float(), torch.tensor(change), windows[index]


def descent(weight, windows, steps, pool, alpha, slope):
    """Autograd's, of the offline loss on the same spikes, for a `slope` of the firing rate."""
    inputs, spikes = (torch.tensor(each[:, :, :steps].sum(2)).float() for each in windows[:2])
    weight = weight.clone().requires_grad_()
    centred = (inputs - inputs.mean((0, 1, 3, 4), keepdim=True)).flatten(0, 1)
    current = F.conv2d(centred, weight, padding=weight.shape[-1] // 2)
    spikes = spikes.flatten(0, 1)
    counts = spikes + slope(current.detach(), spikes) * (current - current.detach())
    ed_c, ed_d = sffl_snn.trial_ed_terms(F.avg_pool2d(counts, pool).unflatten(0, (2, -1)))
    (alpha * 3 * steps**0.5 * ed_c.log() - (1 - alpha) * ed_d.log()).backward()
    return -weight.grad


def fired(current, spikes):
    return spikes > 0


def softplus(current, spikes):
    return torch.sigmoid(5 * (0.4 * current / current.std((0, 2, 3), keepdim=True) - 0.2))


@pytest.mark.parametrize(("index", "pool"), [(0, 2), (1, 1)])
@pytest.mark.parametrize(("steps", "alpha"), [(1, 0.5), (2, 0.5), (1, 0.0), (1, 1.0)])
def test_an_update_is_autograds_gradient(untrained, index, pool, steps, alpha):
    weight, change, windows = first_update(untrained, index, steps=steps, alpha=alpha)
    wanted = descent(weight, windows, steps, pool, alpha, fired)
    assert cosine(across(change, weight), across(wanted, weight)) > 0.95


@pytest.mark.parametrize(("index", "pool"), [(0, 2), (1, 1)])
def test_it_follows_the_smooth_gradient_too_but_not_without_lateral_weights(untrained, index, pool):
    agreement = {}
    for lateral in (True, False):
        weight, change, windows = first_update(untrained, index, lateral=lateral)
        wanted = descent(weight, windows, 1, pool, 0.5, softplus)
        agreement[lateral] = cosine(across(change, weight), across(wanted, weight))
    assert agreement[True] > 0.6 and agreement[False] < agreement[True] / 2


def test_no_updates_leave_the_same_untrained_network_as_the_offline_rule(untrained):
    dense = {"network.synapses": "all"}
    offline = train_tiny(PLASTIC | dense | {"learning.updates": 0, "learning.rule": "trial_ed"})
    assert weights(untrained) == weights(offline)


def test_the_blocks_gain_dimensions_and_keep_their_rates_and_the_run_is_what_they_learnt(
    untrained, monkeypatch
):
    chains, end = [], PlasticStage.end
    monkeypatch.setattr(PlasticStage, "end", lambda stage: chains.append(stage.chain) or end(stage))
    run = train_tiny(PLASTIC | {"learning.updates": 50, "learning.batch": 8})
    ed_d = [entry["ed_d"] for entry in run.metrics if entry["stage"] == "plasticity"]
    assert ed_d[-1] > 1.3 * ed_d[0] and not run.warnings
    spikes = [each.evaluate(progress=False).meter.activity.spikes for each in (run, untrained)]
    np.testing.assert_allclose(*spikes, rtol=0.3)
    for plastic, layer in zip(chains[0], run.trained.layers, strict=True):
        learnt = plastic.layer
        ratio = learnt.threshold / layer.threshold
        np.testing.assert_allclose(layer.weight * ratio, learnt.weight, atol=0.51 + ratio / 2)
        np.testing.assert_allclose(
            layer.neurons.bias * ratio, learnt.neurons.bias, atol=0.05 * learnt.threshold
        )


def test_blocks_without_lateral_weights_collapse_and_say_so():
    settings = {"learning.updates": 30, "learning.batch": 4, "network.channels": [16]}
    run = train_tiny(PLASTIC | settings | {"learning.lateral": False, "learning.rate": 0.05})
    assert "Block 1 has collapsed" in run.warnings[0]


def test_recordings_are_compared_over_their_whole_window():
    data = tiny_data()
    late = [np.concatenate([0 * each.images, each.images], 1) for each in (data.train, data.test)]
    train, test = replace(data.train, images=late[0]), replace(data.test, images=late[1])
    run = train_tiny(PLASTIC, data=replace(data, train=train, test=test))
    assert run.metrics[0]["ed_c"] < 1.5  # the first step alone would be all noise, which gives 2


def test_images_sorted_by_class_do_no_harm_at_any_point_of_the_stream(untrained):
    data, circuit, executor = tiny_data(), untrained.circuit, untrained.executor
    setpoints = measure_setpoints(circuit, data.train.images, executor=executor)
    stream = data.train.take(np.argsort(data.train.labels, kind="stable").repeat(2))

    before = untrained.evaluate(data.train)

    def harm(setpoints, labelled=False):
        """The most that a class's mean score moves, and the most accuracy that is lost."""
        adaptation, harms = Adaptation(circuit, setpoints, executor=executor), []
        for part in map(stream.take, np.split(np.arange(len(stream)), [40, 160])):
            adaptation.learn(part.images, part.labels if labelled else None)
            now = sffl_snn.load(adaptation.circuit).evaluate(data.train)
            moved = abs((now.scores - before.scores).mean(0)).max()
            harms.append((moved, before.accuracy - now.accuracy))
        return np.max(harms, axis=0)

    blind = harm([each._replace(by_class={}) for each in setpoints])
    for moved, lost in harm(setpoints), harm(setpoints, labelled=True):
        assert moved < blind[0] / 2 and lost < 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network.separable": True}, "needs network.separable=false"),
        ({"network.blocks": "rate", "learning.trials": 3}, "spiking and learning.trials=2"),
        ({"learning.projection": 4}, "projection=none"),
        ({"learning.steps": 5}, "at most network.steps"),
        ({"learning.rule": "ed", "learning.lateral": False}, "has lateral weights"),
        ({"learning.rule": "trial_ed"}, "Only the local rule can learn inside Lava"),
    ],
)
def test_what_the_rule_cannot_do_is_refused_before_any_work(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny(PLASTIC | settings, tmp_path / "run", engine="lava")
    assert not (tmp_path / "run").exists()
