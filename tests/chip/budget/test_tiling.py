from dataclasses import replace

import numpy as np
import pytest

from netlists import circuit_of, connection, graph_of, layer
from sffl_chip.budget.netlist import Netlist
from sffl_chip.budget.tiling import Tiling
from sffl_chip.graph import Pooling, Spikes
from sffl_chip.graph.dynamics import convolve

SHAPE = (4, 9, 8)


def inputs_of(made):
    (group,) = Netlist.of(circuit_of(graph_of(layer(made)))).groups
    return group.shape, group.inputs[0]


@pytest.mark.parametrize("tile", [(6, 1, 1), (4, 2, 3), (1, 3, 2)])
@pytest.mark.parametrize(
    "geometry",
    [
        {"padding": (1, 0)},
        {"stride": (2, 3)},
        {"channels": np.array([[0, 1], [1, 3], [0, 3]]), "padding": (2, 1)},
    ],
)
def test_a_cores_events_and_messages_equal_a_count_of_each_spike(geometry, tile):
    rng = np.random.default_rng(0)
    channels = 2 if "channels" in geometry else 4
    weight = np.ones((6, channels, 3, 2)) * (rng.random((6, channels, 1, 1)) < 0.5)
    made = connection(weight, Spikes(SHAPE), **geometry)
    shape, synapses = inputs_of(made)
    tiling = Tiling(shape, tile)
    spikes = rng.integers(5, size=SHAPE)

    each_alone = np.eye(spikes.size).reshape(-1, *SHAPE)
    reached = convolve(made.synapses, each_alone)  # [source neuron, channel, y, x]
    for axis in range(3):
        reached = np.add.reduceat(reached, np.arange(0, shape[axis], tile[axis]), axis + 1)
    events = np.tensordot(spikes.ravel(), reached, 1)
    messages = np.tensordot(spikes.ravel(), reached > 0, 1)
    assert events.any()
    np.testing.assert_allclose(tiling.events(synapses, spikes), events)
    np.testing.assert_allclose(tiling.messages(synapses, spikes), messages)


def test_a_neuron_behind_max_pooling_sees_the_fields_of_all_its_sums():
    made = connection(np.ones((1, 1, 3, 3)), Spikes((1, 10, 10)))
    pooled = replace(made.synapses, pooling=Pooling("max", (2, 2), (2, 2)))
    shape, synapses = inputs_of(replace(made, synapses=pooled))
    tiling = Tiling(shape, (1, 1, 2))
    assert (tiling.positions(synapses) == 2 * 4).all()
    assert (tiling.positions_seen(synapses) == 4 * 6).all()
