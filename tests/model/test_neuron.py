import copy
import gc

import pytest
import snntorch
import torch
from snntorch import utils
from torch import nn

from sffl_snn import NoisyLIF


def window(neuron, drive, steps):
    return torch.stack([neuron(drive) for _ in range(steps)])


def test_without_noise_it_follows_a_trace_worked_by_hand():
    neuron = NoisyLIF(0.5, phase=0, membrane=0)
    mem, history = neuron.reset_mem(), []
    for current in (0.5, 0.75, 0.75, 0.25):
        spike, mem = neuron(torch.tensor([current]), mem)
        history.append((spike.item(), mem.item()))
    assert history == [(0, 0.5), (0, 1.0), (1, 0), (0, 0.25)]


def test_a_random_phase_makes_the_count_unbiased_for_a_weak_drive():
    torch.manual_seed(0)
    neuron = NoisyLIF(membrane=0, init_hidden=True)
    counts = window(neuron, torch.full((50_000,), 0.03), 10).sum(0)
    assert counts.mean().item() == pytest.approx(0.3, abs=0.01)


def test_membrane_noise_is_in_thresholds():
    torch.manual_seed(0)
    _, mem = NoisyLIF(phase=0, membrane=0.1, threshold=3.0)(torch.zeros(50_000))
    assert mem.std().item() == pytest.approx(0.3, rel=0.02)


@pytest.mark.parametrize("copied", [False, True])
def test_snntorchs_reset_starts_a_new_window(copied):
    network = nn.Sequential(NoisyLIF(membrane=0, init_hidden=True))
    network = copy.deepcopy(network) if copied else network
    for _ in range(2):
        utils.reset(network)
        assert not network[0].mem.any()
        network(torch.zeros(1000))
        phase = network[0].mem.clone()
        network(torch.zeros(1000))
        assert 0.4 < phase.mean() < 0.6 and torch.equal(network[0].mem, phase)


def test_a_detached_state_goes_on_with_the_same_window():
    neuron = NoisyLIF(membrane=0)
    _, first = neuron(torch.zeros(100))
    assert torch.equal(neuron(torch.zeros(100), first.detach())[1], first)


def test_the_gradient_is_the_surrogates():
    current = torch.tensor([0.5], requires_grad=True)
    NoisyLIF(phase=0, membrane=0)(current)[0].backward()
    assert current.grad.item() == pytest.approx(1 / (1 + (torch.pi * 0.5) ** 2))  # arctangent's


def test_neurons_do_not_pile_up_in_snntorchs_list():
    gc.collect()
    before = len(snntorch.SpikingNeuron.instances)
    for _ in range(20):
        NoisyLIF()(torch.zeros(3))
    gc.collect()
    assert len(snntorch.SpikingNeuron.instances) == before
    snntorch.Leaky.reset_hidden()  # would raise on a dead entry


def test_a_network_can_be_copied_after_a_backward_pass():
    net = torch.nn.Sequential(torch.nn.Linear(2, 3), NoisyLIF(init_hidden=True))
    net(torch.ones(1, 2)).sum().backward()
    utils.reset(net)
    assert copy.deepcopy(net)(torch.ones(1, 2)).shape == (1, 3)


@pytest.mark.filterwarnings("ignore:Inhibition")
def test_inhibition_lets_only_the_strongest_neuron_fire():
    neuron = NoisyLIF(phase=0, membrane=0, inhibition=True, init_hidden=True)
    assert neuron(torch.tensor([[2.0, 4.0, 3.0]])).tolist() == [[0, 1, 0]]
