"""What `convert` tells, and what can be done with its circuit."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import sffl_snn
from models import Model, assert_close, converted, leaky, own_outputs, random_class, spikes
from sffl_chip.circuit import Noise, load_circuit
from sffl_chip.images import read_images
from sffl_chip.inputs.sound import Sound
from sffl_snn import NoisyLIF, RateBlock, SpikingBlock, UserError
from sffl_snn.cli import main


@pytest.fixture
def small():
    """Neurons, and pooling before them, as in snnTorch's convolutional tutorial; and pixels."""
    network = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), leaky(), nn.Flatten(), nn.Linear(36, 3), leaky()
    )
    for weight in network.parameters():
        nn.init.normal_(weight, 0.05, 0.2)
    return network, torch.randint(256, (12, 1, 8, 8)) / 255


@pytest.fixture
def timed():
    """It returns spikes and potentials, at each step."""
    last = leaky(output=True, reset_delay=False)
    layers = nn.Sequential(nn.Linear(9, 20), leaky(), nn.Linear(20, 4), last)
    return Model(lambda model, x: model.layers(x), layers=layers), spikes(14, 30, 9)


def test_the_report_gives_each_layers_rates_and_the_network_is_left_alone(small):
    (network, examples), lines = small, []
    network.train()(examples)
    potential, state = network[2].mem, torch.get_rng_state()
    circuit = sffl_snn.convert(network, examples, steps=8.0, show=lines.append)
    assert network[2].mem is potential and all(module.training for module in network)
    assert torch.equal(state, torch.get_rng_state()) and "forward" not in vars(network[2])
    _, first, second, _, last, values = lines[0].splitlines()
    theirs, ours, error = map(float, re.findall(r"([\d.]+)%", first))
    recorded = sffl_snn.load(circuit).record(examples)
    assert ours == pytest.approx(100 * recorded.spikes.values.mean(), abs=0.01)
    assert theirs == pytest.approx(
        100 * own_outputs(network[:3], examples, 8).mean().item(), abs=0.01
    )
    assert error < 2 and "model.2" in first and "model.5" in second and "of 12 examples" in last
    assert values == "Inputs may run from 0 to 1."


@pytest.mark.parametrize("kind", [SpikingBlock, RateBlock])
def test_our_blocks_and_neuron_convert_with_their_noise(kind):
    examples = torch.randn(16, 2, 7, 7)
    blocks = nn.Sequential(kind(2, 6, steps=8, offset=0.2), kind(6, 5, steps=8, pool=1, leak=0.1))
    for _ in range(9):
        blocks(examples)
    network = nn.Sequential(
        blocks,
        nn.Flatten(),
        nn.Linear(80, 3),
        NoisyLIF(membrane=0.1, threshold=0.2, init_hidden=True),
    )
    net = converted(network, examples, steps=8)
    for layer, membrane in zip(net.circuit.layers, (0.2, 0.2, 0.1), strict=True):
        assert layer.noise == Noise(layer.threshold, round(3**0.5 * membrane * layer.threshold))
    blocks[0].neuron.phase = blocks[0].neuron.membrane = 0
    own = own_outputs(blocks[0], examples)
    found = net.with_settings({"test.noise.scale": 0}).counts(examples)[0][0]
    spiking = kind is SpikingBlock  # a rate block's pooling is an estimate
    assert_close(
        torch.tensor(found).float(), own.sum(0) if spiking else 8 * own, 0.08 if spiking else 0.5
    )


@pytest.mark.parametrize("stock", [False, True])
def test_lava_agrees_in_the_networks_own_units(small, stock):
    network, examples = small
    if stock:
        network[1], network[2], network[5] = leaky(0.9, "zero"), nn.MaxPool2d(2), leaky(0.9, "zero")
    examples = examples * 3 - 1
    net = converted(network, examples, steps=8, stock=stock)
    labels = own_outputs(network, examples, 8).sum(0).argmax(1)
    test = sffl_snn.simulate(net.circuit, (examples[:3], labels[:3]), verify=True, stock=stock)
    figures = test.to_dict()
    assert (test.accuracy, figures["spikes_differing"], figures["scores_differing"]) == (1, 0, 0)
    assert figures["spikes_compared"] > 100


@pytest.mark.parametrize("engine", ["lava", "snntorch", "numpy"])
def test_each_engine_returns_and_streams_the_same(engine, timed, tmp_path):
    for model, inputs in (timed, random_class(6)):
        fused = converted(model, inputs, time_axis=0)
        fused.export(tmp_path / "circuit")
        other, inputs = sffl_snn.load(tmp_path / "circuit", engine=engine), inputs[:, :3]
        torch.testing.assert_close(other(inputs), whole := fused(inputs), rtol=0, atol=0)
        with other.stream() as stream:
            chunks = [stream.feed(chunk) for chunk in inputs.split([1, 5, len(inputs) - 6])]
        joined = (
            tuple(map(torch.cat, zip(*chunks, strict=True))) if model is timed[0] else chunks[-1]
        )
        torch.testing.assert_close(joined, whole)


def test_spike_trains_of_any_length_are_classified(timed):
    model, examples = timed
    net, inputs = converted(model, examples, time_axis=0, classes="abcd"), spikes(21, 40, 9)
    counts = own_outputs(model, inputs, time_axis=0)[0].sum(0)
    labels = counts.argmax(1)
    for data in ((inputs, labels), TensorDataset(inputs.swapaxes(0, 1).byte(), labels)):
        result = net.evaluate(data, progress=False)
        assert_close(torch.tensor(result.scores).float(), counts, 0.05)
        assert result.accuracy > 0.9 and result.to_dict()["spikes_per_image"] > 0
    assert net.predict(inputs[:, 0])[0].label == "abcd"[labels[0]]
    assert net.record(inputs, 2).spikes.shape == (1, 40, 21, 4, 1, 1)
    test = sffl_snn.simulate(net.circuit, (inputs[:, :2], labels[:2]), verify=True, progress=False)
    assert test.to_dict()["spikes_differing"] == 0 and np.array_equal(
        test.scores, result.scores[:2]
    )


def test_scores_are_never_guessed(timed):
    model, inputs = timed
    model.layers[3] = leaky(0.9, "none", output=True)
    potentials = own_outputs(model, inputs, time_axis=0)[1].mean(0)
    with pytest.raises(UserError, match="scores=N"):
        converted(model, inputs, time_axis=0).predict(inputs)
    scored = converted(model, inputs, time_axis=0, scores=1).evaluate(
        (inputs, potentials.argmax(1))
    )
    assert_close(torch.tensor(scored.scores).float(), potentials)
    model.layers[2].bias.data[2:] += 1
    model.layers[3] = leaky()
    pairs = own_outputs(model, inputs, time_axis=0).sum(0).view(-1, 2, 2).sum(2)
    data = inputs, torch.arange(30) % 2
    with pytest.raises(UserError, match="population code"):
        converted(model, inputs, time_axis=0).evaluate(data)
    scored = converted(model, inputs, time_axis=0, classes="01").evaluate(data)
    assert_close(torch.tensor(scored.scores).float(), pairs)


@pytest.mark.parametrize("shape", [(3, 3, 4), (3, 3, 1), (1, 1, 3), (9, 12, 1)])
def test_no_axis_or_unit_is_guessed(shape):
    layers = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 30), leaky(), nn.Linear(30, 4))
    model, inputs = (
        Model(lambda m, x: m.layers(x / 100), layers=layers),
        torch.rand(50, *shape) * 100,
    )
    net = converted(model, inputs, steps=8)
    later = inputs, inputs / 100
    scores = [net.evaluate((each, np.arange(50) % 4), progress=False).scores for each in later]
    expected = own_outputs(model, torch.cat(later), 8).mean(0)
    assert_close(torch.tensor(np.concatenate(scores)).float(), expected)
    for message, later in {
        "units of the examples": inputs * 255,
        "NaN": inputs / 0,
        "takes numbers of": inputs[:, None],
    }.items():
        with pytest.raises(UserError, match=message):
            net(later)


def test_a_stream_refuses_another_unit_and_another_batch(timed):
    inputs = torch.rand(14, 30, 9)
    stream = converted(timed[0], inputs, time_axis=0).stream()
    stream.feed(inputs)
    for message, chunk in {"units of the examples": inputs * 255, "has 30": inputs[:, :2]}.items():
        with pytest.raises(UserError, match=message):
            stream.feed(chunk)


def test_spikes_stay_spikes(timed):
    model, inputs = timed
    net = converted(model, inputs, time_axis=0)
    assert np.array_equal(net(inputs.bool().numpy())[0], net(inputs)[0])
    for factor in (2, 0.5):
        with pytest.raises(UserError, match=f"An input is {factor}, but the examples were spikes"):
            net(inputs * factor)


def test_pictures_need_pixels(small, tmp_path):
    network, examples = small
    Image.fromarray((examples[0, 0] * 255).round().byte().numpy()).save(file := tmp_path / "a.png")
    standard = (examples - 0.2) / 0.5
    with pytest.raises(UserError, match=r"pixels=\(black, white\)"):
        converted(network, standard, steps=8).predict(file)
    for inputs, options in ((examples, {}), (standard, {"pixels": (-0.4, 1.6)})):
        net = converted(network, inputs, steps=8, **options)
        assert np.array_equal(net.counts(file)[0], net.counts(inputs[:1])[0])


def test_noise_and_mismatch_can_be_added_and_saved(small, tmp_path):
    network, examples = small
    quiet = converted(network, examples, steps=16)
    for key in ("noise.gaussian", "noise.input", "mismatch.thresholds", "mismatch.weights"):
        changed = quiet.with_settings({f"test.{key}": 0.3})
        assert not torch.equal(changed(examples), quiet(examples)), key
    noisy = quiet.with_settings({"test.noise.gaussian": [0.2, 0], "test.noise.failure": 0.1})
    noisy.export(tmp_path / "noisy")
    again = sffl_snn.load(tmp_path / "noisy")
    assert noisy.noise_warning and not again.noise_warning
    assert np.array_equal(again.counts(examples)[1], noisy.counts(examples)[1])
    silenced = again.with_settings({"test.noise.scale": 0})
    assert np.array_equal(silenced.counts(examples)[1], quiet.counts(examples)[1])


def test_the_commands_take_the_circuit_file(small, tmp_path, capsys):
    def command(*arguments, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    (network, examples), file, data = small, tmp_path / "net.circuit", tmp_path / "data.npz"
    converted(network, examples, steps=8, classes="abc").export(file)
    pixels = (examples[:, 0] * 255).round().byte().numpy()
    labels = [each.label for each in sffl_snn.load(file).predict(examples)]
    np.savez(data, x=pixels, y=labels)
    (
        np.savez(tmp_path / "floats.npz", x=examples, y=labels),
        np.save(tmp_path / "a.npy", examples[0]),
    )
    Image.fromarray(pixels[0]).save(tmp_path / "a.png")
    for each in (data, tmp_path / "floats.npz"):
        assert command("evaluate", file, "--data", each)["accuracy"] == 1
    for each in ("a.png", "a.npy"):
        assert command("predict", file, tmp_path / each)["predictions"] == labels[:1]
    assert "--data" in command("evaluate", file, status=2)
    budget = command("inspect", file, "--data", data)
    assert budget["stages"][0]["spikes"] > 0
    for refusal in (
        *budget["refusals"],
        command("simulate", file, "--data", data, "--stock", status=2),
    ):
        assert (
            re.search("Layer 1 has .*subtraction", refusal) and "max pooling of currents" in refusal
        )
    command("export", file, "--out", tmp_path / "b", "--set", "test.noise.membrane=0.1")
    assert load_circuit(tmp_path / "b").layers[1].noise.membrane


def test_the_file_runs_without_torch(timed, tmp_path):
    model, inputs = timed
    net, files = converted(model, inputs, time_axis=0), [tmp_path / "circuit", tmp_path / "x.npy"]
    net.export(files[0]), np.save(files[1], inputs[:, 0])
    program = "import sys; sys.modules['torch'] = None; from sffl_chip.__main__ import main; main()"
    printed = subprocess.check_output([sys.executable, "-c", program, *files])
    assert json.loads(printed)["outputs"] == [each.tolist() for each in net(inputs[:, :1])]


def test_the_example_on_speech_tells_two_tones_apart_in_lava(tmp_path, monkeypatch, capsys):
    rng, times = np.random.default_rng(0), np.arange(2400) / 8000
    for index in range(40):
        tone = np.sin(2 * np.pi * (300, 1500)[index % 2] * rng.uniform(0.9, 1.1) * times)
        soundfile.write(tmp_path / f"{index % 2}_tone_{index}.wav", tone / 2, 8000)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "spoken_digits.py"))
    printed = capsys.readouterr().out
    assert "In Lava: 100.00%" in printed and re.search(r"A (\d), as it is heard: .*\1$", printed)


def test_a_model_of_sound_takes_files_and_streams_them(tmp_path):
    times = np.arange(2400) / 8000
    files = [tmp_path / f"{index % 2}_tone_{index}.wav" for index in range(12)]
    for index, file in enumerate(files):
        soundfile.write(file, np.sin(2 * np.pi * (300 + 200 * index) * times) / 2, 8000)
    data = sffl_snn.load_data(tmp_path, label_pattern="{label}_*")

    def as_the_model_takes(images):
        return torch.tensor(images).flatten(2).transpose(0, 1).float()

    examples = as_the_model_takes(read_images(files, data.format))
    layers = nn.Sequential(nn.Linear(examples.shape[2], 12), leaky(), nn.Linear(12, 2))
    model = Model(lambda m, x: m.layers(x), layers=layers)
    converted(model, examples, time_axis=0, recordings=data).export(tmp_path / "circuit")
    net = sffl_snn.load(tmp_path / "circuit")

    expected = own_outputs(model, examples, time_axis=0)
    found = torch.tensor(net(files))
    assert_close(found, expected)
    labels = [str(label) for label in found.sum(0).argmax(1).tolist()]
    assert [each.label for each in net.predict(files)] == labels
    assert np.array_equal(net(Sound(*soundfile.read(files[3]))), found[:, 3:4])
    assert len(net.evaluate(data, progress=False).scores) == len(data.test)
    with net.stream() as stream:
        streamed = np.concatenate([stream.feed(files[3]), stream.finish()])
    assert np.allclose(streamed, found[:, 3:4], atol=1e-5)

    for message, inputs in {"own counts": examples / 4, "frames, but": examples[:-1]}.items():
        with pytest.raises(UserError, match=message):
            converted(model, inputs, time_axis=0, recordings=data)


def test_a_model_of_events_takes_raw_events():
    rng = np.random.default_rng(0)
    recordings = [np.zeros(200, [(name, int) for name in "txyp"]) for _ in range(12)]
    for events in recordings:
        events["t"] = np.sort(rng.integers(100_000, size=200))
        events["x"], events["y"], events["p"] = rng.integers((6, 6, 2), size=(200, 3)).T
    data = sffl_snn.load_data((recordings, [0, 1] * 6))
    frames = torch.tensor(read_images(recordings, data.format)).float()
    layers = nn.Sequential(nn.Conv2d(2, 3, 3), leaky(), nn.Flatten(), nn.Linear(48, 2))
    model = Model(lambda m, x: m.layers(x), layers=layers)
    net = converted(model, frames, time_axis=1, recordings=data)
    assert_close(torch.tensor(net(recordings)), own_outputs(model, frames, time_axis=1))


def test_other_mistakes_are_named(small):
    network, examples = small
    for message, (given, options) in {
        "one batch": ([examples], {}),
        "gives no range": (examples * 0, {}),
        "NaN": (examples / 0, {}),
        "number of steps is 0": (examples, {"steps": 0}),
        "with steps=, or": (examples, {"steps": None}),
        "time_axis is 7": (examples, {"time_axis": 7}),
        "3 outputs": (examples, {"classes": "ab"}),
        "for NIR graphs": (examples, {"dt": 1}),
        "reset by subtraction.*without stock": (examples, {"stock": True}),
    }.items():
        with pytest.raises(UserError, match=message):
            converted(network, given, **{"steps": 8} | options)
