"""A layer that learns. `PlasticLayer.after` is the rule: every executor calls it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph import Graph, Layer
from sffl_chip.graph.features import CURRENTS, FORMAT_3, check_features
from sffl_chip.graph.ranges import BIAS_LIMIT, check_layer
from sffl_chip.plasticity import hebbian
from sffl_chip.plasticity.bounds import bounded, headroom_threshold, in_units_of, reach_limit
from sffl_chip.plasticity.fixed import (
    RATIO_ONE,
    WEIGHT_ONE,
    channel_means,
    divide,
    mean_of,
    round_at_random,
    running_mean,
)
from sffl_chip.plasticity.homeostasis import Homeostasis, Setpoints
from sffl_chip.plasticity.interneurons import MAX_COUNT, Interneurons
from sffl_chip.plasticity.rule import Rule
from sffl_chip.plasticity.wiring import gather, mean_current, over_steps

_LEARNABLE = FORMAT_3 - CURRENTS - {"synapses.channels[]"}


class Windows(NamedTuple):
    """A layer's signals in the two trials of a batch: [trial, image, step, channel, y, x]."""

    inputs: np.ndarray
    spikes: np.ndarray  # of the neurons
    outputs: np.ndarray | None = None  # after pooling; only a readout learns from them

    def activity(self) -> Setpoints:
        """The mean firing rates and inputs of these windows."""
        trials, images, steps = self.spikes.shape[:3]
        spikes = self.spikes.sum((0, 1, 2), dtype=np.int32).astype(np.int64)
        rates = mean_of(spikes, trials * images * steps)
        return Setpoints(rates, channel_means(over_steps(self.inputs), steps))


class LearningState(NamedTuple):
    """All that learning changes, as int64 arrays."""

    updates: np.ndarray  # [1]: so far
    synapses: np.ndarray  # [out, in · y · x]: 16 bits, of which the top 8 are the weight
    trims: np.ndarray  # [channel, y, x]: added to the bias, times WEIGHT_ONE
    inputs: np.ndarray  # [in]: a trace of the input at each step
    compared_inputs: np.ndarray  # [in]: the same of its sum over the compared steps
    change_sizes: np.ndarray  # [out]: a trace of each kernel's mean |change|, before normalising
    means: np.ndarray  # this and the rest are the `Interneurons`
    products: np.ndarray
    power: np.ndarray

    def flat(self) -> np.ndarray:
        """All arrays in one, as a checkpoint or a Lava variable holds them."""
        return np.concatenate([array.ravel() for array in self])

    def filled(self, flat: np.ndarray) -> "LearningState":
        """A state of these shapes, from what `flat` gave."""
        ends = np.cumsum([array.size for array in self])
        parts = np.split(flat.astype(np.int64), ends[:-1])
        arrays = [part.reshape(array.shape) for part, array in zip(parts, self, strict=True)]
        return LearningState(*arrays)


@dataclass(frozen=True, eq=False)
class PlasticLayer:
    """A layer with the state of its learning. It never changes: `after` gives the next one."""

    initial: Layer  # as learning found it, in units that leave room to grow
    rule: Rule
    homeostasis: Homeostasis
    reach: int  # that no kernel may pass
    state: LearningState

    @classmethod
    def of(cls, layer: Layer, setpoints: Setpoints, rule: Rule) -> "PlasticLayer":
        """Ready to learn. `setpoints` are this layer's, from `measure_setpoints`."""
        _check(layer, setpoints, rule)
        initial = in_units_of(layer, headroom_threshold(layer))
        out, channels = layer.weight.shape[:2]

        def in_new_units(values: np.ndarray) -> np.ndarray:
            return divide(values * max(initial.threshold, 1), max(layer.threshold, 1))

        bias = layer.neurons.bias.astype(np.int64) * WEIGHT_ONE
        drive = in_new_units(bias + mean_current(layer, setpoints.inputs, WEIGHT_ONE))
        synapses = in_new_units(layer.weight.reshape(out, -1).astype(np.int64) * WEIGHT_ONE)
        reach = reach_limit(initial)
        state = LearningState(
            updates=np.zeros(1, np.int64),
            synapses=bounded(synapses, reach, layer.connection.signal.signed),
            trims=np.zeros(layer.shape, np.int64),
            inputs=setpoints.inputs,
            compared_inputs=np.zeros(channels, np.int64),
            change_sizes=np.zeros(out, np.int64),
            **Interneurons.at_rest(out)._asdict(),
        )
        homeostasis = Homeostasis(setpoints.rates, drive, initial.threshold)
        return cls(initial, rule, homeostasis, reach, state)

    @cached_property
    def layer(self) -> Layer:
        """As it runs now. The bias cancels the mean input's current, whatever the weights."""
        weight = divide(self.state.synapses, WEIGHT_ONE).astype(np.int8)
        layer = self.initial.with_weight(weight.reshape(self.initial.weight.shape))
        drive = self.homeostasis.drive + self.state.trims
        bias = divide(drive - mean_current(layer, self.state.inputs, WEIGHT_ONE), WEIGHT_ONE)
        bias = bias.clip(-BIAS_LIMIT, BIAS_LIMIT).astype(np.int16)
        return replace(layer, neurons=replace(layer.neurons, bias=bias))

    @property
    def interneurons(self) -> Interneurons:
        return Interneurons(self.state.means, self.state.products, self.state.power)

    def with_state(self, flat: np.ndarray) -> "PlasticLayer":
        """From what `state.flat` gave."""
        return replace(self, state=self.state.filled(flat))

    def after(
        self, windows: Windows, key: np.ndarray, activity: Setpoints | None = None
    ) -> "PlasticLayer":
        """One update. `key` is the noise stream's for rounding, in the batch's first window.

        Homeostasis holds `activity` against the setpoints. By default that is the windows' own.
        """
        rule = self.rule
        update = int(self.state.updates[0])
        state, changes = self._ed_rule(windows, update) if rule.rate else (self.state, 0)
        activity = activity or windows.activity()
        growth = self.homeostasis.growth(activity.rates, rule.scaling_at(update))
        scaled = state.synapses * (RATIO_ONE + growth[:, None])
        synapses = round_at_random(scaled + changes, key)
        state = state._replace(
            updates=state.updates + 1,
            synapses=bounded(synapses, self.reach, self.initial.connection.signal.signed),
            inputs=running_mean(state.inputs, activity.inputs, rule.memory(update)),
        )
        if speed := rule.annealed(rule.trimming, update):
            trims = self.homeostasis.trimmed(state.trims, activity.rates, speed)
            state = state._replace(trims=trims)
        return replace(self, state=state)

    def _ed_rule(self, windows: Windows, update: int) -> tuple[LearningState, np.ndarray]:
        """The state with new traces, and each synapse's change times RATIO_ONE."""
        layer = self.layer
        rule = self.rule
        state = self.state
        memory = min(rule.memory(update), update + 1)  # the first updates make a plain mean
        inputs = over_steps(windows.inputs[:, :, : rule.steps])
        spikes = over_steps(windows.spikes[:, :, : rule.steps])

        pooled = gather(layer.pooling, spikes)
        counts = pooled.reshape(len(pooled), -1, pooled.shape[-1])
        interneurons = self.interneurons.after(counts, memory)
        errors = interneurons.errors(counts, rule, _largest_count(layer, rule))
        errors = errors.reshape(pooled.shape)

        usual_inputs = running_mean(state.compared_inputs, channel_means(inputs), memory)
        gradient = hebbian.correlations(layer, errors, spikes > 0, inputs, usual_inputs)
        weight = layer.weight.reshape(gradient.shape).astype(np.int64)
        gradient = hebbian.with_oja_decay(gradient, weight)
        sizes = running_mean(state.change_sizes, hebbian.mean_size(gradient), memory)
        rate = rule.annealed(rule.rate, update)
        changes = hebbian.normalised(gradient, sizes, state.synapses, rate)
        state = state._replace(compared_inputs=usual_inputs, change_sizes=sizes)
        return state._replace(**interneurons._asdict()), changes


def _largest_count(layer: Layer, rule: Rule) -> int:
    """Of an interneuron in one trial."""
    return rule.steps * (layer.pooling.area if layer.pooling else 1)


def _check(layer: Layer, setpoints: Setpoints, rule: Rule) -> None:
    check_layer(layer)
    check_features(Graph.chain([layer]), _LEARNABLE, "plasticity")
    if layer.neurons.threshold is None:
        raise UserError("Plasticity needs neurons that fire, and this layer's are integrators.")
    if layer.connection.synapses.pooling and rule.rate:
        raise UserError("The ED rule cannot learn through max pooling of currents: give it rate=0.")
    given = setpoints.rates.shape, len(setpoints.inputs)
    needed = layer.shape, layer.connection.signal.shape[0]
    if given != needed:
        raise UserError(f"The setpoints are for (neurons, input channels) = {given}, not {needed}.")
    largest = _largest_count(layer, rule)
    if largest > MAX_COUNT:
        raise UserError(
            f"In {rule.steps} compared steps a pool can fire {largest} spikes; the limit is "
            f"{MAX_COUNT}. Compare fewer steps."
        )
