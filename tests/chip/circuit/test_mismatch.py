import numpy as np
import pytest

from circuits import random_circuit, random_images, random_parts, reference_trace
from sffl_chip.circuit import check_ranges
from sffl_chip.circuit.mismatch import with_mismatch, with_weight_bits
from sffl_chip.errors import UserError
from sffl_chip.graph.parts import DEAD


@pytest.fixture
def circuit():
    return random_circuit(0, stock=True, widths=[24, 48], size=(16, 16))


def with_last_weights(circuit, weight):
    *rest, last = circuit.layers
    return circuit.with_layers([*rest, last.with_weight(np.resize(weight, last.weight.shape))])


def test_zero_leaves_a_layer_untouched(circuit):
    chip = with_mismatch(circuit, thresholds=[0, 0.1], weights=[0, 0.1], dead=[0, 0.1])
    assert chip.layers[0] is circuit.layers[0]
    assert chip.layers[1].neurons.thresholds is not None
    assert with_mismatch(circuit, weights=0.1).layers[0].neurons.thresholds is None


def test_errors_have_the_stated_size(circuit):
    circuit = with_last_weights(circuit, np.int8(-60))
    chip = with_mismatch(circuit, thresholds=0.1, weights=0.2, dead=0.3)
    thresholds = chip.layers[0].neurons.thresholds
    alive = thresholds[thresholds != DEAD] / circuit.layers[0].threshold
    weights = chip.layers[1].weight / -60
    assert (thresholds == DEAD).mean() == pytest.approx(0.3, abs=0.02)
    assert (alive.mean(), alive.std()) == pytest.approx((1, 0.1), abs=0.005)
    assert (weights.mean(), weights.std()) == pytest.approx((1, 0.2), abs=0.015)


def test_each_source_ignores_the_others(circuit):
    def first(**levels):
        return with_mismatch(circuit, **levels).layers[0]

    both = first(thresholds=0.1, weights=0.1, dead=0.2)
    dead = both.neurons.thresholds == DEAD
    assert np.array_equal(both.weight, first(weights=0.1).weight)
    assert np.array_equal(dead, first(dead=0.2).neurons.thresholds == DEAD)
    assert np.array_equal(
        both.neurons.thresholds[~dead], first(thresholds=0.1).neurons.thresholds[~dead]
    )
    assert not np.array_equal(both.weight, first(weights=0.1, chip_seed=1).weight)


def test_dead_neurons_never_fire_and_stay_dead(circuit):
    chip = with_mismatch(circuit, dead=0.5)
    dead = chip.layers[0].neurons.thresholds == DEAD
    chip = with_mismatch(chip, thresholds=0.5, chip_seed=1)
    fired = reference_trace(chip, random_images(chip, 2)).spikes[0].any(axis=(0, 1, 2))
    assert np.array_equal(chip.layers[0].neurons.thresholds == DEAD, dead)
    assert fired[~dead].any() and not fired[dead].any()


@pytest.mark.parametrize("seed", range(2, 60, 3))
@pytest.mark.parametrize("make", [random_circuit, random_parts])
def test_circuits_at_the_limits_stay_in_range(make, seed):
    circuit = make(seed)
    check_ranges(with_mismatch(circuit, thresholds=1, weights=0.3, dead=0.1, chip_seed=seed))
    for bits in (2, 3, 5):
        rounded = with_weight_bits(circuit, bits)
        check_ranges(rounded)
        assert all(len(np.unique(layer.weight)) < 2**bits for layer in rounded.layers)


@pytest.mark.parametrize(
    ("bits", "expected"),
    [
        (2, [-127, -127, 0, 0, 0, 127, 127]),
        (3, [-127, -85, -42, 0, 42, 85, 127]),
        (8, [-128, -70, -22, 20, 22, 70, 127]),
    ],
)
def test_fewer_bits_keep_the_scale(circuit, bits, expected):
    circuit = with_last_weights(circuit, np.array([-128, -70, -22, 20, 22, 70, 127], np.int8))
    assert with_weight_bits(circuit, bits).layers[1].weight.ravel()[:7].tolist() == expected


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"dead": 1.5}, "dead neurons is 1.5"),
        ({"weights": float("nan")}, "weight mismatch is nan"),
        ({"thresholds": [0.1] * 3}, "has 3 values"),
        ({"chip_seed": -1}, "chip seed is -1"),
    ],
)
def test_bad_levels_are_refused(circuit, levels, message):
    with pytest.raises(UserError, match=message):
        with_mismatch(circuit, **levels)


def test_bad_bits_are_refused(circuit):
    with pytest.raises(UserError, match="bits is 1; the limit is 2 to 8"):
        with_weight_bits(circuit, 1)
