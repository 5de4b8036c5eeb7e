"""Stage 3: probe for what watching cannot see, by running the model on other inputs.

The float network must do what the model does on inputs that are fainter, stronger and burstier
than the examples. Where it does not on longer or shorter ones, it accepts fewer lengths.
"""

from dataclasses import replace

import torch

from sffl_chip.circuit.returns import Returned
from sffl_chip.errors import UserError
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.probing.lengths import readout_for_any_length
from sffl_snn.conversion.probing.replay import find_difference
from sffl_snn.conversion.watching.model import ModelFailed
from sffl_snn.conversion.watching.observation import Observation

_FACTOR = 4  # probes are so many times as long, as faint or as strong
_LONG = 512  # steps of the long probe at least, if the network is small enough
_MOST_INPUTS = 6
_NEURON_STEPS = 2**24  # of one probe, in all its inputs


def probe(network: FloatNetwork, observation: Observation) -> FloatNetwork:
    """The network with the lengths for which it holds. A misread one is refused."""
    if difference := _Prober(network, observation).difference(network.steps):
        raise UserError(difference)
    _check_other_values(network, observation)

    model = observation.model
    if model.loops and model.time_axis is None:  # its loop has a length of its own
        free = network.steps > 1 and all(map(_is_free_of_length, network.readout.returned))
        return replace(network, any_length=free)
    readout = readout_for_any_length(network, observation) if model.loops else network.readout
    if readout is None:
        return network
    general = replace(network, readout=readout, any_length=True)
    prober = _Prober(general, observation)
    if not prober.holds_when_shorter():
        return network
    return replace(general, longest=prober.longest())


def _check_other_values(network: FloatNetwork, observation: Observation) -> None:
    batch = observation.batch
    frames = batch.shape[1]
    in_bursts = batch.clone()
    in_bursts[:, frames // 4 : -(-frames // 2)] = 0
    probes = {"fainter": batch / _FACTOR, "stronger": batch * _FACTOR, "burstier": in_bursts}
    for name, inputs in probes.items():
        prober = _Prober(network, replace(observation, batch=inputs))
        try:
            difference = prober.difference(network.steps)
        except ModelFailed:  # it has no answer for these
            continue
        if difference:
            raise UserError(f"On {name} inputs than the examples: {difference}")


class _Prober:
    """Runs the model on the observed batch, repeated or cut to any length."""

    def __init__(self, network: FloatNetwork, observation: Observation) -> None:
        self._network = network
        self._observation = observation

    def difference(self, steps: int) -> str | None:
        affordable = _NEURON_STEPS // (self._network.neurons * steps)
        count = min(max(affordable, 2), _MOST_INPUTS)
        inputs = self._observation.batch
        if self._observation.model.any_batch:
            inputs = inputs[:count]
        if self._observation.model.time_axis is not None:
            inputs = inputs[:, torch.arange(steps) % inputs.shape[1]]
        return find_difference(self._network, self._observation, inputs, steps, count)

    def holds_when_shorter(self) -> bool:
        if not self._observation.model.loops:
            return True
        lengths = {1, self._network.steps // 2} - {0, self._network.steps}
        return all(self._holds(steps, or_fails=steps == 1) for steps in lengths)

    def longest(self) -> int | None:
        """The most steps for which the network holds, if there is a limit."""
        observation = self._observation
        steps = self._network.steps
        inputs = 2 if observation.model.any_batch else len(observation.batch)
        affordable = _NEURON_STEPS // (self._network.neurons * inputs)
        long = max(min(max(_FACTOR * steps, _LONG), affordable), 2 * steps)
        if not self._holds(long):
            return steps
        slices = observation.tape.overlong_slices
        return min((bound for size, bound in slices if size == steps), default=None)

    def _holds(self, steps: int, or_fails: bool = False) -> bool:
        try:
            return self.difference(steps) is None
        except ModelFailed:
            return or_fails


def _is_free_of_length(returned: Returned) -> bool:
    """Any but a plain sum may hold the number of steps in its gain or its offset."""
    sums = [term for term in returned.terms if term.over == "sum"]
    plain = all(term.profile is None and (term.gain == 1).all() for term in sums)
    return not sums or (plain and not returned.offset.any())
