from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from sffl_chip.circuit import Circuit, Decoder, Result
from sffl_chip.errors import UserError
from sffl_snn.cli.options import accuracy_lines
from tiny import tiny_data, train_tiny


def evaluation(labels, scores):
    classes = tuple("abcd"[: scores.shape[1]])
    circuit, ones = Circuit(None, None, Decoder(), classes, 4), np.ones(len(labels), int)
    return Result(circuit, 4, scores[None], ones, confidences=ones, seconds=1, labels=labels)


def test_always_naming_the_large_class_shows_in_the_result():
    labels = np.repeat([0, 2], [19, 1])  # no test image of "b"
    result = evaluation(labels, np.tile([1.0, 0, 0], (20, 1)))
    assert result.confusion.tolist() == [[19, 0, 0], [0, 0, 0], [1, 0, 0]]
    figures = result.to_dict()
    assert (figures["accuracy"], figures["balanced_accuracy"]) == (0.95, 0.5)
    assert figures["recall"] == {"a": 1, "c": 0}
    assert "50.00%; lowest recall: c 0.0%, a 100.0%" in " ".join(accuracy_lines(figures))


@pytest.mark.parametrize("seed", range(3))
def test_figures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.choice(4, 200, p=[0.6, 0.2, 0.1, 0.1]), rng.random((200, 4))
    result, named = evaluation(labels, scores), scores.argmax(axis=1)
    assert np.array_equal(result.confusion, confusion_matrix(labels, named))
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, named))


@pytest.fixture(scope="module")
def run():
    data = tiny_data()
    return train_tiny(data=replace(data, test=data.train.take(slice(7))))


def test_test_images_that_were_trained_on_are_counted(run):
    assert run.evaluate(tiny_data().test).seen_in_training == 0
    assert (
        "7 test images, of which 7 are also training" in accuracy_lines(run.evaluate().to_dict())[0]
    )


def test_a_result_past_the_memory_is_refused(run, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**6))
    with pytest.raises(UserError, match=r"result for 100 images needs .* images or trials"):
        run.with_settings(trials=16).counts(tiny_data().test)


def test_other_noise_than_the_readouts_is_named_wherever_it_is_used(run, caplog, tmp_path):
    assert run.with_settings({"test.noise.scale": run.recipe.noise.scale}).noise_warning is None
    quiet = run.with_settings({"test.noise.scale": 0})
    assert "--set test.noise.scale=0" in quiet.evaluate().to_dict()["noise_warning"]
    quiet.predict(tiny_data().test)
    quiet.export(tmp_path / "circuit")
    assert caplog.text.count("fitted under other noise") == 3


def test_trials_without_noise_are_recorded_alike_though_tests_shift_them():
    run = train_tiny({"noise.scale": 0, "input.shift": 1, "test.looks": True, "test.trials": 4})
    images = tiny_data().test.images[:2]
    outputs = run.evaluate(trials=4, progress=False).outputs
    assert (outputs[0] != outputs[1]).any()
    for repeats in (run.record(images).spikes.values, *run.counts(images)):
        assert len(repeats) == 4 and repeats.any() and (repeats == repeats[0]).all()
