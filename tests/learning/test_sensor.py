"""The sensor's noise in the trials, and a camera's changes in the readout's views."""

import numpy as np
import pytest

from sffl_snn.data import Split
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.encoding import fit_encoder
from sffl_snn.learning.sensor import with_camera_changes
from sffl_snn.recipes import Recipe, load_recipe
from tiny import tiny_data, train_tiny

QUIET_NEURONS = {"noise.phase": 0, "noise.membrane": 0}


def drawn(settings, deviation=20, trials=2):
    """A batch of Gaussian images, which the encoder scales to a standard deviation of 8."""
    images = np.random.default_rng(0).normal(128, deviation, (32, 1, 1, 16, 16)).round()
    images, recipe = images.astype(np.uint8), load_recipe(Recipe(), settings)
    examples = Examples(images, np.zeros(32, int), 1, fit_encoder(images, recipe.input), recipe)
    batch = examples.trials("any", 0, 32, trials) if trials else examples.view("any", 0, 32)
    return batch.inputs.astype(float)


@pytest.mark.parametrize("deviation", [5, 30])
def test_each_trial_has_its_own_noise_in_proportion_to_the_pixels(deviation):
    moved = {"input.shift": 2, "input.flip": True}
    noise = drawn(moved | {"noise.sensor": 0.25, "noise.scale": 2}, deviation) - drawn(
        moved, deviation
    )
    assert noise.std((1, 2, 3, 4, 5)) == pytest.approx([4, 4], rel=0.05)
    assert abs(np.corrcoef(noise.reshape(2, -1))[0, 1]) < 0.05


def test_shared_noise_is_as_strong_and_the_same_for_all_trials():
    shared = drawn({"noise.sensor": 0.5, "noise.sensor_shared": True})
    assert np.array_equal(shared, drawn({"noise.sensor": 0.5})[0])


def test_views_get_a_cameras_changes_but_not_the_trials_noise():
    clean = drawn({})
    assert np.array_equal(drawn({"noise.sensor": 0.5}, trials=0), clean)
    assert np.array_equal(drawn({"input.camera": 1}), clean)
    views = drawn({"input.camera": 0.5, "noise.scale": 0}, trials=0)
    assert 8 < (views != clean).any((1, 2, 3, 4)).sum() < 24


@pytest.mark.parametrize("shape", [(1, 1, 9, 9), (2, 3, 16, 12), (1, 4, 1, 30)])
def test_a_camera_changes_the_detail_and_keeps_the_scene(shape):
    ramp = np.linspace(60, 200, shape[-1]) + 10 * np.arange(shape[1])[:, None, None]
    images = (ramp + np.random.default_rng(0).normal(0, 5, (30, *shape))).astype(np.uint8)
    changed = with_camera_changes(images, 1, 40, np.random.default_rng(0))
    errors = abs(changed.astype(int) - images).mean((1, 2, 3, 4))
    assert np.median(errors) > 1 and errors.max() < 12


@pytest.mark.parametrize("blocks", ["spiking", "rate"])
def test_a_users_loss_sees_the_sensors_noise(blocks):
    def agree(settings):
        same = []

        def loss(counts):
            same.append(bool((counts[0] == counts[1]).all()))
            return counts.mean()

        train_tiny(QUIET_NEURONS | {"network.blocks": blocks} | settings, loss=loss)
        return set(same)

    assert agree({"noise.sensor": 0.3}) == {False}
    assert agree({"noise.sensor": 0.3, "noise.sensor_shared": True}) == {True}


def test_the_plastic_rule_sees_the_sensors_noise():
    def last_ed_c(shared):
        settings = {"learning.rule": "plastic", "noise.sensor": 1, "noise.sensor_shared": shared}
        run = train_tiny(QUIET_NEURONS | settings)
        return [entry["ed_c"] for entry in run.metrics if "ed_c" in entry][-1]

    assert last_ed_c(shared=False) > 1.05 > last_ed_c(shared=True)


@pytest.mark.parametrize("blocks", ["spiking", "rate"])
def test_a_quiet_networks_trials_differ_only_by_their_looks(blocks):
    settings = {"noise.scale": 0, "input.flip": True, "input.shift": 0, "network.blocks": blocks}
    run, images = train_tiny(settings | {"test.trials": 2}), tiny_data().test.images[:4]
    test = Split(images, np.zeros(4, int))
    first, second = run.evaluate(test, trials=2).outputs
    assert not np.array_equal(first, second)
    unmoved = run.with_settings({"test.looks": False}).evaluate(test, trials=2).outputs
    np.testing.assert_allclose(unmoved, [first] * 2, rtol=1e-5)
    np.testing.assert_allclose(*run.counts(images)[1], rtol=1e-5)


def test_a_recording_of_a_quiet_network_is_the_same_in_every_trial():
    run = train_tiny({"noise.scale": 0, "input.shift": 1, "learning.updates": 0})
    spikes = run.record(tiny_data().test.images[:2], trials=4).spikes.values
    assert spikes.any() and (spikes == spikes[0]).all()
