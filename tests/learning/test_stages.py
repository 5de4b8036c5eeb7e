import os
import re
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.data import Split
from sffl_snn.engine import make_engine
from sffl_snn.learning import cache
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.encoding import fit_encoder
from sffl_snn.learning.local import BlockStage
from sffl_snn.learning.projection import block_projections
from sffl_snn.learning.readout import ReadoutStage
from sffl_snn.model import blocks
from sffl_snn.model.network import make_network
from sffl_snn.model.readout import LinearReadout
from sffl_snn.recipes import load_recipe, parse_settings
from tiny import TINY, TINY_OPTIONS, tiny_data, train_tiny, weights

ONLY_CONSISTENCY = {"learning.alpha": 1, "learning.updates": 40, "learning.rate": 0.1}
ONLY_CONSISTENCY |= {"network.channels": [32], "network.kernel": 7, "network.synapses": "all"}
PAPERS = {"learning.rule": "ed"}
KINDS = ["spiking", "rate", "relu"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_and_no_change_reaches_another_block(kind):
    recipe = load_recipe("demo", TINY | {"network.blocks": kind, "network.channels": [8, 8, 8]})
    split = tiny_data().train
    network = make_network(recipe, (1, 28, 28), make_engine())
    examples = Examples(
        split.images, split.labels, 10, fit_encoder(split.images, recipe.input), recipe
    )
    stages = [BlockStage(network, examples, index) for index in range(2)]
    for stage in stages:
        stage.begin()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    stages[1].update(0)
    for name, tensor in network.state_dict().items():
        assert torch.equal(tensor, before[name]) != name.startswith("blocks.1."), name
    for name, parameter in network.named_parameters():
        assert (parameter.grad is not None) == name.startswith("blocks.1."), name


def test_blocks_never_see_the_labels_unless_asked():
    data = tiny_data()
    shuffled = replace(data, train=Split(data.train.images, np.roll(data.train.labels, 1)))
    for settings, same in [({}, True), (PAPERS | {"learning.group_by_label": True}, False)]:
        blocks = [weights(train_tiny(settings, data=each))[0] for each in (data, shuffled)]
        assert (blocks[0] == blocks[1]) == same


def test_both_engines_give_the_same_updates():
    fused, modules = (train_tiny(engine=name) for name in ("fused", "snntorch"))
    assert weights(fused) == weights(modules) and fused.metrics == modules.metrics
    assert weights(fused) != weights(train_tiny({"seed": 1}))


@pytest.mark.parametrize("kind", KINDS)
def test_the_papers_loss_raises_ed_d_and_classifies(kind):
    settings = PAPERS | {"network.blocks": kind, "learning.updates": 40, "learning.projection": 7}
    settings |= {"network.separable": [False, True]}
    if kind == "relu":  # so narrow a ReLU block leaves the plateau at an ED of 2 only slowly
        settings |= {"learning.centred": True, "learning.rate": 0.1}
    run = train_tiny(settings | {"readout.epochs": 10, "input.whitening_size": 5})
    ed_d = [entry["ed_d"] for entry in run.metrics if entry["stage"] == "block 2"]
    assert np.mean(ed_d[-5:]) > 1.2 * ed_d[0] and not run.warnings
    assert run.evaluate(progress=False).accuracy > 0.6


@pytest.mark.parametrize("kind", ["spiking", "rate"])
def test_the_default_rule_makes_trials_agree_and_channels_differ(kind):
    run = train_tiny({"network.blocks": kind, "learning.updates": 60})
    untrained = train_tiny({"network.blocks": kind, "learning.updates": 0})
    images = tiny_data().test.images
    (c_before, d_before), (c_after, d_after) = (
        sffl_snn.trial_ed_terms(each.with_settings(trials=2, steps=1).counts(images)[1])
        for each in (untrained, run)
    )
    assert c_after < c_before - 0.05 and d_after > 1.1 * d_before and not run.warnings


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 1), ({"noise.phase": [0.5, 1]}, 6), (PAPERS, 6), ({"learning.steps": 2}, 2)],
)
def test_a_block_learns_in_one_step_where_that_samples_its_rate(settings, steps):
    network = make_network(load_recipe("demo", TINY | settings), (1, 28, 28), make_engine())
    assert BlockStage(network, None, 1).steps == steps


def test_each_trials_gradient_goes_through_its_own_input():
    network = train_tiny({"learning.updates": 0}).network
    inputs = np.random.default_rng(0).integers(-20, 20, (4, 1, 1, 28, 28)).astype(np.int8)
    block, seen = network.blocks[1], []
    drive = block.drive
    block.drive = lambda rates, pooled: seen.append(rates) or drive(rates, pooled)
    spikes, _ = network.counts(inputs, trials=2, seed=0, learners=range(1, 2), steps=1)
    assert not torch.equal(spikes[0], spikes[1])
    assert torch.equal(seen[0], spikes.flatten(0, 1).float())


def test_without_the_gains_gradient_a_kernel_is_also_pulled_along_itself():
    inputs = np.random.default_rng(0).integers(-20, 20, (4, 1, 1, 28, 28)).astype(np.int8)
    cosines = []
    for passes in (True, False):
        recipe = load_recipe("demo", TINY | {"learning.gain_gradient": passes})
        network = make_network(recipe, (1, 28, 28), make_engine())
        network.counts(inputs, trials=1, seed=0, learners=range(1))[0].sum().backward()
        weight = network.blocks[0].spatial.weight
        cosines.append(torch.cosine_similarity(weight.flatten(1), weight.grad.flatten(1)))
    assert cosines[0].abs().max() < 0.05 and cosines[1].min() > 0.9


@pytest.mark.parametrize("block", [0, 1])
def test_short_floats_give_the_gradient_of_long_ones(block, monkeypatch):
    run, split, gradients = train_tiny({"learning.rate": 0}), tiny_data().train, []
    examples = Examples(split.images, split.labels, 10, run.circuit.encoder, run.recipe)
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(blocks, "fast_float", lambda device, dtype=dtype: dtype)
        network = deepcopy(run.network)
        BlockStage(network, examples, block).update(0)
        gradients.append(network.blocks[block].spatial.weight.grad)
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


def test_a_users_loss_trains_the_blocks_and_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "fast_float", lambda device: torch.float32)  # as the user's gets

    def ours(counts):
        ed_c, ed_d = sffl_snn.trial_ed_terms(counts)
        return 0.5 * 3.0 * ed_c.log() - 0.5 * ed_d.log()

    plain = {"learning.projection": "none", "learning.alpha": 0.5}
    same = train_tiny(plain, tmp_path, loss=ours)
    assert weights(same) == weights(train_tiny(plain))
    assert weights(same) != weights(train_tiny(plain, loss=lambda counts: -counts.var()))
    assert sffl_snn.load(tmp_path).recipe.learning.rule == "custom"
    with pytest.raises(UserError, match="give its function"):
        train_tiny({"learning.rule": "custom"})
    for wrong in (lambda counts: counts.sum(0), lambda counts: counts.detach().sum(), len):
        with pytest.raises(UserError, match="one number as a tensor"):
            train_tiny(loss=wrong)


def test_rate_blocks_give_an_image_the_same_counts_in_any_batch():
    run, images = train_tiny({"network.blocks": "rate"}), tiny_data().test.images
    forwards, backwards = run.features(images), run.features(images[:20][::-1])
    assert np.mean(forwards[:20] != backwards[::-1]) < 1e-3  # floats may round otherwise
    assert np.mean(forwards != run.features(images, seed=1)) > 0.05


def test_a_small_class_counts_as_much_as_a_large_one():
    data = sffl_snn.load_data("sample")
    shirts, tops = (data.train.images[data.train.labels == label] for label in (6, 0))
    images = np.concatenate([tops[:400], shirts[:20]])
    test = data.test.take(np.isin(data.test.labels, (0, 6)))
    pair = images, np.arange(420) // 400, test.images, test.labels // 6
    result = train_tiny(data=sffl_snn.load_data(pair)).evaluate(progress=False)
    assert np.mean(result.scores[result.labels == 1].argmax(1)) > 0.4 and result.accuracy > 0.65


@pytest.mark.parametrize("kind", ["spiking", "rate"])
def test_the_readout_is_fitted_under_the_test_noise(kind):
    loud = {"network.blocks": kind, "noise.membrane": 1, "learning.updates": 0}
    quiet = {"test.noise.scale": 0}
    fitted, unfitted = train_tiny(loud | quiet), train_tiny(loud).with_settings(quiet)
    assert weights(fitted)[0] == weights(unfitted)[0] and not fitted.noise_warning
    better, worse = (run.evaluate(progress=False).accuracy for run in (fitted, unfitted))
    assert better > worse + 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (ONLY_CONSISTENCY, "Block 1 has collapsed"),
        (PAPERS | {"learning.rate": 0, "network.kernel": 1}, "Block 1 has stalled"),
        ({"network.offset": -6}, "Block 1 is almost silent"),
        ({"network.offset": 6}, "Block 1 is saturated"),
    ],
)
def test_a_recipe_that_fails_is_told_so(settings, message, caplog):
    run = train_tiny(settings)
    assert message in " ".join(run.warnings) and message in caplog.text


def test_a_short_training_is_judged_by_its_first_updates_against_its_last():
    stage = BlockStage(train_tiny({"learning.updates": 0}).network, None, 0)
    entry = {"stage": "block 1", "ed_d": 2, "rate": 0.1, "loss": 1}
    fault = stage.diagnose([entry | {"ed_d": ed_d} for ed_d in (3.5, 2.0, 1.5)])
    assert "collapsed: its ED_d went from 3.5 to 1.5" in fault
    assert "stalled" in stage.diagnose([entry] * 30)
    assert not stage.diagnose([entry | {"loss": 1 - update / 100} for update in range(30)])


@pytest.mark.parametrize("rule", ["ed", "backprop"])
def test_pointwise_weights_learn_at_their_share_of_the_rate(rule):
    settings = {"learning.rule": rule, "learning.weight_decay": 0, "network.separable": True}
    settings |= {"network.channels": [8], "learning.pointwise_share": 0.1, "learning.rate": 0.02}
    before, after = (
        train_tiny(settings | {"learning.updates": updates}).network.blocks[0] for updates in (0, 4)
    )
    spatial, pointwise = (
        (new - old).abs().max().item()
        for old, new in zip(before.parameters(), after.parameters(), strict=True)
    )
    assert 0.01 < spatial < 0.06  # Adam moves a weight by up to the rate in each update
    assert pointwise / spatial == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("rule", ["ed", "backprop"])
def test_each_block_learns_at_its_own_rate(rule):
    settings = {"learning.rule": rule, "learning.weight_decay": 0, "learning.rate": [0.02, 0.002]}
    settings |= {"network.synapses": "all"}  # pruning moves a weight further than any rate
    before, after = (
        train_tiny(settings | {"learning.updates": updates}).network.blocks for updates in (0, 4)
    )
    first, second = (
        (new.spatial.weight - old.spatial.weight).abs().max().item()
        for old, new in zip(before, after, strict=True)
    )
    assert second / first == pytest.approx(0.1, abs=0.03)


def test_backprop_trains_every_block_from_the_labels():
    trained = train_tiny({"learning.rule": "backprop", "learning.updates": 20})
    untrained = train_tiny({"learning.rule": "backprop", "learning.updates": 0})
    for ours, theirs in zip(
        trained.network.parameters(), untrained.network.parameters(), strict=True
    ):
        assert (ours - theirs).abs().max() > 0.01
    losses = [entry["loss"] for entry in trained.metrics if entry["stage"] == "backprop"]
    assert np.mean(losses[-5:]) < 0.6 * losses[0]


def test_rate_weights_carry_into_a_spiking_network():
    rate = train_tiny({"network.blocks": "rate", "learning.updates": 20})
    spiking = train_tiny({"learning.updates": 0}, start=rate)
    images = tiny_data().test.images
    ours, theirs = (
        run.with_settings(trials=16).counts(images)[0].mean(0) for run in (spiking, rate)
    )
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.97
    with pytest.raises(UserError, match="no spikes") as refusal:
        _ = rate.circuit
    advice = parse_settings(re.findall(r"--set (\S+\w)", str(refusal.value)))
    carried = sffl_snn.train(rate.recipe, tiny_data(), None, advice, start=rate, progress=False)
    assert np.array_equal(carried.circuit.layers[1].weight, spiking.circuit.layers[1].weight)
    with pytest.raises(UserError, match=r"has no blocks\.2"):
        train_tiny({"network.channels": [8, 16, 16]}, start=rate)
    with pytest.raises(UserError, match="the recipe needs"):
        train_tiny({"network.channels": [8, 12]}, start=rate)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("covering", [4, 8]),
        ("full", [None, None]),
        (5, [5, 5]),
        ([6, 99], [6, None]),
        ("none", [None, None]),
    ],
)
def test_projection_schemes(setting, expected):
    recipe = load_recipe("demo", TINY | {"learning.projection": setting})
    projections = [block_projections(recipe, block) for block in range(2)]
    assert [each if each is None else each.shape[1] for each in projections] == expected


def test_the_paper_recipe_runs_on_a_short_schedule():
    short = {"learning.updates": 2, "learning.rounds": 2, "learning.batch": 4, "readout.epochs": 2}
    short |= {f"{table}.trials": 2 for table in ("learning", "readout", "test")}
    run = sffl_snn.train("paper", tiny_data().subset(40, 20), settings=short, progress=False)
    stages = [entry["stage"] for entry in run.metrics if entry["update"] == 0]
    assert stages == ["block 1", "block 2", "block 3"] * 2 + ["readout"]
    assert run.features(tiny_data().test.images[:1]).shape == (1, 1536 * 4 * 4)
    assert run.evaluate(trials=2).outputs.std(axis=0).min() > 0  # dropout at test time too


@pytest.mark.parametrize("score", ["square", "mean"])
def test_the_rounded_readout_scores_as_the_linear_map_says(score):
    run = train_tiny({"readout.score": score, "readout.grid": 3, "test.trials": 3})
    readout, test = run.circuit.readout, tiny_data().test
    outputs = readout.bias
    for tap, counts in zip(run.circuit.graph.outputs, run.counts(test.images), strict=True):
        sums = np.einsum("tncyx,kcyx->tnk", counts.astype(float), tap.spread(counts.shape[2:]))
        outputs = outputs + sums * readout.scale / 6
    expected = (outputs ** (2 if score == "square" else 1)).mean(0)
    np.testing.assert_allclose(run.evaluate(trials=3).scores, expected)


@pytest.mark.parametrize("room", [0, 20, 1000])
def test_the_cache_loses_nothing(room):
    store = cache.FeatureCache(torch.device("cpu"))
    store._room = room  # as on a GPU
    batches = [torch.tensor([[0.0, 1, top]]) for top in (255, 256, 0.5, 7)]
    batches[0] = batches[0].byte()
    for key, features in enumerate(batches):
        store[key] = features
    assert all(torch.equal(store[key], features) for key, features in enumerate(batches))
    store.close()


@pytest.mark.parametrize("settings", [{}, {"readout.grid": 1, "network.offset": 0.5}])
def test_the_readouts_features_are_the_counts_of_its_cells(settings, monkeypatch):
    monkeypatch.setattr("sffl_snn.learning.readout.IN_MEMORY", 1)
    run, split = train_tiny(settings | {"learning.updates": 0}), tiny_data().train
    network, inputs = run.network, run.circuit.encoder(split.images[:20])
    readout = LinearReadout(network.shapes[1:], 10, run.recipe.readout)
    examples = Examples(split.images, split.labels, 10, run.circuit.encoder, run.recipe)
    features = ReadoutStage(network, examples, readout).features(inputs, 2, seed=3)
    expected = readout.features(network.counts(inputs, trials=2, seed=3))
    assert torch.equal(features.float(), expected)
    assert (expected.max() > 255) == bool(settings) == features.is_floating_point()


def test_two_ranks_give_the_one_process_update(tmp_path):
    grouped = {"network.group_size": 8, "network.fan_in": 4}
    rules = [grouped, PAPERS, PAPERS | {"learning.group_by_label": True}]
    # Adam hides a gradient's scale, so the gradients themselves are compared.
    script = tmp_path / "update.py"
    script.write_text(f"""
import sys, torch
from sffl_snn.learning import ranks
from sffl_snn.learning.stage import Stage
from tiny import train_tiny

torch.backends.mkldnn.is_available = lambda: False  # or bfloat16 rounds each share apart
gradients, update = [], Stage.update
def recorded(stage, number):
    metrics = update(stage, number)
    for group in stage.optimiser.param_groups:
        gradients.extend(p.grad.clone() for p in group["params"])
    return metrics
Stage.update = recorded
with ranks.joined("cpu"):
    settings = {{"learning.rate": 0, "readout.rate": 0, "readout.whitening": 0.8}}
    settings |= {{"learning.updates": 2, "learning.batch": 15, "readout.calibrated": True}}
    for rule in {rules}:
        train_tiny(settings | rule)
    torch.save(gradients, f"{{sys.argv[1]}}.{{ranks.rank()}}")
""")
    run([str(script), str(tmp_path / "one")])
    run([*TORCHRUN, str(script), str(tmp_path / "two")])
    one, first, second = (torch.load(tmp_path / name) for name in ("one.0", "two.0", "two.1"))
    assert len(one) > 18
    for expected, actual, other in zip(one, first, second, strict=True):
        assert torch.equal(actual, other)
        assert (actual - expected).norm() < 0.01 * expected.norm()


def test_torchrun_trains_one_run(tmp_path):
    arguments = ["train", "demo", "--data=sample", f"--out={tmp_path}", "--set=images=200"]
    printed = run([*TORCHRUN, "-m", "sffl_snn", *arguments, *TINY_OPTIONS])
    assert printed.count("Accuracy") == 1
    assert sffl_snn.load(tmp_path).evaluate(limit=200, progress=False).accuracy > 0.4


TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


def run(arguments):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
