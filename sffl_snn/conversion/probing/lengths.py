"""Tells sums over time from means, by reading a model's outputs at a second length."""

from dataclasses import replace

import numpy as np
import torch

from sffl_chip.circuit.returns import ModelReadout, Returned
from sffl_chip.errors import UserError
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.reading.linear import close
from sffl_snn.conversion.reading.outputs import read_outputs
from sffl_snn.conversion.watching.observation import Observation, observe

_SHORT = 24  # steps at most, beyond the longest delay
_FEWEST = 3  # steps in which a list of them shows as one


def readout_for_any_length(network: FloatNetwork, observation: Observation) -> ModelReadout | None:
    """For a model with its own loop. None if its outputs at two lengths differ in another way."""
    steps = network.steps
    longest_delay = max(link.delay for layer in network.layers for link in layer.links)
    other_steps = min(steps - 1, _SHORT + longest_delay) if steps > _FEWEST else steps + _FEWEST
    batch = observation.batch[:, torch.arange(other_steps) % steps]
    try:
        other = observe(observation.model, batch, other_steps)
        other_readout, _ = read_outputs(other)
    except UserError:
        return None
    readout = network.readout
    if other.steps != other_steps or other_readout.nesting != readout.nesting:
        return None
    returned = []
    for own, at_other in zip(readout.returned, other_readout.returned, strict=True):
        general = _for_any_length(own, steps, at_other, other_steps)
        if general is None:
            return None
        returned.append(general)
    return replace(readout, returned=tuple(returned))


def _for_any_length(
    own: Returned, steps: int, other: Returned, other_steps: int
) -> Returned | None:
    if [term.gain.shape for term in own.terms] != [term.gain.shape for term in other.terms]:
        return None
    if any(term.profile is not None for term in own.terms):
        return None

    def gains_grow_by(factor: float) -> bool:
        pairs = zip(own.terms, other.terms, strict=True)
        return all(_close(term.gain * factor, at_other.gain) for term, at_other in pairs)

    if not gains_grow_by(1):
        if not gains_grow_by(steps / other_steps):
            return None
        terms = tuple(replace(term, gain=term.gain * steps) for term in own.terms)
        own = replace(own, terms=terms, mean=True)
    if _close(own.offset, other.offset):
        return own
    growth = (own.offset - other.offset) / (steps - other_steps)
    return replace(own, offset=own.offset - growth * steps, growth=growth)


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    return close(torch.tensor(first), torch.tensor(second))
