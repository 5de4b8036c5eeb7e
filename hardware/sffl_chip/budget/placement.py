"""A netlist on the fewest cores that keep within a chip's limits for one core."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from sffl_chip.budget.chips import Chip
from sffl_chip.budget.netlist import Netlist, NeuronGroup, OutputSynapses, SynapseSet
from sffl_chip.budget.tiling import Tiling, tilings


class Need(NamedTuple):
    """How much of something is needed, and how much the chip has. None is no limit."""

    amount: int
    unit: str
    limit: int | None

    @property
    def met(self) -> bool:
        return self.limit is None or self.amount <= self.limit

    def describe(self, owner: str, where: str = "") -> str:
        return f"{owner} needs {self.amount:,} {self.unit}{where}; the limit is {self.limit:,}."


class Storage(NamedTuple):
    """The bits that some synapses take in either form. A core uses the smaller."""

    dense: np.ndarray  # with their zeros
    sparse: np.ndarray  # as a list, where each has the index of its neuron

    @property
    def bits(self) -> np.ndarray:
        return np.minimum(self.dense, self.sparse)

    @property
    def is_sparse(self) -> np.ndarray:
        return self.sparse < self.dense


@dataclass(frozen=True)
class Placement:
    """Where a netlist lies on a chip. A limit that even a lone neuron breaks is passed over."""

    tilings: Mapping[str, Tiling]  # by the group's name
    readout_cores: int
    broken_limits: tuple[str, ...]

    @property
    def cores(self) -> int:
        return sum(tiling.cores for tiling in self.tilings.values()) + self.readout_cores


class _OutputAxons(NamedTuple):
    """The mean number of axons that leave a group."""

    a_position: float = 0  # which its channels share
    a_neuron: float = 0


class _Settings(NamedTuple):
    """How a setting varies among a group's neurons."""

    distinct: int = 1
    axes: tuple[int, ...] = ()  # along which it changes

    @classmethod
    def of(cls, values: np.ndarray | complex) -> "_Settings":
        if np.ndim(values) == 0:
            return cls()
        axes = tuple(axis for axis in range(3) if np.diff(values, axis=axis).any())
        return cls(len(np.unique(values)), axes)

    def most_in(self, tiling: Tiling) -> int:
        """An upper bound on the distinct values in one tile."""
        return min(self.distinct, prod(tiling.tile[axis] for axis in self.axes))


def place(chip: Chip, netlist: Netlist) -> Placement:
    """Give each group the first of its tilings whose fullest core keeps within the limits.

    A group on more cores needs more axons from its sources, which may then have to spread too. So
    this goes through the groups, from the last to the first, until none moves.
    """
    options = {group.name: tilings(group.shape, chip.neurons_per_core) for group in netlist.groups}
    chosen = {name: options[name][0] for name in options}
    broken: dict[str, list[str]] = {}
    before: dict[str, Tiling] = {}
    while chosen != before:
        before = dict(chosen)
        for group in reversed(netlist.groups):
            core = _Core(chip, group, _output_axons(chip, netlist, chosen, group))
            remaining = options[group.name][options[group.name].index(chosen[group.name]) :]
            chosen[group.name] = next(filter(core.holds, remaining))
            broken[group.name] = core.broken_limits
    limits = tuple(limit for group in netlist.groups for limit in broken[group.name])
    return Placement(chosen, _readout_cores(chip, netlist), limits)


class _Core:
    """One core of a chip, as it would serve a group."""

    def __init__(self, chip: Chip, group: NeuronGroup, output_axons: _OutputAxons) -> None:
        self.chip = chip
        self.group = group
        self.output_axons = output_axons
        self.thresholds = _Settings()
        self.kinds = _Settings()
        if group.neurons:
            self.thresholds = _Settings.of(group.neurons.own_threshold)
            # A kind of neuron is a pair of leaks, here as one complex number.
            self.kinds = _Settings.of(group.neurons.leak + 1j * group.neurons.current_leak)
        lone_neuron = Tiling(group.shape, (1, 1, 1))
        self.impossible = [need for need in self.needs(lone_neuron) if not need.met]

    @property
    def broken_limits(self) -> list[str]:
        where = " on one core for a single neuron"
        return [need.describe(self.group.name, where) for need in self.impossible]

    def holds(self, tiling: Tiling) -> bool:
        passed_over = {need.unit for need in self.impossible}
        return all(need.met or need.unit in passed_over for need in self.needs(tiling))

    def needs(self, tiling: Tiling) -> Iterator[Need]:
        """Those of the fullest core. The ones that are quick to count come first."""
        chip = self.chip
        neurons = prod(tiling.tile)
        positions = prod(tiling.tile[1:])
        yield Need(self.thresholds.most_in(tiling), "thresholds", chip.thresholds_per_core)
        yield Need(self.kinds.most_in(tiling), "kinds of neuron", chip.neuron_kinds_per_core)

        leaving = positions * self.output_axons.a_position + neurons * self.output_axons.a_neuron
        yield Need(round(leaving), "output axons", chip.output_axons_per_core)

        synaptic = int(synapse_bytes(chip, self.group, tiling).max())
        yield Need(synaptic, "bytes of synapses", chip.synapse_bytes_per_core)
        yield Need(synaptic + neurons * chip.bytes_per_neuron, "bytes", chip.bytes_per_core)

        if chip.input_axons_per_core:
            arriving = sum(_input_axons(chip, synapses, tiling) for synapses in self.group.inputs)
            yield Need(int(np.max(arriving)), "input axons", chip.input_axons_per_core)


def shares_kernels(chip: Chip, synapses: SynapseSet) -> bool:
    """Whether a core holds each kernel once, and the source's channels share their axons."""
    return chip.shares_kernels and synapses.convolutional


def kernel_storage(chip: Chip, synapses: SynapseSet, tiling: Tiling) -> Storage:
    """Of one copy of the kernels of each run of channels."""
    bits = synapses.weight_bits + synapses.delay_bits
    channels = tiling.by_run(np.ones(tiling.shape[0], int))
    non_zero = tiling.by_run(synapses.kernel_sizes)
    return Storage(
        dense=channels * synapses.dense_size * bits,
        sparse=non_zero * (bits + _index_bits(chip, prod(tiling.shape))),
    )


def synapse_bytes(chip: Chip, group: NeuronGroup, tiling: Tiling) -> np.ndarray:
    """The memory that the synapses take on each core."""
    bits = np.zeros(tiling.grid)
    for synapses in group.inputs:
        copies = 1 if chip.shares_kernels else tiling.positions(synapses)
        bits += kernel_storage(chip, synapses, tiling).bits[:, None, None] * copies
    return np.ceil(bits / 8)


def _index_bits(chip: Chip, neurons: int) -> int:
    """Enough to name any of the neurons that one core can hold of so many."""
    return (min(neurons, chip.neurons_per_core) - 1).bit_length()


def _input_axons(chip: Chip, synapses: SynapseSet, tiling: Tiling) -> np.ndarray:
    """Into each core: one for each source neuron, or for each position if kernels are shared."""
    positions = tiling.positions_seen(synapses)
    if shares_kernels(chip, synapses):
        return positions
    return positions * tiling.channels_seen(synapses)[:, None, None]


def _output_axons(
    chip: Chip, netlist: Netlist, chosen: Mapping[str, Tiling], source: NeuronGroup
) -> _OutputAxons:
    """Every axon into a core of the group's targets leaves one of its own cores."""
    shared = 0
    single = sum(read.source_neurons for read in netlist.readout if read.source == source.name)
    for target in netlist.groups:
        for synapses in target.inputs:
            if synapses.source != source.name:
                continue
            axons = int(_input_axons(chip, synapses, chosen[target.name]).sum())
            if shares_kernels(chip, synapses):
                shared += axons
            else:
                single += axons
    return _OutputAxons(shared / prod(source.shape[1:]), single / prod(source.shape))


def output_storage(chip: Chip, synapses: OutputSynapses) -> Storage:
    """Of all the synapses of one output of the readout."""
    dense_size = synapses.dense_size
    non_zero = len(synapses.weights)
    if not chip.shares_kernels:
        dense_size = round(dense_size * synapses.areas.mean())
        non_zero = synapses.count
    return Storage(
        dense=np.array(dense_size * synapses.weight_bits),
        sparse=np.array(non_zero * (synapses.weight_bits + _index_bits(chip, synapses.neurons))),
    )


def readout_bytes(chip: Chip, netlist: Netlist) -> int:
    """The memory that the readout's synapses take on all its cores."""
    return ceil(sum(int(output_storage(chip, read).bits) for read in netlist.readout) / 8)


def _readout_cores(chip: Chip, netlist: Netlist) -> int:
    """Its sums can be split among cores in any way, since the host adds them."""
    neurons = sum(read.neurons for read in netlist.readout)
    synaptic = readout_bytes(chip, netlist)
    if chip.shares_kernels:  # the neurons of a channel and cell then share an axon too
        axons = sum(int(np.count_nonzero(read.fan_out)) for read in netlist.readout)
    else:
        axons = sum(read.source_neurons for read in netlist.readout)
    needs = [
        Need(neurons, "neurons", chip.neurons_per_core),
        Need(synaptic, "bytes of synapses", chip.synapse_bytes_per_core),
        Need(synaptic + neurons * chip.bytes_per_neuron, "bytes", chip.bytes_per_core),
        Need(axons, "input axons", chip.input_axons_per_core),
    ]
    return max(ceil(need.amount / need.limit) for need in needs if need.limit)
