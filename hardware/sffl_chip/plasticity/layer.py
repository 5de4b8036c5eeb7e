"""A layer that learns. `PlasticLayer.after` is the rule: every executor calls it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph import Graph, Layer
from sffl_chip.graph.features import FORMAT_3, check_features
from sffl_chip.graph.ranges import BIAS_LIMIT, check_layer
from sffl_chip.plasticity import hebbian
from sffl_chip.plasticity.bounds import bounded, headroom_threshold, in_units_of, reach_limit
from sffl_chip.plasticity.fixed import (
    SHARE,
    TAG,
    channel_means,
    divide,
    follow,
    mean_of,
    round_at_random,
)
from sffl_chip.plasticity.homeostasis import Homeostasis, Setpoints
from sffl_chip.plasticity.interneurons import MAX_COUNT, Interneurons
from sffl_chip.plasticity.rule import Rule
from sffl_chip.plasticity.wiring import count, gather, mean_current

_UNLEARNT = {
    "synapses.channels[]",
    *(f"neurons.{name}" for name in ("current_leak", "current_leak[]", "current_bias[]", "wraps")),
}


class Windows(NamedTuple):
    """A layer's signals in the two trials of a batch: [trial, image, step, channel, y, x]."""

    inputs: np.ndarray
    spikes: np.ndarray  # of the neurons
    outputs: np.ndarray | None = None  # after pooling; only a readout learns from them

    def activity(self) -> Setpoints:
        trials, images, steps = self.spikes.shape[:3]
        spikes = self.spikes.sum((0, 1, 2), dtype=np.int32).astype(np.int64)
        rates = mean_of(spikes, trials * images * steps)
        return Setpoints(rates, channel_means(count(self.inputs), steps))


class Memory(NamedTuple):
    """All that learning changes, as int64 arrays."""

    updates: np.ndarray  # [1]: so far
    synapses: np.ndarray  # [out, in · y · x]: 16 bits, of which the top 8 are the weight
    trims: np.ndarray  # [channel, y, x]: added to the bias, times TAG
    inputs: np.ndarray  # [in]: a trace of the input at each step
    compared_inputs: np.ndarray  # [in]: the same of its sum over the compared steps
    change_sizes: np.ndarray  # [out]: a trace of each kernel's mean |change|, before normalising
    means: np.ndarray  # this and the rest are the `Interneurons`
    products: np.ndarray
    power: np.ndarray

    def flat(self) -> np.ndarray:
        return np.concatenate([array.ravel() for array in self])

    def filled(self, flat: np.ndarray) -> "Memory":
        """A state of these shapes, from what `flat` gave."""
        parts = np.split(flat.astype(np.int64), np.cumsum([array.size for array in self])[:-1])
        return Memory(*(part.reshape(own.shape) for part, own in zip(parts, self, strict=True)))


@dataclass(frozen=True, eq=False)
class PlasticLayer:
    """A layer with the state of its learning. It never changes: `after` gives the next one."""

    first: Layer  # as learning found it, in units that leave room to grow
    rule: Rule
    homeostasis: Homeostasis
    reach: int  # that no kernel may pass
    state: Memory

    @classmethod
    def of(cls, layer: Layer, setpoints: Setpoints, rule: Rule) -> "PlasticLayer":
        """Ready to learn. `setpoints` are this layer's, from `measure_setpoints`."""
        _check(layer, setpoints, rule)
        first = in_units_of(layer, headroom_threshold(layer))
        out, channels = layer.weight.shape[:2]

        def scaled(values: np.ndarray) -> np.ndarray:
            return divide(values * max(first.threshold, 1), max(layer.threshold, 1))

        drive = layer.neurons.bias.astype(np.int64) * TAG + mean_current(
            layer, setpoints.inputs, TAG
        )
        synapses = scaled(layer.weight.reshape(out, -1).astype(np.int64) * TAG)
        reach = reach_limit(first)
        state = Memory(
            np.zeros(1, np.int64),
            bounded(synapses, reach, layer.connection.signal.signed),
            np.zeros(layer.shape, np.int64),
            setpoints.inputs,
            np.zeros(channels, np.int64),
            np.zeros(out, np.int64),
            *Interneurons.at_rest(out),
        )
        homeostasis = Homeostasis(setpoints.rates, scaled(drive), first.threshold)
        return cls(first, rule, homeostasis, reach, state)

    @cached_property
    def layer(self) -> Layer:
        """As it runs now. The bias cancels the mean input's current, whatever the weights."""
        first, state = self.first, self.state
        weight = divide(state.synapses, TAG).astype(np.int8).reshape(first.weight.shape)
        layer = first.with_weight(weight)
        drive = self.homeostasis.drive + state.trims
        bias = divide(drive - mean_current(layer, state.inputs, TAG), TAG)
        bias = bias.clip(-BIAS_LIMIT, BIAS_LIMIT).astype(np.int16)
        return replace(layer, neurons=replace(first.neurons, bias=bias))

    @property
    def interneurons(self) -> Interneurons:
        return Interneurons(self.state.means, self.state.products, self.state.power)

    def with_state(self, flat: np.ndarray) -> "PlasticLayer":
        """From what `state.flat` gave."""
        return replace(self, state=self.state.filled(flat))

    def after(
        self, windows: Windows, key: np.ndarray, now: Setpoints | None = None
    ) -> "PlasticLayer":
        """One update. `key` is the noise stream's for rounding, in the batch's first window.

        Homeostasis judges the activity `now`, which by default is that of the windows.
        """
        rule, update = self.rule, int(self.state.updates[0])
        state, steps = self._compared(windows, update) if rule.rate else (self.state, 0)
        now = now or windows.activity()
        growth = self.homeostasis.growth(now.rates, rule.scaling_at(update))
        synapses = round_at_random(state.synapses * (SHARE + growth[:, None]) + steps, key)
        state = state._replace(
            updates=state.updates + 1,
            synapses=bounded(synapses, self.reach, self.first.connection.signal.signed),
            inputs=follow(state.inputs, now.inputs, rule.memory(update)),
        )
        if speed := rule.annealed(rule.trimming, update):
            state = state._replace(trims=self.homeostasis.trimmed(state.trims, now.rates, speed))
        return replace(self, state=state)

    def _compared(self, windows: Windows, update: int) -> tuple[Memory, np.ndarray]:
        """The ED rule: the state with new traces, and each synapse's step out of SHARE."""
        layer, rule, state = self.layer, self.rule, self.state
        memory = min(rule.memory(update), update + 1)
        inputs, spikes = (count(each[:, :, : rule.steps]) for each in windows[:2])
        pooled = gather(layer.pooling, spikes)
        counts = pooled.reshape(len(pooled), -1, pooled.shape[-1])
        interneurons = self.interneurons.after(counts, memory)
        errors = interneurons.errors(counts, rule, _largest_count(layer, rule))
        usual = follow(state.compared_inputs, channel_means(inputs), memory)
        changes = hebbian.correlations(
            layer, errors.reshape(pooled.shape), spikes > 0, inputs, usual
        )
        changes = hebbian.turning(changes, layer.weight.reshape(changes.shape).astype(np.int64))
        sizes = follow(state.change_sizes, hebbian.mean_size(changes), memory)
        steps = hebbian.normalised(changes, sizes, state.synapses, rule.annealed(rule.rate, update))
        traces = {"compared_inputs": usual, "change_sizes": sizes, **interneurons._asdict()}
        return state._replace(**traces), steps


def _largest_count(layer: Layer, rule: Rule) -> int:
    return rule.steps * (layer.pooling.area if layer.pooling else 1)


def _check(layer: Layer, setpoints: Setpoints, rule: Rule) -> None:
    check_layer(layer)
    check_features(Graph.chain([layer]), FORMAT_3 - _UNLEARNT, "plasticity")
    if layer.neurons.threshold is None:
        raise UserError("Plasticity needs neurons that fire, and this layer's are integrators.")
    if layer.connection.synapses.pooling and rule.rate:
        raise UserError("The ED rule cannot learn through max pooling of currents: give it rate=0.")
    given = setpoints.rates.shape, len(setpoints.inputs)
    if given != (needed := (layer.shape, layer.connection.signal.shape[0])):
        raise UserError(f"The setpoints are for (neurons, input channels) = {given}, not {needed}.")
    if (largest := _largest_count(layer, rule)) > MAX_COUNT:
        raise UserError(
            f"In {rule.steps} compared steps a pool can fire {largest} spikes; the limit is "
            f"{MAX_COUNT}. Compare fewer steps."
        )
