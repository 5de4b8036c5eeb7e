import numpy as np
import pytest
import torch

from sffl_chip.errors import UserError
from sffl_snn import analysis

COUNTS = np.arange(24).reshape(2, 6, 2, 1, 1) % 5
LABELS = np.arange(6) % 2


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (analysis.eigenspectrum, [COUNTS * np.nan], "finite numbers"),
        (analysis.fano_factors, [[COUNTS[0], COUNTS[1, :2]]], "rows of one length"),
        (analysis.mean_interval, [["a", "b"]], "finite numbers"),
        (analysis.kernel_orthogonality, [3], "an array"),
        (analysis.shuffle_trials, [COUNTS, -1], "seed is -1"),
        (analysis.reliability_curve, [np.full((6, 2), 0.5), LABELS, 2.5], "bins is 2.5"),
    ],
)
def test_a_mistake_is_named(function, arguments, message):
    with pytest.raises(UserError, match=message):
        function(*arguments)


def test_a_layers_own_weights_are_taken():
    assert analysis.kernel_orthogonality(torch.nn.Parameter(torch.eye(3))) == 1
