"""The budget of a circuit, as data and as a table."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from sffl_chip.budget.chips import LOIHI_1, LOIHI_2, Chip
from sffl_chip.budget.demands import Demand, demands
from sffl_chip.budget.fit import Fit, fit_on
from sffl_chip.budget.netlist import Netlist
from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph.activity import Activity
from sffl_chip.lava import check_stock

ASSUMPTIONS = (
    "No compiler or chip has checked this. Cores are the fewest that keep within the limits, with "
    "synapses stored densely or as a sparse list, whichever is smaller. Latency is for those "
    "cores; more of them can be faster. Energy prices every neuron update as an active one, and "
    "every input MAC and pooling event as a synaptic event. It leaves out static power, routing "
    "and noise. Both leave out the host's work: reading and filtering the input, sending it, and "
    "turning the readout's sums into scores."
)
TEXT_WIDTH = 96


class _Row(NamedTuple):
    field: str  # of `Demand`
    label: str
    summed: bool = True  # whether the row has a total
    decimals: int = 0


_ROWS = (
    _Row("neurons", "Neurons"),
    _Row("pooling_neurons", "Pooling neurons"),
    _Row("synapses", "Synapses"),
    _Row("weights", "Non-zero weights"),
    _Row("clipped_weights", "Clipped weights"),
    _Row("weight_bits", "Weight bits", summed=False),
    _Row("longest_delay", "Longest delay", summed=False),
    _Row("delay_bits", "Delay bits", summed=False),
    _Row("bias_bits", "Bias bits", summed=False),
    _Row("input_bits", "Input bits, worst case", summed=False),
    _Row("state_bits", "State bits, worst case", summed=False),
    _Row("headroom_bits", "Headroom in 24 bits", summed=False, decimals=1),
    _Row("spikes", "Spikes / image"),
    _Row("input_macs", "Input MACs / image"),
    _Row("synaptic_events", "Synaptic events / image"),
    _Row("pooling_events", "Pooling events / image"),
    _Row("neuron_updates", "Neuron updates / image"),
)


@dataclass(frozen=True)
class Budget:
    """What a circuit needs, and how it fits each chip. Printing it gives a table."""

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
                    "synapse_bytes_by_stage": list(fit.synapse_bytes),
                    "broken_limits": list(fit.broken_limits),
                    "estimated_microjoules_per_image": fit.microjoules,
                    "estimated_microseconds_per_image": fit.microseconds,
                    "profile": fit.chip.model_dump(),
                }
                for fit in self.chips
            ],
            "refusals": list(self.refusals),
            "assumptions": ASSUMPTIONS,
        }

    def __str__(self) -> str:
        table = _aligned(list(self._rows()))
        verdicts = [_verdict(fit) for fit in self.chips]
        notes = [_wrap(note) for note in (*self.refusals, ASSUMPTIONS)]
        return "\n\n".join([table, *verdicts, *notes])

    def _rows(self) -> Iterator[list[str]]:
        window = f"Steps × trials: {self.steps} × {round(self.trials, 2):g}"
        yield [window, *(stage.name for stage in self.stages), "Total"]
        for row in _ROWS:
            values = [getattr(stage, row.field) for stage in self.stages]
            if any(value is not None for value in values):
                yield [row.label, *_cells(values, summed=row.summed, decimals=row.decimals)]
        for fit in self.chips:
            yield [f"Synapse bytes, {fit.chip.name}", *_cells(fit.synapse_bytes)]
        for fit in self.chips:
            yield [f"Cores, {fit.chip.name}", *_cells(fit.cores)]


def estimate(
    circuit: Circuit, chips: Sequence[Chip] = (LOIHI_1, LOIHI_2), activity: Activity | None = None
) -> Budget:
    """Count what a circuit needs, and place it on each chip.

    Spikes, operations, energy and latency need a measured `activity`. They are for one input,
    over the trials that inputs got on average.
    """
    refusals = []
    for check in (check_ranges, check_stock):
        try:
            check(circuit)
        except UserError as error:
            refusals.append(str(error))
    counted = circuit.graph.reading([*circuit.graph.outputs, *circuit.familiarity_outputs])
    circuit = replace(circuit, graph=counted)  # the chip counts the familiarity's spikes too
    netlist = Netlist.of(circuit)
    stages = demands(circuit, netlist, activity)
    fits = tuple(fit_on(chip, circuit, netlist, stages, activity) for chip in chips)
    trials = activity.trials if activity else circuit.trials
    return Budget(circuit.steps, trials, stages, fits, tuple(refusals))


def _cells(values: Sequence[float | None], *, summed: bool = True, decimals: int = 0) -> list[str]:
    """The values and their total, as text."""
    total = sum(value or 0 for value in values) if summed else None
    return ["" if value is None else f"{value:,.{decimals}f}" for value in (*values, total)]


def _aligned(rows: list[list[str]]) -> str:
    """Labels to the left, and numbers to the right."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for label, *cells in rows:
        padded = [label.ljust(label_width), *map(str.rjust, cells, widths)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _verdict(fit: Fit) -> str:
    chip = fit.chip
    headline = (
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
    if chip.latency and fit.microseconds is not None:
        notes.append(
            f"Latency, an estimate: {fit.microseconds:,.0f} µs an image on these cores "
            f"({chip.latency.source})."
        )
    notes.append(
        f"A core holds {chip.neurons_per_core:,} neurons and {chip.bytes_per_core:,} bytes "
        f"(from {chip.source}). Assumed: {chip.bytes_per_neuron} of those bytes for each neuron, "
        f"and kernels {'shared' if chip.shares_kernels else 'not shared'} between positions."
    )
    return "\n".join([headline, *(_wrap(note, "  - ") for note in notes)])


def _wrap(text: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(text, TEXT_WIDTH, initial_indent=bullet, subsequent_indent=indent)
