"""Stage 4: round the float network to a circuit. No weight is clipped, and no bias is fitted."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.values import REMAINDER_STEPS, ValueEncoder
from sffl_chip.graph import INPUT, Graph, Spikes
from sffl_chip.graph.parts import Signal
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_snn.conversion.network import FloatNetwork, Link, Population, Tap
from sffl_snn.conversion.reference import Reference
from sffl_snn.conversion.rounding.layers import round_layer
from sffl_snn.conversion.rounding.readout import round_readout
from sffl_snn.conversion.rounding.scales import Precision, Scaler


def round_network(
    network: FloatNetwork, encoder: ValueEncoder, reference: Reference, precision: Precision
) -> Circuit:
    def signal(source: int, target: int) -> Signal:
        if source == INPUT:
            return encoder.signal
        sender = network.layers[source]
        return Spikes(sender.shape if source == target else sender.output_shape)

    # Means are taken on every second example, so that the others show whether they help.
    mean_input = torch.tensor(encoder(reference.inputs[::2].numpy()).mean((0, 1), np.float32))

    def mean(source: int) -> Tensor:
        if source == INPUT:
            return mean_input
        counts = reference.layers[source].counts[::2]
        return counts.mean(0).view(network.layers[source].shape) / network.steps

    layers = []
    scales = []
    for index, population in enumerate(network.layers):
        population = _on_encoded_input(population, encoder)
        scaler = Scaler(
            population,
            [signal(link.source, index) for link in population.links],
            reference.layers[index],
            is_read=Tap(index, potentials=True) in network.taps,
        )
        means = [mean(link.source) for link in population.links]
        # Noise is measured in the layer's one threshold.
        own_scales = precision.own_scales and not population.dynamics.noise.peak
        layer, scale = round_layer(scaler, means, precision._replace(own_scales=own_scales))
        layers.append(layer)
        scales.append(scale)

    readout, outputs = round_readout(network, layers, scales, precision.double)
    graph = Graph(encoder.signal, tuple(layers), outputs)
    circuit = Circuit(encoder, graph, readout, (), min(network.steps, MAX_STEPS))
    check_ranges(circuit)
    return circuit


def _on_encoded_input(layer: Population, encoder: ValueEncoder) -> Population:
    """The same layer for the encoder's integers: value = origin + unit · integer."""
    origin = torch.tensor(encoder.origin).expand(1, *encoder.value_shape)
    links = []
    bias = layer.bias
    for link in layer.links:
        if link.source != INPUT:
            links.append(link)
            continue
        bias = bias + link(origin)[0]
        weight = link.weight * torch.tensor(encoder.unit)
        weights = _with_remainders(weight, link) if encoder.remainders else [weight]
        links += [replace(link, weight=each) for each in weights]
    return replace(layer, links=tuple(links), bias=bias)


def _with_remainders(weight: Tensor, link: Link) -> list[Tensor]:
    """The weights of a link from the levels, and of one from the remainders."""
    nothing = torch.zeros_like(weight)
    on_levels = torch.cat([weight, nothing], dim=1)
    on_remainders = torch.cat([nothing, weight / REMAINDER_STEPS], dim=1)
    return [on_levels] if link.pooling else [on_levels, on_remainders]  # a maximum cannot be split
