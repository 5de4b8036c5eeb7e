"""Reads an observed model's populations, and the links between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Pooling
from sffl_chip.graph.parts import Shape
from sffl_snn.conversion.affine import Affine, ancestors, as_shape, per_channel, pooling_of
from sffl_snn.conversion.kernels import fit_kernel
from sffl_snn.conversion.network import ZERO, Dynamics, Link, Population
from sffl_snn.conversion.subject import Observation
from sffl_snn.conversion.tape import Node, Sender

Links = list[tuple[Sender, Link]]
_POOLING = "A circuit has it only directly before or after a neuron: move it, or use mean pooling."


class _NoConvolution(Exception):
    pass


class Topology:
    """A population that no convolution feeds is flat, and its links are matrices."""

    def __init__(self, seen: Observation, features: tuple[int, ...]) -> None:
        self.observed, self.currents = seen.populations, []
        for each in self.observed:
            if each.current is None:
                raise UserError(f"The current into {each.name} does not depend on the input.")
            self.currents.append(each.current)
        self.input_shape, self.order = _input_layout(self.currents, features)
        self._flat: set[int] = set()
        self._read: list[tuple[Links, Tensor]] = []
        while (index := len(self._read)) < len(self.observed):
            try:
                self._read.append(self._links(index, self.currents[index], self.shape(index)))
            except _NoConvolution:
                self._flat.add(index)
                self._read = []

    def shape(self, population: int, view: object = None) -> Shape:
        if population == INPUT:
            return self.input_shape
        shape = as_shape(self.currents[population].shape[1:])
        if population not in self._flat:
            return view.output_shape(shape) if isinstance(view, Pooling) else shape
        if isinstance(view, Pooling):
            name = self.observed[population].name
            raise UserError(f"The spikes of {name} are max-pooled, but no convolution feeds it.")
        return prod(shape), 1, 1

    def populations(self, read: Sequence[Sender]) -> tuple[list[Population], dict[Sender, int]]:
        """Also the index of each source among them, for those that are linked or `read`.

        A layer sends its spikes in one way, so there is a copy for each further pooling. A synaptic
        current is read as the potential of a copy that only integrates.
        """
        views: list[dict[object, None]] = [{} for _ in self.observed]
        linked = [s for n, (links, _) in enumerate(self._read) for s, _ in links if s != Sender(n)]
        for population, view in (*linked, *read):
            if population != INPUT and view != "potential":
                views[population][view] = None
        for own in views:
            if not own or "current" in own:
                own["spikes"] = None
        sources = [Sender(n, view) for n, own in enumerate(views) for view in own]  # type: ignore[arg-type]
        places = {source: index for index, source in enumerate(sources)} | {Sender(INPUT): INPUT}
        places |= {
            Sender(s.population, "potential"): places[s] for s in sources if s.view != "current"
        }
        return [self._population(source, places) for source in sources], places

    def _population(self, own: Sender, places: dict[Sender, int]) -> Population:
        (index, view), shape = own, self.shape(own.population)
        (links, bias), observed = self._read[index], self.observed[index]
        if view != "current":
            places = places | {Sender(index): places[own]}
        constants = {
            name: values.expand(1, *self.currents[index].shape[1:]).reshape(shape)
            for name, values in vars(observed.dynamics).items()
            if isinstance(values, Tensor)
        }
        dynamics = replace(observed.dynamics, **constants)  # type: ignore[arg-type]
        if view == "current":
            dynamics = Dynamics(dynamics.alpha, torch.full(shape, torch.inf), alpha=ZERO)
        joined = tuple(replace(link, source=places[source]) for source, link in links)
        pooling = view if isinstance(view, Pooling) else None
        return Population(observed.name, index, joined, bias, dynamics, pooling)

    def _links(self, index: int, node: Node, shape: Shape) -> tuple[Links, Tensor]:
        """With the bias."""
        affine, (name, last) = (
            Affine(node),
            (self.observed[index].name, self.observed[index].steps - 1),
        )
        links, bias = Links(), affine.offset.reshape(shape)
        if not affine.keeps_examples_apart():
            raise UserError(
                f"The current into {name} mixes the examples of a batch, or they are not its first "
                "axis. Check time_axis. Look for a mean over the batch, or for max pooling "
                "while the steps are folded into the batch."
            )
        if not affine.leaves or not bias.isfinite().all():
            raise UserError(f"The weights into {name} are all zero, or some are NaN or infinite.")
        for leaf in affine.leaves:
            if leaf.source is None:
                source, link, offset = self._pooled(index, affine, leaf, shape)
                links.append((source, link))
                bias = bias + offset
                continue
            if leaf.source.view in ("potential", "current"):
                raise UserError(
                    f"{name} takes the {leaf.source.view} of "
                    f"{self.observed[leaf.source.population].name}. Neurons can send only spikes."
                )
            delay = 0 if leaf.step is None else last - leaf.step
            links.append((leaf.source, replace(self._link(affine, leaf, shape, name), delay=delay)))
        return links, bias

    def _link(self, affine: Affine, leaf: Node, shape: Shape, name: str) -> Link:
        assert leaf.source
        taken = self.shape(*leaf.source)
        order = self.order if leaf.source.population == INPUT else None
        if shape[1:] == (1, 1):
            matrix = affine.matrix(leaf, name)
            return Link(0, 0, (matrix if order is None else matrix[:, order]).view(-1, *taken))
        if link := fit_kernel(affine, leaf, order, taken, shape):
            return link
        raise _NoConvolution

    def _pooled(
        self, index: int, after: Affine, leaf: Node, shape: Shape
    ) -> tuple[Sender, Link, Tensor]:
        """A max pooling of currents. What follows it, and the bias before it, change places."""
        refusal, before = f"{leaf.place} applies max pooling", leaf.arguments[0]
        fits = as_shape(leaf.shape[1:]) == shape
        gain = per_channel(after.gains(leaf), shape) if fits else None
        if gain is None or (gain < 0).any():
            raise UserError(f"{refusal}, and then other weights or a negative gain. {_POOLING}")
        links, bias = self._links(index, before, sums := as_shape(before.shape[1:]))
        if len(links) > 1 or links[0][1].pooling:
            raise UserError(f"{refusal} to a sum of branches, or to another pooling. {_POOLING}")
        if (offset := per_channel(bias, sums)) is None:
            raise UserError(f"{refusal} to currents whose bias differs at the border. {_POOLING}")
        ((source, link),) = links
        weight = link.weight * gain[..., None]
        return source, replace(link, weight=weight, pooling=pooling_of(leaf)), gain * offset


def _input_layout(currents: list[Node], features: tuple[int, ...]) -> tuple[Shape, Tensor | None]:
    """The input's shape as its first convolution sees it, and its features' order there."""
    for node in (each for current in currents for each in _operations(current)):
        if not any(word in node.name for word in ("conv", "pool", "pad")):
            continue
        given = node.arguments[0]
        leaves = [each for each in _operations(given) if each.source]
        if prod(given.shape[1:]) != prod(features) or any(
            n.source != Sender(INPUT) for n in leaves
        ):
            continue
        affine, places = Affine(given), torch.arange(prod(features))
        if len(affine.leaves) == 1 and affine.leaves[0].shape[0] == given.shape[0]:
            weights = torch.ones(given.shape[0], len(places))
            marked, plain = (
                affine.pull_one(w, affine.leaves[0])[0] for w in (weights * places, weights)
            )
            order = (marked / plain).flatten().argsort()
            return as_shape(given.shape[1:]), None if order.equal(places) else order
        return as_shape(given.shape[1:]), None
    return as_shape(features), None


def _operations(node: Node) -> Iterator[Node]:
    """In the order of their use, through any pooling."""
    for each in ancestors(node):
        if pooling_of(each):
            yield from _operations(each.arguments[0])
        yield each
