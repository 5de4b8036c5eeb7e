"""Which of a converted model's outputs scores the classes, and what they are called."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.calling import converted_parts
from sffl_chip.errors import UserError
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.reference import Reference


def evident_scores(network: FloatNetwork, reference: Reference) -> int | None:
    """The only tensor; or neurons' spikes, if the other tensors are only their state."""
    if len(network.readout.returned) == 1:
        return 0
    first = network.taps[0]
    populations = {network.layers[tap.layer].observed for tap in network.taps}
    are_spikes = not first.potentials and network.layers[first.layer].dynamics.reset != "none"
    return 0 if len(populations) == 1 and are_spikes and reference.outputs[0].any() else None


def with_classes(circuit: Circuit, classes: Sequence[str] | None, scores: int | None) -> Circuit:
    """Fewer classes than scores are a population code, as snnTorch's losses have it."""
    _, readout = converted_parts(circuit)
    if scores is None:
        if classes is not None:
            raise UserError("Say which of the model's tensors scores the classes, with scores=N.")
        return circuit
    if scores not in range(len(readout.returned)):
        raise UserError(f"scores is {scores!r}; the limit is 0 to {len(readout.returned) - 1}.")
    features = readout.returned[scores].features
    outputs = prod(features)
    is_row_of_scores = outputs > 1 and outputs == max(features)
    if classes is None and not is_row_of_scores:
        return circuit
    names = tuple(map(str, range(outputs) if classes is None else classes))
    if not names or len(names) != len(set(names)) or outputs % len(names):
        raise UserError(f"The network has {outputs} outputs: give a different class name for each.")
    readout = replace(readout, scored=scores, population=outputs // len(names))
    return replace(circuit, readout=readout, classes=names)
