"""The peers do the same work as our engines."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from circuits import (
    changed,
    random_circuit,
    random_event_circuit,
    random_images,
    random_recordings,
    reference_trace,
)
from sffl_chip.circuit import Noise, block_layer
from sffl_chip.errors import UserError
from sffl_chip.graph import Output, present
from sffl_snn.bench.inference import (
    EAGER,
    JELLY,
    OUR_MODULES,
    PEERS,
    Setting,
    measure_inference,
)
from sffl_snn.bench.peers import PeerLayer
from sffl_snn.bench.training import LEARNERS, OUR_RULE, make_stages
from sffl_snn.engine import make_engine

each_peer = pytest.mark.parametrize(  # SpikingJelly 2 does not exist for Python 3.10
    "name", [EAGER, JELLY] if sys.version_info >= (3, 11) else [EAGER]
)


def with_layers(circuit, **changes):
    return circuit.with_layers(changed(layer, **changes) for layer in circuit.layers)


@each_peer
@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6, 7])
def test_without_noise_a_peer_gives_our_very_counts(name, seed):
    circuit = random_circuit(seed, stock=True, noisy=False, widths=[6, 9, 5])
    circuit = with_layers(circuit, leak=0)
    circuit = replace(
        circuit,
        encoder=replace(
            circuit.encoder,
            format=replace(circuit.encoder.format, shape=(1, *circuit.encoder.shape[1:])),
        ),
    )
    images = random_images(circuit, 3)
    peer = PEERS[name](circuit.layers, channels_last=seed % 2 == 0)
    for _ in range(2):  # no state is left over
        counts = peer(torch.from_numpy(circuit.encoder(images)), circuit.steps, 2)
        expected = reference_trace(circuit, images, trials=2).outputs
        assert expected[-1].any()
        for found, outputs in zip(counts, expected, strict=True):
            np.testing.assert_array_equal(found, outputs.sum(2))


@each_peer
def test_with_noise_a_peer_fires_at_our_rates_and_another_rate_is_refused(name, tiny_workload):
    assert measure_inference(tiny_workload, name, Setting(128))["rate_error"] < 0.02
    quiet = replace(tiny_workload, circuit=with_layers(tiny_workload.circuit, noise=Noise()))
    assert "firing rates" in measure_inference(quiet, name, Setting(128))["failure"]


@each_peer
def test_a_peer_leaks_and_is_shaken_as_our_neurons_are(name, tiny_workload):
    circuit = tiny_workload.circuit
    circuit = with_layers(
        circuit,
        leak=2048,
        noise=Noise(phase=circuit.layers[0].threshold, membrane=circuit.layers[0].threshold),
    )
    images = tiny_workload.images(64).images
    counts = PEERS[name](circuit.layers)(torch.from_numpy(circuit.encoder(images)), 4, 1)
    for found, outputs in zip(counts, reference_trace(circuit, images).outputs, strict=True):
        assert found.mean().item() == pytest.approx(outputs.sum(2).mean(), rel=0.03)


def test_our_snntorch_engine_gives_the_definitions_sums(tiny_workload):
    assert measure_inference(tiny_workload, OUR_MODULES, Setting(4))["sums_compared"] == 20


def test_torch_can_compile_a_peer_with_groups():
    layer = random_circuit(0, widths=[6, 4], stock=True, noisy=False).layers[1]
    groups = np.int32([[0, 1, 5], [2, 3, 4]])
    peer = PeerLayer(
        changed(layer, weight=layer.weight[:, :3], channels=groups), torch.channels_last, None
    )
    spikes = torch.ones(1, *layer.connection.signal.shape)
    with torch.inference_mode():
        assert torch.equal(torch.compile(peer, backend="eager")(spikes), peer(spikes))


def test_noise_that_the_peers_lack_is_refused(tiny_workload):
    with pytest.raises(UserError, match="spike-time jitter, which the peers cannot"):
        PEERS[EAGER](with_layers(tiny_workload.circuit, noise=Noise(delay=9)).layers)


@pytest.mark.parametrize("learner", list(LEARNERS)[1 : 3 + (sys.version_info >= (3, 11))])
@pytest.mark.parametrize("block", [0, 1])
def test_a_peer_has_our_loss_and_trains_only_its_block(learner, block, tiny_workload):
    theirs = make_stages(tiny_workload, learner, steps=4, batch=128)[block]
    ours = make_stages(tiny_workload, OUR_RULE, steps=4, batch=128)[block]
    assert theirs.steps == ours.steps == 4
    assert theirs.update(0) == pytest.approx(ours.update(0), rel=0.1, abs=0.05)
    for index, each in enumerate(theirs.network.blocks):
        moved = [p.grad is not None and bool(p.grad.any()) for p in each.parameters()]
        assert moved == [index == block] * len(moved)


@each_peer
def test_a_peer_counts_our_spikes_on_delayed_events(name):
    circuit = random_event_circuit(3)
    rng, taken = np.random.default_rng(0), circuit.graph.input
    weight = rng.integers(-100, 128, (4, taken.shape[0], 3, 3), np.int8)
    layer = block_layer(weight, np.zeros((4, *taken.shape[1:]), np.int16), 900, graded=True)
    circuit = circuit.with_layers(
        [replace(layer, connections=(replace(layer.connection, signal=taken),))]
    )
    inputs = circuit.encoder(random_recordings(circuit, 3))
    (counts,) = PEERS[name](circuit.layers).eval()(torch.from_numpy(inputs), circuit.steps, 1)
    graph = circuit.graph.reading([Output(0)])
    (ours,) = make_engine().read(graph, present(graph, inputs, circuit.steps))
    assert ours[1:].any() and counts[0].tolist() == ours[:, 0].tolist()
