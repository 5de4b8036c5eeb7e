"""Nothing is lost: resuming, locks, full disks, damage, and files of released formats."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sffl_snn
from sffl_chip.circuit import execute, load_circuit
from sffl_chip.errors import UserError
from sffl_snn.data import Sound
from sffl_snn.engine import make_engine
from sffl_snn.learning.stage import Stage
from sffl_snn.recipes import load_recipe
from sffl_snn.runs import folder, trainer
from tiny import TINY, tiny_data, train_tiny, weights

FIXTURES = Path(__file__).parents[1] / "fixtures"


def interrupt_after(monkeypatch, updates, error=KeyboardInterrupt):
    update, left = Stage.update, iter(range(updates))

    def counted(stage, number):
        if next(left, None) is None:
            raise error
        return update(stage, number)

    monkeypatch.setattr(Stage, "update", counted)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"learning.rounds": 2, "input.shift": 1, "readout.views": 2, "readout.dropout": 0.3},
        {"network.blocks": "rate", "readout.whitening": 0.8},
        {"learning.rule": "backprop", "readout.calibrated": True},
    ],
)
def test_a_run_broken_again_and_again_ends_as_an_unbroken_one(settings, tmp_path, monkeypatch):
    unbroken, breaks = train_tiny(settings), 0
    while True:
        with monkeypatch.context() as patch:
            interrupt_after(patch, 3)
            try:
                resumed = train_tiny(settings, tmp_path, resume=True)
                break
            except KeyboardInterrupt:
                breaks += 1
    assert breaks > 8
    assert weights(resumed) == weights(unbroken) and resumed.metrics == unbroken.metrics


def test_a_stop_between_the_last_checkpoint_and_its_metrics_loses_none(tmp_path, monkeypatch):
    unbroken = train_tiny()
    write = folder.write_atomically

    def stop_at_the_last_metrics(path, content):
        if path.name == folder.METRICS and content.count(b"\n") == len(unbroken.metrics):
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "write_atomically", stop_at_the_last_metrics)
        train_tiny(out=tmp_path)
    train_tiny(out=tmp_path, resume=True)
    lines = (tmp_path / folder.METRICS).read_text().splitlines()
    assert [json.loads(line) for line in lines] == unbroken.metrics


def test_a_killed_training_frees_its_folder_and_resumes(tmp_path):
    settings = {"learning.updates": 100}
    code = f"""
from sffl_snn.runs import trainer
from tiny import train_tiny
trainer.CHECKPOINT_SECONDS = 0
train_tiny({settings}, {str(tmp_path)!r})
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as child:
        try:
            while not (tmp_path / folder.METRICS).exists() and child.poll() is None:
                time.sleep(0.01)
            with pytest.raises(UserError, match="Another training is using"):
                train_tiny(settings, tmp_path, overwrite=True)
        finally:
            child.kill()
    with pytest.raises(UserError, match="has not finished"):
        sffl_snn.load(tmp_path)
    assert weights(train_tiny(settings, tmp_path, resume=True)) == weights(train_tiny(settings))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    room = iter(range(5))  # the recipe, and two checkpoints with their metrics

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        train_tiny(out=tmp_path)
    assert not list(tmp_path.glob("*.partial"))
    with folder.claim(tmp_path, load_recipe("demo", TINY), True, False) as (header, _):
        assert header["position"] == [1, 0]
    assert weights(train_tiny(out=tmp_path, resume=True)) == weights(train_tiny())


def test_a_run_is_replaced_only_when_asked(tmp_path):
    first = train_tiny(out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for options, message in [
        ({}, "already holds a run"),
        ({"resume": True}, "began with seed = 0, so it cannot resume with 1. Its own recipe is"),
    ]:
        with pytest.raises(UserError, match=message):
            train_tiny({"seed": 1}, tmp_path, **options)
    with pytest.raises(UserError, match="began on other data"):
        train_tiny(out=tmp_path, data=tiny_data().subset(150), resume=True)
    assert weights(sffl_snn.load(tmp_path)) == weights(first)
    second = train_tiny({"seed": 1}, tmp_path, overwrite=True)
    assert weights(sffl_snn.load(tmp_path)) == weights(second) != weights(first)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_resuming_a_finished_run_changes_nothing_even_without_its_checkpoint(tmp_path, monkeypatch):
    first = train_tiny(out=tmp_path)
    (tmp_path / folder.CHECKPOINT).unlink()
    interrupt_after(monkeypatch, 0, AssertionError)
    assert weights(train_tiny(out=tmp_path, resume=True)) == weights(first)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (folder.WEIGHTS, lambda content: content[:-9], "truncated"),
        (folder.WEIGHTS, lambda content: content[:-1] + bytes([content[-1] ^ 1]), "altered"),
        (
            folder.WEIGHTS,
            lambda content: content.replace(b'"version":"4"', b'"version":"9"'),
            "Upgrade",
        ),
        (folder.RECIPE, lambda content: content.replace(b"steps = 6", b"steps = 7"), "altered"),
    ],
)
def test_a_damaged_run_is_refused(name, damage, message, tmp_path):
    train_tiny(out=tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        sffl_snn.load(tmp_path)


@pytest.mark.parametrize("kind", ["spiking", "rate", "relu"])
def test_a_loaded_run_scores_as_the_trained_one(kind, tmp_path):
    run = train_tiny({"network.blocks": kind, "input.whitening_size": 5}, tmp_path)
    before, after = (
        each.evaluate(tiny_data(), progress=False) for each in (run, sffl_snn.load(tmp_path))
    )
    assert (before.scores == after.scores).all()
    lines = (tmp_path / folder.METRICS).read_text().splitlines()
    assert [json.loads(line) for line in lines] == run.metrics


@pytest.mark.parametrize("release", ["format-1", "format-2", "format-3", "format-4"])
def test_files_of_every_released_format_give_the_same_scores(release):
    """Never rewrite these files: add a folder for each new format."""
    saved = json.loads((FIXTURES / release / "expected.json").read_text())
    images = sffl_snn.load_data("sample").test.images[: len(saved["predictions"])]
    run, circuit = (
        sffl_snn.load(FIXTURES / release / "run"),
        load_circuit(FIXTURES / release / "circuit"),
    )
    labels, confidences = zip(*run.predict(images), strict=True)
    assert list(labels) == saved["predictions"]
    if "confidences" in saved:
        np.testing.assert_allclose(confidences, saved["confidences"], rtol=1e-9)
    for each in (run.circuit, circuit):
        assert (
            execute(each, images, trials=1, executor=make_engine()).sums[0].tolist()
            == saved["sums"]
        )
        if "looks" in saved:  # the last trial's
            assert execute(each, images).sums[-1].tolist() == saved["looks"]
    assert len(run.metrics) == saved["updates"]


@pytest.mark.parametrize(
    "name", [f"{path.parent.name}/{path.stem}" for path in sorted(FIXTURES.glob("*/*.circuit"))]
)
def test_other_circuits_of_every_released_format_give_the_same_scores(name):
    saved = json.loads((FIXTURES / f"{name}.json").read_text())
    inputs = np.array(saved["inputs"])
    inputs = [Sound(each / 100, 8000) for each in inputs] if "sound" in name else inputs
    test = inputs, np.arange(len(saved["inputs"])) % 2
    result = sffl_snn.load(FIXTURES / f"{name}.circuit").evaluate(test, progress=False)
    np.testing.assert_allclose(result.scores, saved["scores"], rtol=1e-12)
    if "confidences" in saved:
        np.testing.assert_allclose(result.confidences, saved["confidences"], rtol=1e-9)


def test_an_unfinished_run_of_format_2_keeps_its_blocks_and_finishes(tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "unfinished", tmp_path, dirs_exist_ok=True)
    _, before = folder.latest(tmp_path)
    run = sffl_snn.train(tmp_path / folder.RECIPE, tiny_data(), tmp_path, resume=True)
    assert len(run.weights) > 4
    for name, array in run.weights.items():
        np.testing.assert_array_equal(array, before[name])
    assert run.evaluate(tiny_data().test).accuracy > 0.3


def test_resuming_keeps_the_kernels_that_training_started_from(tmp_path, monkeypatch):
    source = train_tiny({"seed": 1})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 0)
        train_tiny(out=tmp_path, start=source)
    assert weights(train_tiny(out=tmp_path, resume=True)) == weights(train_tiny(start=source))


@pytest.mark.parametrize("finished", [True, False])
def test_an_edit_of_the_runs_own_recipe_cannot_resume(tmp_path, finished):
    train_tiny(out=tmp_path)
    if not finished:
        (tmp_path / folder.WEIGHTS).unlink()
    recipe = tmp_path / folder.RECIPE
    recipe.write_text(recipe.read_text().replace("steps = 6", "steps = 7"))
    with pytest.raises(UserError, match=r"network\.steps = 6, so it cannot resume with 7"):
        sffl_snn.train(recipe, tiny_data(), tmp_path, resume=True)


def test_the_header_does_not_grow_with_the_metrics(tmp_path):
    run, sizes = train_tiny(), []
    for metrics in ([], run.metrics * 50):
        folder.save(tmp_path, replace(run, metrics=metrics).pack(), 0)
        assert sffl_snn.load(tmp_path).metrics == metrics
        sizes.append(int.from_bytes((tmp_path / folder.WEIGHTS).read_bytes()[:8], "little"))
    assert sizes[1] - sizes[0] < 500


def test_a_run_of_format_1_resizes_images_as_it_did():
    run = sffl_snn.load(FIXTURES / "format-1" / "run")
    large = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8))
    small = large.resize(
        run.circuit.encoder.shape[:1:-1], Image.Resampling.BILINEAR, reducing_gap=3
    )
    assert run.predict(large) == run.predict(small)
    assert run.fitted_noise == run.recipe.test_noise


@pytest.mark.parametrize("read", [sffl_snn.load, sffl_snn.load_data, load_circuit, load_recipe])
def test_a_path_that_may_not_be_read_is_named(read, tmp_path, monkeypatch):
    def stat(path, **_):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"private.*denied"):
        patch.setattr(Path, "stat", stat)  # root may read anything, whatever its mode
        read(tmp_path / "private")
