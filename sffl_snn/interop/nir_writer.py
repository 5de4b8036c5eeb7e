"""Lays a circuit out as NIR's nodes and edges."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import nir
import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Graded, Graph
from sffl_chip.graph.parts import STATE_SHIFT, Shape
from sffl_snn.interop import nir_nodes


class GraphWriter:
    """A converted circuit's dense layers are flat. Otherwise all is a convolution, for Sinabs."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._values = circuit.encoder if isinstance(circuit.encoder, ValueEncoder) else None
        self._graph = circuit.graph
        if self._values and self._values.remainders:
            self._graph = _without_remainders(circuit.graph, self._values.value_shape)
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []

        self.nodes["input"] = nir.Input(np.array(self._axes(self._graph.input.shape)))
        self._sender = {INPUT: "input"}  # the node that has what each source sends
        for index in range(len(circuit.layers)):
            self._add_neurons(index)
        for index in range(len(circuit.layers)):
            self._add_synapses(index)
        if isinstance(circuit.readout, ModelReadout):
            self._add_returned(circuit.readout)
        else:
            self._add_taps()

    def _add_neurons(self, index: int) -> None:
        """Neurons without a reset, whose spikes go nowhere, are integrators."""
        graph = self._graph
        layer = graph.layers[index]
        read = {output.layer for output in graph.outputs if output.quantity != "potential"}
        linked = {connection.source for each in graph.layers for connection in each.connections}
        fires = index in read | linked or layer.neurons.reset != "none"
        neurons = nir_nodes.neurons(layer.neurons, self._axes(layer.shape), fires)
        parts = {"neurons": neurons} | nir_nodes.pooling(layer)
        self._sender[index] = self._chain(f"layer{index + 1}_", parts)

    def _add_synapses(self, index: int) -> None:
        """The first connection's nodes carry the bias."""
        layer = self._graph.layers[index]
        weights, bias = self._weights_and_bias(index)
        is_flat = len(self._axes(layer.shape)) == 1
        for number, (connection, weight) in enumerate(zip(layer.connections, weights, strict=True)):
            taken = self._axes(connection.signal.shape)
            is_recurrent = connection.source == index
            parts = {}
            if connection.delay > int(is_recurrent):  # a cycle takes one step in any case
                parts["delay"] = nir.Delay(np.full(taken, float(connection.delay)))
            own_bias = np.zeros_like(bias) if number else bias
            if is_flat:
                parts |= nir_nodes.dense(taken, weight, own_bias)
            else:
                parts |= nir_nodes.convolution(connection, weight, own_bias)
            prefix = f"layer{index + 1}_in{number + 1}_" if number else f"layer{index + 1}_"
            source = _neurons(index) if is_recurrent else self._sender[connection.source]
            self.edges.append((self._chain(prefix, parts, source), _neurons(index)))

    def _weights_and_bias(self, index: int) -> tuple[list[np.ndarray], np.ndarray]:
        """In floats. Those on a converted model's input are for its own units."""
        layer = self._graph.layers[index]
        neurons = layer.neurons
        bias = np.zeros(layer.shape) if neurons.lingers else neurons.bias.astype(float)
        if neurons.current_bias is not None:
            bias += neurons.current_bias
        weights = []
        for connection in layer.connections:
            synapses = connection.synapses
            weight = synapses.ungrouped(connection.signal.shape[0]) / 2**synapses.shift
            if self._values and connection.source == INPUT:
                weight = weight / self._values.unit
                bias -= nir_nodes.response(connection, weight, self._values.origin)
            weights.append(weight)
        return weights, bias

    def _add_taps(self) -> None:
        """As convolutions: Sinabs has no Linear node, and NIRTorch drops an Affine's bias."""
        rows = len(self._circuit.classes) * len(self._graph.outputs[0].starts)
        for number, output in enumerate(self._graph.outputs, 1):
            shape = self._graph.layers[output.layer].output_shape
            if output.weight is None:
                weight = np.eye(rows).reshape(-1, *shape)
            else:
                weight = output.spread(shape)
            flatten = nir.Flatten({"input": np.array([rows, 1, 1])}, start_dim=-3)
            parts = {"conv": nir_nodes.conv(shape, weight), "weights": flatten}
            tap = self._chain(f"tap{number}_", parts, self._sender[output.layer])
            self.edges.append((tap, "sums"))
        # Edges into one node add up, but importers leave those into an Output apart.
        sums = nir.Flatten({"input": np.array([rows])}, start_dim=-1)
        self._chain("", {"sums": sums, "output": nir.Output(np.array([rows]))})

    def _add_returned(self, readout: ModelReadout) -> None:
        """NIR shows no potential of a neuron that fires, so such tensors are left out."""
        shown = [tensor for tensor in readout.returned if all(map(self._can_show, tensor.terms))]
        if not shown:
            raise UserError(
                "The model returns only potentials of spiking neurons, or sums that weight their "
                "steps differently. NIR can show neither."
            )
        for number, tensor in enumerate(shown, 1):
            self._add_tensor(tensor, f"output{number}" if number > 1 else "output")

    def _add_tensor(self, tensor: Returned, name: str) -> None:
        """Each step's share of it. The first term carries the offset."""
        steps = self._circuit.steps
        over = tensor.terms[0].over
        offset = (tensor.offset + tensor.growth * steps) / (steps if over == "sum" else 1)
        for number, term in enumerate(tensor.terms, 1):
            output = self._graph.outputs[term.output]
            layer = self._graph.layers[output.layer]
            gain = term.gain / (steps if tensor.mean else 1)
            source = self._sender[output.layer]
            axes = self._axes(layer.output_shape)
            if output.quantity == "potential":
                gain = gain * 2**STATE_SHIFT
                source = _neurons(output.layer)
                axes = self._axes(layer.shape)

            parts = {}
            if output.weight is not None or gain.ndim == 2 or (gain != 1).any() or offset.any():
                features = int(np.prod(tensor.features))
                matrix = gain.T if gain.ndim == 2 else np.diag(np.broadcast_to(gain, features))
                if output.weight is not None:
                    matrix = matrix @ output.weight.reshape(features, -1)
                parts = nir_nodes.dense(axes, matrix, offset if number == 1 else 0 * offset)
                axes = (features,)
            self.edges.append((self._chain(f"{name}_tap{number}_", parts, source), name))
        self.nodes[name] = nir.Output(np.array(axes))
        self.nodes[name].metadata = {"over": "max" if tensor.largest else over}

    def _can_show(self, term: Term) -> bool:
        output = self._graph.outputs[term.output]
        fires = hasattr(self.nodes[_neurons(output.layer)], "v_threshold")
        return term.profile is None and not (fires and output.quantity == "potential")

    def _axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:1] if self._values and shape[1:] == (1, 1) else shape

    def _chain(self, prefix: str, parts: dict[str, Any], *source: str) -> str:
        """Adds the parts, each after the last and the first after any source. Names the end."""
        named = {prefix + name: node for name, node in parts.items()}
        self.nodes |= named
        names = [*source, *named]
        self.edges += pairwise(names)
        return names[-1]


def _without_remainders(graph: Graph, shape: Shape) -> Graph:
    """NIR takes a model's input in floats, so rounding leaves nothing over."""
    signal = Graded(shape)
    layers = []
    for layer in graph.layers:
        connections = []
        for connection in layer.connections:
            if connection.source == INPUT:
                on_levels = connection.synapses.weight[:, : shape[0]]
                synapses = replace(connection.synapses, weight=on_levels)
                connection = replace(connection, signal=signal, synapses=synapses)
            if connection.synapses.weight.any():
                connections.append(connection)
        layers.append(replace(layer, connections=tuple(connections)))
    return replace(graph, input=signal, layers=tuple(layers))


def _neurons(index: int) -> str:
    return f"layer{index + 1}_neurons"
