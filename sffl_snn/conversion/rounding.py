"""The float network as an integer graph, with its readout."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.returns import Returned, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.graph import INPUT, Connection, Graph, Layer, Neurons, Output, Spikes, Synapses
from sffl_chip.graph.parts import DEAD, FULL_LEAK, STATE_SHIFT, Signal
from sffl_chip.graph.ranges import (
    BIAS_LIMIT,
    CURRENT_LIMIT,
    MIN_SHIFT,
    PORT_LIMIT,
    SUM_LIMIT,
    WEIGHT_LIMIT,
    peak_current,
    peak_input,
)
from sffl_snn.conversion.firing import Firing
from sffl_snn.conversion.network import Dynamics, Link, Population
from sffl_snn.model.quantise import MAX_THRESHOLD, NOISE_ROOM, peak_currents

_MAX_SHIFT = SUM_LIMIT.bit_length() - PORT_LIMIT.bit_length()
_MARGIN = 4  # potentials may go so many times as far as on the examples
_ORDINARY = 16  # times the median weight: up to this, none is clipped
_COARSEST = 32  # units in a threshold, below which the current's worst case is given up
_FINE = 256  # units in a threshold, below which room for endless inputs is given up
_LENGTHS = 2 ** torch.arange(0, 24.1, 1 / 8, dtype=torch.float32)  # the last stands for no end


@dataclass(eq=False)
class Rounding:
    """A layer has one threshold if it can: noise is measured in it, and stock Lava has only one."""

    populations: list[Population]
    encoder: ValueEncoder
    activity: dict[int, Firing]
    probed: set[int]  # the populations whose potentials are read
    stock: bool
    steps: int | None  # of the examples, if an input may have more
    longest: int | None = None  # found here: the most steps that overflow no layer

    def __post_init__(self) -> None:
        self.layers, self.outputs, self._units = list[Layer](), list[Output](), list[Tensor]()
        for index in range(len(self.populations)):
            self._add_layer(index)

    @property
    def graph(self) -> Graph:
        return Graph(self.encoder.signal, tuple(self.layers), tuple(self.outputs))

    def returned(self, given: Returned, places: list[tuple[int, bool]]) -> Returned:
        """With the graph's outputs in place of sources: a layer, and whether its potential."""
        terms, offset, growth = [], given.offset, given.growth
        for term in given.terms:
            layer, potential = places[term.output]
            summed = term.over == "sum" and term.profile is None and not potential
            output = Output(
                layer, "potential" if potential else "sent", "sum" if summed else "each"
            )
            if potential:
                term = self._of_potential(term, layer)
            elif term.gain.ndim == 2:
                weight, gain, lost = self._synapses(term.gain, layer)
                lost = lost * (1 if term.profile is None else term.profile.sum())
                grows = summed and not given.mean
                offset, growth = offset + lost * (not grows), growth + lost * grows
                output, term = replace(output, weight=weight), replace(term, gain=gain)
            terms.append(replace(term, output=len(self.outputs)))
            self.outputs.append(output)
        return replace(given, terms=tuple(terms), offset=offset, growth=growth)

    def _synapses(self, matrix: np.ndarray, layer: int) -> tuple[np.ndarray, ...]:
        """A readout's 8-bit weights, each row's scale, and what rounding takes from a mean step."""
        weight = torch.tensor(matrix).T.reshape(-1, *self.layers[layer].output_shape)
        link, rates = Link(layer, 0, weight), self.activity[layer].sent
        kept = _without_outliers(link, rates).weight
        scale = kept.abs().amax((1, 2, 3), True).clamp(min=1e-30) / WEIGHT_LIMIT
        scale = scale.ceil() if _whole(kept) else scale
        levels = (kept / scale).round()
        lost = _difference(link, levels * scale, rates.mean(0, keepdim=True))
        return _bytes(levels), scale.flatten().numpy(), lost.flatten().numpy()

    def _of_potential(self, term: Term, layer: int) -> Term:
        neurons, shape = self.layers[layer].neurons, self.layers[layer].shape
        unit = (self._units[layer].view(-1, 1, 1) * 2**STATE_SHIFT).expand(shape).flatten().numpy()
        term = replace(term, gain=(term.gain.T / unit).T, bounded=True)
        if not self.populations[layer].dynamics.shows_reset or neurons.reset == "none":
            return term
        threshold = np.broadcast_to(neurons.own_threshold, shape).ravel() << STATE_SHIFT
        return replace(term, reset=neurons.reset, threshold=threshold.astype(np.int32))

    def _signal(self, source: int, target: int) -> Signal:
        if source == INPUT:
            return self.encoder.signal
        pooling, shape = self.populations[source].pooling, self.populations[source].shape
        return Spikes(pooling.output_shape(shape) if pooling and source != target else shape)

    def _add_layer(self, index: int) -> None:
        population, activity, encoder = self.populations[index], self.activity[index], self.encoder
        links, means, bias = [], [], population.bias
        for link in population.links:
            source = self.activity[link.source]
            rates = source.rates if link.source == index else source.sent
            if link.source == INPUT:
                unit, origin = torch.tensor(encoder.unit), torch.tensor(encoder.origin)
                bias = bias + link(origin.expand_as(rates[:1]))[0]
                link, rates = replace(link, weight=link.weight * unit), (rates - origin) / unit
            links.append(kept := _without_outliers(link, rates))
            means.append(rates.mean(0, keepdim=True))
            bias = bias + _difference(link, kept.weight, means[-1])
        reach = activity.farthest if index in self.probed else activity.telling
        if (dynamics := population.dynamics).threshold.min() > 1000 * activity.farthest.max() > 0:
            dynamics = replace(dynamics, threshold=dynamics.threshold + torch.inf)  # out of reach
        signals = [self._signal(link.source, index) for link in links]
        population = replace(population, links=tuple(links), bias=bias, dynamics=dynamics)
        currents, potentials = _growth(dynamics, activity.current, self.steps or 1)
        guarded = index in self.probed and (
            dynamics.reset == "none" or dynamics.threshold.isinf().all()
        )  # at run time
        potentials *= bool(self.steps) and not guarded
        unit, layer = _Draft(population, signals, means).fitted(reach, potentials[-1], self.stock)
        needed = potentials.maximum(_MARGIN * currents * layer.neurons.wraps) * unit
        if self.steps and (unsafe := _LENGTHS[needed.amax(1) > CURRENT_LIMIT]).numel():
            safe = max(int(0.9 * unsafe[0]), self.steps)
            self.longest = min(safe, self.longest or safe)
        self._units.append(unit)
        self.layers.append(layer)


@dataclass(eq=False)
class _Draft:
    """A population whose links take integers. A `unit` [channel] is its scale, in currents."""

    population: Population
    signals: list[Signal]
    means: list[Tensor]  # of the signals

    def __post_init__(self) -> None:
        self.links, self.bias = self.population.links, self.population.bias

    def fitted(self, reach: Tensor, endless: Tensor, stock: bool) -> tuple[Tensor, Layer]:
        """At the largest unit at which no input overflows the current, or `reach` saturates.

        Where precision permits, neither do the potentials of an `endless` input.
        """
        dynamics, ones = self.population.dynamics, torch.ones(len(self.bias))
        fires = bool(dynamics.threshold.isfinite().any())
        natural = dynamics.threshold if dynamics.scale is None else dynamics.scale
        natural = natural.amin((1, 2)).nan_to_num(posinf=float(natural.min())) if fires else ones
        whole = _whole(self.bias, *(n.weight * 2 ** _shift(n.weight) for n in self.links))
        if whole and fires and natural.median() >= _COARSEST:  # as in our exports: no rounding
            layer = self._layer(ones, int(natural.median()))
            if peak_current(layer) <= CURRENT_LIMIT and self.bias.abs().max() <= BIAS_LIMIT:
                return ones, layer
        sizes = [link.weight.abs().amax((1, 2, 3)).clamp(min=1e-30) for link in self.links]
        peaks = map(peak_currents, (link.weight for link in self.links), self.signals)
        peak = sum(peaks, NOISE_ROOM * natural * fires)
        offset = (self.bias.abs() + dynamics.drift.abs()).amax((1, 2))
        kept = max(1 - float(dynamics.alpha.max()), 1 / FULL_LEAK)
        needs = [peak / PORT_LIMIT, offset / BIAS_LIMIT, _MARGIN * reach / CURRENT_LIMIT]
        worst = (peak + offset) / kept / CURRENT_LIMIT
        wraps = fires and float((worst / natural).median()) > 1 / _COARSEST
        need = torch.stack([*needs, worst / 16 if wraps else worst]).amax(0) / 0.95
        natural = natural if fires else need.clamp(min=1e-30) * MAX_THRESHOLD
        least = torch.tensor([0] + [1 / (64 * signal.limit) for signal in self.signals])[:, None]
        excess = (torch.stack([need, *sizes]) / natural).maximum(least)
        excess = (excess / excess.quantile(0.5, 1, True)).amax(0)
        if not fires or (excess.max() > 2.5 * excess.median() and not stock):  # a scale for each
            natural = natural * (excess / excess.median()).clamp(
                min=1 if dynamics.noise.peak else 0
            )
        finest = [WEIGHT_LIMIT / float((size / natural).max()) for size in sizes]
        room = min(1 / float((need / natural).max()), MAX_THRESHOLD)
        if (ample := float((0.95 * CURRENT_LIMIT * natural / endless).min())) >= _FINE:
            room = min(room, ample)
        while True:
            threshold = max(int(_best_level(finest, room)), 1)
            layer = self._layer(threshold / natural, threshold if fires else None, wraps)
            safe = wraps or peak_current(layer) <= CURRENT_LIMIT
            if threshold == 1 or (safe and peak_input(layer) <= PORT_LIMIT):
                return threshold / natural, layer
            room = threshold * 0.9

    def _layer(self, unit: Tensor, threshold: int | None, wraps: bool = False) -> Layer:
        population, dynamics, unit = self.population, self.population.dynamics, unit.view(-1, 1, 1)
        connections, bias = [], self.bias * unit
        for link, signal, mean in zip(self.links, self.signals, self.means, strict=True):
            exact = replace(link, weight=link.weight * unit[..., None])
            shift = _shift(exact.weight)
            levels = (exact.weight * 2**shift).round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT)
            # The bias offsets the mean error of the weights, and what the shift rounds away.
            bias = (
                bias + _difference(exact, levels / 2**shift, mean) + (1 - 2 ** -max(shift, 0)) / 2
            )
            synapses = Synapses(
                _bytes(levels), link.stride, link.padding, shift, None, link.pooling
            )
            connections.append(Connection(link.source, signal, synapses, link.delay))
        drift, lingers = dynamics.drift * unit, bool(dynamics.alpha.any())
        neurons = Neurons(
            _words((drift + bias * (not lingers)).expand(population.shape)),
            leak=_leak(dynamics.beta, 0),
            current_leak=_leak(dynamics.alpha, 1),
            current_bias=_words(bias) if lingers and bias.round().any() else None,
            wraps=wraps,
        )
        if threshold is not None:
            own = (dynamics.threshold * unit + 0.01).floor()
            own = torch.where(own > CURRENT_LIMIT, DEAD, own).int().contiguous()
            varied = None if (own == threshold).all() else own.numpy()
            neurons = replace(neurons, threshold=threshold, reset=dynamics.reset, thresholds=varied)
        noise = dynamics.noise.rounded(threshold or 0)
        return Layer(tuple(connections), neurons, population.pooling, noise)


def _growth(dynamics: Dynamics, current: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Currents and potentials [length, channel], if the examples' strongest input were to last."""

    def summed(kept: Tensor, lengths: Tensor | int) -> Tensor:
        kept = kept.expand_as(dynamics.threshold).amax((1, 2)).double().clamp(max=1 - 1e-9)
        return ((1 - kept**lengths) / (1 - kept)).float()

    lengths, drift = _LENGTHS[:, None], dynamics.drift.abs().max()
    currents = current * summed(dynamics.alpha, lengths) / summed(dynamics.alpha, steps)
    return currents, (currents + drift) * summed(dynamics.beta, lengths)


def _best_level(finest: list[float], room: float) -> float:
    """Up to `room`. Shifts are powers of two, so it decides how many of its bits each link uses."""

    def unused(level: float) -> float:
        return sum(math.log2(each / level * 1.001) % 1 for each in finest)

    room = min(room, min(finest) * 2**-MIN_SHIFT)
    return min((each * 2 ** math.floor(math.log2(room / each)) for each in finest), key=unused)


def _shift(weight: Tensor) -> int:
    """The largest at which the weights fit in 8 bits."""
    spare = math.log2((WEIGHT_LIMIT + 0.49) / max(float(weight.abs().max()), 1e-30))
    return min(max(math.floor(spare), MIN_SHIFT), _MAX_SHIFT)


def _whole(*tensors: Tensor) -> bool:
    return all(each.eq(each.round()).all() for each in tensors)


def _difference(link: Link, weight: Tensor, mean: Tensor) -> Tensor:
    """The current that a mean signal loses when the link gets these weights."""
    lost = replace(link, weight=link.weight - weight, pooling=None)(mean)[0]
    return lost.mean((1, 2), keepdim=True) if link.pooling else lost


def _without_outliers(link: Link, rates: Tensor) -> Link:
    """Clips the weights where that and their rounding disturb the examples' currents least.

    Batch norm gives huge weights to inputs that hardly vary. Their effect is nearly a constant,
    which the bias can carry.
    """

    def error(limit: float) -> float:
        spacing = limit / WEIGHT_LIMIT
        lost = link.weight - (link.weight.clamp(-limit, limit) / spacing).round() * spacing
        return float(replace(link, weight=lost, pooling=None)(rates - rates.mean(0)).abs().sum())

    sizes = link.weight.abs().flatten(1)
    rows = sizes.where(sizes > 0, torch.nan).nanmedian(1).values.nan_to_num()
    limit, ordinary = float(sizes.max()), _ORDINARY * float(rows.max())
    if limit > ordinary and len(rates) >= 16:
        limit = min(np.geomspace(limit, ordinary, 10), key=error)
    return replace(link, weight=link.weight.clamp(-limit, limit))


def _leak(kept: Tensor, least: int) -> int | np.ndarray:
    leak = ((1 - kept) * FULL_LEAK).round().clamp(min=least).int()
    return int(leak.max()) if leak.max() == leak.min() else leak.contiguous().numpy()


def _bytes(levels: Tensor) -> np.ndarray:
    return levels.to(torch.int8).contiguous().numpy()


def _words(bias: Tensor) -> np.ndarray:
    return bias.round().clamp(-BIAS_LIMIT, BIAS_LIMIT).short().contiguous().numpy()
