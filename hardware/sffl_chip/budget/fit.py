"""A circuit on one chip: its cores, the limits that it breaks, its energy and its latency."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sffl_chip.budget.chips import Chip
from sffl_chip.budget.demands import Demand
from sffl_chip.budget.latency import microseconds
from sffl_chip.budget.netlist import Netlist
from sffl_chip.budget.placement import Need, place, readout_bytes, synapse_bytes
from sffl_chip.circuit import Circuit
from sffl_chip.graph.activity import Activity, costs


@dataclass(frozen=True)
class Fit:
    """The estimate for one chip. Energy and latency need an activity, and the chip's figures."""

    chip: Chip
    cores: tuple[int, ...]  # for each layer with its pooling neurons, then for the readout
    synapse_bytes: tuple[int, ...]  # on all those cores
    broken_limits: tuple[str, ...]
    microjoules: float | None  # for one input
    microseconds: float | None

    @property
    def fits(self) -> bool:
        return not self.broken_limits


def fit_on(
    chip: Chip,
    circuit: Circuit,
    netlist: Netlist,
    demands: Sequence[Demand],
    activity: Activity | None,
) -> Fit:
    placement = place(chip, netlist)
    cores = [0] * len(circuit.layers)
    memory = [0] * len(circuit.layers)
    for group in netlist.groups:
        tiling = placement.tilings[group.name]
        cores[group.layer] += tiling.cores
        memory[group.layer] += int(synapse_bytes(chip, group, tiling).sum())

    needs = _needs(chip, circuit, demands, placement.cores)
    broken = [need.describe(owner) for owner, need in needs if not need.met]
    broken += placement.broken_limits
    if chip.power_of_two_window and circuit.steps.bit_count() > 1:
        broken.append(f"The window has {circuit.steps} steps; it must be a power of two.")

    energy = None
    if activity and chip.energy:
        total = costs(circuit.graph, circuit.steps, activity)
        energy = total.microjoules_at(chip.energy.synaptic_event_pj, chip.energy.neuron_update_pj)
    latency = None
    if activity and chip.latency:
        latency = microseconds(chip, netlist, placement, circuit.steps, activity)
    return Fit(
        chip=chip,
        cores=(*cores, placement.readout_cores),
        synapse_bytes=(*memory, readout_bytes(chip, netlist)),
        broken_limits=tuple(broken),
        microjoules=energy,
        microseconds=latency,
    )


def _needs(
    chip: Chip, circuit: Circuit, demands: Sequence[Demand], cores: int
) -> Iterator[tuple[str, Need]]:
    """Those that no division among cores changes, each with whose need it is."""
    yield "The circuit", Need(cores, "cores", chip.cores)
    signals = [connection.signal for layer in circuit.layers for connection in layer.connections]
    spike_bits = max(signal.limit.bit_length() + int(signal.signed) for signal in signals)
    yield "The graded input", Need(spike_bits, "bits a spike", chip.spike_bits)
    for demand in demands:
        yield demand.name, Need(demand.weight_bits, "weight bits", chip.weight_bits)
        yield demand.name, Need(demand.input_bits, "bits for a neuron's input", chip.input_bits)
        yield demand.name, Need(demand.bias_bits or 0, "bias bits", chip.bias_bits)
        yield demand.name, Need(demand.state_bits or 0, "state bits", chip.state_bits)
        yield demand.name, Need(demand.longest_delay or 0, "steps of delay", chip.longest_delay)
