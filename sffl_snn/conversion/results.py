"""Reads what an observed model returns: of which spikes and potentials, and how reduced."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.returns import ENDINGS, Returned, Term
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_snn.conversion.affine import Affine, close
from sffl_snn.conversion.subject import Observation
from sffl_snn.conversion.tape import Node, Sender

_UNEVEN = (
    "mixes the steps in a way that a circuit cannot. It can give each step, the last, the maximum "
    "or a weighted sum. For a leaky sum at each step, use Leaky(reset_mechanism='none')."
)


@dataclass(frozen=True, eq=False)
class Results:
    """Each term's `output` is an index into `sources`, and its gain is for the model's units."""

    returned: tuple[Returned, ...]
    nesting: str
    sources: list[Sender]


def read_results(seen: Observation, batch: int, steps: int) -> Results:
    tensors, nesting = flattened(seen.returned, steps)
    sources: list[Sender] = []
    returned = []
    for index, tensor in enumerate(tensors):
        name = f"The model's output {index}" if len(tensors) > 1 else "The model's output"
        nodes = [seen.tape.nodes.get(t) for t in (tensor if isinstance(tensor, list) else [tensor])]
        if None in nodes:
            cause = (
                f" Its values left torch through {seen.tape.escape}." if seen.tape.escape else ""
            )
            raise UserError(f"{name} is not computed from its neurons by torch's functions.{cause}")
        node = nodes[0]
        if isinstance(tensor, list):
            node = Node((steps, *node.shape), lambda *each: torch.stack(each), nodes)
        returned.append(_Reading(name, batch, steps, sources).whole(node))
    if not returned:
        raise UserError("The model returns no tensor.")
    return Results(tuple(returned), nesting, sources)


def flattened(returned: Any, steps: int) -> tuple[list[Any], str]:
    """The tensors, and `ModelReadout.nesting`. A list with a tensor for each step counts as one."""
    tensors: list[Any] = []

    def entry(part: Any) -> Any:
        if part is None:
            return None
        if isinstance(part, Mapping):
            return ["dict", [[key, entry(each)] for key, each in part.items()]]
        shapes = {getattr(each, "shape", None) for each in part} if isinstance(part, list) else {}
        by_step = len(shapes) == 1 and None not in shapes and len(part) == steps > 2
        if isinstance(part, Tensor) or by_step:
            tensors.append(part)
            return ["steps", len(tensors) - 1] if by_step else len(tensors) - 1
        if isinstance(part, tuple | list):
            return ["tuple" if isinstance(part, tuple) else "list", [*map(entry, part)]]
        raise UserError(
            f"The model returns a {type(part).__name__}. A circuit returns tensors, alone or in "
            "tuples, lists and dictionaries."
        )

    return tensors, json.dumps(entry(returned))


def for_any_length(long: Results, short: Results, steps: int, fewer: int) -> Results | None:
    """Tells sums from means by the results of two lengths. None if they differ in another way."""
    if (long.nesting, long.sources) != (short.nesting, short.sources):
        return None
    returned = []
    for first, second in zip(long.returned, short.returned, strict=True):
        pairs = list(zip(first.terms, second.terms, strict=True))
        if first.features != second.features or any(a.profile is not None for a, _ in pairs):
            return None
        plain, mean = (
            all(close(torch.tensor(a.gain * ratio), torch.tensor(b.gain)) for a, b in pairs)
            for ratio in (1, steps / fewer)
        )
        if not (plain or mean):
            return None
        grows = not close(torch.tensor(first.offset), torch.tensor(second.offset))
        growth = (first.offset - second.offset) / (steps - fewer) * grows
        terms = tuple(replace(a, gain=a.gain * (1 if plain else steps)) for a, _ in pairs)
        offset = first.offset - growth * steps
        returned.append(replace(first, terms=terms, offset=offset, growth=growth, mean=not plain))
    return replace(long, returned=tuple(returned))


@dataclass
class _Reading:
    name: str
    batch: int
    steps: int
    sources: list[Sender]

    def whole(self, node: Node) -> Returned:
        """Its last operations may be a maximum over time, and one of the `ENDINGS`."""
        if node.name in ENDINGS:
            implied = int(len(node.shape) not in (0, 1, 3))  # torch's rule
            return replace(
                self.whole(node.arguments[0]),
                ending=(node.name, implied if (axis := _axis(node)) is None else axis),
            )
        call = node.arguments[0] if node.options == (0,) else node  # `max` also gives indices
        if call.name in ("max", "amax") and (axis := _axis(call)) is not None:
            each = self._linear(given := call.arguments[0])
            if each.time_axis == axis % len(given.shape) and len(node.shape) < len(given.shape):
                batch_axis = each.batch_axis - (each.time_axis < each.batch_axis)
                return replace(each, batch_axis=batch_axis, time_axis=None, largest=True)
        return self._linear(node)

    def _linear(self, node: Node) -> Returned:
        batch_axis, time_axis = self._axes(node)
        axes = (batch_axis,) if time_axis is None else (batch_axis, time_axis)
        node = node.then(lambda values: values.movedim(axes, tuple(range(len(axes)))))
        affine = Affine(node)
        pulled = affine.pull(weights := torch.randn(affine.shape))
        if time_axis is None:
            terms, offset = self._reduced(affine, pulled), affine.offset
        else:
            last, offset = Affine(node.then(lambda values: values[:, -1])), affine.offset[-1]
            terms = [self._term(last, leaf) for leaf in last.leaves]
            gains = {self.sources[term.output]: torch.tensor(term.gain) for term in terms}
            for leaf, found in pulled.items():
                gain, own = gains.get(leaf.source, torch.zeros(1)), weights[:, leaf.step]  # type: ignore[arg-type]
                own = own.reshape(self.batch, -1)
                if not close(found.flatten(1), own @ gain.T if gain.ndim == 2 else own * gain):
                    raise UserError(f"{self.name} {_UNEVEN}")
            gaps = len(pulled) < len(gains) * self.steps
            if gaps or len(gains) < len(terms) or not close(affine.offset, offset):
                raise UserError(f"{self.name} {_UNEVEN}")
        flat, features = offset.flatten().numpy(), tuple(offset.shape)
        return Returned(tuple(terms), features, flat, np.zeros_like(flat), batch_axis, time_axis)

    def _axes(self, node: Node) -> tuple[int, int | None]:
        """The batch's and the steps': their first entries depend on only one example or step."""
        affine = Affine(node)
        if not affine.leaves or any(
            not n.source or n.source.population == INPUT for n in affine.leaves
        ):
            raise UserError(
                f"{self.name} takes the input or a max pooling of currents directly, or nothing. "
                "A circuit returns only what is linear in its neurons' spikes and potentials."
            )

        def pulled(axis: int, index: int) -> dict[Node, Tensor]:
            weights = torch.zeros(node.shape)
            weights.select(axis, index).normal_()
            return affine.pull(weights)

        def sized(size: int) -> list[int]:
            return [axis for axis, own in enumerate(node.shape) if own == size]

        batches = [
            a for a in sized(self.batch) if not any(g[1:].any() for g in pulled(a, 0).values())
        ]
        if not batches:
            raise UserError(
                f"{self.name} mixes the examples of a batch, as a loss does. Leave it out."
            )
        times = (a for a in sized(self.steps) if {leaf.step for leaf in pulled(a, 0)} == {0})
        ends = (a for a in times if self.steps - 1 in {leaf.step for leaf in pulled(a, -1)})
        return batches[0], next(ends, None)

    def _reduced(self, affine: Affine, pulled: dict[Node, Tensor]) -> list[Term]:
        """Each source's steps must have the same weights, but for a factor."""
        terms = []
        for source in dict.fromkeys(leaf.source for leaf in pulled):
            own = {leaf: found for leaf, found in pulled.items() if leaf.source == source}
            base, profile = (
                max(own, key=lambda leaf: own[leaf].norm().item()),
                torch.zeros(self.steps),
            )
            for leaf, found in own.items():
                factor = (found * own[base]).sum() / own[base].square().sum()
                profile[leaf.step] += factor
                if not close(found + own[base], (factor + 1) * own[base], 1e-3):
                    raise UserError(f"{self.name} {_UNEVEN}")
            term = replace(self._term(affine, base), over="sum")
            if close(profile, torch.arange(self.steps).eq(self.steps - 1).float()):
                term = replace(term, over="last")
            elif not close(profile, torch.ones(self.steps)):
                term = replace(term, profile=profile.numpy())
            terms.append(term)
        return terms

    def _term(self, affine: Affine, leaf: Node) -> Term:
        assert leaf.source
        self.sources.append(leaf.source)
        gain = affine.gains(leaf)
        gain = affine.matrix(leaf, self.name.lower()).T if gain is None else gain
        return Term(len(self.sources) - 1, gain.contiguous().numpy())


def _axis(node: Node) -> int | None:
    positional, named = node.options
    axis = named.get("dim", named.get("axis", positional[0] if positional else None))
    return axis if isinstance(axis, int) else None
