from dataclasses import replace

import numpy as np
import pytest
import torch

from sffl_chip.circuit import block_layer
from sffl_chip.graph import Graded, Graph, Output, Spikes, present
from sffl_chip.graph.dynamics import convolve
from sffl_chip.graph.ranges import check_layer, peak_current
from sffl_snn import RateBlock, SpikingBlock, ed_terms
from sffl_snn.engine import make_engine
from sffl_snn.model.levels import NoiseLevels
from sffl_snn.model.quantise import quantise


def calibrated(kind, inputs, channels=6, **options):
    torch.manual_seed(0)
    block = kind(inputs.shape[1], channels, **options)
    block.momentum = 1
    block.drive(inputs)
    return block.eval()


def test_gain_control_sets_each_channels_drive():
    inputs = torch.rand(64, 3, 12, 12) * torch.tensor([1, 5, 20])[:, None, None]
    drive = calibrated(SpikingBlock, inputs, gain=0.7, offset=-0.3).drive(inputs)
    assert (drive + 0.3).square().mean((0, 2, 3)).sqrt().tolist() == pytest.approx(
        [0.7] * 6, rel=1e-3
    )


@pytest.mark.parametrize(
    "form", [{}, {"separable": True}, {"sources": torch.tensor([[0, 1, 4], [1, 2, 3]])}]
)
def test_folding_and_rounding_keep_the_drive_at_the_borders_too(form):
    spikes = (torch.rand(32, 5, 7, 6, generator=torch.Generator().manual_seed(0)) < 0.3).float()
    block = calibrated(SpikingBlock, spikes, **form)
    layer = quantise(block.folded(Spikes((5, 7, 6))))
    rounded = (
        convolve(layer.connection.synapses, spikes.numpy()) + layer.neurons.bias
    ) / layer.threshold
    assert np.abs(layer.weight).max() >= 126
    np.testing.assert_allclose(rounded, block.drive(spikes).detach(), atol=0.03)


@pytest.mark.parametrize("kernel", [1, 5, 15])
@pytest.mark.parametrize("spread", [0, 0.01, 20])
@pytest.mark.parametrize("graded", [False, True])
def test_any_block_rounds_to_a_layer_within_lavas_ranges(kernel, spread, graded):
    inputs = torch.randn(8, 3 if graded else 200, 6, 6) * spread + 3
    taken = (Graded if graded else Spikes)(inputs.shape[1:])
    layer = quantise(calibrated(SpikingBlock, inputs, kernel=kernel).folded(taken))
    loudest = NoiseLevels(phase=1, membrane=1.7).rounded(layer.threshold)
    check_layer(replace(layer, noise=loudest))
    usual = NoiseLevels(phase=1, membrane=0.5).rounded(layer.threshold)
    assert peak_current(replace(layer, noise=usual)) < 2**15


@pytest.mark.parametrize(("leak", "phase", "membrane"), [(0, 1, 0.1), (0.25, 0.5, 0.3)])
@pytest.mark.parametrize("drive", [-0.05, 0.05, 0.27, 0.61, 1.5])
def test_rate_counts_have_the_mean_and_variance_of_the_integer_neurons(
    drive, leak, phase, membrane
):
    noise = NoiseLevels(phase, membrane).rounded(2000)
    bias = np.full((1, 100, 100), round(2000 * drive), np.int16)
    layer = block_layer(
        np.zeros((1, 1, 1, 1), np.int8), bias, 2000, round(4096 * leak), 1, noise, graded=True
    )
    inputs = np.zeros((1, 1, 1, 100, 100), np.int8)
    graph = Graph.chain([layer]).reading([Output(0)])
    spiking = make_engine().tensors(graph, present(graph, inputs, 16))[0].float()
    torch.manual_seed(0)
    block = RateBlock(1, 1, pool=1, offset=drive, leak=leak, phase=phase, membrane=membrane)
    drawn = block.eval()(torch.zeros(1, 1, 100, 100)) * 16
    assert drawn.mean().item() == pytest.approx(spiking.mean().item(), abs=0.07)
    assert drawn.var().item() == pytest.approx(spiking.var().item(), rel=0.15, abs=0.02)


def test_a_spiking_block_learns_through_time_in_a_users_own_loop():
    torch.manual_seed(0)
    block, images = SpikingBlock(1, 8, steps=6), torch.randn(8, 1, 10, 10).cumsum(-1)
    optimiser, diversity = torch.optim.Adam(block.parameters(), 0.05), []
    for _ in range(25):
        spikes = block(images)
        diversity.append(ed_terms(spikes.sum(0)[None])[1])
        optimiser.zero_grad()
        (-diversity[-1]).backward()
        optimiser.step()
    assert spikes.shape == (6, 8, 8, 5, 5) and spikes.unique().tolist() == [0, 1]
    assert diversity[-1] > 1.15 * diversity[0]


@pytest.mark.parametrize("kind", [SpikingBlock, RateBlock])
def test_blocks_learn_under_autocast(kind):
    torch.manual_seed(0)
    block = kind(2, 4, steps=4)
    with torch.autocast("cpu"):
        block(torch.randn(3, 2, 6, 6)).square().sum().backward()
    assert 0 < block.spatial.weight.grad.norm() < torch.inf


def test_a_block_in_half_precision_takes_more_places_than_that_type_can_count():
    block, inputs = RateBlock(1, 2, steps=2).half(), torch.randn(128, 1, 28, 28).half() + 2
    assert block(inputs).dtype == torch.float16
    assert block.mean.item() == pytest.approx(2 * block.momentum, rel=0.02)
