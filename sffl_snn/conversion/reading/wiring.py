"""Reads an observed model's layers, and the links between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Pooling
from sffl_chip.graph.parts import Shape
from sffl_snn.conversion.network import Dynamics, InputLayout, Link, Population
from sffl_snn.conversion.reading.convolutions import fit_convolution
from sffl_snn.conversion.reading.linear import Affine, ancestors, as_shape, per_channel, pooling_of
from sffl_snn.conversion.watching.observation import Observation
from sffl_snn.conversion.watching.tape import Node, Sender

_POOLING = "A circuit has it only directly before or after a neuron: move it, or use mean pooling."


class _Inflow(NamedTuple):
    """The current into some neurons: a link from each of its senders, and a bias."""

    links: list[tuple[Sender, Link]]
    bias: Tensor  # [channel, y, x]


class _NoConvolution(Exception):
    pass


class Wiring:
    """A population that no convolution feeds is flat, and its links are matrices."""

    def __init__(self, observation: Observation) -> None:
        self._neurons = observation.neurons
        self._currents: list[Node] = []
        for neurons in self._neurons:
            if neurons.current is None:
                raise UserError(f"The current into {neurons.name} does not depend on the input.")
            self._currents.append(neurons.current)
        self.input = _input_layout(self._currents, observation.batch.shape[2:])

        self._flat: set[int] = set()
        self._inflows: list[_Inflow] = []
        while len(self._inflows) < len(self._neurons):
            index = len(self._inflows)
            try:
                shape = self._shape(Sender(index))
                self._inflows.append(self._inflow(index, self._currents[index], shape))
            except _NoConvolution:  # its new shape can change any link that it sends
                self._flat.add(index)
                self._inflows = []

    def layers(self, read: Sequence[Sender]) -> tuple[tuple[Population, ...], dict[Sender, int]]:
        """Also the layer of each sender that is linked or `read`.

        A layer sends its spikes in one way, so there is a copy for each further pooling. A synaptic
        current is read as the potential of a copy that only integrates.
        """
        linked = [
            sender
            for index, inflow in enumerate(self._inflows)
            for sender, _ in inflow.links
            if sender != Sender(index)  # every copy has its own spikes
        ]
        needed = [
            sender for sender in dict.fromkeys([*linked, *read]) if sender.view != "potential"
        ]
        senders: list[Sender] = []
        for index in range(len(self._neurons)):
            senders += _copies(index, needed)

        layer_of = {Sender(INPUT): INPUT}
        for layer, sender in enumerate(senders):
            layer_of[sender] = layer
            if sender.view != "current":
                layer_of[Sender(sender.population, "potential")] = layer
        return tuple(self._layer(sender, layer_of) for sender in senders), layer_of

    def _layer(self, sender: Sender, layer_of: dict[Sender, int]) -> Population:
        index, view = sender
        neurons = self._neurons[index]
        shape = self._shape(Sender(index))

        def spread(constant: Tensor) -> Tensor:
            return constant.expand(1, *self._currents[index].shape[1:]).reshape(shape)

        constants = {k: spread(v) for k, v in vars(neurons.dynamics).items() if torch.is_tensor(v)}
        dynamics = replace(neurons.dynamics, **constants)  # type: ignore[arg-type]
        if view == "current":
            nothing = torch.zeros(shape)
            dynamics = Dynamics(dynamics.alpha, nothing + torch.inf, alpha=nothing, drift=nothing)
        else:  # it takes its own spikes, not those of another copy
            layer_of = layer_of | {Sender(index): layer_of[sender]}

        inflow = self._inflows[index]
        links = tuple(replace(link, source=layer_of[source]) for source, link in inflow.links)
        pooling = view if isinstance(view, Pooling) else None
        return Population(
            neurons.name, index, links, inflow.bias, dynamics, pooling, view == "current"
        )

    def _shape(self, sender: Sender) -> Shape:
        if sender.population == INPUT:
            return self.input.shape
        shape = as_shape(self._currents[sender.population].shape[1:])
        if not isinstance(sender.view, Pooling):
            return (prod(shape), 1, 1) if sender.population in self._flat else shape
        if sender.population in self._flat:
            name = self._neurons[sender.population].name
            raise UserError(f"The spikes of {name} are max-pooled, but no convolution feeds it.")
        return sender.view.output_shape(shape)

    def _inflow(self, index: int, current: Node, shape: Shape) -> _Inflow:
        neurons = self._neurons[index]
        affine = Affine(current)
        if not affine.keeps_examples_apart():
            raise UserError(
                f"The current into {neurons.name} mixes the examples of a batch, or they are not "
                "its first axis. Check time_axis. Look for a mean over the batch, or for max "
                "pooling while the steps are folded into the batch."
            )
        if not affine.leaves or not affine.offset.isfinite().all():
            raise UserError(
                f"The weights into {neurons.name} are all zero, or some are NaN or infinite."
            )
        links = []
        bias = affine.offset.reshape(shape)
        for leaf in affine.leaves:
            if leaf.sender is None:
                pooled = self._pooled_inflow(index, affine, leaf, shape)
                links += pooled.links
                bias = bias + pooled.bias
            else:
                link = self._link(affine, leaf, shape, neurons.name)
                delay = 0 if leaf.step is None else neurons.steps - 1 - leaf.step
                links.append((leaf.sender, replace(link, delay=delay)))
        return _Inflow(links, bias)

    def _link(self, affine: Affine, leaf: Node, shape: Shape, name: str) -> Link:
        assert leaf.sender
        population, view = leaf.sender
        if view in ("potential", "current"):
            raise UserError(
                f"{name} takes the {view} of {self._neurons[population].name}. Neurons can send "
                "only spikes."
            )
        taken = self.input if population == INPUT else InputLayout(self._shape(leaf.sender))
        if shape[1:] == (1, 1):
            return Link(taken.arrange(affine.matrix(leaf, name)))
        link = fit_convolution(affine, leaf, taken, shape)
        if link is None:
            raise _NoConvolution
        return link

    def _pooled_inflow(self, index: int, after: Affine, pooling: Node, shape: Shape) -> _Inflow:
        """A max pooling of currents. The gain after it, and the bias before it, change places."""
        refusal = f"{pooling.place} applies max pooling"
        if index in self._flat:
            raise UserError(f"{refusal}, but no convolution feeds these neurons. {_POOLING}")
        fits = as_shape(pooling.shape[1:]) == shape
        gain = per_channel(after.gains(pooling), shape) if fits else None
        if gain is None or (gain < 0).any():
            raise UserError(f"{refusal}, and then other weights or a negative gain. {_POOLING}")

        pooled = pooling.arguments[0]
        pooled_shape = as_shape(pooled.shape[1:])
        before = self._inflow(index, pooled, pooled_shape)
        sender, link = before.links[0]
        if len(before.links) > 1 or link.pooling:
            raise UserError(f"{refusal} to a sum of branches, or to another pooling. {_POOLING}")
        bias = per_channel(before.bias, pooled_shape)
        if bias is None:
            raise UserError(f"{refusal} to currents whose bias differs at the border. {_POOLING}")
        link = replace(link, weight=link.weight * gain[..., None], pooling=pooling_of(pooling))
        return _Inflow([(sender, link)], gain * bias)


def _input_layout(currents: list[Node], features: Sequence[int]) -> InputLayout:
    """As the first convolution sees the input."""
    for node in (each for current in currents for each in _operations(current)):
        if not any(word in node.name for word in ("conv", "pool", "pad")):
            continue
        taken = node.arguments[0]
        senders = {each.sender for each in _operations(taken) if each.sender}
        if senders == {Sender(INPUT)} and prod(taken.shape[1:]) == prod(features):
            return InputLayout(as_shape(taken.shape[1:]), _order_of_features(taken))
    return InputLayout(as_shape(features))


def _order_of_features(node: Node) -> Tensor | None:
    """The flat feature at each of the node's places, if it rearranges the input."""
    affine = Affine(node)
    if len(affine.leaves) != 1 or affine.leaves[0].shape[0] != node.shape[0]:
        return None
    places = torch.arange(prod(node.shape[1:]))
    ones = torch.ones(node.shape[0], len(places))
    gains = affine.gradient(ones, affine.leaves[0])[0]
    place_of_feature = affine.gradient(ones * places, affine.leaves[0])[0] / gains
    order = place_of_feature.flatten().argsort()
    return None if order.equal(places) else order


def _operations(node: Node) -> Iterator[Node]:
    """In the order of their use, through any pooling."""
    for each in ancestors(node):
        if pooling_of(each):
            yield from _operations(each.arguments[0])
        yield each


def _copies(population: int, needed: Sequence[Sender]) -> list[Sender]:
    """The ways in which a population is needed. It fires as it is, unless it is only pooled."""
    copies = [sender for sender in needed if sender.population == population]
    reads_current = Sender(population, "current") in copies
    if (reads_current or not copies) and Sender(population) not in copies:
        copies.append(Sender(population))
    return copies
