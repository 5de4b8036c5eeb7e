import importlib.metadata
import json
import logging
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import typer
from PIL import Image
from torch.distributed.run import get_args_parser

import sffl_chip.__main__
import sffl_snn
from sffl_snn.cli import app, main
from sffl_snn.engine.fused import FusedEngine
from tiny import TINY_OPTIONS, tiny_data, train_tiny


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A user's class folders, without a test split, and a run and a circuit made from them."""
    home, data = tmp_path_factory.mktemp("user"), tiny_data()
    for index, (image, label) in enumerate(zip(data.train.images, data.train.labels, strict=True)):
        (home / "photos" / f"é{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0, 0]).save(home / "photos" / f"é{label}" / f"{index}.png")
    for arguments in (
        ["train", "demo", "--data", home / "photos", "--out", home / "run", *TINY_OPTIONS],
        ["export", home / "run", "--out", home / "circuit"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
    return home


@pytest.mark.parametrize("source", ["", "run", "circuit"])
def test_help_and_one_prediction_import_no_torch(source, saved):
    image = next((saved / "photos" / "é1").iterdir())
    arguments = ["predict", str(saved / source), str(image)] if source else ["--help"]
    code = f"from sffl_snn.cli import main; main({arguments})"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (image.name if source else "simulate") in done.stdout and "typer" in imported
    assert not imported & {"torch", "numba", "lava"}


def test_the_demo_does_the_whole_job(command, tmp_path):
    figures = command("demo", "--out", tmp_path, "--json")
    assert figures["accuracy"] >= 0.85 and figures["untrained_accuracy"] > 0.7
    noisiest = {name: curve[-1] for name, curve in figures["accuracy_by_pixel_noise"].items()}
    assert noisiest["trained"] > noisiest["untrained"] + 0.05
    assert figures["no_noise_accuracy"] > 0.85
    assert figures["spikes_differing"] == 0 and figures["spikes_compared"] > 10**6
    assert figures["snntorch_spikes_differing"] == 0 and figures["snntorch_spikes_compared"] > 10**5
    assert figures["snntorch_accuracy"] == pytest.approx(figures["fused_accuracy"], abs=0.03)
    assert Image.open(figures["figure"]).width > 800
    run = sffl_snn.load(tmp_path)
    assert not run.warnings and run.evaluate(progress=False).accuracy == figures["accuracy"]


def test_the_demo_leaves_another_run_alone(command, saved, tmp_path):
    assert "already holds a run" in command("demo", "--out", saved / "run", status=2)
    sffl_snn.train(
        "demo", tiny_data().subset(20), tmp_path, progress=False
    )  # its recipe, on other data
    assert "already holds a run" in command("demo", "--out", tmp_path, status=2)


def test_lava_and_both_engines_score_the_same_held_out_images(command, saved):
    results = [
        command("evaluate", saved / "run", "--seed=3", "--json"),
        command("evaluate", saved / "run", "--seed=3", "--engine=snntorch", "--json"),
        command(
            "simulate",
            saved / "circuit",
            "--data",
            saved / "photos",
            "--seed=3",
            "--verify",
            "--json",
        ),
    ]
    assert {(each["images"], each["accuracy"]) for each in results} == {
        (40, results[0]["accuracy"])
    }
    assert results[2]["spikes_differing"] == 0 < results[2]["spikes_compared"]


def test_verify_catches_one_changed_weight(command, saved, monkeypatch):
    run = FusedEngine.run

    def with_one_weight_changed(engine, graph, *arguments):
        first, second = graph.layers
        weight = second.weight.copy()
        weight[3, 2, 1, 1] ^= 64
        return run(engine, replace(graph, layers=(first, second.with_weight(weight))), *arguments)

    monkeypatch.setattr(FusedEngine, "run", with_one_weight_changed)
    arguments = "simulate", saved / "circuit", "--data", saved / "photos", "--limit=3", "--verify"
    figures = command(*arguments, "--json", status=1)
    assert figures["spikes_differing"] > 0 and "layer 2" in figures["first_difference"].lower()


def test_without_lava_simulate_prints_how_to_install_it(command, saved, monkeypatch):
    def version(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    message = command("simulate", saved / "circuit", "--data=sample", status=2)
    assert "install" in message and "lava-nc==0.10.0" in message


def test_predict_names_classes_in_argument_order(command, saved):
    files = [sorted((saved / "photos" / name).iterdir())[0] for name in ("é1", "é8", "é9")]
    forward = command("predict", saved / "run", *files, "--json")
    assert len(set(forward["predictions"])) > 1 and forward["predictions"][0] == "é1"
    assert (
        command("predict", saved / "run", *files[::-1], "--json")["confidences"]
        == forward["confidences"][::-1]
    )


def test_names_stay_text_on_the_terminal(command, tmp_path, capsys, caplog):
    photos, run = tmp_path / "photos", tmp_path / "r\x1bun"
    pixels = np.random.default_rng(0).integers(0, 50, (20, 8, 8), np.uint8)
    pixels[::2, :4] = 255
    files = [photos / ("\x1b[2J猫", "two\nlines")[n % 2] / f"{n}\t.png" for n in range(20)]
    for file, image in zip(files, pixels, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    trained = command("train", "demo", "--data", photos, "--out", run, *TINY_OPTIONS).splitlines()
    assert len(trained) == 4 and r"\x1b[2J猫" in trained[1] and r"r\x1bun" in trained[3]

    command("export", run, "--out", tmp_path / "circuit")
    sffl_chip.__main__.main([str(each) for each in (tmp_path / "circuit", *files[:2])])
    for printed in capsys.readouterr().out, command("predict", run, *files[:2]):
        assert [line.split("\t")[:2] for line in printed.splitlines()] == [
            [rf"{photos}/\x1b[2J猫/0\t.png", r"\x1b[2J猫"],
            [rf"{photos}/two\nlines/1\t.png", r"two\nlines"],
        ]
    assert command("predict", run, files[1], "--json")["predictions"] == ["two\nlines"]
    assert r"a\rb\udcff" in command("evaluate", tmp_path / "a\rb\udcff", status=2)
    logging.getLogger("sffl_snn").warning("%s is not used.", "100%\x9b\u202e")
    assert caplog.messages[-1] == r"100%\x9b\u202e is not used."


@pytest.mark.parametrize("trials", [None, 3])
def test_numpy_predicts_what_the_fused_engine_does(trials, saved, tmp_path):
    settings = {"test.steps": 9, "test.trials": 2, "test.noise.membrane": 0.5}
    train_tiny(settings | {"test.mismatch.weights": 0.2}, tmp_path)
    files = sorted(saved.glob("photos/*/*"))[::20]
    for source in (tmp_path, saved / "circuit"):
        expected = sffl_snn.load(source).with_settings(trials=trials).predict(files, seed=4)
        found = sffl_snn.load(source, engine="numpy").with_settings(trials=trials)
        assert found.predict(files, seed=4) == expected


def test_the_command_that_a_warning_gives_refits_the_readout(command, saved, tmp_path):
    figures = command("evaluate", saved / "run", "--set=test.noise.membrane=[0.5, 0]", "--json")
    words = shlex.split(figures["noise_warning"].partition("sffl-snn")[2])
    new = tmp_path / "new"
    command(*(word.replace("RUN", str(saved / "run")).replace("NEW", str(new)) for word in words))
    refitted = sffl_snn.load(new)
    assert refitted.fitted_noise.membrane == (0.5, 0) and refitted.noise_warning is None


def test_torchrun_leaves_the_options_of_train_alone():
    options = [*typer.main.get_command(app).commands["train"].params]
    given = [option.opts[-1] for option in options if option.opts[0].startswith("--")]
    assert "--start-from" in given
    parsed = get_args_parser().parse_args(["-m", "sffl_snn", "train", *given])
    assert parsed.training_script_args == ["train", *given]


def test_inspect_counts_spikes_when_it_has_data(command, saved):
    assert "Spikes / image" in command("inspect", saved / "run")
    assert "Loihi 2: " in command("inspect", saved / "circuit")
    with_data = command("inspect", saved / "circuit", "--data", saved / "photos", "--json")
    assert with_data == command("inspect", saved / "run", "--json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train quik --data sample --out {}/x", "neither a file nor a bundled recipe"),
        ("train demo --data {}/nothing --out {}/x", "nothing"),
        ("train demo --data sample --out {}/x --set steps", "KEY=VALUE"),
        ("train demo --data sample --out {}/circuit", "Cannot use"),
        ("evaluate {}", "There is no run"),
        ("evaluate {}/run --trials 5000", "1024"),
        ("evaluate {}/run --device tpu", "no device 'tpu'"),
        ("predict {}/run {}/circuit", "circuit"),
        ("export {}/run --out {}/photos", "Cannot write"),
        ("export {}/run --out {}/run/weights.safetensors", "left alone"),
        ("export {}/run --out {}/n.nir --format nir", "fit a quiet readout"),
        ("export {}/run --out {}/run/recipe.toml --format nir", "left alone"),
        ("train demo --data sample --out {}/run --start {}/run --overwrite", "would replace"),
        ("train {}/run/recipe.toml --data sample --out {}/run --overwrite", "would replace"),
        ("train demo --data {}/photos --out {}/photos/run", "inside the data"),
        ("study budget --data {}/photos --out {}/photos/lab", "inside the data"),
        ("train demo --data sample --out {}/x --set readout.labels=3", "fewer than the 10 classes"),
        ("evaluate {}/run --set test.noise.membrane=2", "the limit is 4"),
        ("simulate {}/run/recipe.toml --data sample", "not a circuit file"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(command, saved, arguments, message):
    printed = command(*(word.format(saved) for word in arguments.split()), status=2)
    assert message in printed and len(printed.strip().splitlines()) == 1
    assert not (saved / "x").exists()
