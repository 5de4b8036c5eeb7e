"""Training on events, where only time tells the classes apart."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import sffl_snn
from sffl_chip.errors import UserError
from sffl_chip.storage import save_arrays
from sffl_snn.cli import main
from sffl_snn.learning.event_sensor import with_event_noise
from sffl_snn.recipes import load_recipe, loading

SMALL = {
    "input.time_axis": 1,
    "network.channels": [32, 16],
    "learning.updates": 6,
    "learning.batch": 32,
    "readout.epochs": 4,
}
TIMELESS = {"readout.time_bins": 1, "input.delays": 0, "network.leak": 1, "noise.phase": 0}


def pairs(shape, count=60):
    """Each recording, and its twin with frames 2 and 3 swapped: their sums over time are equal."""
    rng = np.random.default_rng(0)
    frames = rng.poisson(0.1, (2 * count, 6, np.prod(shape)))
    frames[:, 2, : frames.shape[2] // 2] += rng.poisson(2, (2 * count, frames.shape[2] // 2))
    frames[1::2] = frames[::2][:, [0, 1, 3, 2, 4, 5]]
    frames, labels = frames.reshape(-1, 6, *shape), np.arange(2 * count) % 2
    return frames[40:], labels[40:], frames[:40], labels[:40]


def trained(data, settings=None, out=None):
    return sffl_snn.train("events", data, out, SMALL | (settings or {}), progress=False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    names = "x_train", "y_train", "x_test", "y_test"
    np.savez(folder / "data.npz", **dict(zip(names, pairs((2, 6, 6)), strict=True)))
    trained(folder / "data.npz", out=folder / "run")
    return folder / "run"


@pytest.mark.parametrize(
    ("shape", "kernel"), [((2, 6, 6), (5, 5)), ((1, 24), (1, 7)), ((24,), (1, 1))]
)
def test_pairs_of_equal_exposure_are_told_apart(shape, kernel):
    run = trained(pairs(shape))
    assert run.circuit.layers[0].connection.synapses.size == kernel
    assert run.steps == 8  # the six frames, padded to a power of two
    assert run.evaluate(progress=False).accuracy >= 0.95


def test_a_network_without_memory_or_time_bins_cannot_tell_them_apart():
    assert trained(pairs((2, 6, 6)), TIMELESS).evaluate(progress=False).accuracy < 0.7


def test_delays_alone_tell_which_half_fired_first():
    train, labels, test, truth = pairs((24,))
    for frames in (train, test):
        later = np.arange(len(frames)), 3 - np.arange(len(frames)) % 2
        frames[(*later, slice(12, None))] += 2
    wide = {"network.channels": [64], "readout.epochs": 12}
    accuracies = [
        trained((train, labels, test, truth), TIMELESS | wide | {"input.delays": delays})
        .evaluate(progress=False)
        .accuracy
        for delays in (0, 1)
    ]
    assert accuracies[0] < 0.7 and accuracies[1] > 0.9


@pytest.mark.parametrize(
    "settings",
    [{"learning.rule": rule} for rule in ("ed", "backprop", "plastic")]
    + [{"noise.scale": 0}, {"noise.input": 0.5}],
    ids=str,
)
def test_other_rules_and_noise_learn_from_events(settings):
    assert trained(pairs((24,)), settings).evaluate(progress=False).accuracy >= 0.9


def test_a_saved_run_streams_to_its_predictions_and_lava_agrees(saved):
    run = sffl_snn.load(saved)
    test = run.test_images()
    running = []
    for recording, expected in zip(test.images, run.predict(test), strict=True):
        with run.stream() as stream:
            running.append([int(stream.feed(frame[None]).label) for frame in recording])
            assert stream.finish()[:2] == pytest.approx(expected)
    curve = run.accuracy_over_time()
    np.testing.assert_array_equal(curve[:6], np.mean(running == test.labels[:, None], axis=0))
    assert curve[1] == 0.5 and curve[-1] >= 0.95  # twins have the same past until frame 2
    result = sffl_snn.simulate(run.circuit, test, limit=6, verify=True, progress=False)
    assert result.spikes_differing == result.scores_differing == 0 < result.spikes_compared


def test_the_commands_take_recordings(saved, tmp_path, capsys):
    np.save(tmp_path / "second.npy", pairs((2, 6, 6))[2][1])
    printed = []
    for command in (
        ["evaluate", saved, "--over-time"],
        ["predict", saved, tmp_path / "second.npy"],
    ):
        with pytest.raises(SystemExit):
            main([*map(str, command), "--json"])
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0]["accuracy_over_time"][-1] == printed[0]["accuracy"]
    assert printed[1]["predictions"] == ["1"]


def test_a_window_that_would_weigh_frames_unequally_is_refused(saved):
    with pytest.raises(UserError, match="Make it a multiple of 8"):
        sffl_snn.load(saved).evaluate(steps=12)


def test_a_study_lengthens_the_window_as_training_does(tmp_path):
    data, grid = pairs((24,), 30), {"network.leak": [0.5]}
    settings = SMALL | {"network.steps": 3, "learning.updates": 0, "readout.epochs": 1}
    values = sffl_snn.study("sweep", data, tmp_path, "events", settings, seeds=1, grid=grid).values
    assert sffl_snn.load(tmp_path / "networks" / values["network"][0]).steps == 6


def test_a_checkpoint_of_format_1_is_refused_with_the_cause(tmp_path):
    header = {"position": [0, 0], "metrics": [], "warnings": [], "data": 0}
    save_arrays(tmp_path / "checkpoint.safetensors", "checkpoint", 1, header, {})
    (tmp_path / "recipe.toml").write_text("network.steps = 24")
    with pytest.raises(UserError, match="begun by an earlier release"):
        sffl_snn.train(tmp_path / "recipe.toml", pairs((2, 6, 6)), tmp_path, resume=True)


def test_the_example_learns_and_streams(tmp_path, monkeypatch, capsys):
    small = loading.recipe_text(load_recipe("events", SMALL | {"learning.batch": 8}))
    (tmp_path / "small.toml").write_text(small)
    monkeypatch.setitem(loading.BUNDLED, "events", tmp_path / "small.toml")
    monkeypatch.setattr(sys, "argv", ["event_camera.py", "120"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "event_camera.py"))
    lines = capsys.readouterr().out.splitlines()
    assert float(lines[-6].split()[-1].strip("%")) > 35 and "frames=8" in lines[-1]


def test_learning_steps_lengthen_the_counts_that_a_loss_gets():
    def highest(steps):
        seen = []

        def loss(counts):
            seen.append(round(counts.max().item()))
            return -counts.var()

        settings = SMALL | {"learning.steps": steps, "learning.updates": 2, "readout.epochs": 1}
        sffl_snn.train("events", pairs((24,)), None, settings, loss=loss, progress=False)
        return max(seen)

    assert (highest(1), highest(3)) == (1, 3)


def test_trials_differ_by_the_sensors_noise_unless_they_share_it():
    def trials_differ(shared):
        differences = []

        def loss(counts):
            differences.append((counts[0] - counts[1]).abs().max().item())
            return -counts.var()

        noise = {"phase": 0, "membrane": 0, "sensor": 0.3, "sensor_shared": shared}
        settings = SMALL | {"noise": noise, "learning.updates": 1, "readout.epochs": 1}
        sffl_snn.train("events", pairs((24,)), None, settings, loss=loss, progress=False)
        return max(differences) > 0.5

    assert trials_differ(shared=False) and not trials_differ(shared=True)


def test_sensor_noise_loses_adds_and_jitters_events_at_its_rates():
    frames = np.zeros((40, 9, 1, 1, 100), np.uint8)
    frames[:, 4, ..., :50] = 20
    noisy = with_event_noise(frames, 0.5, np.random.default_rng(0)).astype(float)
    kept, background = 1000 * 0.15**0.5, noisy[..., 50:].sum((2, 3, 4)).mean(0)
    assert background == pytest.approx([2 * kept / 10] * 5 + [0] * 4, rel=0.1)
    real = noisy[..., :50].sum((2, 3, 4)).mean(0) - background
    moved = 0.1 / np.sqrt(2 * np.pi)  # over each edge of a frame, by a jitter of 0.1 frames
    assert real[4:6] == pytest.approx([kept * (1 - 2 * moved), kept * moved], rel=0.1)
