"""`run.module()` against the run's own circuit."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import snntorch
import torch
import torch.nn.functional as F

import sffl_snn
from sffl_chip.circuit import execute
from sffl_snn.engine import make_engine
from tiny import tiny_data, train_tiny

SPARSE = {"network.group_size": ["all", 8], "network.fan_in": 4, "network.synapses": 6}
SPARSE |= {"readout.density": 0.5, "input.shift": 1, "input.flip": True, "test.looks": True}


@cache
def sparse_run():
    return train_tiny(SPARSE | {"network.steps": 3, "test.trials": 4})


def floats(split):
    return torch.tensor(split.images[:, 0]) / 255


def converted(model):
    return sffl_snn.convert(model, floats(tiny_data().train), show=lambda report: None)


@pytest.mark.parametrize(
    "settings",
    [{}, {"network.stride": [2, 1], "network.padded": False}, {"network.pool": 3}],
    ids=["grouped", "strided", "overlapping pools"],
)
def test_without_noise_it_gives_the_circuits_spikes_and_scores(settings):
    run = train_tiny(SPARSE | settings).with_settings({"test.noise.scale": 0}, trials=2)
    test = tiny_data().test.take(slice(8))
    model = run.module()
    sent = []
    model.blocks[1].register_forward_hook(lambda block, inputs, spikes: sent.append(spikes))
    scores = model(floats(test))

    counts = run.counts(test)[1][0]
    assert counts.any()
    assert np.array_equal(sent[0].sum(0).detach(), counts)
    assert np.allclose(scores.detach(), run.evaluate(test, progress=False).scores, atol=1e-3)


def test_recordings_give_the_circuits_scores():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    recordings = rng.poisson(0.2 + 0.5 * labels[:, None, None, None, None], (60, 8, 2, 6, 6))
    settings = {"network.channels": [8, 8], "learning.updates": 2, "readout.epochs": 2}
    run = sffl_snn.train("events", (recordings, labels), None, settings, kind="events")
    run = run.with_settings({"test.noise.scale": 0}, trials=1)
    test = run.test_images()
    scores = run.module()(torch.tensor(test.images).float())
    assert np.allclose(scores.detach(), run.evaluate(progress=False).scores, atol=1e-3)


def test_its_neurons_are_snntorchs_and_as_noisy_as_the_runs():
    run, test = sparse_run().with_settings(trials=40), tiny_data().test.take(slice(2))
    model = run.module()
    assert all(isinstance(block.neuron, snntorch.Leaky) for block in model.blocks)
    torch.manual_seed(0)
    frames = model.encoder(floats(test))[0]
    with torch.no_grad():
        ours = np.stack([model.spikes(frames)[1].sum(0) for _ in range(40)])
    theirs = run.counts(test)[1]
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.03)
    assert ours.var(0).mean() == pytest.approx(theirs.var(0).mean(), rel=0.05)


def test_it_converts_back_to_the_same_circuit():
    run, images = sparse_run(), tiny_data().test.images[:10]
    circuit = converted(pickle.loads(pickle.dumps(run.module())))
    assert np.array_equal(execute(circuit, images).sums, execute(run.circuit, images).sums)
    scores = sffl_snn.load(circuit)(floats(tiny_data().test)[:10])
    assert np.allclose(scores, run.evaluate(tiny_data().test.take(slice(10))).scores)
    assert circuit.familiarity.limit == run.circuit.familiarity.limit


def test_fine_tuning_lowers_the_loss_of_the_circuit_and_keeps_its_zeros():
    run, train = sparse_run(), tiny_data().train
    labels = torch.tensor(train.labels)
    model = run.module()
    model.trials = 1
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    torch.manual_seed(0)
    for _ in range(12):
        optimiser.zero_grad()
        F.cross_entropy(model(floats(train)), labels).backward()
        optimiser.step()
    tuned = converted(model)

    def loss(circuit):
        sums = execute(circuit, train.images, trials=1, executor=make_engine()).sums
        return F.cross_entropy(torch.tensor(circuit.readout.scores(sums, circuit.steps)), labels)

    assert loss(tuned) < 0.8 * loss(run.circuit)
    parts = [(*each.layers, *each.graph.outputs) for each in (run.circuit, tuned)]
    for before, after in zip(*parts, strict=True):
        assert not np.array_equal(before.weight, after.weight)
        assert not after.weight[before.weight == 0].any()


def test_a_step_against_the_pictures_gradient_raises_the_loss():
    test = tiny_data().test
    model = sparse_run().with_settings({"test.noise.scale": 0}, trials=1).module()
    images, labels = floats(test).requires_grad_(), torch.tensor(test.labels)
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    worse = F.cross_entropy(model(images.detach() + 0.03 * images.grad.sign()), labels)
    assert worse > 1.2 * loss


def test_a_module_of_another_design_is_refused():
    model = deepcopy(sparse_run().module())
    model.blocks[0].pool = torch.nn.AvgPool2d(2)
    with pytest.raises(sffl_snn.UserError, match="leave its layers as they are"):
        converted(model)


def test_bytes_and_other_noise_are_refused():
    with pytest.raises(sffl_snn.UserError, match="Divide bytes by 255"):
        sparse_run().module()(255 * floats(tiny_data().test))
    with pytest.raises(sffl_snn.UserError, match="phase and membrane noise"):
        sparse_run().with_settings({"test.noise.delay": 0.1}).module()


def test_the_stopping_margin_follows_the_scale_of_the_scores():
    margins = []
    for factor in (2, 4):
        model = sparse_run().module()
        model.readout.scale *= factor
        model.readout.bias.data *= factor
        margins.append(converted(model).stopping.margin)
    assert margins[1] == pytest.approx(4 * margins[0])
