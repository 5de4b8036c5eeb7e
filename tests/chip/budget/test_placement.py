import numpy as np
import pytest

from netlists import connection, fit_of, full_weights, layer
from sffl_chip.budget import LOIHI_1, LOIHI_2
from sffl_chip.graph import Output, Spikes

UNSHARED = LOIHI_1.model_copy(update={"shares_kernels": False})


@pytest.mark.parametrize(
    ("kept", "bits"),
    [
        (20, 20 * (8 + 9)),  # a list, where 9 bits name one of 512 neurons
        (90, 90 * (8 + 9)),
        (100, 200 * 8),  # dense, with the zeros
    ],
)
def test_a_core_stores_the_smaller_of_a_list_and_a_dense_matrix(kept, bits):
    weight = full_weights(512, 200) * (np.arange(200) < kept)
    assert fit_of(LOIHI_1, layer(connection(weight))).synapse_bytes[0] == 512 * bits / 8


def test_kernels_are_stored_once_a_core_or_once_a_position():
    convolution = layer(connection(full_weights(8, 4, 3, 3), Spikes((4, 18, 18))))
    shared = fit_of(LOIHI_1, convolution)
    assert (shared.cores[0], shared.synapse_bytes[0]) == (2, 2 * 8 * 36)
    assert fit_of(UNSHARED, convolution).synapse_bytes[0] == 256 * 8 * 36


def test_the_readouts_weights_are_sparse_and_shared_within_cells():
    spread = layer(connection(np.ones((64, 1, 1, 1)), Spikes((1, 4, 4))))
    weight = full_weights(10, 64, 2, 2)
    weight[:, 7:] = 0
    outputs = [Output(0, weight=weight)]
    listed = 10 * 7 * 4 * (8 + 4) / 8
    assert fit_of(LOIHI_1, spread, outputs=outputs).synapse_bytes[-1] == listed
    assert fit_of(UNSHARED, spread, outputs=outputs).synapse_bytes[-1] == 4 * listed


def test_loihi_2_has_only_128_of_its_192_kb_for_synapses():
    assert fit_of(LOIHI_2, layer(connection(full_weights(128, 1024)))).cores[0] == 1
    assert fit_of(LOIHI_2, layer(connection(full_weights(129, 1024)))).cores[0] == 2


def test_a_neuron_with_more_inputs_than_a_core_has_axons_does_not_fit():
    assert fit_of(LOIHI_1, layer(connection(full_weights(10, 4096)))).fits
    wide = layer(connection(full_weights(10, 6000)))
    assert fit_of(LOIHI_1, wide).broken_limits == (
        "Layer 1 needs 6,000 input axons on one core for a single neuron; the limit is 4,096.",
    )
    assert fit_of(LOIHI_2, wide).fits


def test_input_axons_are_those_with_a_synapse_on_the_core():
    weight = np.eye(600).repeat(10, axis=1).reshape(600, 60, 10, 10)  # 10 inputs for each neuron
    fit = fit_of(LOIHI_1, layer(connection(weight)))
    assert fit.fits and fit.cores[0] == 2


def test_a_shared_kernels_channels_share_their_axons():
    deep = layer(connection(np.ones((1, 500, 3, 3)), Spikes((500, 10, 10))))
    assert fit_of(LOIHI_1, deep).cores[0] == 1
    assert "4,500 input axons" in fit_of(UNSHARED, deep).broken_limits[0]


def test_a_layer_spreads_when_its_targets_need_too_many_output_axons():
    first = layer(connection(np.ones((1000, 2))))
    second = layer(connection(full_weights(1300, 1000), source=0))
    # 131 neurons fill a core's memory. A source neuron goes to all 10 cores, so 409 fit on one.
    assert fit_of(LOIHI_1, first, second).cores == (3, 10, 0)
    assert fit_of(LOIHI_2, first, second).cores == (1, 10, 0)


def test_the_readout_spreads_over_its_input_axons():
    wide = layer(connection(np.ones((5000, 1))))
    outputs = [Output(0, weight=np.ones((2, 5000, 1, 1), np.int8))]
    assert fit_of(LOIHI_1, wide, outputs=outputs).cores[-1] == 2


@pytest.mark.parametrize(
    ("setting", "distinct", "cores"),
    [
        ("leak", 32, 1),
        ("leak", 200, 7),
        ("current_leak", 200, 7),
        ("thresholds", 8, 1),
        ("thresholds", 200, 25),
    ],
)
def test_a_loihi_1_core_has_32_kinds_of_neuron_and_8_thresholds(setting, distinct, cores):
    values = 1000 + np.arange(200).reshape(200, 1, 1) % distinct
    varied = layer(connection(np.ones((200, 20))), **{setting: values})
    assert fit_of(LOIHI_1, varied).cores[0] == cores
    assert fit_of(LOIHI_2, varied).cores[0] == 1


def test_a_setting_of_each_channel_leaves_its_positions_together():
    thresholds = np.arange(16).repeat(25).reshape(16, 5, 5)
    varied = layer(connection(np.ones((16, 1, 1, 1)), Spikes((1, 5, 5))), thresholds=thresholds)
    assert fit_of(LOIHI_1, varied).cores[0] == 2
