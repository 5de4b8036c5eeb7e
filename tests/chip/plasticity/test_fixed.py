import numpy as np
import pytest

from sffl_chip.plasticity.fixed import (
    RATIO_ONE,
    exact_product,
    round_at_random,
)


@pytest.mark.parametrize("largest", [63, 64, 127, 2**20])
def test_products_are_exact_on_both_sides_of_float32s_range(largest):
    rng = np.random.default_rng(largest)
    left, right = rng.integers(largest - 1, largest + 1, (2, 3, 4096))
    np.testing.assert_array_equal(exact_product(-left, right.T), -left @ right.T)


@pytest.mark.parametrize("value", [-2.75, 0.01, 3.0])
def test_stochastic_rounding_has_no_bias(value):
    rounded = round_at_random(np.full(40_000, round(value * RATIO_ONE)), np.uint32(7))
    assert set(rounded.tolist()) == {np.floor(value), np.ceil(value)}
    assert rounded.mean() == pytest.approx(value, abs=4 * (value % 1 / 40_000) ** 0.5)
