"""The scale of a layer: how many of the circuit's units make one of the model's.

A larger scale rounds the currents more finely. A smaller one leaves the potentials more room.
Every tensor here is [channel], and the layer's links take the integers of their signals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sffl_chip.graph.parts import FULL_LEAK, Signal
from sffl_chip.graph.ranges import (
    BIAS_LIMIT,
    CURRENT_LIMIT,
    MAX_SHIFT,
    MIN_SHIFT,
    PORT_LIMIT,
    WEIGHT_LIMIT,
)
from sffl_snn.conversion.network import Population
from sffl_snn.conversion.reference import Firing
from sffl_snn.model.quantise import NOISE_ROOM, peak_currents

# Units in a threshold, or in a typical current if that is smaller.
_FAIR = 128  # with fewer, the worst case is given up and the potentials are guarded instead
_FINE = 1024  # what a guarded layer aims for

_MARGIN = 4  # potentials may go so many times as far as on the examples
_OUT_OF_REACH = 16  # a threshold so many times beyond all potentials has no say in the scale
_SLACK = 0.9  # of each limit, since rounding may enlarge the weights
_ACTIVITY = 0.3  # a typical input, as a share of its limit
_POWERS = 2.0 ** torch.arange(MIN_SHIFT, MAX_SHIFT + 1, dtype=torch.float32)  # of each shift
_REDUCTIONS = torch.arange(25, dtype=torch.float32) / 100  # of a scale, that are tried for the bias
_COST_OF_REDUCTION = 0.01  # a tenth less is worth a thousandth of a threshold in the bias
_COST_OF_NOT_FILLING = 1.1
_TINY = 1e-20


class Precision(NamedTuple):
    """Refinements of the plainest rounding. Each is used only where it helps."""

    own_scales: bool = False  # for each channel, and so a threshold of its own
    balanced: bool = False  # weights near a half round so that their errors cancel on the examples
    fine: bool = False  # finer currents than the worst case allows; guards then slow the circuit
    double: bool = False  # a second synapse beside each, for what rounding left over


class Scale(NamedTuple):
    units: Tensor  # in one of the model's
    wraps: bool = False  # whether the worst input could overflow the synaptic current


@dataclass(frozen=True, eq=False)
class Scaler:
    """`firing` is what the layer did on the examples. `is_read` if its potentials are returned."""

    layer: Population
    signals: Sequence[Signal]  # that its links take
    firing: Firing
    is_read: bool

    def choose(self, precision: Precision) -> Scale:
        ceiling, wraps = self._ceiling(enough=_FINE if precision.fine else _FAIR)
        threshold = self.layer.dynamics.threshold.amin((1, 2))
        shared = not precision.own_scales and bool(threshold.isfinite().all())

        def allowed(limit: Tensor) -> Tensor:
            """With a shared scale, all thresholds become the same number."""
            return (limit * threshold).amin(-1, keepdim=True) / threshold if shared else limit

        units = allowed(ceiling)
        for link, signal in zip(self.layer.links, self.signals, strict=True):
            # [shift, channel]: up to this scale, the weights fit in 8 bits.
            largest = link.weight.abs().amax((1, 2, 3)).clamp(min=_TINY)
            filling = allowed(WEIGHT_LIMIT / _POWERS[:, None] / largest)
            scales = filling.minimum(allowed(ceiling))
            # Rounding errs once in each weight that takes part, and once in the shifted sum.
            active = _ACTIVITY * signal.limit * link.weight[0].numel() ** 0.5
            errors = (active / _POWERS[:, None] + 1) / (scales * self._yardstick())
            # Weights that were trained in 8 bits stay exact only if the largest becomes 127.
            errors = errors.where(scales == filling, errors * _COST_OF_NOT_FILLING)
            units = units.minimum(scales[errors.mean(1).argmin()])
        if shared:
            return Scale(_with_whole_threshold(units, threshold), wraps)
        return Scale(self._suited_to_bias(units), wraps)

    def _ceiling(self, enough: int) -> Scale:
        """The largest scale. It holds the worst case if that leaves `enough` units."""
        yardstick = self._yardstick()
        of_input = self._limit_of_input()
        of_current = self._limit_of_current()
        of_potential = self._limit_of_potential()
        if (of_potential * yardstick).min() >= enough and (of_current * yardstick).min() >= enough:
            return Scale(of_input.minimum(of_current).minimum(of_potential))

        fine = of_input.minimum(of_potential.maximum(_FINE / yardstick))
        if (of_current * yardstick).median() < min(enough, _FINE / 4):
            # The guard of a current that may wrap leaves the potentials half their range.
            return Scale(fine.minimum(_limit_on_examples(self.firing.farthest) / 2), wraps=True)
        # A hidden potential that saturates does no harm until its neuron's firing changes.
        farthest = self.firing.farthest if self.is_read else self.firing.farthest_undone
        with_margin = _limit_on_examples(farthest).maximum(of_potential)
        return Scale(fine.minimum(of_current).minimum(with_margin))

    def _suited_to_bias(self, units: Tensor) -> Tensor:
        """A little smaller, where that makes the bias nearly whole. Its error never pauses."""
        candidates = _with_whole_threshold(units * (1 - _REDUCTIONS[:, None]), self._threshold())
        bias = self.layer.bias.flatten(1).median(1).values * candidates  # [reduction, channel]
        bias_error = (bias - bias.round()).abs() / (candidates * self._yardstick())
        best = (bias_error + _COST_OF_REDUCTION * _REDUCTIONS[:, None]).argmin(0, keepdim=True)
        return candidates.gather(0, best)[0]

    def _threshold(self) -> Tensor:
        """Infinite if all are far out of reach, as in a readout that must never fire."""
        threshold = self.layer.dynamics.threshold.amin((1, 2))
        farthest = self.firing.farthest.max()
        out_of_reach = not self.firing.counts.any() and threshold.min() > _OUT_OF_REACH * farthest
        return threshold + torch.inf if out_of_reach and farthest > 0 else threshold

    def _yardstick(self) -> Tensor:
        """The size that rounding must resolve: the threshold, or a typical current if smaller."""
        squares = self._bias().square()
        for link, signal in zip(self.layer.links, self.signals, strict=True):
            squares = squares + (link.weight * signal.limit).square().sum((1, 2, 3))
        threshold = self._threshold()
        typical = squares.sqrt().where(squares > 0, threshold.nan_to_num(posinf=1))
        return typical.minimum(threshold)

    def _bias(self) -> Tensor:
        return (self.layer.bias.abs() + self.layer.dynamics.drift.abs()).amax((1, 2))

    def _worst_input(self) -> Tensor:
        """The most that any input can add in one step."""
        weights = (link.weight for link in self.layer.links)
        return sum(map(peak_currents, weights, self.signals), self._bias()).clamp(min=_TINY)

    def _worst_input_with_noise(self) -> Tensor:
        return self._worst_input() + NOISE_ROOM * self._threshold().nan_to_num(posinf=0)

    def _limit_of_input(self) -> Tensor:
        of_bias = BIAS_LIMIT / self._bias().clamp(min=_TINY)
        return _SLACK * of_bias.minimum(PORT_LIMIT / self._worst_input_with_noise())

    def _limit_of_current(self) -> Tensor:
        """Up to it, no input overflows the synaptic current. The slowest one counts for all."""
        lost = max(1 - float(self.layer.dynamics.alpha.max()), 1 / FULL_LEAK)
        return _SLACK * CURRENT_LIMIT * lost / self._worst_input_with_noise()

    def _limit_of_potential(self) -> Tensor:
        """Up to it, no input of any length saturates the potential. Without a leak it is zero."""
        dynamics = self.layer.dynamics
        lost = ((1 - dynamics.alpha) * (1 - dynamics.beta)).amin((1, 2)).clamp(min=_TINY)
        worst = self._worst_input() / lost
        return _SLACK * CURRENT_LIMIT / (worst + worst.minimum(dynamics.threshold.amax((1, 2))))


def _limit_on_examples(farthest: Tensor) -> Tensor:
    return CURRENT_LIMIT / (_MARGIN * farthest).clamp(min=_TINY)


def _with_whole_threshold(units: Tensor, threshold: Tensor) -> Tensor:
    """The next smaller scale, unless the threshold is so few units that this would lose much."""
    whole = (units * threshold * 1.00001).floor()
    return (whole / threshold).where(whole.isfinite() & (whole >= 16), units)
