"""Trials on demand."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import sffl_snn
from sffl_chip.circuit.stopping import Stopping, mean_of_first
from tiny import tiny_data, train_tiny


@cache
def noisy_run():
    return train_tiny({"network.steps": 1, "test.trials": 6})


def test_a_case_worked_by_hand():
    """With 4 trials and a margin of 2, the lead must reach √3, 1 and 1/√3."""
    leads = np.array([[1.8, 1.7, 0.2, 0.1], [-9, 0.4, 1.0, -0.1], [0, 0, 0.6, 0], [0, 0, 0, 0]])
    scores = np.stack([leads, np.zeros_like(leads), np.full_like(leads, -20)], axis=2)
    used = Stopping(margin=2).trials_needed(scores)
    assert used.tolist() == [1, 2, 3, 4]
    assert mean_of_first(scores, used)[:, 0] == pytest.approx([1.8, 1.05, 0.6, 0])
    assert Stopping(margin=2, doubt=0).trials_needed(scores).tolist() == [1, 1, 1, 1]


def test_stopping_saves_trials_and_changes_few_answers():
    run = noisy_run()
    on_demand, all_trials = run.evaluate(progress=False), run.evaluate(trials=6, progress=False)
    assert 1 < on_demand.trials_used.mean() < 4 and set(all_trials.trials_used) == {6}
    assert np.mean(on_demand.scores.argmax(1) == all_trials.scores.argmax(1)) > 0.93
    share = on_demand.trials_used.mean() / 6
    assert on_demand.costs.neuron_updates == pytest.approx(share * all_trials.costs.neuron_updates)
    taken = ~np.ma.getmaskarray(on_demand.outputs)
    assert np.array_equal(on_demand.outputs[taken], all_trials.outputs[taken])


@pytest.mark.parametrize("engine", ["numpy", "snntorch", "lava"])
def test_every_executor_stops_alike(engine, tmp_path):
    test = tiny_data().test.take(slice(12))
    expected = noisy_run().evaluate(test, progress=False)
    noisy_run().export(tmp_path / "circuit")
    found = sffl_snn.load(tmp_path / "circuit", engine=engine).evaluate(test, progress=False)
    assert len(set(expected.trials_used)) > 1
    assert np.array_equal(found.trials_used, expected.trials_used)
    assert np.array_equal(found.scores, expected.scores)
    assert np.array_equal(found.confidences, expected.confidences)


def test_counts_and_features_still_take_every_trial():
    run, images = noisy_run(), tiny_data().test.images[:4]
    assert len(run.counts(images)[0]) == len(run.record(images).trial) == 6
    always = replace(run, trained=replace(run.trained, stopping=None))
    assert np.array_equal(run.features(images), always.features(images))
