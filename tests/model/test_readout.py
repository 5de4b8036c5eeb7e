import pytest
import torch

from sffl_snn.model.blocks import alone
from sffl_snn.model.readout import LinearReadout
from sffl_snn.recipes.schema import ReadoutSettings


def whitened_readout(features, **settings):
    readout = LinearReadout([(3, 4, 5)], 1, ReadoutSettings(score="mean", **settings))
    readout.standardise(features.mean((0, 1)), features.var((0, 1)))
    readout.whiten(features.split(64, dim=1), alone)
    return readout


def covariance_seen_by_parameters(readout, features):
    """A linear score's gradient is the input as the parameters see it."""
    seen = [torch.autograd.grad(readout(one), readout.weight)[0] for one in features.split(1, 1)]
    covariance = torch.cat(seen).view(-1, 3).T.cov()
    return covariance / covariance.diagonal().mean()


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_whitening_decorrelates_the_channels_by_its_share(smoothing):
    rng = torch.Generator().manual_seed(0)
    common = torch.randn(1, 200, 1, 1, generator=rng)  # to all cells and channels
    features = (5 + common + torch.randn(1, 200, 20, 3, generator=rng)).flatten(2)
    slight, full = (
        covariance_seen_by_parameters(
            whitened_readout(features, whitening=share, smoothing=smoothing), features
        )
        for share in (0.0001, 0.9999)
    )
    assert slight.min() > 0.4
    torch.testing.assert_close(full, torch.eye(3), atol=0.01, rtol=0)


def test_whitening_leaves_a_silent_block_alone():
    readout = whitened_readout(torch.zeros(1, 8, 60), whitening=0.9)
    torch.testing.assert_close(readout.mixing0, torch.eye(3))
