import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import sffl_snn
from circuits import reference_trace
from sffl_chip.errors import UserError
from sffl_chip.lava import check_stock
from sffl_snn.data import UNLABELLED, Split
from tiny import tiny_data, train_tiny, weights


@pytest.fixture(scope="module")
def run():
    return train_tiny()


def test_evaluation_counts_the_spikes_of_all_trials(run):
    split = tiny_data().test.take(slice(5))
    result = run.evaluate(split, trials=3, steps=9, seed=4, progress=False)
    circuit = run.with_settings(trials=3, steps=9).circuit
    trace = reference_trace(circuit, split.images, seed=4, trials=3)
    np.testing.assert_array_equal(result.scores, circuit.readout.scores(trace.sums, 9))
    figures = result.to_dict()
    assert figures["spikes_per_image"] == pytest.approx(sum(map(np.sum, trace.spikes)) / 5)
    assert (figures["images"], figures["steps"], figures["trials"]) == (5, 9, 3)


def test_a_prediction_is_the_same_alone_and_in_company(run):
    test = tiny_data().test
    together = run.predict(test.images)
    assert run.predict(test.images[7, 0, 0]) == [together[7]]
    correct = [
        p.label == run.classes[label] for p, label in zip(together, test.labels, strict=True)
    ]
    assert np.mean(correct) == run.evaluate(progress=False).accuracy
    assert all(0.1 <= prediction.confidence <= 1 for prediction in together)


SOURCES = ["membrane", "gaussian", "shared", "threshold", "delay", "failure", "input", "dropout"]


def test_a_scale_of_zero_turns_every_source_off():
    quiet = train_tiny({f"noise.{source}": 0.3 for source in SOURCES} | {"noise.scale": 0})
    outputs = quiet.evaluate(trials=3, progress=False).outputs
    assert (outputs == outputs[0]).all()


@pytest.mark.parametrize("source", ["phase", *SOURCES])
def test_each_source_alone_makes_trials_differ(run, source):
    alone = {"test.noise.phase": 0, "test.noise.membrane": 0, f"test.noise.{source}": 0.3}
    outputs = run.with_settings(alone).evaluate(trials=2, progress=False).outputs
    assert (outputs[0] != outputs[1]).any(axis=1).mean() > 0.9


def test_noise_is_set_block_by_block(run):
    late = run.with_settings({"test.noise": {"phase": [0, 1], "membrane": [0, 0.1]}}, trials=2)
    first, second = late.counts(tiny_data().test.images[:4])
    assert (first[0] == first[1]).all() and (second[0] != second[1]).any()


def test_mismatch_follows_the_chip_seed_and_not_the_noise_seed(run):
    def scores(chip, seed):
        settings = {"noise.scale": 0, "mismatch": {"thresholds": 0.2, "chip_seed": chip}}
        return run.with_settings({"test": settings}).evaluate(seed=seed, progress=False).scores

    assert (scores(1, 0) == scores(1, 5)).all() and (scores(1, 0) != scores(2, 0)).any()


@pytest.mark.parametrize("key", ["test.noise.threshold", "test.noise.delay", "test.mismatch.dead"])
def test_a_run_exports_noise_that_only_our_processes_can_express(run, key, tmp_path):
    changed = run.with_settings({key: 0.2})
    changed.export(tmp_path / "file")
    loaded, test = sffl_snn.load(tmp_path / "file"), tiny_data().test
    np.testing.assert_array_equal(loaded.evaluate(test).scores, changed.evaluate(test).scores)
    with pytest.raises(UserError, match=r"Layer 1 has .* cannot express"):
        check_stock(loaded.circuit)


def test_only_test_settings_change_after_training(run):
    with pytest.raises(UserError, match="fixed by training"):
        run.with_settings({"noise.scale": 0})


def test_a_recording_holds_the_spikes_and_the_potentials_that_caused_them(run):
    images = tiny_data().test.images[:2]
    recording = run.record(images, block=2, trials=3, seed=1)
    trace = reference_trace(run.circuit, images, seed=1, trials=3)
    assert recording.spikes.dims == ("trial", "image", "step", "channel", "y", "x")
    np.testing.assert_array_equal(recording.spikes, trace.spikes[1])
    np.testing.assert_array_equal(recording.counts, trace.outputs[1].sum(2))
    np.testing.assert_array_equal(recording.potential > 1, recording.spikes)


def test_unlabelled_images_train_the_blocks_and_few_labels_the_readout(run):
    train = tiny_data().train
    few = Split(train.images, np.where(np.arange(len(train)) < 60, train.labels, UNLABELLED))
    for partly in (
        train_tiny(data=replace(tiny_data(), train=few)),
        train_tiny({"readout.labels": 60}),
    ):
        assert weights(partly)[0] == weights(run)[0] and weights(partly)[1] != weights(run)[1]
        assert partly.evaluate(progress=False).accuracy > 0.4


@pytest.mark.parametrize("shape", [(1, 1), (5, 33, 3), (9, 4)])
@pytest.mark.parametrize("seed", [0, 2])
def test_any_image_size_and_depth_trains(shape, seed):
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    images = (rng.integers(0, 60, (*shape, 40)) + 190 * labels).astype(np.uint8)
    data = np.moveaxis(images, -1, 0), np.array(["dark", "hell é"])[labels]
    settings = {"network.channels": [8] * 5, "input.whitening_size": 5, "readout.epochs": 20}
    trials = {"readout.trials": 16, "test.trials": 16}  # one pixel causes few spikes
    trained = train_tiny(settings | trials | {"seed": seed}, data=data)
    assert trained.classes == ("dark", "hell é")
    assert np.mean([label for label, _ in trained.predict(data[0])] == data[1]) >= 0.95


def test_a_split_is_tested_by_class_name_and_without_its_unlabelled_images(run):
    test = tiny_data().test
    some = test.take(test.labels >= 7)
    names = np.array(run.classes)[some.labels]
    other = sffl_snn.load_data((some.images, names, some.images, names))
    assert other.classes != run.classes[:3]
    expected = run.evaluate(some).accuracy
    assert run.evaluate(other.test).accuracy == expected > 0.5
    assert (
        run.evaluate(
            Split(test.images, np.where(test.labels >= 7, test.labels, UNLABELLED))
        ).accuracy
        == expected
    )


def test_lava_tests_on_the_hold_out_of_a_source_that_training_used_in_part():
    source = tiny_data().train.images, tiny_data().train.labels
    run = train_tiny({"images": 40}, data=source)
    assert sffl_snn.simulate(run.circuit, source).labels.tolist() == run.test_split.labels.tolist()


def test_a_dataset_or_a_split_is_predicted_as_its_images_are(run):
    test = tiny_data().test
    dataset = torch.utils.data.TensorDataset(
        torch.tensor(test.images[:, 0]) / 255, torch.tensor(test.labels)
    )
    assert run.predict(dataset) == run.predict(test) == run.predict(test.images)


def test_few_images_still_give_the_readout_enough_updates():
    with torch.no_grad():  # which a caller may have left on
        run = train_tiny({"images": 48, "readout.batch": 128})
    assert sum(entry["stage"] == "readout" for entry in run.metrics) == 3 * 16


def test_noise_asked_of_a_quiet_network_is_not_dropped_in_silence(run, caplog):
    run.with_settings({"test.noise.scale": 0}).with_settings({"test.noise.membrane": 0.5})
    assert "set test.noise.scale" in caplog.text


@pytest.mark.parametrize(("given", "expected"), [(None, "passive"), ("active", "active")])
def test_only_the_command_makes_waiting_threads_sleep(given, expected, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if given:
        monkeypatch.setenv("OMP_WAIT_POLICY", given)
    code = """import atexit, os, sys, sffl_snn.cli
def show(): print(os.environ.get("OMP_WAIT_POLICY"), "torch" in sys.modules)
show(), atexit.register(show), sffl_snn.cli.main(["--help"])"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split()[:2] + printed.split()[-2:] == [str(given), "False", expected, "False"]
