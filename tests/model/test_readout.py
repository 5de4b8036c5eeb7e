import numpy as np
import pytest
import torch

from sffl_snn.model import products, readout, shaping
from sffl_snn.model.blocks import alone
from sffl_snn.model.readout import LinearReadout
from sffl_snn.recipes.schema import ReadoutSettings


@pytest.fixture(autouse=True, params=[torch.float32, torch.bfloat16])
def tolerance(request, monkeypatch):
    """Each test runs in both kinds of arithmetic, and in several pieces."""
    monkeypatch.setattr(products, "_PIECE", 2000)
    for module in (products, readout, shaping):
        monkeypatch.setattr(module, "fast_float", lambda device: request.param)
    torch.manual_seed(0)
    return 1e-5 if request.param == torch.float32 else 0.02


def fitted(features, channels=3, classes=1, **settings):
    made = LinearReadout([(channels, 4, 5)], classes, ReadoutSettings(score="mean", **settings))
    made.shaping.fit(features[0].split(64), alone)
    return made


def covariance_seen_by_parameters(features, channels, **settings):
    """A linear score's gradient is the input as the parameters see it."""
    made = fitted(features, channels, **settings)
    seen = [torch.autograd.grad(made(one), made.weight)[0] for one in features.split(1, 1)]
    covariance = torch.cat(seen).view(-1, channels).T.cov()
    return covariance / covariance.diagonal().mean()


def error(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_whitening_decorrelates_the_channels_by_its_share(smoothing):
    common = torch.randn(1, 200, 1, 1)  # to all cells and channels
    features = (5 + common + torch.randn(1, 200, 20, 3)).flatten(2)
    slight, full = (
        covariance_seen_by_parameters(features, 3, whitening=share, smoothing=smoothing)
        for share in (0.0001, 0.9999)
    )
    assert slight.min() > 0.4
    torch.testing.assert_close(full, torch.eye(3), atol=0.04, rtol=0)


def test_a_wide_block_is_whitened_by_its_few_strong_axes(monkeypatch):
    monkeypatch.setattr(shaping, "_AXES", 4)
    causes = torch.randn(1, 200, 20, 3) @ torch.randn(3, 24).sign()
    features = (5 + causes + torch.randn(causes.shape)).flatten(2)
    covariance = covariance_seen_by_parameters(features, 24, whitening=0.9999, smoothing=0)
    torch.testing.assert_close(covariance, torch.eye(24), atol=0.1, rtol=0)


def test_whitening_leaves_a_silent_block_alone():
    whitened, plain = (fitted(torch.zeros(1, 8, 60), whitening=share) for share in (0.9, 0))
    shaped = [each.shaping(torch.eye(60), False, torch.float32) for each in (whitened, plain)]
    torch.testing.assert_close(*shaped)


def test_shaping_features_is_shaping_weights_and_rounding_keeps_the_scores(tolerance):
    features = torch.randint(9, (1, 40, 60), dtype=torch.int8)
    made, pull = fitted(features, classes=12, whitening=0.8, smoothing=0.2), torch.randn(40, 12)
    torch.nn.init.normal_(made.weight)
    whole, parts = made(features), torch.cat([made(few) for few in features.split(5, 1)])
    gradients = (torch.autograd.grad(each, made.weight, pull)[0] for each in (whole, parts))
    assert error(whole, parts) < tolerance and error(*gradients) < tolerance
    (output,), rounded = made.quantise(steps=4)
    counts = features[0].view(40, 4, 5, 3).numpy().astype(int)
    sums = np.einsum("nyxc,kcyx->nk", counts, output.weight)
    assert error(torch.tensor(rounded.scores(sums[None], 4)), whole) < 0.02


@pytest.mark.parametrize("kind", [torch.int8, torch.float32])
def test_weighted_sums_are_a_matrix_product(kind, tolerance):
    weights, features = torch.randn(3, 700).requires_grad_(), torch.randint(50, (20, 700)).to(kind)
    mean, pull = features.float().mean(0), torch.randn(20, 3)
    leaves = (weights,) if kind == torch.int8 else (weights, features.requires_grad_())
    results = products.weighted_sums(weights, features, mean), (features - mean) @ weights.T
    assert error(*results) < tolerance
    for pair in zip(*(torch.autograd.grad(each, leaves, pull) for each in results), strict=True):
        assert error(*pair) < tolerance
