"""Confidences that match accuracies."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import sffl_snn
from sffl_snn.data import Split
from sffl_snn.learning import readout
from sffl_snn.learning.calibration import inverse_temperature
from tiny import tiny_data, train_tiny

RAW = {"readout.calibrated": False}
MEMORISING = {"readout.epochs": 30, "readout.rate": 0.15} | dict.fromkeys(
    ("readout.smoothing", "readout.weight_decay", "readout.label_smoothing"), 0
)


def confidence_and_accuracy(run, test):
    labels, confidences = zip(*run.predict(test.images), strict=True)
    return np.mean(confidences), np.mean(np.array(run.classes)[test.labels] == labels)


@pytest.mark.parametrize("factor", [0.4, 1, 3])
def test_the_factor_behind_sampled_labels_is_found(factor):
    rng = torch.Generator().manual_seed(0)
    scores = torch.randn(20_000, 5, generator=rng)
    labels = torch.multinomial((factor * scores).softmax(1), 1, generator=rng)[:, 0]
    assert inverse_temperature(scores.numpy(), labels.numpy()) == pytest.approx(factor, rel=0.05)


def test_a_few_right_answers_do_not_give_certainty():
    assert 1 < inverse_temperature(np.eye(3), np.arange(3)) < 1.5


@pytest.mark.parametrize("score", ["square", "mean"])
def test_label_smoothing_leaves_the_confidence_true_and_no_answer_changes(score):
    data = sffl_snn.load_data("sample").subset(1500, 600)
    settings = {"readout.label_smoothing": 0.4, "readout.score": score}
    raw, scaled = (train_tiny(settings | more, data=data) for more in (RAW, {}))
    (before, accuracy), (after, _) = (confidence_and_accuracy(r, data.test) for r in (raw, scaled))
    assert before < accuracy - 0.2 and after == pytest.approx(accuracy, abs=0.06)
    ratios = scaled.evaluate(progress=False).scores / raw.evaluate(progress=False).scores
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-6)


def test_labels_that_were_only_memorised_give_no_confidence():
    train, test = tiny_data().train, tiny_data().test
    labels = np.random.default_rng(0).permutation(train.labels)
    data = replace(tiny_data(), train=Split(train.images, labels))
    raw, scaled = (train_tiny(MEMORISING | more, data=data) for more in (RAW, {}))
    assert raw.metrics[-1]["accuracy"] == 1
    assert confidence_and_accuracy(raw, test)[0] > 0.45
    assert confidence_and_accuracy(scaled, test)[0] < 0.25


def test_one_labelled_image_of_each_class_trains_and_changes_no_answer():
    runs = (train_tiny({"readout.labels": 10} | more) for more in (RAW, {}))
    before, after = (confidence_and_accuracy(run, tiny_data().test) for run in runs)
    assert after == before


@pytest.mark.parametrize(
    ("sizes", "twin"), [((25_000, 25_000), False), ((5000, 5000), True), ((50_000, 10), True)]
)
def test_only_a_readout_that_can_spare_the_held_images_does_without_a_twin(sizes, twin):
    labels = np.repeat([0, 1], sizes)
    assert readout.can_spare(labels, readout.held_out_indices(labels, 0)) != twin


def test_without_a_twin_memorised_labels_give_no_confidence_either(monkeypatch):
    monkeypatch.setattr(readout, "_SPARE_SHARE", 1)
    train = tiny_data().train
    labels = np.random.default_rng(0).permutation(train.labels)
    data = replace(tiny_data(), train=Split(train.images, labels))
    run = train_tiny(MEMORISING, data=data)
    assert run.metrics[-1]["accuracy"] == 1
    assert confidence_and_accuracy(run, data.test)[0] < 0.25
