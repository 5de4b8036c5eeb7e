"""A layer's neurons laid out for the kernels, and how much of the neuron's model they need."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, Protocol, get_args

import numpy as np

from sffl_chip.fused.arrays import INT16_MAX
from sffl_chip.graph import Layer
from sffl_chip.graph.hashing import neuron_table
from sffl_chip.graph.parts import DEAD, FULL_LEAK, Reset, Shape
from sffl_chip.graph.ranges import BIAS_LIMIT

Array = np.ndarray

RESETS = get_args(Reset)


class Detail(IntEnum):
    """How much of the neuron a kernel has compiled in. Less is faster."""

    ONE_STEP = 0  # phase noise in 16 bits, in a window that ends before a leak or reset could act
    PLAIN = 1  # any number of steps, with reset to zero
    LEAKY = 2  # also a leak, membrane noise and delayed subtraction
    SYNAPTIC = 3  # also a current that lingers, and its bias
    FULL = 4  # also all other noise and resets, ranks, and potentials as an output


class Layout(Protocol):
    """An order of a layer's neurons in arrays [bundle, y, x, lane]."""

    def __hash__(self) -> int: ...

    def by_neuron(self, values: Array, dtype: type, fill: int = 0) -> Array:
        """From [channel, y, x]. Lanes without a neuron get `fill`."""

    def for_all(self, value: int, dtype: type, fill: int = 0) -> Array:
        """[bundle, 1, 1, lane], for a value that all neurons share."""


class NeuronArrays(NamedTuple):
    """A layer's neurons, in a `Layout`."""

    bias: Array  # int16, by neuron
    table: Array  # uint32, by neuron: see `hashing.neuron_table`
    thresholds: Array  # int32. This and the next four are by neuron, or for all.
    kept: Array  # int16: of the potential at each step, out of FULL_LEAK
    current_kept: Array
    current_bias: Array
    ranks: Array  # int16
    spikes_a_step: int  # the largest rank; or 0 if the neurons have no ranks
    lingers: bool  # whether the current must be kept from step to step
    reset: int  # an index into the kinds of `Reset`
    phase: int  # this and the rest are levels of `Noise`
    membrane: int
    gaussian: int
    jitter: int


def neuron_arrays(layer: Layer, layout: Layout) -> NeuronArrays:
    def arranged(values: Array | int, dtype: type, fill: int = 0) -> Array:
        if isinstance(values, np.ndarray):
            return layout.by_neuron(values, dtype, fill)
        return layout.for_all(values, dtype, fill)

    neurons = layer.neurons
    current_bias = 0 if neurons.current_bias is None else neurons.current_bias
    return NeuronArrays(
        bias=arranged(neurons.bias, np.int16),
        table=noise_table(layer.shape, layout),
        thresholds=arranged(neurons.own_threshold, np.int32, DEAD),
        kept=arranged(FULL_LEAK - neurons.leak, np.int16),
        current_kept=arranged(FULL_LEAK - neurons.current_leak, np.int16),
        current_bias=arranged(current_bias, np.int16),
        ranks=arranged(1 if neurons.ranks is None else neurons.ranks, np.int16, 1),
        spikes_a_step=0 if neurons.ranks is None else neurons.spikes_a_step,
        lingers=neurons.lingers or neurons.wraps,
        reset=RESETS.index(neurons.reset),
        phase=int(layer.noise.phase),
        membrane=int(layer.noise.membrane),
        gaussian=int(layer.noise.gaussian),
        jitter=int(layer.noise.threshold),
    )


@lru_cache(maxsize=16)
def noise_table(shape: Shape, layout: Layout) -> Array:
    return layout.by_neuron(neuron_table(shape), np.uint32)


def detail_needed(layer: Layer) -> Detail:
    """The least that runs windows of any length."""
    neurons = layer.neurons
    noise = layer.noise
    if noise.gaussian or noise.shared or noise.threshold:
        return Detail.FULL
    if neurons.reset not in ("zero", "subtract_delayed"):
        return Detail.FULL
    if neurons.lingers or neurons.wraps or neurons.current_bias is not None:
        return Detail.SYNAPTIC
    if np.any(neurons.leak) or noise.membrane or neurons.reset != "zero":
        return Detail.LEAKY
    return Detail.PLAIN


def suits_one_step(layer: Layer) -> bool:
    """Whether `Detail.ONE_STEP` runs its windows of one step."""
    if detail_needed(layer) > Detail.LEAKY or layer.noise.membrane:
        return False
    threshold = layer.neurons.own_threshold
    if isinstance(threshold, np.ndarray):
        return False
    return max(threshold, layer.noise.phase) + BIAS_LIMIT + 1 < INT16_MAX
