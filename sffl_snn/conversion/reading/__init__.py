"""Stage 2: read the tape as a float network, by measuring what lies between the neurons."""

from sffl_snn.conversion.network import FloatNetwork, Tap
from sffl_snn.conversion.reading.outputs import read_outputs
from sffl_snn.conversion.reading.wiring import Wiring
from sffl_snn.conversion.watching.observation import Observation


def read_network(observation: Observation, steps: int | None) -> FloatNetwork:
    """It is known to hold only for the examples' steps, or for the `steps` that were asked for."""
    if steps is None:
        steps = observation.steps if observation.model.loops else observation.batch.shape[1]
    wiring = Wiring(observation)
    readout, senders = read_outputs(observation)
    layers, layer_of = wiring.layers(senders)
    taps = (Tap(layer_of[each], each.view in ("potential", "current")) for each in senders)
    return FloatNetwork(wiring.input, layers, tuple(taps), readout, steps)
