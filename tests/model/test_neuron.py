import copy
import gc
import pickle
import weakref

import pytest
import snntorch
import torch
from snntorch import utils
from torch import nn

from sffl_snn import NoisyLIF, SpikingBlock, reset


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
@pytest.mark.parametrize("start", [reset, utils.reset])
def test_a_reset_starts_a_new_window(start, copied):
    network = nn.Sequential(NoisyLIF(membrane=0, init_hidden=True))
    network = copy.deepcopy(network) if copied else network
    for _ in range(2):
        start(network)
        assert not network[0].mem.any()
        network(torch.zeros(1000))
        phase = network[0].mem.clone()
        network(torch.zeros(1000))
        assert 0.4 < phase.mean() < 0.6 and torch.equal(network[0].mem, phase)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_detached_state_goes_on_with_the_same_window(hidden):
    """After its first spike, this neuron fires at every fourth step, unless it gets a phase."""
    torch.manual_seed(0)
    neuron, spikes = NoisyLIF(membrane=0), []
    mem = neuron.reset_mem()
    for _ in range(100):
        spike, mem = neuron(torch.tensor([0.3]), None if hidden else mem.detach())
        neuron.mem = mem.detach()
        spikes.append(spike)
    assert set(torch.cat(spikes).nonzero().flatten().diff().tolist()) == {4}


def test_reset_reaches_nested_neurons_of_one_network():
    ours, plain, other = (kind(0.9) for kind in (NoisyLIF, snntorch.Leaky, NoisyLIF))
    for neuron in (ours, plain, other):
        neuron(torch.full((9,), -2.0))
    reset(nn.Sequential(nn.ModuleDict({"deep": nn.Sequential(ours, plain)})))
    assert not ours.mem.any() and not plain.mem.any() and other.mem.all()


def test_snntorch_can_cut_the_graph_and_keep_the_window():
    neuron = NoisyLIF(init_hidden=True)
    neuron(torch.full((9,), -2.0, requires_grad=True))
    snntorch.Leaky.detach_hidden()
    assert neuron.mem.all() and not neuron.mem.requires_grad


def test_a_blocks_window_is_the_neurons():
    drive, results = torch.linspace(-0.2, 1, 50, requires_grad=True), []
    neuron = NoisyLIF(0.75, phase=0.5, membrane=0.1, init_hidden=True)
    block = SpikingBlock(1, 1, leak=0.25, phase=0.5, membrane=0.1)
    for steps in (map(neuron, [drive] * 6), block.neuron.window(drive.expand(6, -1))):
        torch.manual_seed(0)
        spikes = torch.stack(list(steps))
        results.append((spikes, *torch.autograd.grad(spikes.sum(), drive)))
    assert results[0][0].any()
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_types_are_kept(dtype):
    inputs = torch.randn(2, 1, 6, 6, dtype=dtype)
    for first in (NoisyLIF(init_hidden=True), SpikingBlock(1, 2, pool=1, steps=2)):
        network = nn.Sequential(nn.Linear(6, 6), first, nn.Linear(6, 2)).to(dtype)
        network(inputs).sum().backward()
        assert network[0].weight.grad.dtype == dtype and network[0].weight.grad.isfinite().all()


@pytest.mark.parametrize("start", [reset, utils.reset])
def test_one_compiled_graph_gives_the_same_spikes_over_windows(start):
    network, results = nn.Sequential(NoisyLIF(0.7, init_hidden=True)), []
    for model in (network, torch.compile(network, backend="eager", fullgraph=True)):
        torch.manual_seed(0)
        for _ in range(2):
            start(network)
            results.append(window(model, torch.full((50,), 0.4), 3))
    assert torch.equal(torch.cat(results[:2]), torch.cat(results[2:]))


def test_the_gradient_is_the_surrogates():
    current = torch.tensor([0.5], requires_grad=True)
    NoisyLIF(phase=0, membrane=0)(current)[0].backward()
    assert current.grad.item() == pytest.approx(1 / (1 + (torch.pi * 0.5) ** 2))  # arctangent's


def test_neurons_neither_pile_up_in_snntorchs_list_nor_leave_it_unasked():
    kept, lengths = NoisyLIF(), []
    for _ in range(3):
        neuron = weakref.ref(NoisyLIF())
        lengths.append(len(snntorch.SpikingNeuron.instances))
        gc.collect()  # which can happen while snnTorch walks the list by index
        assert neuron() is None and len(snntorch.SpikingNeuron.instances) == lengths[-1]
        utils.reset(nn.Sequential(kept))
    assert lengths[1] == lengths[2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_made_after_a_backward_pass_goes_on_with_the_window(clone):
    net = nn.Sequential(nn.Linear(2, 50), NoisyLIF(membrane=0, init_hidden=True))
    net(torch.ones(1, 2)).sum().backward()
    copied = clone(net)
    assert net[1].mem.requires_grad
    assert torch.equal(window(copied, torch.ones(1, 2), 5), window(net, torch.ones(1, 2), 5))


@pytest.mark.filterwarnings("ignore:Inhibition")
def test_inhibition_lets_only_the_strongest_neuron_fire():
    neuron = NoisyLIF(phase=0, membrane=0, inhibition=True, init_hidden=True)
    assert neuron(torch.tensor([[2.0, 4.0, 3.0]])).tolist() == [[0, 1, 0]]
