"""Whether the float network does what the model does, on one batch.

Every step starts from the model's own spikes and state. So no chance difference can grow, and
the two must agree to within the error of floats.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sffl_chip.batching import batches_within
from sffl_chip.circuit.returns import TensorTally
from sffl_chip.graph import INPUT
from sffl_snn.conversion.network import ZERO, FloatNetwork, FloatState, Link, Population, max_pooled
from sffl_snn.conversion.reading.outputs import by_input_and_step, tensors_in
from sffl_snn.conversion.watching.neurons import synaptic_current
from sffl_snn.conversion.watching.observation import Observation

_CURRENT_ERROR = 0.02  # of the largest current: a GPU may multiply in 16 bits
_OUTPUT_ERROR = 0.004  # of the largest output
_ROUNDINGS = 16  # that a step's arithmetic may add, each of the floats' precision
_VALUES_AT_ONCE = 2**20


class _Activity(NamedTuple):
    """What the model's neurons show after each step: [input, step, channel, y, x]."""

    spikes: Tensor
    potentials: Tensor
    currents: Tensor | None


def find_difference(
    network: FloatNetwork, observation: Observation, inputs: Tensor, steps: int, compared: int
) -> str | None:
    """Describes the first, among the first `compared` of the inputs [input, frame, *features]."""
    recorded: dict[int, list[list[Tensor]]] = defaultdict(list)

    def record(population: int, neuron: Any, spikes: Tensor) -> None:
        shown = spikes != 0, neuron.mem, synaptic_current(neuron)
        copies = [each[:compared].to("cpu", copy=True) for each in shown if each is not None]
        recorded[population].append(copies)

    result = observation.rerun(inputs, steps, record)
    activities = []
    for layer in network.layers:
        if len(recorded[layer.observed]) != steps:
            return f"{layer.name} takes {len(recorded[layer.observed])} steps, not {steps}."
        activities.append(_activity(layer, recorded[layer.observed]))

    frames = network.input.arrange(inputs[:compared].flatten(2))
    replay = _Replay(network, frames.expand(-1, steps, -1, -1, -1), activities)
    for index, layer in enumerate(network.layers):
        if not replay.layer_agrees(index):
            return (
                f"{layer.name} does not respond as its weights and constants say, even before any "
                "rounding. A circuit cannot follow neurons with equations of their own, nor "
                "weights that change with time or with the batch."
            )
    if not replay.outputs_agree(result, len(inputs)):
        return (
            "The model's outputs do not follow from its neurons as they did when it was watched. "
            "A circuit cannot follow outputs that depend on the batch, or on chance."
        )
    return None


def _activity(layer: Population, by_step: list[list[Tensor]]) -> _Activity:
    def stacked(steps: tuple[Tensor, ...]) -> Tensor:
        return torch.stack(steps, 1).reshape(-1, len(steps), *layer.shape)

    spikes, potentials, *currents = map(stacked, zip(*by_step, strict=True))
    if layer.shows_current:
        return _Activity(torch.zeros_like(spikes), currents[0], None)
    return _Activity(spikes, potentials, currents[0] if currents else None)


class _Replay:
    def __init__(self, network: FloatNetwork, frames: Tensor, activities: list[_Activity]) -> None:
        self._network = network
        self._frames = frames  # [input, step, channel, y, x]
        self._activities = activities

    def layer_agrees(self, index: int) -> bool:
        inputs, steps = self._frames.shape[:2]
        values_a_step = inputs * self._network.layers[index].bias.numel()
        parts = batches_within(steps, values_a_step, _VALUES_AT_ONCE)
        return all(self._steps_agree(index, torch.arange(steps)[part]) for part in parts)

    def outputs_agree(self, result: Any, batch: int) -> bool:
        network = self._network
        inputs, steps = self._frames.shape[:2]
        tapped = []
        for tap in network.taps:
            activity = self._activities[tap.layer]
            values = activity.potentials.float() if tap.potentials else self._sent(tap.layer)
            tapped.append(values.numpy())
        try:
            tensors = tensors_in(result, network.readout)
        except (LookupError, TypeError):  # it is nested in another way
            return False

        for returned, theirs in zip(network.readout.returned, tensors, strict=True):
            total = TensorTally(returned).add(tapped, steps)
            if theirs.numel() * inputs != total.size * batch:
                return False
            if returned.ending and returned.ending[1] % theirs.ndim == returned.batch_axis:
                continue  # it needs the whole batch
            ours = torch.tensor(returned.shaped(total, steps))
            error = max(_OUTPUT_ERROR, _ROUNDINGS * _precision(theirs))
            shape = list(ours.shape)
            shape[returned.batch_axis] = batch
            theirs = by_input_and_step(theirs.reshape(shape), returned)[:inputs]
            allowed = error * max(theirs.abs().max(), abs(returned.offset).max())
            if not (by_input_and_step(ours, returned) - theirs).abs().max() <= allowed:
                return False
        return True

    def _steps_agree(self, index: int, steps: Tensor) -> bool:
        layer = self._network.layers[index]
        before = self._state(index, steps - 1)
        theirs = self._state(index, steps)
        arriving = sum((self._current(link, index, steps) for link in layer.links), layer.bias)
        ours = layer.dynamics.step(before, arriving)

        precision = _precision(self._activities[index].potentials)
        state_size = before.potential.abs() + before.current.abs() + ours.reached.abs()
        allowed = _CURRENT_ERROR * arriving.abs().max() + _ROUNDINGS * precision * state_size
        same_potential = (ours.potential - theirs.potential).abs() <= allowed
        at_threshold = (ours.reached - layer.dynamics.firing_level).abs() <= allowed
        if layer.dynamics.ranks is not None:  # another copy may be at its threshold
            return bool(((ours.spikes == theirs.spikes) | at_threshold).all())
        return bool(torch.where(ours.spikes == theirs.spikes, same_potential, at_threshold).all())

    def _state(self, index: int, steps: Tensor) -> FloatState:
        """The model's, after those steps."""
        activity = self._activities[index]
        spikes = _at(activity.spikes, steps)
        potential = _at(activity.potentials, steps)
        if self._network.layers[index].dynamics.reset == "zero":  # Leaky shows it before the reset
            potential = potential * (1 - spikes)
        current = ZERO if activity.currents is None else _at(activity.currents, steps)
        return FloatState(spikes, potential, current)

    def _current(self, link: Link, target: int, steps: Tensor) -> Tensor:
        source = link.source
        sent = self._frames if source == INPUT else self._activities[source].spikes
        signal = _at(sent, steps - link.delay).flatten(0, 1)
        if source not in (INPUT, target):
            signal = max_pooled(self._network.layers[source].pooling, signal)
        return link(signal).unflatten(0, (-1, len(steps)))

    def _sent(self, index: int) -> Tensor:
        spikes = self._activities[index].spikes
        pooled = max_pooled(self._network.layers[index].pooling, spikes.flatten(0, 1).float())
        return pooled.unflatten(0, spikes.shape[:2])


def _at(values: Tensor, steps: Tensor) -> Tensor:
    """Of [input, step, channel, y, x], in float32. Before the first step, all is zero."""
    return values[:, steps.clamp(min=0)].float() * (steps >= 0).view(-1, 1, 1, 1)


def _precision(values: Tensor) -> float:
    """Of their floats, or of ours if those are coarser."""
    own = torch.finfo(values.dtype).eps if values.is_floating_point() else 0
    return max(own, torch.finfo(torch.float32).eps)
