"""From a `SpikingClassifier`, perhaps fine-tuned, back to a circuit."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit, Readout, check_ranges, execute
from sffl_chip.errors import UserError
from sffl_chip.graph import Layer, Noise, present
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_snn.engine import Engine, make_engine
from sffl_snn.learning.calibration import MARGIN_IMAGES, scores_by_trial, stopping_margin
from sffl_snn.learning.familiarity import fit_familiarity
from sffl_snn.model.levels import NoiseLevels
from sffl_snn.model.quantise import FloatLayer, quantise
from sffl_snn.module.classifier import ConvBlock, CountReadout, SpikingClassifier

_CHECKED = 32  # examples, on which the circuit is compared with the module


@torch.no_grad()
def from_module(
    model: SpikingClassifier, examples: Tensor, tolerance: float
) -> tuple[Circuit, str]:
    """The circuit, and a report of how far it is from the module on some of the `examples`.

    They also show what a tuned network finds familiar, and how much its trials differ.
    """
    before = model.circuit
    layers = [_layer(*pair) for pair in zip(model.blocks, before.layers, strict=False)]
    circuit = replace(before.with_layers(layers), trials=model.trials)
    circuit = _with_readout(circuit, model.readout)
    check_ranges(circuit)
    engine = make_engine()
    report = _compared(circuit, model, examples[:_CHECKED], tolerance, engine)
    if _has_same_numbers(circuit, before):
        return replace(circuit, familiarity=before.familiarity), report

    images = np.random.default_rng(0).permutation(model.encoder.as_bytes(examples))
    encoded = circuit.encoder(images)
    circuit = _with_usual_sums(circuit, encoded, engine)
    if circuit.stopping:
        margin = stopping_margin(scores_by_trial(circuit, images[:MARGIN_IMAGES], engine))
        circuit = replace(circuit, stopping=replace(circuit.stopping, margin=margin))
    if before.familiarity:
        circuit = replace(circuit, familiarity=fit_familiarity(circuit, [encoded], engine))
        if not circuit.familiarity:
            report += " They are too few to show what is familiar, so every input counts as such."
    return circuit, report


def _layer(block: ConvBlock, before: Layer) -> Layer:
    """At the threshold that it had, unless its weights have outgrown that."""
    neuron = block.neuron
    if neuron.threshold.numel() > 1 or neuron.beta.numel() > 1:
        raise UserError("The neurons of a block must share one threshold and one beta.")
    threshold = neuron.threshold.double()
    connection = before.connection
    floats = FloatLayer(
        connection.signal,
        weight=(block.conv.weight * block.conv.mask).double() / threshold,
        bias=block.bias.double() / threshold,
        stride=connection.synapses.stride,
        padding=connection.synapses.padding,
        leak=1 - float(neuron.beta.clamp(0, 1)),
        pooling=before.pooling,
        channels=connection.synapses.channels,
    )
    layer = quantise(floats, connection.source, before.threshold)
    noise = NoiseLevels(phase=neuron.phase, membrane=neuron.membrane)
    return replace(layer, noise=noise.rounded(layer.threshold))


def _with_readout(circuit: Circuit, readout: CountReadout) -> Circuit:
    """Each class's largest weight becomes the largest of 8 bits."""
    weights = [weight.double().cpu() for weight in readout.kept_weights()]
    largest = torch.stack([weight.abs().amax((0, 2, 3, 4)) for weight in weights]).amax(0)
    level = largest.clamp(min=1e-12) / WEIGHT_LIMIT
    outputs = []
    for output, weight in zip(readout.outputs, weights, strict=True):
        levels = (weight / level[:, None, None, None]).round().to(torch.int8)
        levels = levels.flatten(0, 1).movedim(-1, 1).contiguous()
        outputs.append(replace(output, weight=levels.numpy()))
    assert isinstance(circuit.readout, Readout)
    scale = (level * readout.scale.cpu()).numpy()
    decoder = replace(circuit.readout, scale=scale, bias=readout.bias.double().cpu().numpy())
    return replace(circuit, graph=circuit.graph.reading(outputs), readout=decoder)


def _with_usual_sums(circuit: Circuit, encoded: np.ndarray, engine: Engine) -> Circuit:
    """What a stream takes for the steps that are still to come."""
    results = engine.read(circuit.graph, present(circuit.graph, encoded, circuit.steps))
    sums = np.sum([result.mean(0) for result in results], axis=0)
    usual = sums / circuit.graph.outputs[0].bin_steps(0, circuit.steps)[:, None]
    return replace(circuit, readout=replace(circuit.readout, usual=usual))  # type: ignore[call-arg]


def _has_same_numbers(first: Circuit, second: Circuit) -> bool:
    def numbers(circuit: Circuit) -> Iterator[Any]:
        for layer in circuit.layers:
            yield from (layer.weight, layer.neurons.bias, layer.threshold, layer.neurons.leak)
            yield astuple(layer.noise)
        yield from (output.weight for output in circuit.graph.outputs)
        yield circuit.readout.scale  # type: ignore[attr-defined]

    return all(map(partial(np.allclose, rtol=1e-6, atol=0), numbers(first), numbers(second)))


def _compared(
    circuit: Circuit, model: SpikingClassifier, examples: Tensor, tolerance: float, engine: Engine
) -> str:
    """Without noise, since the two draw theirs differently. Any change of design shows here."""
    quiet_model = deepcopy(model).eval()
    quiet_model.trials = 1
    for block in quiet_model.blocks:
        block.neuron.phase = block.neuron.membrane = 0
    expected = quiet_model(examples).double().cpu().numpy()
    quiet = circuit.with_layers(replace(layer, noise=Noise()) for layer in circuit.layers)
    sums = execute(quiet, model.encoder.as_bytes(examples), trials=1, executor=engine).sums
    found = quiet.readout.scores(sums, quiet.steps)
    error = np.inf
    if found.shape == expected.shape:
        error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean()))
    if not error <= tolerance:
        raise UserError(
            f"The circuit's scores differ from the module's by {error:.0%}, and the tolerance is "
            f"{tolerance:.0%}. Only the parameters of run.module(), its neurons' threshold, beta "
            "and noise, and its trials may change: leave its layers as they are."
        )
    return f"Without noise, the scores of {len(found)} examples are {error:.1%} from the module's."
