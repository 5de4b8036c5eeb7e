"""Converted networks against the float ones, which the tests step themselves."""

import json
import re

import numpy as np
import pytest
import snntorch as snn
import torch
from PIL import Image
from torch import nn

import sffl_snn
from networks import agreement, converted, leaky, random_network
from sffl_chip.circuit import Noise, execute, load_circuit
from sffl_chip.circuit.dynamics import convolve, pool
from sffl_snn import NoisyLIF, RateBlock, SpikingBlock, UserError
from sffl_snn.cli import main
from sffl_snn.conversion.modules import unnested
from sffl_snn.data import as_images
from tiny import tiny_data, train_tiny


@pytest.fixture
def small():
    """Neurons, and pooling before them, as in snnTorch's convolutional tutorial."""
    network = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), leaky(), nn.Flatten(), nn.Linear(36, 3), leaky()
    )
    torch.manual_seed(0)
    for weight in network.parameters():
        nn.init.normal_(weight, 0.05, 0.2)
    return network, torch.rand(12, 1, 8, 8)


@pytest.mark.parametrize("seed", range(40))
@torch.no_grad()
def test_random_architectures_keep_every_current(seed):
    """Each layer gets the circuit's spikes, since a random network amplifies any difference."""
    network, examples = random_network(seed)
    circuit = converted(network, examples)
    images = as_images(examples, circuit.encoder.format)
    trace, index = execute(circuit, images, record=True), 0
    inputs = [circuit.encoder(images)[:, 0], *(outputs[0, :, -1] for outputs in trace.outputs)]
    signal = examples
    for module in unnested(network).values():
        if not isinstance(module, snn.Leaky):
            signal = module(signal)
            continue
        layer, expected = circuit.layers[index], (signal / module.threshold).numpy()
        current = pool(layer.pools("max_current"), convolve(layer.synapses, inputs[index]))
        found = ((current + layer.bias) / layer.threshold).reshape(expected.shape)
        assert np.abs(found - expected).max() < 0.03 * np.abs(expected).max()
        signal = torch.tensor(trace.spikes[index][0, :, -1]).float().view(signal.shape)
        index += 1
    assert agreement(network, circuit, examples) > 0.7


@pytest.mark.parametrize(
    ("options", "spikes"),
    [
        ({"reset_mechanism": "zero"}, [0, 1, 0, 1, 0, 1]),  # 0.8, 1.2 | 0.8, 1.2 | ...
        ({}, [0, 1, 0, 1, 0, 0]),  # 0.8, 1.2, 0.4, 1.0+, 0.3, 0.95
        ({"reset_delay": False}, [0, 1, 0, 1, 0, 1]),  # 0.8, 1.2, 0.9, 1.25, 0.93, 1.26
    ],
)
def test_each_reset_worked_by_hand(options, spikes):
    network = nn.Sequential(nn.Linear(2, 1, bias=False), snn.Leaky(0.5, **options))
    nn.init.constant_(network[0].weight, 0.403)
    circuit = converted(network, torch.eye(2), steps=6)
    white = np.full((1, *circuit.encoder.shape), 255, np.uint8)
    assert execute(circuit, white, record=True).spikes[0].ravel().tolist() == spikes


@pytest.mark.parametrize("neuron", [True, False])
def test_batch_norm_of_constant_neurons_leaves_the_other_weights_their_bits(neuron):
    torch.manual_seed(0)
    examples, norm = torch.rand(200, 20), nn.BatchNorm1d(40, momentum=1, eps=1e-7)
    network = nn.Sequential(nn.Linear(20, 40), leaky(threshold=0.3), norm, nn.Linear(40, 5))
    with torch.no_grad():
        network[0].bias[:] = torch.tensor([-9, 9] + [0.3] * 38)  # one silent, one always firing
        norm(torch.cat([network[:2](examples) for _ in range(16)]))
    network.extend([leaky(threshold=0.5)] * neuron)
    assert agreement(network, converted(network, examples), examples) > 0.9


def test_the_report_gives_each_layers_rates_and_the_network_is_left_alone(small):
    (network, examples), lines = small, []
    network.train()(examples)
    potential, state = network[2].mem, torch.get_rng_state()
    circuit = sffl_snn.convert(network, examples, steps=8, show=lines.append)
    assert network[2].mem is potential and all(module.training for module in network)
    assert torch.equal(state, torch.get_rng_state())
    _, first, second, last = lines[0].splitlines()
    theirs, ours, error = map(float, re.findall(r"([\d.]+)%", first))
    recorded = sffl_snn.load(circuit).record(examples)
    assert ours == pytest.approx(100 * recorded.spikes.values.mean(), abs=0.01)
    assert theirs == pytest.approx(ours, rel=0.02) and error < 2 < theirs
    assert "network[2]" in first and "network[5]" in second and last.endswith("of 12 examples.")


@pytest.mark.parametrize("kind", [SpikingBlock, RateBlock])
def test_our_blocks_and_neuron_convert_with_their_noise(kind):
    torch.manual_seed(0)
    examples, lines = torch.randn(16, 2, 7, 7), []
    blocks = nn.Sequential(kind(2, 6, steps=8, offset=0.2), kind(6, 5, steps=8, pool=1, leak=0.1))
    for _ in range(9):
        blocks(examples)
    network = nn.Sequential(blocks, nn.Flatten(), nn.Linear(80, 3), NoisyLIF(membrane=0.1))
    circuit = sffl_snn.convert(network, examples, steps=8, show=lines.append)
    error = float(re.findall(r"([\d.]+)%", lines[0].splitlines()[1])[2])
    assert error < (4 if kind is SpikingBlock else 20)  # a rate block's pooling is an estimate
    for layer, membrane in zip(circuit.layers, (0.2, 0.2, 0.1), strict=True):
        assert layer.noise == Noise(layer.threshold, round(3**0.5 * membrane * layer.threshold))


def test_training_and_convert_lower_a_block_alike():
    run = train_tiny()
    examples = run.trained.encoder(tiny_data().test.images)[:, 0].astype(np.float32)
    ours = converted(nn.Sequential(*run.network.blocks), examples, stock=True).layers[1]
    trained = run.trained.layers[1]
    assert np.array_equal(ours.weight, trained.weight) and np.array_equal(ours.bias, trained.bias)
    assert (ours.threshold, ours.pooling) == (trained.threshold, trained.pooling)


@pytest.mark.parametrize("stock", [False, True])
def test_lava_agrees_in_the_networks_own_units(small, stock):
    network, examples = small
    if stock:
        network[1], network[2], network[5] = leaky("zero"), nn.MaxPool2d(2), leaky("zero")
    examples = examples * 3 - 1
    circuit = converted(network, examples, stock=stock)
    labels = sffl_snn.load(circuit).evaluate((examples, np.arange(12) % 3)).scores.argmax(1)
    test = sffl_snn.simulate(circuit, (examples[:3], labels[:3]), verify=True, stock=stock)
    figures = test.to_dict()
    assert (test.accuracy, figures["spikes_differing"], figures["scores_differing"]) == (1, 0, 0)
    assert figures["spikes_compared"] > 100


def test_noise_and_mismatch_can_be_added_and_saved(small, tmp_path):
    network, examples = small
    quiet = sffl_snn.load(converted(network, examples))
    for key in ("noise.gaussian", "noise.input", "mismatch.thresholds", "mismatch.weights"):
        changed = quiet.with_settings({f"test.{key}": 0.3})
        assert not np.array_equal(changed.counts(examples)[0], quiet.counts(examples)[0]), key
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
    sffl_snn.load(converted(network, examples, classes="abc")).export(file)
    pixels = (examples[:, 0] * 255).round().byte().numpy()
    labels = [each.label for each in sffl_snn.load(file).predict(examples)]
    np.savez(data, x=pixels, y=labels)
    Image.fromarray(pixels[0]).save(tmp_path / "a.png")
    assert command("evaluate", file, "--data", data)["accuracy"] == 1
    assert command("predict", file, tmp_path / "a.png")["predictions"] == labels[:1]
    assert "--data" in command("evaluate", file, status=2)
    budget = command("inspect", file, "--data", data)
    assert budget["stages"][0]["spikes"] > 0
    for refusal in (
        *budget["refusals"],
        command("simulate", file, "--data", data, "--stock", status=2),
    ):
        assert re.search("Layer 1 has .*subtraction and max pooling of currents", refusal)
    command("export", file, "--out", tmp_path / "b", "--set", "test.noise.membrane=0.1")
    assert load_circuit(tmp_path / "b").layers[1].noise.membrane


class Custom(nn.Sequential):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


def negated():
    norm = nn.BatchNorm2d(1)
    nn.init.constant_(norm.weight, -1)
    return norm


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([nn.Sequential(nn.Identity(), nn.ReLU())], r"network\[0\]\[1\] \(ReLU\) cannot .* Build"),
        ([Custom(nn.Flatten())], r"\(Custom\) cannot be converted. Give its parts"),
        ([snn.Synaptic(0.5, 0.5)], "Synaptic.*snntorch.Leaky"),
        ([snn.Leaky(0.5, reset_mechanism="none")], "never resets"),
        ([snn.Leaky(torch.rand(1, 8, 8))], "several betas"),
        ([snn.Leaky(0.5, torch.rand(1, 8, 8) + 1)], "varies with position"),
        ([snn.Leaky(0.5)] * 2, "used twice"),
        ([nn.Linear(8, 3)], "Put nn.Flatten"),
        ([nn.Flatten(), nn.Linear(60, 3)], r"does not fit its input, .* \(1, 8, 8\)"),
        ([nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect")], "padding_mode"),
        ([nn.Conv2d(1, 2, 3), nn.Conv2d(2, 2, 3, padding=1)], "no neuron between"),
        ([nn.MaxPool2d(2), nn.Conv2d(1, 2, 3)], "follows max pooling"),
        ([nn.MaxPool2d(3, ceil_mode=True)], "ceil_mode"),
        ([nn.MaxPool2d(2), negated()], "negative gain"),
        ([nn.BatchNorm2d(1, track_running_stats=False)], "depends on its batch"),
        ([nn.Flatten(), nn.Linear(64, 3)], "no spiking neurons"),
        ([snn.Leaky(0.5), nn.Conv2d(1, 2, 3)], "no scores of classes"),
    ],
)
def test_what_a_circuit_cannot_hold_is_named_with_the_way_out(modules, message):
    with pytest.raises(UserError, match=message):
        converted(nn.Sequential(*modules), torch.rand(4, 1, 8, 8))


def test_other_mistakes_are_named(small):
    network, examples = small
    for message, (given, options) in {
        "one tensor or array of floats": ((examples * 255).byte(), {}),
        "gives no range": (examples * 0, {}),
        "NaN": (examples / 0, {}),
        "number of steps is 0": (examples, {"steps": 0}),
        "3 outputs": (examples, {"classes": "ab"}),
        "reset by subtraction.*without stock": (examples, {"stock": True}),
    }.items():
        with pytest.raises(UserError, match=message):
            converted(network, given, **options)
