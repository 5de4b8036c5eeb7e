"""The ways in for a deployment: the command, a user's own Lava program, and installing Lava."""

import importlib.metadata
import importlib.util
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from circuits import random_circuit, random_images, reference_trace
from graphs import random_graph, random_stimulus
from sffl_chip.__main__ import main
from sffl_chip.circuit import Circuit, Decoder, save_circuit
from sffl_chip.graph import Output, Reference
from sffl_chip.inputs.format import InputFormat
from sffl_chip.lava import LavaMissing, simulate

EXAMPLE = Path(__file__).parents[3] / "examples" / "lava_program.py"
CIRCUIT = random_circuit(9, stock=True, widths=[5, 6, 7], size=(7, 6))  # takes colour images
IMAGES = random_images(CIRCUIT, 4)


@pytest.fixture
def files(tmp_path):
    """The circuit's, then the images'."""
    save_circuit(CIRCUIT, tmp_path / "circuit")
    paths = [str(tmp_path / f"{index}.png") for index in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image[0].transpose(1, 2, 0)).save(path)
    return [str(tmp_path / "circuit"), *paths]


def scores(**settings):
    return CIRCUIT.readout.scores(reference_trace(CIRCUIT, IMAGES, **settings).sums, CIRCUIT.steps)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done


def test_the_command_classifies_images_without_torch(files):
    done = python("-X", "importtime", "-m", "sffl_chip", *files, "--seed=3", "--trials=2", "--json")
    report, expected = json.loads(done.stdout), scores(seed=3, trials=2)
    assert report["scores"] == expected.tolist()
    assert report["predictions"] == [CIRCUIT.classes[index] for index in expected.argmax(axis=1)]
    assert "sffl_chip.lava" in done.stderr
    assert "torch" not in done.stderr


def test_the_command_prints_a_line_for_each_image(files, capsys):
    main([*files[:3], "--stock"])
    labels = [CIRCUIT.classes[index] for index in scores().argmax(axis=1)]
    assert capsys.readouterr().out == f"{files[1]}\t{labels[0]}\n{files[2]}\t{labels[1]}\n"


def test_a_mistake_exits_with_2_and_one_message(files, capsys):
    for arguments, cause in [
        (["missing", files[1]], "no circuit file at missing"),
        ([files[0], "missing.png"], "missing.png"),
        ([*files, "--trials=0"], "number of trials is 0"),
        ([*files, f"--seed={2**64}"], "the limit is 0 to 2^64"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            main(arguments)
        [message] = capsys.readouterr().err.splitlines()
        assert cause in message


def test_the_example_wires_a_circuit_between_a_source_and_a_sink(files):
    assert len(CIRCUIT.graph.outputs) > 1
    done = python(EXAMPLE, *files)
    expected = [f"{CIRCUIT.classes[row.argmax()]}\t{row.max():.6f}" for row in scores()]
    assert done.stdout.splitlines() == expected


NEURON_PROGRAM = """
import multiprocessing, numpy as np
multiprocessing.Lock()  # fixes the start method, as a DataLoader does
from sffl_chip.circuit import Noise
from sffl_chip.lava.processes import Clock, NoisyLIF
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io.sink import RingBuffer
neurons = NoisyLIF(bias=np.full(400, 25), vth=99, noise=Noise(phase=100), clock=Clock(2))
sink = RingBuffer(shape=(400,), buffer=4)
neurons.s_out.connect(sink.a_in)
neurons.run(RunSteps(4), Loihi2SimCfg(select_tag="fixed_pt"))
print(sink.data.get().reshape(400, 2, 2).sum(axis=2).tolist())
neurons.stop()
"""


def test_a_noisy_neuron_alone_has_fresh_noise_in_each_window():
    counts = np.array(json.loads(python("-c", NEURON_PROGRAM).stdout))  # [neuron, window]
    assert counts.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.08)  # 2 · 25 of 100
    assert np.mean(counts[:, 0] == counts[:, 1]) == pytest.approx(0.5, abs=0.08)


GRAPH_PROGRAM = """
import pickle, sys, numpy as np
from sffl_chip.lava.processes import CircuitProcess
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source
circuit, stimulus = pickle.load(open(sys.argv[1], "rb"))
shown = np.concatenate(stimulus.by_step()).T
network = CircuitProcess(circuit, stimulus.keys)
source.RingBuffer(data=shown).s_out.connect(network.s_in)
recorders = [sink.RingBuffer(shape=port.shape, buffer=shown.shape[-1]) for port in network.outputs]
for port, recorder in zip(network.outputs, recorders):
    port.connect(recorder.a_in)
network.run(RunSteps(shown.shape[-1]), Loihi2SimCfg())
print([recorder.data.get().T.ravel().tolist() for recorder in recorders])
network.stop()
"""


def test_a_circuit_process_runs_any_graph_under_lavas_default_configuration(tmp_path):
    graphs = (random_graph(seed) for seed in range(1, 99, 4))
    graph = next(
        each for each in graphs if len(each.lockstep_groups()) < len(each.layers)
    )  # with a cycle
    graph = graph.reading([Output(0, "potential", "each"), Output(1, "sent", "each")])
    encoder = replace(CIRCUIT.encoder, format=InputFormat((1, *graph.input.shape)))
    circuit, stimulus = Circuit(encoder, graph, Decoder(), (), 9), random_stimulus(graph, 2)
    (tmp_path / "job").write_bytes(pickle.dumps((circuit, stimulus)))
    expected = [each.ravel().tolist() for each in Reference().read(graph, stimulus)]
    assert json.loads(python("-c", GRAPH_PROGRAM, tmp_path / "job").stdout) == expected


STOCK_PROGRAM = """
import pickle, sys
from sffl_chip.lava.host import Host, Job, Loihi2SimCfg
host = Host(Job(pickle.load(open(sys.argv[1], "rb")), 9, stock=True))
for process in host.root.compile(Loihi2SimCfg(select_tag="fixed_pt")).proc_builders:
    print(type(process).__module__, process.model_class.__module__)
"""


def test_stock_means_only_lavas_own_processes_and_models(tmp_path):
    graph = random_graph(1, stock=True)
    weighted = Output(0, weight=np.ones((1, graph.layers[0].shape[0], 1, 1), np.int8))
    graph = graph.reading([weighted, *graph.of_each_layer("sent")])
    (tmp_path / "graph").write_bytes(pickle.dumps(graph))
    assert set(python("-c", STOCK_PROGRAM, tmp_path / "graph").stdout.split()) == {
        f"lava.proc.{kind}.{module}"
        for kind in ("conv", "dense", "lif", "prodneuron", "sparse")
        for module in ("process", "models")
    }


@pytest.mark.parametrize(
    ("pip", "uv", "command"),
    [
        (True, True, "{} -m pip install --no-deps --ignore-requires-python lava-nc==0.10.0"),
        (None, True, "uv pip install --python {} --no-deps lava-nc==0.10.0"),
        (None, None, "{0} -m ensurepip && {0} -m pip install --no-deps"),
    ],
)
def test_without_lava_the_message_has_the_command(monkeypatch, pip, uv, command):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    with monkeypatch.context() as patch, pytest.raises(LavaMissing) as raised:
        patch.setattr(importlib.metadata, "version", absent)
        patch.setattr(importlib.util, "find_spec", lambda _: pip)
        patch.setattr(shutil, "which", lambda _: uv)
        patch.setattr(sys, "executable", "/my venv/python")
        simulate(CIRCUIT, IMAGES)
    assert command.format("'/my venv/python'") in str(raised.value)
