"""Stage 5: choose the plainest rounding that agrees with the model, or refuse."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_snn.conversion.comparison import Agreement, compare
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.reference import Reference
from sffl_snn.conversion.rounding import round_network
from sffl_snn.conversion.rounding.inputs import with_remainders
from sffl_snn.conversion.rounding.scales import Precision

_REFINEMENTS = "balanced", "own_scales", "fine"  # of `Precision`, the cheapest first
# Errors, as `Agreement` measures them.
_NEGLIGIBLE = 0.01  # no refinement is tried
_CLEARLY_BETTER = 0.9  # a refinement must leave less than this share of the error
_OUTLIER = 100  # times the typical input


@dataclass(frozen=True, eq=False)
class Chooser:
    network: FloatNetwork
    reference: Reference
    with_classes: Callable[[Circuit], Circuit]
    stock: bool  # Lava's own processes have one threshold for a layer

    def choose(self, encoder: ValueEncoder, tolerance: float) -> Agreement:
        """Doubling the inputs or the synapses costs most, so only a refusal is worse."""
        encoders = [encoder] if encoder.counts else [encoder, with_remainders(encoder)]
        failed = []
        for double in (False, True):
            for candidate in encoders:
                best = self._refined(candidate, Precision(double=double), tolerance)
                if best.error <= tolerance:
                    return best
                failed.append(best)
        closest = min(failed, key=lambda agreement: agreement.error)
        raise UserError(_refusal(closest, self.reference.inputs, tolerance))

    def _refined(self, encoder: ValueEncoder, precision: Precision, tolerance: float) -> Agreement:
        """Tries one refinement after another, and keeps those that clearly help."""
        best = self._round(encoder, precision)
        for refinement in _REFINEMENTS:
            if best.error <= min(_NEGLIGIBLE, tolerance):
                break
            if self.stock and refinement == "own_scales":
                continue
            finer = precision._replace(**{refinement: True})
            refined = self._round(encoder, finer)
            rescues = refined.error <= tolerance < best.error
            if rescues or refined.error < _CLEARLY_BETTER * best.error:
                best = refined
                precision = finer
        return best

    def _round(self, encoder: ValueEncoder, precision: Precision) -> Agreement:
        circuit = round_network(self.network, encoder, self.reference, precision)
        return compare(self.with_classes(circuit), self.network, self.reference)


def _refusal(best: Agreement, inputs: Tensor, tolerance: float) -> str:
    worst = max((layer.error for layer in best.layers), default=0)
    place = "the readout"
    if worst:
        first = next(layer for layer in best.layers if layer.error >= worst / 3)
        place = f"{first.name}, whose spike counts differ by {first.error:.0%}"

    sizes = inputs[inputs != 0].abs()
    if sizes.max() > _OUTLIER * sizes.median():
        cause = (
            f"The examples reach {sizes.max():.3g} but are typically {sizes.median():.3g}, which "
            "leaves the typical ones few bits: leave out or clamp any outliers."
        )
    else:
        cause = (
            "More bits do not help: the network is chaotic, or has weights or biases of hundreds "
            "of thresholds, as batch norm gives to neurons that never change."
        )
    enough = math.ceil(100 * min(best.error, 1e6)) / 100
    return (
        f"The circuit is too far from the model, first in {place}. {' '.join(best.summary)} "
        f"{cause} To accept the difference, raise tolerance= from {tolerance:g} to {enough:g}."
    )
