"""Files that other libraries write, against those libraries' own spikes."""

import re
from ast import literal_eval

import nir
import norse.torch
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

import sffl_snn
from models import Model, assert_close, converted, leaky, own_outputs, spikes
from sffl_snn import UserError


def strong(*modules, gain=3, kind=nn.Sequential):
    network = kind(*modules)
    Model(None, gain, network=network)
    return network


def saved(graph, folder):
    nir.write(folder / "net.nir", graph)
    return folder / "net.nir"


def graph_of(nodes, *edges, size=1):
    ends = {"in": nir.Input(np.array([size])), "out": nir.Output(np.array([size]))}
    return nir.NIRGraph(nodes | ends, [tuple(e.split()) for e in edges], type_check=False)


def ones(value=1.0, size=1):
    return np.full(size, value)


@pytest.mark.parametrize(("own", "reset"), [("zero", "zero"), ("subtract", "subtract_delayed")])
def test_a_file_from_snntorch(tmp_path, own, reset):
    def neurons(beta, *shape):
        return leaky(torch.full(shape, beta), own, threshold=torch.ones(shape))

    layers = nn.Conv2d(1, 4, 3), neurons(0.8, 4, 6, 6), nn.Flatten(), nn.Linear(144, 5)
    network, inputs = strong(*layers, neurons(1.02, 5)), spikes(12, 20, 1, 8, 8)
    path = saved(export_to_nir(network, inputs[0, :1], ignore_dims=[0]), tmp_path)
    with pytest.raises(UserError, match=r"needs reset=.*snnTorch.*Norse.*Sinabs.*Jelly.*Rockpool"):
        converted(path, inputs, time_axis=0)
    found = converted(path, inputs, time_axis=0, reset=reset)(inputs)
    assert_close(found, own_outputs(network, inputs, time_axis=0))


def test_a_nested_recurrent_graph_as_snntorch_writes_it():
    from snntorch.export_nir import _extract_snntorch_module as node

    neuron = snn.RSynaptic(0.5, 0.8, linear_features=9, init_hidden=True)
    network, inputs = strong(nn.Linear(9, 9), neuron), spikes(12, 20, 9)
    graph = graph_of(
        {"fc": node(network[0]), "lif": node(neuron)}, "in fc", "fc lif", "lif out", size=9
    )
    found = converted(graph, inputs, time_axis=0, reset="subtract_delayed")(inputs)
    assert_close(found, own_outputs(network, inputs, time_axis=0))


def test_resets_that_differ_by_node_are_asked_for():
    def constants():
        return {"beta": torch.full((16,), 0.9), "threshold": torch.full((16,), 0.5)}

    hidden = snn.RLeaky(**constants(), linear_features=16, reset_mechanism="zero", init_hidden=True)
    last = leaky(reset="zero", **constants())
    network = strong(nn.Linear(12, 16), hidden, nn.Linear(16, 16), last, gain=1.5)
    inputs = spikes(20, 32, 12)
    graph = export_to_nir(network, inputs[0, 0])
    for reset in ("zero", "zero_delayed"):
        with pytest.raises(UserError, match="a reset for each node") as refusal:
            converted(graph, inputs, time_axis=0, reset=reset)
    advice = literal_eval(re.search("reset=({.*})", str(refusal.value))[1])
    found = converted(graph, inputs, time_axis=0, reset=advice)(inputs)
    assert_close(found.sum(0), own_outputs(network, inputs, time_axis=0).sum(0))
    with pytest.raises(UserError, match="names 'lif'; the graph's neurons are"):
        converted(graph, inputs, time_axis=0, reset={"lif": "zero"})


@pytest.mark.parametrize("engine", ["fused", "lava"])
def test_neurons_as_rockpool_writes_them_fire_several_times_in_a_step(engine):
    """As in its SynNet, the currents last 2 to 1,024 steps, and slow ones have small weights."""
    rng, dt = np.random.default_rng(0), 1e-3
    tau_mem, tau_syn = np.full(10, 2 * dt), 2.0 ** np.arange(1, 11) * dt
    beta, alpha = np.exp(-dt / tau_mem), np.exp(-dt / tau_syn)
    weight = rng.uniform(-0.5, 2, (10, 16)) * dt / tau_syn[:, None]
    neurons = nir.CubaLIF(tau_syn, tau_mem, tau_mem * beta / dt, ones(0, 10), ones(1, 10))
    graph = nir.NIRGraph.from_list(nir.Linear(weight), neurons)
    inputs = rng.poisson(0.5, (200, 8, 16))
    current, potential, expected = 0, 0, []
    for frame in inputs:
        current = (current + frame @ weight.T) * alpha
        potential = potential * beta + current
        expected.append(np.floor(potential).clip(0, 31))
        potential = potential - expected[-1]

    known = {"time_axis": 0, "dt": dt, "reset": "subtract"}
    with pytest.raises(UserError, match="needs spikes_per_step="):
        converted(graph, inputs, **known)
    circuit = converted(graph, inputs, **known, spikes_per_step=31).circuit
    found = sffl_snn.load(circuit, engine=engine)(inputs[:, :2])
    assert found.max() > 5
    counts = torch.tensor(np.sum(expected, 0)[:2], dtype=torch.float32)
    assert_close(torch.tensor(found.sum(0)), counts, 0.03)


@pytest.mark.parametrize("kind", ["IAF", "LIFBox", "LIF"])
def test_a_file_from_norse(tmp_path, kind):
    def each(*values):
        return (torch.full((20,), value) for value in values)

    neurons = {
        "IAF": norse.torch.IAFCell(norse.torch.IAFParameters(*each(1.0))),
        "LIFBox": norse.torch.LIFBoxCell(norse.torch.LIFBoxParameters(*each(10.0, 0.0, 0.03, 0.0))),
        "LIF": norse.torch.LIFCell(norse.torch.LIFParameters(*each(200.0, 100.0, 0.0, 0.3, 0.0))),
    }[kind]
    leak = norse.torch.LIBoxCell(norse.torch.LIBoxParameters(*each(100.0, 0.0)))
    layers = nn.Linear(30, 20), neurons, nn.Linear(20, 20), leak
    network, inputs = strong(*layers, kind=norse.torch.SequentialState), spikes(16, 10, 30)
    path, state, expected = saved(norse.torch.to_nir(network, inputs[0, 0]), tmp_path), None, []
    for step in inputs:
        potential, state = network(step, state)
        expected.append(potential.detach())
    with pytest.raises(UserError, match="needs dt="):
        converted(path, inputs, time_axis=0, reset="zero")
    options = {"decay": "euler_unscaled"} if kind == "LIF" else {}
    net = converted(path, inputs, time_axis=0, dt=1e-6, reset="zero", **options)
    assert_close(net(inputs), torch.stack(expected))
    if kind == "LIFBox":
        with pytest.raises(UserError, match="silent"):
            converted(path, inputs, time_axis=0, dt=1e-9, reset="zero")


@pytest.mark.parametrize(
    ("leak", "several", "asked"),
    [
        ({}, False, {"spikes_per_step": 1}),
        ({}, True, {"spikes_per_step": 8}),
        ({"norm_input": True}, False, {"decay": "exact"}),
        ({"norm_input": False}, True, {"decay": "exact_unscaled"}),
    ],
)
def test_a_file_from_sinabs(tmp_path, leak, several, asked):
    sinabs = pytest.importorskip("sinabs")

    def neurons(size):
        fires = sinabs.activation.MultiSpike if several else sinabs.activation.SingleSpike
        options = {"spike_threshold": torch.ones(size), "spike_fn": fires}
        if leak:
            return sinabs.layers.LIF(torch.full((size,), 2.0), **options, **leak)
        return sinabs.layers.IAF(**options)

    network = strong(nn.Linear(30, 20), neurons(20), nn.Linear(20, 5), neurons(5), gain=4)
    inputs = spikes(10, 16, 30)
    expected = network(inputs).detach()
    path, known = (
        saved(sinabs.to_nir(network, inputs[:1, :1]), tmp_path),
        {"dt": 1, "reset": "subtract"},
    )
    with pytest.raises(UserError, match=f"needs {next(iter(asked))}="):
        converted(path, inputs, time_axis=1, **known)
    known |= {"spikes_per_step": 8 if several else 1} | asked
    assert expected.max() > 1 or not several
    assert_close(converted(path, inputs, time_axis=1, **known)(inputs), expected, 0.2)


@pytest.mark.parametrize("leak", [False, True])
def test_a_file_from_spikingjelly(tmp_path, leak):
    jelly = pytest.importorskip("spikingjelly.activation_based.nir_exchange")
    from spikingjelly.activation_based import neuron

    cells = neuron.LIFNode(3.0, v_threshold=0.7, v_reset=0.2) if leak else neuron.IFNode()
    network, inputs = strong(nn.Linear(30, 20), cells), spikes(16, 10, 30)
    jelly.export_to_nir(network, inputs[0, :1], tmp_path / "net.nir")
    cells.reset()
    expected = torch.stack([*map(network, inputs)]).detach()
    net = converted(tmp_path / "net.nir", inputs, time_axis=0, dt=1e-4, reset="zero")
    assert_close(net(inputs), expected)


def test_delays_branches_and_a_cycle_worked_by_hand():
    """`a` relays the input. `b` needs two spikes at once, and silences `a` for the next step."""
    relay = {
        name: nir.LIF(ones(0.5), ones(), ones(0), ones(level))
        for name, level in (("a", 0.5), ("b", 1.5))
    }
    nodes = relay | {"late": nir.Delay(ones(1.0)), "back": nir.Scale(ones(-1))}
    graph = graph_of(nodes, "in a", "a late", "late b", "a b", "b back", "back a", "b out")
    inputs = torch.tensor([[1.0, 1, 1, 1, 1, 1, 1, 1]])[..., None]
    # a: 1 1 1 0 1 0 1 0 would follow if b fired at 2, 4 and 6, where a fired two steps before too.
    net = converted(graph, inputs, time_axis=1, dt=0.5, reset="zero")
    assert net(inputs).ravel().tolist() == [0, 0, 1, 0, 1, 0, 1, 0]


def test_an_integrator_with_a_current_and_a_resting_potential():
    """Euler's steps: the current is 1, 0.5, 0.25, and v gains (2 · current + 1 − v) / 4."""
    graph = graph_of(
        {"a": nir.CubaLI(ones(2), ones(4), ones(2), ones(1), ones(2))}, "in a", "a out"
    )
    inputs = torch.tensor([[[1.0], [0], [0]]])
    found = converted(graph, inputs, time_axis=1, dt=1)(inputs)
    assert found.ravel().tolist() == pytest.approx([0.75, 1.0625, 1.171875], rel=2e-3)


def test_other_graphs_are_refused(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("no graph")
    cells, inputs = {"a": nir.IF(ones(), ones())}, torch.rand(4, 1)
    for message, source in {
        r"'a' \(Threshold\) cannot be converted": graph_of(
            {"a": nir.Threshold(ones())}, "in a", "a out"
        ),
        "no whole numbers of steps": graph_of(
            cells | {"d": nir.Delay(ones(0.5))}, "in d", "d a", "a out"
        ),
        "takes the potential": graph_of(cells | {"i": nir.I(ones())}, "in i", "i a", "a out"),
        "give time_axis": graph_of(cells, "in a", "a out", size=3),
        "not a NIR file": tmp_path / "text",
        "absent": tmp_path / "absent",
        "Cannot convert this list": [snn.Leaky(0.5)],
    }.items():
        with pytest.raises(UserError, match=message):
            converted(source, inputs, steps=4, dt=1, reset="zero")
    monkeypatch.setattr(nir, "read", lambda filename: None)  # as in nir 1.0.4
    with pytest.raises(UserError, match="too old"):
        converted(tmp_path / "text", inputs, steps=4)
