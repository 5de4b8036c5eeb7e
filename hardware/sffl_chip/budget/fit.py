"""A circuit on one chip: the cores that it takes, the limits that it breaks, and its energy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

from sffl_chip.budget.chips import Chip
from sffl_chip.budget.demands import Demand
from sffl_chip.circuit import Circuit
from sffl_chip.graph import Layer
from sffl_chip.graph.activity import Costs
from sffl_chip.graph.parts import Shape


@dataclass(frozen=True)
class Fit:
    chip: Chip
    cores: tuple[int, ...]  # for each layer with its pooling neurons, then for the readout
    broken_limits: tuple[str, ...]
    microjoules: float | None  # an estimate for one image; None without activity or figures

    @property
    def fits(self) -> bool:
        return not self.broken_limits


def fit_on(chip: Chip, circuit: Circuit, stages: Sequence[Demand], costs: Costs | None) -> Fit:
    *layers, readout = stages
    cores = [
        _layer_cores(chip, layer, demand.weight_bits)
        for layer, demand in zip(circuit.layers, layers, strict=True)
    ]
    cores.append(_readout_cores(chip, readout))
    broken = tuple(
        f"{owner} needs {needed:,} {unit}; the limit is {limit:,}."
        for owner, needed, unit, limit in _needs(chip, circuit, stages, sum(cores))
        if needed is not None and limit is not None and needed > limit
    )
    if chip.power_of_two_window and circuit.steps.bit_count() > 1:
        broken += (f"The window has {circuit.steps} steps; it must be a power of two.",)
    energy = None
    if chip.energy and costs:
        energy = costs.microjoules_at(chip.energy.synaptic_event_pj, chip.energy.neuron_update_pj)
    return Fit(chip, tuple(cores), broken, energy)


def _needs(
    chip: Chip, circuit: Circuit, stages: Sequence[Demand], cores: int
) -> Iterator[tuple[str, int | None, str, int | None]]:
    yield "The circuit", cores, "cores", chip.cores
    signals = (each.signal for layer in circuit.layers for each in layer.connections)
    bits = max(signal.limit.bit_length() + signal.signed for signal in signals)
    yield "The graded input", bits, "bits a spike", chip.spike_bits
    for stage in stages:
        yield stage.name, stage.weight_bits, "weight bits", chip.weight_bits
        yield stage.name, stage.input_bits, "bits for a neuron's input", chip.input_bits
        yield stage.name, stage.bias_bits, "bias bits", chip.bias_bits
        yield stage.name, stage.state_bits, "state bits", chip.state_bits
    for layer, stage in zip(circuit.layers, stages, strict=False):
        memory = _bytes(_fan_in(layer), stage.weight_bits) + chip.bytes_per_neuron
        yield stage.name, memory, "bytes on one core for a single neuron", chip.bytes_per_core


def _layer_cores(chip: Chip, layer: Layer, weight_bits: int) -> int:
    cores = _cores(chip, layer.shape, _bytes(_fan_in(layer), weight_bits))
    if layer.pooling:
        cores += _cores(chip, layer.output_shape, _bytes(layer.pooling.area, weight_bits))
    return cores


def _fan_in(layer: Layer) -> int:
    return sum(each.synapses.weight[0].size for each in layer.connections)


def _cores(chip: Chip, shape: Shape, kernel_bytes: int) -> int:
    """The fewest cores when each holds the same positions of some channels."""
    channels, positions = shape[0], shape[1] * shape[2]
    if not chip.shares_kernels:  # as if each neuron were a channel
        channels, positions = channels * positions, 1
    fewest = channels * positions
    for together in range(1, min(channels, chip.neurons_per_core) + 1):
        spare = chip.bytes_per_core // together - kernel_bytes  # for each channel's neurons
        held = chip.neurons_per_core // together
        if chip.bytes_per_neuron:
            held = min(held, spare // chip.bytes_per_neuron)
        if spare < 0 or held < 1:
            break
        fewest = min(fewest, ceil(channels / together) * ceil(positions / held))
    return fewest


def _readout_cores(chip: Chip, readout: Demand) -> int:
    """It is dense. Its sums may be split between cores, since the host adds them."""
    memory = _bytes(readout.synapses, readout.weight_bits) + readout.neurons * chip.bytes_per_neuron
    return ceil(max(memory / chip.bytes_per_core, readout.neurons / chip.neurons_per_core))


def _bytes(weights: int, bits: int) -> int:
    return ceil(weights * bits / 8)
