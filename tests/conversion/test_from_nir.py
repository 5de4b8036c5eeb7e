"""Files that snnTorch, Norse and Sinabs write, against those libraries' own spikes."""

import nir
import norse.torch
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

from networks import agreement, converted, leaky
from sffl_snn import UserError

STEPS = 16


@pytest.fixture
def examples():
    torch.manual_seed(0)
    return torch.rand(24, 1, 8, 8) * torch.rand(24, 1, 1, 1)


def strong(module, gain=6):
    with torch.no_grad():
        module.weight *= gain
    return module


def saved(graph, folder):
    nir.write(folder / "net.nir", graph)
    return folder / "net.nir"


@pytest.mark.parametrize(("mechanism", "reset"), [("zero", None), ("subtract", "subtract_delayed")])
def test_a_file_from_snntorch(examples, tmp_path, mechanism, reset):
    def neurons(*shape):
        return leaky(mechanism, torch.full(shape, 0.8), threshold=torch.ones(shape))

    network = nn.Sequential(
        strong(nn.Conv2d(1, 4, 3)),
        neurons(4, 6, 6),
        nn.Flatten(),
        strong(nn.Linear(144, 5)),
        neurons(5),
    )
    path = saved(export_to_nir(network, examples[:1], ignore_dims=[0]), tmp_path)
    assert agreement(network, converted(path, examples, reset=reset), examples) > 0.95


@pytest.mark.parametrize("leak", [False, True])
def test_a_file_from_norse(examples, tmp_path, leak):
    def neurons(size):
        if not leak:
            return norse.torch.IAFCell(norse.torch.IAFParameters(torch.ones(size)))
        values = (torch.full((size,), value) for value in (200.0, 0.0, 0.2, 0.0))
        return norse.torch.LIFBoxCell(norse.torch.LIFBoxParameters(*values))

    examples, state, counts = examples.flatten(1), None, 0
    network = norse.torch.SequentialState(
        strong(nn.Linear(64, 30)), neurons(30), strong(nn.Linear(30, 5)), neurons(5)
    )
    path = saved(norse.torch.to_nir(network, examples[0]), tmp_path)
    for _ in range(STEPS):
        spikes, state = network(examples, state)
        counts += spikes.detach().numpy()
    if leak:
        with pytest.raises(UserError, match="how long a step is"):
            converted(path, examples)
    circuit = converted(path, examples, dt=1e-6 if leak else None)
    assert agreement(None, circuit, examples, counts / STEPS) > 0.95


def test_a_file_from_sinabs(examples, tmp_path):
    sinabs = pytest.importorskip("sinabs")

    def neurons():
        single = sinabs.activation.SingleSpike
        return sinabs.layers.IAFSqueeze(num_timesteps=STEPS, spike_fn=single)

    network = nn.Sequential(
        strong(nn.Conv2d(1, 4, 3), 2),
        neurons(),
        sinabs.layers.SumPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 5),
        neurons(),
    )
    frames = examples.repeat_interleave(STEPS, 0)
    expected = network(frames).unflatten(0, (-1, STEPS)).mean(1).detach().numpy()
    graph = sinabs.to_nir(network, frames)
    graph.infer_types()
    path = saved(graph, tmp_path)
    assert agreement(None, converted(path, examples, reset="subtract"), examples, expected) > 0.95


def test_other_graphs_are_refused(examples, tmp_path):
    def graph(node, *edges):
        nodes = {"in": nir.Input(np.array([64])), "a": node, "out": nir.Output(np.array([64]))}
        return nir.NIRGraph(nodes, [("in", "a"), ("a", "out"), *edges], type_check=False)

    ones = np.ones(64)
    (tmp_path / "text").write_text("no graph")
    for message, source in {
        r"'a' \(Delay\) cannot be converted": graph(nir.Delay(ones)),
        "branches, loops": graph(nir.IF(ones, ones), ("a", "a")),
        "away from zero": graph(nir.IF(ones, ones, ones / 2)),
        "not a NIR file": tmp_path / "text",
        "absent": tmp_path / "absent",
        "Cannot convert this list": [snn.Leaky(0.5)],
    }.items():
        with pytest.raises(UserError, match=message):
            converted(source, examples.flatten(1))
