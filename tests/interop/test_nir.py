"""Exported graphs, read back from their files and run by Norse and NIRTorch."""

import json
from dataclasses import replace

import h5py
import nir
import nirtorch
import norse.torch
import numpy as np
import pytest
import torch
from torch import nn

import sffl_snn
from circuits import changed, random_circuit, random_images, reference_trace
from models import Model, assert_close, converted, leaky, own_outputs, random_class, spikes
from sffl_chip.circuit import Noise, PixelEncoder, classify
from sffl_chip.errors import UserError
from sffl_chip.graph import Graded, Reference
from sffl_chip.inputs.format import InputFormat
from sffl_snn.cli import main
from sffl_snn.interop.nir import decode, encode, export_nir, to_nir
from tiny import tiny_data, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.load is being deprecated")


def with_layers(circuit, **changes):
    return circuit.with_layers(changed(layer, **changes) for layer in circuit.layers)


def exportable(seed, **options):
    """No leak, no noise, and still images."""
    circuit = with_layers(random_circuit(seed, **options), leak=0, noise=Noise())
    encoder = replace(
        circuit.encoder,
        format=replace(circuit.encoder.format, shape=(1, *circuit.encoder.shape[1:])),
    )
    return replace(circuit, encoder=encoder)


def read_back(circuit, folder):
    export_nir(circuit, folder / "circuit.nir")
    return nir.read(folder / "circuit.nir")


def steps_of(graph, images):
    return torch.tensor(encode(graph, images))


def nirtorch_sums(graph, images):
    def neurons(node):
        return norse.torch.IAFCell(norse.torch.IAFParameters(torch.tensor(node.v_threshold)))

    model, state, sums = nirtorch.nir_to_torch(graph, {nir.IF: neurons}), None, 0
    for inputs in steps_of(graph, images):
        output, state = model(inputs, state)
        sums = sums + output.detach().numpy()
    return sums


@pytest.mark.parametrize("seed", range(10))
def test_norse_gives_the_same_spikes(seed, tmp_path):
    circuit = exportable(seed)
    images, graph = random_images(circuit, 3), read_back(circuit, tmp_path)
    trace = reference_trace(circuit, images)
    model, state = norse.torch.from_nir(graph), None
    assert trace.spikes[0].any()
    for step, inputs in enumerate(steps_of(graph, images)):
        _, state = model(inputs, state)
        for index, layer in enumerate(circuit.layers):
            spikes = state.cache[f"layer{index + 1}_neurons"]
            outputs = state.cache[f"layer{index + 1}_or"] if layer.pooling else spikes
            assert np.array_equal(spikes.detach(), trace.spikes[index][0, :, step])
            assert np.array_equal(outputs.detach(), trace.outputs[index][0, :, step])


@pytest.mark.parametrize("seed", range(3))
def test_nirtorch_gives_the_same_sums(seed, tmp_path):
    circuit = exportable(seed, noisy=False, widths=[4, 5, 6])
    images, graph = random_images(circuit, 3), read_back(circuit, tmp_path)
    assert np.array_equal(nirtorch_sums(graph, images), reference_trace(circuit, images).sums[0])


@pytest.mark.parametrize("seed", range(3))
def test_sinabs_gives_the_same_sums(seed, tmp_path):
    """Sinabs asks for an older nir than ours, so CI installs it without its dependencies."""
    sinabs = pytest.importorskip("sinabs")
    circuit = exportable(seed)
    images, graph = random_images(circuit, 3), read_back(circuit, tmp_path)
    inputs = steps_of(graph, images).transpose(0, 1)
    model = sinabs.from_nir(graph, batch_size=3)
    for layer in model.modules():
        if isinstance(layer, sinabs.layers.IAF):
            layer.spike_fn, layer.min_v_mem = sinabs.activation.SingleSpike, None
            layer.reset_fn = sinabs.activation.MembraneReset()
    _, state = model(inputs.flatten(0, 1))
    shares = sum(value for name, value in state.cache.items() if name.endswith("_weights"))
    sums = shares.unflatten(0, inputs.shape[:2]).sum(1)
    assert np.array_equal(sums.detach(), reference_trace(circuit, images).sums[0])


def test_the_file_holds_only_what_older_readers_know(tmp_path):
    graph = read_back(exportable(0), tmp_path)
    assert not any(isinstance(node, nir.Linear) for node in graph.nodes.values())
    with h5py.File(tmp_path / "circuit.nir") as file:
        assert not any("v_reset" in node for node in file["node/nodes"].values())


def test_the_helper_encodes_as_the_circuit_does(tmp_path):
    circuit = exportable(0)
    circuit = replace(
        circuit,
        encoder=replace(
            circuit.encoder, tail=0.25, format=replace(circuit.encoder.format, span=(-40.0, 11.0))
        ),
    )
    images = random_images(circuit, 2)
    inputs = encode(read_back(circuit, tmp_path), images / 5 - 40)
    assert np.array_equal(inputs, [circuit.encoder(images)[:, 0]] * circuit.steps)


def test_a_noisy_run_is_refused_and_the_command_named_gives_one_that_keeps_its_accuracy(tmp_path):
    noisy, quiet, data = tmp_path / "noisy", tmp_path / "quiet", tmp_path / "data.npz"
    train, test = tiny_data().train, tiny_data().test
    np.savez(
        data,
        x_train=train.images[:, 0],
        y_train=train.labels,
        x_test=test.images[:, 0],
        y_test=test.labels,
    )
    run = train_tiny(out=noisy, data=data)
    with pytest.raises(UserError, match="NIR has no noise") as refusal:
        export_nir(run.circuit, tmp_path / "n.nir")
    assert not (tmp_path / "n.nir").exists()

    names = {"RUN/recipe.toml": noisy / "recipe.toml", "RUN": noisy, "DATA": data, "NEW": quiet}
    advice = [names.get(word, word) for word in str(refusal.value).split("sffl-snn")[1].split()]
    for arguments in (advice, ["export", quiet, "--format=nir", "--out", tmp_path / "n.nir"]):
        with pytest.raises(SystemExit, match="0"):
            main(list(map(str, arguments)))
    graph = nir.read(tmp_path / "n.nir")
    readout, sums = graph.metadata["readout"], nirtorch_sums(graph, test.images)
    outputs = readout["scale"] * sums / graph.metadata["steps"] + readout["bias"]
    scores = outputs**2 if readout["score"] == "square" else outputs
    accuracy = np.mean(scores.argmax(axis=1) == test.labels)
    assert accuracy == sffl_snn.load(quiet).evaluate().accuracy
    assert accuracy > max(0.5, run.evaluate().accuracy - 0.1)


def test_classes_and_scoring_travel_as_metadata(tmp_path):
    circuit = replace(exportable(0), classes=("é", "猫", "c"))
    metadata = read_back(circuit, tmp_path).metadata
    assert json.loads(metadata["classes"]) == ["é", "猫", "c"]
    assert np.array_equal(metadata["readout"]["scale"], circuit.readout.scale)
    assert metadata["readout"]["score"] == "square"


def test_simple_biases_give_simple_graphs():
    circuit = exportable(0, widths=[2], size=(8, 8))
    weight = np.ones((2, circuit.encoder.shape[1], 3, 3), np.int8)
    bias = np.array([5, -7], np.int16)[:, None, None] * np.ones((8, 8), np.int16)
    nodes = to_nir(with_layers(circuit, weight=weight, padding=(1, 1), bias=bias)).nodes
    assert "layer1_bias" not in nodes and nodes["layer1_conv"].bias.tolist() == [5, -7]
    bias[:, 0], bias[:, :, -1] = 3, 11
    nodes = to_nir(with_layers(circuit, weight=weight, padding=(1, 1), bias=bias)).nodes
    assert nodes["layer1_bias"].weight.shape[2:] == (3, 3)


def test_only_our_own_file_is_replaced(tmp_path):
    path, graph = tmp_path / "circuit.nir", read_back(exportable(0), tmp_path)
    export_nir(exportable(1), path)
    graph.metadata = {}
    nir.write(path, graph)
    theirs = path.read_bytes()
    with pytest.raises(UserError, match="left alone"):
        export_nir(exportable(0), path)
    assert path.read_bytes() == theirs


def test_a_trained_network_reads_back_with_the_same_sums(tmp_path):
    circuit, images = train_tiny({"noise.scale": 0}).circuit, tiny_data().test.images[:20]
    inputs = steps_of(read_back(circuit, tmp_path), images)
    sums = converted(tmp_path / "circuit.nir", inputs, time_axis=0)(inputs).sum(0)
    assert np.array_equal(sums, reference_trace(circuit, images).sums[0])


@pytest.mark.parametrize("seed", range(7))
def test_a_converted_network_reads_back(seed, tmp_path):
    model, inputs = random_class(seed)
    net = converted(model, inputs := inputs * 2 - 0.5 * (seed % 2), time_axis=0, tolerance=1)
    graph = read_back(net.circuit, tmp_path)
    found, expected = converted(tmp_path / "circuit.nir", inputs, time_axis=0)(inputs), net(inputs)
    found = found.amax(0) if graph.nodes["output"].metadata["over"] == "max" else found.sum(0)
    assert_close(found, expected.sum(0) if expected.ndim == 3 else expected, 0.15)


def test_norse_runs_a_converted_network_in_the_models_units(tmp_path):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(1, 3, 3, 2, 1), leaky(1.0, "zero"), nn.MaxPool2d(2))
    model, inputs = Model(lambda m, x: m.layers(x), layers=layers), torch.randn(9, 1, 8, 8) + 0.3
    theirs, state = (
        norse.torch.from_nir(read_back(converted(model, inputs, steps=8).circuit, tmp_path)),
        None,
    )
    total = 0
    for _ in range(8):
        spikes, state = theirs(inputs, state)
        total = total + spikes.detach()
    assert_close(total, own_outputs(model, inputs, 8).sum(0))


def test_norse_gives_the_spikes_of_leaky_neurons(tmp_path):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(12, 16), leaky(torch.linspace(0.5, 1, 16), "zero"))
    model, inputs = Model(lambda m, x: m.layers(x), layers=layers), spikes(30, 32, 12)
    net = converted(model, inputs, time_axis=0)
    theirs, state, found = norse.torch.from_nir(read_back(net.circuit, tmp_path), dt=1.0), None, []
    for step in inputs:
        fired, state = theirs(step, state)
        found.append(fired.detach())
    assert_close(torch.stack(found), net(inputs), 0.01)


def test_norse_gives_the_scores_of_a_network_with_delays_and_time_bins(tmp_path):
    rng = np.random.default_rng(0)
    frames = (rng.random((40, 12, 1, 1, 16)) < 0.2).astype(np.uint8)
    labels = np.arange(40) % 2
    frames[labels == 0, :6, ..., :8] = 1
    frames[labels == 1, 6:, ..., :8] = 1
    settings = {"input.delays": 2, "readout.time_bins": 3, "noise.scale": 0, "readout.epochs": 2}
    settings |= {"network.channels": [8, 8], "learning.updates": 1, "input.time_axis": 1}
    run = sffl_snn.train("events", (frames, labels), None, settings, progress=False)
    assert len(run.circuit.graph.input.delays) == len(run.circuit.graph.outputs[0].starts) == 3

    graph = read_back(run.circuit, tmp_path)
    theirs, state, outputs = norse.torch.from_nir(graph, dt=1.0), None, []
    for step in steps_of(graph, frames):
        _, state = theirs(step, state)
        outputs.append(sum(v.detach() for k, v in state.cache.items() if k.endswith("_weights")))
    expected = torch.tensor(classify(run.circuit, frames, Reference()).scores)
    assert_close(torch.tensor(decode(graph, torch.stack(outputs))), expected, 0.02)


def test_inputs_in_two_values_export_as_one_in_floats(tmp_path):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(6, 16), leaky(0.9, "zero"))
    model, inputs = Model(lambda m, x: m.layers(x), layers=layers), torch.rand(10, 64, 6)
    examples = inputs.clone()
    examples[0, 0, 0] = 40
    circuit = converted(model, examples, time_axis=0, tolerance=0.1).circuit
    assert circuit.encoder.remainders
    found = converted(read_back(circuit, tmp_path), inputs, time_axis=0)(inputs)
    assert_close(found.sum(0), own_outputs(model, inputs, time_axis=0).sum(0))


def test_a_window_in_which_the_floor_can_matter_is_refused():
    """Frames give up to ±98,425 a step: two steps reach the floor, and two more the threshold."""
    circuit = exportable(0, noisy=False, widths=[1], size=(5, 5))
    encoder = PixelEncoder(
        InputFormat((2, 1, 5, 5)), np.full(1, 128, np.uint8), np.ones((1,) * 4, np.int16), 1.0
    )
    signal, (layer,) = Graded((1, 5, 5)), circuit.layers
    layer = replace(layer, connections=(replace(layer.connection, signal=signal),))
    circuit = with_layers(
        replace(
            circuit, encoder=encoder, graph=replace(circuit.graph, input=signal, layers=(layer,))
        ),
        weight=np.full((1, 1, 5, 5), 127, np.int8),
        padding=(2, 2),
        bias=np.zeros((1, 5, 5), np.int16),
        threshold=100,
        thresholds=None,
    )
    to_nir(replace(circuit, steps=3))
    to_nir(
        replace(
            circuit,
            steps=100,
            encoder=replace(encoder, format=replace(encoder.format, shape=(1, 1, 5, 5))),
        )
    )
    with pytest.raises(UserError, match="4 steps; the limit for NIR is 3"):
        to_nir(replace(circuit, steps=4))
