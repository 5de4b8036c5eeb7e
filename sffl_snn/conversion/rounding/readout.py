"""What the model returns, as outputs of the integer graph and the terms that read them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.returns import ModelReadout, Term
from sffl_chip.graph import Layer, Output
from sffl_chip.graph.parts import STATE_SHIFT
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_snn.conversion.network import FloatNetwork
from sffl_snn.conversion.rounding.guards import guard_for
from sffl_snn.conversion.rounding.layers import as_bytes


def round_readout(
    network: FloatNetwork, layers: Sequence[Layer], scales: Sequence[Tensor], double: bool
) -> tuple[ModelReadout, tuple[Output, ...]]:
    """With the graph's outputs. `scales` are each layer's, and `double` is as in `Precision`."""
    outputs: list[Output] = []
    returned = []
    for tensor in network.readout.returned:
        terms = []
        for term in tensor.terms:
            index, of_potentials = network.taps[term.output]
            if of_potentials:
                shows_reset = network.layers[index].dynamics.shows_reset
                term = _of_potentials(term, layers[index], scales[index], shows_reset)
                parts = [(term, Output(index, "potential", "each"))]
            else:
                parts = _of_spikes(term, index, layers[index], double)
            for part, output in parts:
                terms.append(replace(part, output=len(outputs)))
                outputs.append(output)
        returned.append(replace(tensor, terms=tuple(terms)))

    guards = []
    for index, layer in enumerate(layers):
        if guard := guard_for(layer, network.layers[index].name, len(outputs)):
            guards.append(guard)
            outputs.append(Output(index, "potential", "each"))
    return replace(network.readout, returned=tuple(returned), guards=tuple(guards)), tuple(outputs)


def _of_potentials(term: Term, layer: Layer, scale: Tensor, shows_reset: bool) -> Term:
    units = (scale.view(-1, 1, 1) * 2**STATE_SHIFT).expand(layer.shape).flatten().numpy()
    term = replace(term, gain=(term.gain.T / units).T, bounded=True)
    neurons = layer.neurons
    if not shows_reset or neurons.reset == "none" or neurons.threshold is None:
        return term
    threshold = np.broadcast_to(neurons.own_threshold, layer.shape).ravel() << STATE_SHIFT
    return replace(term, reset=neurons.reset, threshold=threshold.astype(np.int32))


def _of_spikes(term: Term, index: int, layer: Layer, double: bool) -> list[tuple[Term, Output]]:
    """A matrix becomes 8-bit synapses, with a scale for each row."""
    is_plain_sum = term.over == "sum" and term.profile is None
    output = Output(index, "sent", "sum" if is_plain_sum else "each")
    if term.gain.ndim == 1:
        return [(term, output)]
    parts = []
    weight = torch.tensor(term.gain).T
    for _ in range(2 if double else 1):
        spacing = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / WEIGHT_LIMIT
        if weight.equal(weight.round()):  # whole weights stay exact
            spacing = spacing.ceil()
        levels = as_bytes(weight / spacing)
        synapses = levels.reshape(-1, *layer.output_shape)
        parts.append((replace(term, gain=spacing[:, 0].numpy()), replace(output, weight=synapses)))
        weight = weight - torch.tensor(levels) * spacing
    return parts
