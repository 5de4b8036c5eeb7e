import pytest
import torch
import torch.nn.functional as F

from sffl_snn.model.gradients import sum_of_squares, with_rate_gradient


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("trials", [(), (1,), (3,)])
def test_counts_keep_their_values_and_take_the_gradient_of_a_softplus(trials):
    drive, pull = random(4, 5).requires_grad_(), random(*trials, 4, 5).cos()
    counts = (3 * pull).abs().short()
    result = with_rate_gradient(counts, drive, 8)
    assert result.tolist() == counts.tolist()
    actual, expected = (
        torch.autograd.grad((each * pull).sum(), drive)
        for each in (result, 8 * F.softplus(drive, 5))
    )
    torch.testing.assert_close(actual, expected)


def test_the_sum_of_squares_and_its_gradient():
    values = random(100_001, 7)
    torch.testing.assert_close(sum_of_squares(values), values.square().sum(0))
    assert torch.autograd.gradcheck(sum_of_squares, values[:5].requires_grad_())
