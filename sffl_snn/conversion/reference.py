"""What the model itself does on the examples: rounding is fitted to this, and judged by it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.conversion.network import ZERO, FloatNetwork, Population
from sffl_snn.conversion.reading.outputs import by_input_and_step, tensors_in
from sffl_snn.conversion.watching.neurons import synaptic_current
from sffl_snn.conversion.watching.observation import Observation

_MOST_EXAMPLES = 256
_FEWEST_EXAMPLES = 8
_MOST_NEURONS = 2**23  # in all examples together
_NEURON_STEPS_AT_ONCE = 2**26


class Firing(NamedTuple):
    """Of one layer. The potentials are [channel], by their distance from zero."""

    counts: Tensor  # of spikes, [input, neuron]
    farthest: Tensor  # potential
    farthest_undone: Tensor  # the farthest after which a neuron still started or stopped firing


@dataclass(frozen=True, eq=False)
class Reference:
    inputs: Tensor  # [input, frame, *features]
    layers: list[Firing]
    outputs: list[Tensor]  # that the model returns, [input, time, feature]


def run_on_examples(network: FloatNetwork, observation: Observation, examples: Tensor) -> Reference:
    """On some of them, if the model takes any batch. A silent model is refused."""
    inputs = _some_of(examples, network) if observation.model.any_batch else examples
    reference = _run(network, observation, inputs)
    pairs = zip(network.layers, reference.layers, strict=True)
    silent = [layer.name for layer, firing in pairs if not firing.counts.any()]
    check_alive(reference.outputs, inputs, silent)
    return reference


def _some_of(examples: Tensor, network: FloatNetwork) -> Tensor:
    """Spread evenly, but for the one with the largest value. One alone is taken twice."""
    affordable = max(_MOST_NEURONS // network.neurons, _FEWEST_EXAMPLES)
    count = max(min(len(examples), _MOST_EXAMPLES, affordable), 2)  # a model may squeeze its batch
    chosen = torch.linspace(0, len(examples) - 1, count).round().long()
    strongest = torch.linalg.vector_norm(examples.flatten(1), torch.inf, dim=1).argmax()
    chosen[(chosen - strongest).abs().argmin()] = strongest
    return examples[chosen]


def _run(network: FloatNetwork, observation: Observation, inputs: Tensor) -> Reference:
    at_once = max(_NEURON_STEPS_AT_ONCE // (network.neurons * network.steps), 2)
    batches = max(len(inputs) // at_once, 1) if observation.model.any_batch else 1
    parts = [_run_batch(network, observation, batch) for batch in inputs.tensor_split(batches)]

    layers = []
    for by_batch in zip(*(part.layers for part in parts), strict=True):
        counts, farthest, undone = zip(*by_batch, strict=True)
        peaks = (torch.stack(each).amax(0) for each in (farthest, undone))
        layers.append(Firing(torch.cat(counts), *peaks))
    outputs = zip(*(part.outputs for part in parts), strict=True)
    return Reference(inputs, layers, [torch.cat(by_batch) for by_batch in outputs])


def check_alive(outputs: list[Tensor], inputs: Tensor, silent_layers: list[str]) -> None:
    """An output that never changes would agree with any circuit that is as dead."""
    inputs_differ = bool((inputs != inputs[:1]).any())
    if any((output != (output[:1] if inputs_differ else 0)).any() for output in outputs):
        return
    cause = f": {silent_layers[0]} never fires" if silent_layers else ""
    raise UserError(
        f"The model's output is silent, or the same for all examples{cause}. Are its trained "
        "weights loaded, and the examples in its units? For a NIR graph, check dt and decay."
    )


class _Meter:
    """Follows one population, in memory that does not grow with the steps."""

    def __init__(self) -> None:
        self.counts = ZERO
        self.farthest = ZERO
        self.farthest_undone = ZERO
        self.largest_current = ZERO
        self._fired = ZERO.bool()

    def add(self, neuron: Any, spikes: Tensor) -> None:
        fired = spikes != 0
        self.counts = self.counts + fired
        self.farthest = self.farthest.maximum(neuron.mem.abs())
        self.farthest_undone = self.farthest.where(fired != self._fired, self.farthest_undone)
        self._fired = fired
        if (current := synaptic_current(neuron)) is not None:
            self.largest_current = self.largest_current.maximum(current.abs())

    def firing(self, layer: Population) -> Firing:
        def by_channel(values: Tensor) -> Tensor:
            return values.float().cpu().reshape(-1, *layer.shape).amax((0, 2, 3))

        counts = self.counts.reshape(-1, layer.bias.numel()).float().cpu()
        if layer.shows_current:
            largest = by_channel(self.largest_current)
            return Firing(torch.zeros_like(counts), largest, largest)
        return Firing(counts, by_channel(self.farthest), by_channel(self.farthest_undone))


def _run_batch(network: FloatNetwork, observation: Observation, batch: Tensor) -> Reference:
    meters: dict[int, _Meter] = defaultdict(_Meter)

    def measure(population: int, neuron: Any, spikes: Tensor) -> None:
        meters[population].add(neuron, spikes)

    result = observation.rerun(batch, network.steps, measure)
    layers = [meters[layer.observed].firing(layer) for layer in network.layers]
    tensors = tensors_in(result, network.readout)
    return Reference(batch, layers, list(map(by_input_and_step, tensors, network.readout.returned)))
