import numpy as np
import pytest

from circuits import random_circuit
from sffl_chip.budget import estimate
from sffl_chip.budget.bits import weight_bits
from sffl_chip.circuit.mismatch import with_weight_bits


@pytest.mark.parametrize("bits", range(2, 9))
def test_rounded_weights_need_only_their_bits(bits):
    circuit = with_weight_bits(random_circuit(0, widths=[10, 10]), bits)
    assert [stage.weight_bits for stage in estimate(circuit, []).stages] == [bits, bits, 8]


@pytest.mark.parametrize(
    ("weights", "bits"),
    [
        ([0, 0], 1),
        ([-8, 7], 4),
        ([8, 1], 5),
        ([-128, 64, 0], 2),  # −2 and 1 times 64
        ([30, 60, 90], 3),
        ([1, 127], 8),
        ([-128, 127], 8),
        ([50, 127] * 500, 8),  # 50 is a level of 7 bits, as every second number is
        ([42, 127, -127], 8),  # one weight on a level of 3 bits may be luck
        ([-85, 42, 127], 3),
    ],
)
def test_few_values_need_few_bits_only_on_an_even_grid(weights, bits):
    assert weight_bits(np.array(weights, np.int8)) == bits
