"""One layer of floats as integers: each value is scaled, and rounded to the nearest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sffl_chip.graph import Connection, Layer, Neurons, Synapses
from sffl_chip.graph.parts import DEAD, FULL_LEAK, Signal
from sffl_chip.graph.ranges import (
    BIAS_LIMIT,
    CURRENT_LIMIT,
    MAX_SHIFT,
    MIN_SHIFT,
    PORT_LIMIT,
    SUM_LIMIT,
    WEIGHT_LIMIT,
    peak_current,
    peak_input,
)
from sffl_snn.conversion.network import Link, Population
from sffl_snn.conversion.rounding.scales import Precision, Scale, Scaler
from sffl_snn.model.quantise import peak_currents

_SHRINK = 0.9  # of a scale that turns out too large
_FLOAT_ERROR = 0.01  # of a unit
_NEAR_A_HALF = 0.3  # the least rounding error of a weight that may go the other way


def round_layer(
    scaler: Scaler, means: Sequence[Tensor], precision: Precision
) -> tuple[Layer, Tensor]:
    """With its scale, [channel]. `means` are of what each link takes on some of the examples."""
    population = scaler.layer

    def at(scale: Scale) -> Layer:
        connections: list[Connection] = []
        for link, signal, mean in zip(population.links, scaler.signals, means, strict=True):
            scaled = replace(link, weight=link.weight * scale.units.view(-1, 1, 1, 1))
            connections += _connections(scaled, signal, mean, precision)
        return _layer(population, connections, scale)

    if _is_in_integers(population, scaler.signals):
        ones = torch.ones(len(population.bias))
        layer = at(Scale(ones))
        if peak_current(layer) <= CURRENT_LIMIT:
            return layer, ones

    scale = scaler.choose(precision)
    while True:  # the circuit's bounds add up each connection's worst neuron, so they are wider
        layer = at(scale)
        current_fits = scale.wraps or peak_current(layer) <= CURRENT_LIMIT
        if current_fits and peak_input(layer) <= PORT_LIMIT:
            return layer, scale.units
        scale = scale._replace(units=scale.units * _SHRINK)


def _are_whole(values: Tensor) -> bool:
    return bool((values - values.round()).abs().max() < _FLOAT_ERROR)


def as_bytes(levels: Tensor) -> np.ndarray:
    return levels.round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT).char().contiguous().numpy()


def _is_in_integers(layer: Population, signals: Sequence[Signal]) -> bool:
    """As a circuit is that was exported to NIR. It then needs no rounding."""
    threshold = layer.dynamics.threshold
    if threshold.isinf().all() or threshold.median() < 32 or layer.bias.abs().max() > BIAS_LIMIT:
        return False
    weights = (link.weight for link in layer.links)
    levels = (w * 2.0 ** _shift(w, signal) for w, signal in zip(weights, signals, strict=True))
    return _are_whole(layer.bias) and all(map(_are_whole, levels))


def _layer(layer: Population, connections: Sequence[Connection], scale: Scale) -> Layer:
    units = scale.units.view(-1, 1, 1)
    # A shift rounds each sum down, by nearly half a unit on average. A bias that is there anyway
    # makes up for that; without one, silence stays exact.
    lost = sum(
        (1 - 2.0**-each.synapses.shift) / 2 for each in connections if each.synapses.shift > 0
    )
    bias = layer.bias * units + lost * (layer.bias != 0)
    drift = layer.dynamics.drift * units
    lingers = bool(layer.dynamics.alpha.any())
    neurons = Neurons(
        _as_words(drift if lingers else drift + bias),
        leak=_leak(layer.dynamics.beta, least=0),
        current_leak=_leak(layer.dynamics.alpha, least=1),
        current_bias=_as_words(bias) if lingers and bias.round().any() else None,
        wraps=scale.wraps,
    )
    neurons = _with_thresholds(neurons, layer, units)
    noise = layer.dynamics.noise.rounded(neurons.threshold or 0)
    return Layer(tuple(connections), neurons, layer.pooling, noise)


def _connections(
    link: Link, signal: Signal, mean: Tensor, precision: Precision
) -> Iterator[Connection]:
    """If `double`, a second one has what the first rounds away. A maximum cannot be split."""
    weight = link.weight
    for _ in range(2 if precision.double and not link.pooling else 1):
        shift = _shift(weight, signal)
        exact = weight * 2.0**shift
        levels = as_bytes(_balanced(exact, mean) if precision.balanced else exact)
        synapses = Synapses(levels, link.stride, link.padding, shift, pooling=link.pooling)
        yield Connection(link.source, signal, synapses, link.delay)
        weight = weight - torch.tensor(levels) / 2.0**shift


def _balanced(exact: Tensor, mean: Tensor) -> Tensor:
    """Rounded, with a few weights near a half sent the other way until the mean current is right.

    `mean` is the signal's. Unlike a corrected bias, this leaves silence as it is.
    """
    if mean.shape != exact.shape[1:]:  # a convolution, or pooled spikes
        mean = mean.mean((1, 2), keepdim=True).expand(exact.shape[1:])
    mean = mean.flatten()
    levels = exact.round().flatten(1)
    error = exact.flatten(1) - levels
    missing = (error * mean).sum(1, keepdim=True)

    direction = missing.sign() * mean.sign()
    may_flip = error * direction > _NEAR_A_HALF
    gain = mean.abs() * may_flip
    cheapest_first = ((1 - 2 * error.abs()) / gain).nan_to_num(torch.inf).argsort(1)
    gain = gain.gather(1, cheapest_first)
    is_needed = (gain > 0) & (gain.cumsum(1) - gain / 2 < missing.abs())
    flips = torch.zeros_like(is_needed).scatter(1, cheapest_first, is_needed)
    return (levels + flips * direction).view(exact.shape)


def _shift(weight: Tensor, signal: Signal) -> int:
    """The largest at which the weights fit in 8 bits, and their sum in its range."""
    if not weight.any():
        return 0
    room_of_weights = (WEIGHT_LIMIT + 0.49) / float(weight.abs().max())
    room_of_sum = SUM_LIMIT / 2 / float(peak_currents(weight, signal).max())  # rounding may double
    shift = math.floor(math.log2(min(room_of_weights, room_of_sum)))
    return min(max(shift, MIN_SHIFT), MAX_SHIFT)


def _with_thresholds(neurons: Neurons, layer: Population, units: Tensor) -> Neurons:
    """If no potential can reach any of them, the neurons are integrators."""
    # Halves go down: our export puts a threshold halfway between two whole potentials.
    thresholds = (layer.dynamics.threshold * units + 0.5 - _FLOAT_ERROR).floor()
    reachable = thresholds <= CURRENT_LIMIT
    if not reachable.any():
        return neurons
    typical = int(thresholds[reachable].median())
    neurons = replace(neurons, threshold=typical, reset=layer.dynamics.reset)
    if (thresholds != typical).any():
        own = thresholds.where(reachable, DEAD).int().contiguous().numpy()
        neurons = replace(neurons, thresholds=own)
    if layer.dynamics.ranks is not None:
        neurons = replace(neurons, ranks=layer.dynamics.ranks.short().contiguous().numpy())
    return neurons


def _leak(kept: Tensor, least: int) -> int | np.ndarray:
    leak = ((1 - kept) * FULL_LEAK).round().clamp(min=least).int()
    return int(leak.max()) if leak.max() == leak.min() else leak.contiguous().numpy()


def _as_words(bias: Tensor) -> np.ndarray:
    return bias.round().clamp(-BIAS_LIMIT, BIAS_LIMIT).short().contiguous().numpy()
