"""Compare the estimates for Loihi 1 with the simulator SANA-FE, on small random circuits.

    pip install sanafe
    python tools/check_against_sanafe.py

SANA-FE gets every synapse of a circuit, our placement of its neurons, and the same input spikes.
It computes the other spikes itself. The script prints the table of docs/chips.md, and fails if
SANA-FE's number of synaptic events is not ours. SANA-FE is under the GPL, and is no dependency.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.budget import LOIHI_1, ActivityMeter, Costs, costs, estimate
from sffl_chip.budget.fit import Fit
from sffl_chip.budget.netlist import HOST, Netlist, NeuronGroup, SynapseSet
from sffl_chip.budget.placement import kernel_storage, output_storage, place
from sffl_chip.budget.tiling import Tiling
from sffl_chip.circuit import Circuit, Decoder, EventEncoder
from sffl_chip.graph import (
    INPUT,
    Connection,
    Graph,
    Layer,
    Neurons,
    Output,
    Pooling,
    Reference,
    Spikes,
    Synapses,
    present,
)
from sffl_chip.graph.parts import Shape
from sffl_chip.inputs.format import InputFormat

CLASSES = 10
NEVER = 1e9  # a threshold that no sum reaches
HEADER = """
| Circuit | Rate | Cores | µJ, ours | SANA-FE | Difference | µs, ours | SANA-FE | Difference |
|---|---|---|---|---|---|---|---|---|"""


class LayerPlan(NamedTuple):
    channels: int
    kernel: int | None = None  # the side of a convolution's kernel; None is dense
    synapses: int | None = None  # of each neuron; None is all
    stride: int = 1
    pooled: bool = False


@dataclass(frozen=True)
class Example:
    """A chain of layers without noise or biases under a readout, and random input spikes."""

    name: str
    input: Shape
    layers: tuple[LayerPlan, ...]
    rate: float  # the chance of an input spike in a step
    steps: int = 16
    burst: bool = False  # the spikes come only in the first quarter of the steps, at the centre


DENSE = (LayerPlan(1500), LayerPlan(100))
CONVOLUTIONAL = (LayerPlan(16, kernel=3, pooled=True), LayerPlan(32, kernel=3))
SPARSE = (LayerPlan(32, 5, synapses=12, pooled=True), LayerPlan(128, 3, synapses=16))
STRIDED = (LayerPlan(16, 5, synapses=12, stride=2), LayerPlan(64, 3, synapses=16, stride=2))
EXAMPLES = (
    Example("Dense, small", (100, 1, 1), (LayerPlan(100),), rate=0.02),
    Example("Dense, small", (100, 1, 1), (LayerPlan(100),), rate=0.3),
    Example("Dense", (200, 1, 1), DENSE, rate=0.02),
    Example("Dense", (200, 1, 1), DENSE, rate=0.3),
    Example("Convolutional", (2, 16, 16), CONVOLUTIONAL, rate=0.02),
    Example("Convolutional", (2, 16, 16), CONVOLUTIONAL, rate=0.3),
    Example("Sparse", (2, 16, 16), SPARSE, rate=0.02),
    Example("Sparse", (2, 16, 16), SPARSE, rate=0.3),
    Example("Sparse, in a burst", (2, 16, 16), SPARSE, rate=0.3, burst=True),
    Example("Sparse, strided, 1 step", (2, 28, 28), STRIDED, rate=0.3, steps=1),
)


def random_layer(plan: LayerPlan, shape: Shape, rng: np.random.Generator) -> Layer:
    size = (plan.kernel, plan.kernel) if plan.kernel else shape[1:]
    kernels = rng.integers(-127, 128, (plan.channels, shape[0] * prod(size)), np.int8)
    fan_in = plan.synapses or kernels.shape[1]
    kernels *= rng.permuted(np.indices(kernels.shape)[1], axis=1) < fan_in
    weight = kernels.reshape(plan.channels, shape[0], *size)
    synapses = Synapses(weight, (plan.stride, plan.stride))
    threshold = round(35 * fan_in**0.5)  # about the spread of a step's sum at the higher rate
    neurons = Neurons(np.zeros(synapses.sum_shape(shape), np.int16), threshold)
    pooling = Pooling("or", (2, 2), (2, 2)) if plan.pooled else None
    return Layer((Connection(INPUT, Spikes(shape), synapses),), neurons, pooling)


def random_circuit(example: Example, rng: np.random.Generator) -> Circuit:
    layers = []
    shape = example.input
    for plan in example.layers:
        layers.append(random_layer(plan, shape, rng))
        shape = layers[-1].output_shape
    weight = rng.integers(-127, 128, (CLASSES, shape[0], 1, 1), np.int8)
    graph = Graph.chain(layers).reading([Output(len(layers) - 1, weight=weight)])
    encoder = EventEncoder(InputFormat((example.steps, *example.input)), 1.0, 1)
    return Circuit(encoder, graph, Decoder(), tuple(map(str, range(CLASSES))), example.steps)


def random_spikes(example: Example, rng: np.random.Generator) -> np.ndarray:
    """bool [step, channel, y, x]."""
    spikes = rng.random((example.steps, *example.input)) < example.rate
    if example.burst:
        kept = np.zeros_like(spikes)
        margin = example.input[1] // 4
        kept[: example.steps // 4, :, margin:-margin, margin:-margin] = True
        spikes &= kept
    return spikes


def our_estimate(circuit: Circuit, spikes: np.ndarray) -> tuple[Costs, Fit]:
    graph = circuit.graph
    meter = ActivityMeter(graph)
    stimulus = present(graph, spikes[None].astype(np.int8), circuit.steps)
    meter.add(stimulus, Reference().read(graph.reading(meter.outputs), stimulus))
    (fit,) = estimate(circuit, [LOIHI_1], meter.activity).chips
    return costs(graph, circuit.steps, meter.activity), fit


def each_synapse(connection: Connection) -> Iterator[tuple[int, int, int]]:
    """The source neuron, target neuron and weight of an unpadded connection's synapses."""
    weight = connection.synapses.ungrouped(connection.signal.shape[0])
    sources = np.arange(prod(connection.signal.shape)).reshape(connection.signal.shape)
    targets = np.arange(prod(connection.sum_shape)).reshape(connection.sum_shape)
    down, across = connection.synapses.stride
    for out, channel, row, column in np.argwhere(weight):
        for y, x in np.ndindex(targets.shape[1:]):
            source = sources[channel, y * down + row, x * across + column]
            yield int(source), int(targets[out, y, x]), int(weight[out, channel, row, column])


class Simulated:
    """A circuit in SANA-FE, on the cores that our estimate gives it."""

    def __init__(self, sanafe: Any, circuit: Circuit, spikes: np.ndarray) -> None:
        self.sanafe = sanafe
        self.circuit = circuit
        self.architecture = sanafe.load_loihi()
        self.network = sanafe.Network()
        self.netlist = Netlist.of(circuit)
        self.free_cores = (core for tile in self.architecture.tiles for core in tile.cores)
        self.neurons: dict[str, list[Any]] = {}  # by the group's name

        placement = place(LOIHI_1, self.netlist)
        assert placement.readout_cores == 1
        self._add_input(spikes)
        for group in self.netlist.groups:
            self._add_group(group, placement.tilings[group.name])
        self._add_readout()

    def run(self, timing_model: str) -> dict[str, Any]:
        """Until the last input has reached the readout. Only "detailed" timing models traffic."""
        chip = self.sanafe.SpikingChip(self.architecture)
        chip.load(self.network)
        steps = self.circuit.steps + self.netlist.lag
        return chip.sim(steps, timing_model=timing_model, processing_threads=1)

    def _add_neurons(self, name: str, count: int, **attributes: Any) -> list[Any]:
        group = self.network.create_neuron_group(f"group{len(self.neurons)}", count, attributes)
        self.neurons[name] = list(group)
        return self.neurons[name]

    def _add_input(self, spikes: np.ndarray) -> None:
        trains = spikes.reshape(len(spikes), -1).T
        for index, neuron in enumerate(self._add_neurons(HOST, len(trains))):
            slot = index % LOIHI_1.neurons_per_core
            if slot == 0:
                core = next(self.free_cores)
            train = {"spikes": trains[index].tolist()}
            neuron.set_attributes(soma_hw_name=f"loihi_inputs[{slot}]", model_attributes=train)
            neuron.map_to_core(core)

    def _add_group(self, group: NeuronGroup, tiling: Tiling) -> None:
        count = prod(group.shape)
        if group.neurons:
            threshold = group.neurons.threshold
            neurons = self._add_neurons(group.name, count, threshold=threshold, leak_decay=1.0)
        else:  # an OR
            neurons = self._add_neurons(group.name, count, threshold=0.0, leak_decay=0.0)
        (synapses,) = group.inputs
        cores = [next(self.free_cores) for _ in range(tiling.cores)]
        tiles = np.indices(group.shape).reshape(3, -1) // np.array(tiling.tile)[:, None]
        for neuron, core in zip(neurons, np.ravel_multi_index(tiles, tiling.grid), strict=True):
            neuron.map_to_core(cores[core])
        units = self._synapse_units(synapses, tiling)
        sources = self.neurons[synapses.source]
        for source, target, weight in each_synapse(synapses.connection):
            unit = units[tiles[0, target]]
            sources[source].connect_to_neuron(neurons[target], {"weight": weight}, unit)

    def _synapse_units(self, synapses: SynapseSet, tiling: Tiling) -> list[str]:
        """SANA-FE's name for how each run of channels stores its synapses."""
        dense = "loihi_conv_synapse" if synapses.convolutional else "loihi_dense_synapse"
        is_sparse = kernel_storage(LOIHI_1, synapses, tiling).is_sparse
        return np.where(is_sparse, "loihi_sparse_synapse", dense).tolist()

    def _add_readout(self) -> None:
        (readout,) = self.netlist.readout
        is_sparse = output_storage(LOIHI_1, readout).is_sparse
        unit = "loihi_sparse_synapse" if is_sparse else "loihi_dense_synapse"
        neurons = self._add_neurons("Readout", readout.neurons, threshold=NEVER, leak_decay=1.0)
        core = next(self.free_cores)
        for neuron in neurons:
            neuron.map_to_core(core)
        shape = self.circuit.layers[-1].output_shape
        weights = readout.output.spread(shape).reshape(CLASSES, -1)
        sources = self.neurons[readout.source]
        for row, source in np.argwhere(weights):
            weight = int(weights[row, source])
            sources[source].connect_to_neuron(neurons[row], {"weight": weight}, unit)


def compare(sanafe: Any, example: Example) -> tuple[str, str]:
    """A row of the table, and a line on where the differences lie."""
    rng = np.random.default_rng(0)
    circuit = random_circuit(example, rng)
    spikes = random_spikes(example, rng)
    ours, fit = our_estimate(circuit, spikes)
    simulated = Simulated(sanafe, circuit, spikes)
    theirs = simulated.run("detailed")
    if theirs["spikes"] != ours.operations:
        sys.exit(f"{example.name}: {theirs['spikes']} synaptic events, not {ours.operations}.")

    microjoules = {part: joules * 1e6 for part, joules in theirs["energy"].items()}
    microseconds = theirs["sim_time"] * 1e6
    cells = [
        example.name,
        f"{example.rate:.0%}",
        str(sum(fit.cores)),
        f"{ours.microjoules:.3g}",
        f"{microjoules['total']:.3g}",
        difference(ours.microjoules, microjoules["total"]),
        f"{fit.microseconds:,.0f}",
        f"{microseconds:,.0f}",
        difference(fit.microseconds, microseconds),
    ]

    synapses = ours.microjoules_at(LOIHI_1.energy.synaptic_event_pj, 0)
    without_waiting = simulated.run("simple")["sim_time"] * 1e6
    parts = (
        f"{example.name}, {example.rate:.0%}: "
        f"µJ of synapses {synapses:.3g} / {microjoules['synapse']:.3g}, "
        f"of neurons {ours.microjoules - synapses:.3g} / {microjoules['soma']:.3g}, "
        f"of messages 0 / {microjoules['network']:.3g}; "
        f"µs if no message waits {fit.microseconds:,.0f} / {without_waiting:,.0f}"
    )
    return f"| {' | '.join(cells)} |", parts


def difference(ours: float, theirs: float) -> str:
    return f"{ours / theirs - 1:+.0%}".replace("-", "−")


def main() -> None:
    import sanafe

    rows, parts = zip(*(compare(sanafe, example) for example in EXAMPLES), strict=True)
    print(HEADER, *rows, "\nBy part, as ours / SANA-FE's:", *parts, sep="\n")


if __name__ == "__main__":
    main()
