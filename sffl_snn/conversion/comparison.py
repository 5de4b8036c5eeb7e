"""How far a circuit is from the model on the examples, as figures and as the report."""

import json
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit, Noise
from sffl_chip.circuit.calling import call_on_batch, converted_parts
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.graph import Layer, Output
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.reading.outputs import by_input_and_step
from sffl_snn.conversion.reference import Reference
from sffl_snn.engine import make_executor

_SPAN = 16  # steps over which outputs are averaged, so that a spike may be a little late
_NEAR_TIE = 0.1  # of the usual lead of the best score over the mean
_FLOAT_ERROR = 1e-5
_WRONG_CLASSES = 1 / 3  # of the tolerance: the share of examples that may get another class


class LayerAgreement(NamedTuple):
    number: int
    name: str
    model_rate: float  # spikes per neuron and step
    circuit_rate: float
    error: float  # of the neurons' spike counts, as a share of the model's spikes


class ClassAgreement(NamedTuple):
    """Numbers of examples."""

    same: int
    near_ties: int  # that get another class, which the model nearly chose
    wrong: int


@dataclass(frozen=True, eq=False)
class Agreement:
    circuit: Circuit
    layers: list[LayerAgreement]  # those that fire
    output_errors: list[float]
    classes: ClassAgreement | None

    @property
    def error(self) -> float:
        """The least tolerance that accepts the circuit. One wrong class is always accepted."""
        error = float(np.nan_to_num(np.max(self.output_errors), nan=np.inf))
        if self.classes is None or self.classes.wrong <= 1:
            return error
        return max(error, self.classes.wrong / sum(self.classes) / _WRONG_CLASSES)

    @property
    def summary(self) -> list[str]:
        errors = ", ".join(f"{error:.2%}" for error in self.output_errors)
        lines = [f"The outputs differ by {errors}."]
        if classes := self.classes:
            same = f"{classes.same} of {sum(classes)} examples"
            lines.append(f"The same class for {same}. Near-ties: {classes.near_ties}.")
        return lines

    @property
    def report(self) -> str:
        width = max((len(layer.name) for layer in self.layers), default=0)
        lines = [f"Layer  {'Module':{width}}  Float rate  Circuit rate  Counts differ by"]
        for layer in self.layers:
            rates = f"{layer.model_rate:10.2%}  {layer.circuit_rate:12.2%}"
            lines.append(f"{layer.number:5}  {layer.name:{width}}  {rates}  {layer.error:16.2%}")
        return "\n".join([*lines, *self.summary, *_notes(self.circuit)])


def compare(circuit: Circuit, network: FloatNetwork, reference: Reference) -> Agreement:
    """Without noise."""
    _, readout = converted_parts(circuit)
    inputs = reference.inputs
    results = call_on_batch(_counting(circuit), inputs.numpy(), make_executor(), 0, like=inputs)
    outputs = list(map(by_input_and_step, results, readout.returned))
    counts = results[len(outputs) :]

    layers = []
    for index, layer in enumerate(circuit.layers):
        if layer.neurons.threshold is None:
            continue
        theirs = reference.layers[index].counts
        ours = counts[index]
        rates = float(theirs.mean()) / network.steps, float(ours.mean()) / network.steps
        error = float((theirs - ours).abs().sum() / theirs.sum().clamp(min=1))
        layers.append(LayerAgreement(index + 1, network.layers[index].name, *rates, error))

    classes = None
    if (scored := readout.scored) is not None:
        classes = _compare_classes(reference.outputs[scored], outputs[scored], readout.population)
    return Agreement(circuit, layers, list(map(distance, reference.outputs, outputs)), classes)


def distance(theirs: Tensor, ours: Tensor) -> float:
    """The mean difference, as a share of how far the model's values lie from each feature's mean.

    Both are [input, time, feature].
    """
    spans = (theirs - ours).tensor_split(max(theirs.shape[1] // _SPAN, 1), dim=1)
    difference = torch.stack([span.mean(1).abs().mean() for span in spans]).mean()
    spread = (theirs - theirs.mean((0, 1))).abs().mean() or theirs.abs().mean() or 1
    return float(difference / spread)


def _counting(circuit: Circuit) -> Circuit:
    """Without noise or guards. It returns a list: its tensors, then each layer's spike counts."""
    _, readout = converted_parts(circuit)
    outputs = list(circuit.graph.outputs)
    returned = list(readout.returned)
    zero = np.zeros(1, np.float32)
    for index, layer in enumerate(circuit.layers):
        count = Term(len(outputs), zero + 1, "sum")
        returned.append(Returned((count,), (prod(layer.shape),), zero, zero))
        outputs.append(Output(index, "spikes"))
    readout = ModelReadout(tuple(returned), json.dumps(["list", list(range(len(returned)))]))
    circuit = replace(circuit, graph=circuit.graph.reading(outputs), readout=readout)
    return circuit.with_layers(replace(layer, noise=Noise()) for layer in circuit.layers)


def _compare_classes(theirs: Tensor, ours: Tensor, population: int) -> ClassAgreement:
    def scores(outputs: Tensor) -> Tensor:
        return outputs.sum(1).unflatten(1, (-1, population)).sum(2)

    true_scores = scores(theirs)
    chosen = scores(ours).argmax(1)
    best = true_scores.amax(1)
    margin = _NEAR_TIE * float((best - true_scores.mean(1)).mean())
    are_counts = true_scores.equal(true_scores.round())
    margin = max(margin, 1 if are_counts else _FLOAT_ERROR * float(best.abs().max()))
    same = true_scores.argmax(1) == chosen
    near = best - true_scores.gather(1, chosen[:, None])[:, 0] <= margin
    return ClassAgreement(int(same.sum()), int((near & ~same).sum()), int((~near).sum()))


def _has_second_synapses(layer: Layer) -> bool:
    senders = [(each.source, each.delay) for each in layer.connections]
    return len(set(senders)) < len(senders)


def _notes(circuit: Circuit) -> list[str]:
    """Its limits on later inputs, and what makes it larger or slower than usual."""
    encoder, readout = converted_parts(circuit)
    lines = []
    if not encoder.counts:
        low, high = encoder.value_range
        each = "" if low.size == high.size == 1 else ", and less for some features"
        lines.append(f"Inputs may run from {low.min():.3g} to {high.max():.3g}{each}.")
    doubled = [str(n) for n, layer in enumerate(circuit.layers, 1) if _has_second_synapses(layer)]
    if doubled:
        lines.append(f"Layers with a second synapse for each weight: {', '.join(doubled)}.")
    if encoder.remainders:
        lines.append("Each input enters as two values of 8 bits.")
    if not encoder.any_length:
        steps = circuit.steps if encoder.time_axis is None else encoder.frames
        lines.append(f"The number of steps is fixed at {steps}.")
    elif encoder.longest:
        lines.append(f"An input may have at most {encoder.longest} steps.")
    if readout.guards:
        names = ", ".join(dict.fromkeys(guard.name for guard in readout.guards))
        lines.append(f"Potentials are checked as it runs, in {names}.")
    return lines
