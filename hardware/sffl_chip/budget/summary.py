"""The budget of a circuit, as data and as a table."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sffl_chip.budget.chips import LOIHI_1, LOIHI_2, Chip
from sffl_chip.budget.demands import Demand, demands
from sffl_chip.budget.fit import Fit, fit_on
from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph.activity import Activity, costs
from sffl_chip.lava import check_stock

ASSUMPTIONS = (
    "Cores are estimated from neurons and memory alone, with no compiler or chip: weights are "
    "packed at their bit width, no core serves two groups of neurons, and limits on axons and "
    "traffic are left out. Energy prices every neuron update as an active one and every input MAC "
    "as a synaptic event; it leaves out static power, routing, noise and the host."
)
_ROWS = {  # field of Demand: label, and whether the total is a sum
    "neurons": ("Neurons", True),
    "pooling_neurons": ("Pooling neurons", True),
    "synapses": ("Synapses", True),
    "weights": ("Stored weights", True),
    "clipped_weights": ("Clipped weights", True),
    "weight_bits": ("Weight bits", False),
    "bias_bits": ("Bias bits", False),
    "input_bits": ("Input bits, worst case", False),
    "state_bits": ("State bits, worst case", False),
    "headroom_bits": ("Headroom in 24 bits", False),
    "spikes": ("Spikes / image", True),
    "input_macs": ("Input MACs / image", True),
    "synaptic_events": ("Synaptic events / image", True),
    "pooling_events": ("Pooling events / image", True),
}


@dataclass(frozen=True)
class Budget:
    steps: int
    trials: float  # the mean number that an input gets
    stages: tuple[Demand, ...]  # each layer, then the readout
    chips: tuple[Fit, ...]
    refusals: tuple[str, ...]  # why Lava's own processes would not run the circuit as it is

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return {
            "steps": self.steps,
            "trials": self.trials,
            "stages": [asdict(stage) for stage in self.stages],
            "chips": [
                {
                    "name": fit.chip.name,
                    "fits": fit.fits,
                    "cores": sum(fit.cores),
                    "cores_by_stage": list(fit.cores),
                    "broken_limits": list(fit.broken_limits),
                    "estimated_microjoules_per_image": fit.microjoules,
                    "profile": fit.chip.model_dump(),
                }
                for fit in self.chips
            ],
            "refusals": list(self.refusals),
            "assumptions": ASSUMPTIONS,
        }

    def __str__(self) -> str:
        rows = list(self._rows())
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = "\n".join(
            "  ".join([label.ljust(first), *map(str.rjust, cells, others)]).rstrip()
            for label, *cells in rows
        )
        verdicts = ("\n".join(_verdict(fit)) for fit in self.chips)
        return "\n\n".join([table, *verdicts, *map(_wrap, (*self.refusals, ASSUMPTIONS))])

    def _rows(self) -> Iterator[list[str]]:
        yield [
            f"Steps × trials: {self.steps} × {round(self.trials, 2):g}",
            *(s.name for s in self.stages),
            "Total",
        ]
        for field, (label, summed) in _ROWS.items():
            values = [getattr(stage, field) for stage in self.stages]
            if any(value is not None for value in values):
                total = sum(filter(None, values)) if summed else None
                digits = 1 if field == "headroom_bits" else 0
                yield [label, *("" if v is None else f"{v:,.{digits}f}" for v in (*values, total))]
        for fit in self.chips:
            yield [f"Cores, {fit.chip.name}", *(f"{n:,}" for n in (*fit.cores, sum(fit.cores)))]


def estimate(
    circuit: Circuit, chips: Sequence[Chip] = (LOIHI_1, LOIHI_2), activity: Activity | None = None
) -> Budget:
    """Without a measured `activity`, the budget has no spikes, events or energy."""
    refusals = []
    for check in (check_ranges, check_stock):
        try:
            check(circuit)
        except UserError as error:
            refusals.append(str(error))
    stages = demands(circuit, activity)
    total = costs(circuit.graph, circuit.steps, activity) if activity else None
    fits = tuple(fit_on(chip, circuit, stages, total) for chip in chips)
    trials = activity.trials if activity else circuit.trials
    return Budget(circuit.steps, trials, stages, fits, tuple(refusals))


def _verdict(fit: Fit) -> Iterator[str]:
    chip = fit.chip
    yield (
        f"{chip.name}: {'fits' if fit.fits else 'does not fit'} by this estimate, with "
        f"{sum(fit.cores):,} of {chip.cores:,} cores."
    )
    notes = [f"Broken: {limit}" for limit in fit.broken_limits]
    if chip.energy and fit.microjoules is not None:
        notes.append(
            f"Energy, an estimate: {fit.microjoules:,.1f} µJ an image, at "
            f"{chip.energy.synaptic_event_pj:g} pJ a synaptic event and "
            f"{chip.energy.neuron_update_pj:g} pJ a neuron update ({chip.energy.source})."
        )
    notes.append(
        f"A core holds {chip.neurons_per_core:,} neurons and {chip.bytes_per_core:,} bytes "
        f"(from {chip.source}). Assumed: {chip.bytes_per_neuron} of those bytes for each neuron, "
        f"and kernels {'shared' if chip.shares_kernels else 'not shared'} between positions."
    )
    yield from (_wrap(note, "  - ") for note in notes)


def _wrap(text: str, bullet: str = "") -> str:
    return textwrap.fill(text, 96, initial_indent=bullet, subsequent_indent=" " * len(bullet))
