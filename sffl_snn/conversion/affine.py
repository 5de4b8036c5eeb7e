"""What lies between neurons as one linear map, whose weights are measured by differentiation.

So any linear operation converts, however it is written. Any other is refused by its name.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from sffl_chip.circuit.returns import ENDINGS
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Pooling
from sffl_chip.graph.parts import Shape
from sffl_snn.conversion.tape import Node

_MOST_WEIGHTS = 2**26


class Affine:
    """A node [example, ...] as `offset` plus a linear map of its `leaves`.

    A leaf is a source at one step, or a max pooling of currents.
    """

    @torch.enable_grad()
    def __init__(self, node: Node) -> None:
        values: dict[Node, Any] = {}
        self._leaves: dict[Node, Tensor] = {}
        tested, order = set(), ancestors(node)
        last_use = {parent: each for each in order for parent in _parents(each)}
        for each in order:
            if _is_leaf(each):
                values[each] = self._leaves[each] = torch.zeros(each.shape, requires_grad=True)
                continue
            kind = each.name, each.place, len(_parents(each))
            if each.name and kind not in tested:
                tested.add(kind)
                _check_linear(each)
            values[each] = _apply(each, values)
            for spent in {one for one in _parents(each) if last_use[one] is each}:
                del values[spent]
        self._value = values[node]
        self.offset, self.shape = torch.atleast_1d(self._value.detach())[0], self._value.shape
        self.leaves = list(self.pull(torch.randn(self.shape)))

    def pull(self, weights: Tensor, leaves: Sequence[Node] = ()) -> dict[Node, Tensor]:
        """The gradients of a weighted sum of its values, where they are not zero."""
        leaves = leaves or list(self._leaves)
        if not self._value.requires_grad:
            return {}
        wanted, weights = [self._leaves[each] for each in leaves], weights.reshape(self.shape)
        found = torch.autograd.grad(self._value, wanted, weights, True, allow_unused=True)
        return {n: g for n, g in zip(leaves, found, strict=True) if g is not None and g.any()}

    def pull_one(self, weights: Tensor, leaf: Node) -> Tensor:
        return self.pull(weights, [leaf]).get(leaf, torch.zeros(leaf.shape))

    def rows(self, leaf: Node, places: Tensor) -> Iterator[Tensor]:
        """Batches of the weights from a leaf to each row of flat `places`, mixed within a row."""
        for some in places.split(self.shape[0]):
            chosen = torch.zeros(self.shape[0], prod(self.shape[1:]))
            shares = torch.rand(some.shape) + 1 if some.shape[1] > 1 else torch.ones(some.shape)
            chosen[: len(some)].scatter_(1, some, shares)
            yield self.pull_one(chosen, leaf)[: len(some)]

    def matrix(self, leaf: Node, name: str) -> Tensor:
        """[value, leaf's value], both flat."""
        size, inputs = prod(self.shape[1:]), prod(leaf.shape[1:])
        if size * inputs > _MOST_WEIGHTS:
            raise UserError(
                f"The weights into {name} are no convolution, and as a matrix they would be "
                f"{size:,} × {inputs:,}; the limit is {_MOST_WEIGHTS:,}."
            )
        return torch.cat(list(self.rows(leaf, torch.arange(size)[:, None]))).reshape(size, -1)

    def gains(self, leaf: Node) -> Tensor | None:
        """[flat value], if the map only multiplies each of the leaf's values by its own gain."""
        if prod(leaf.shape) != prod(self.shape):
            return None
        weights = torch.randn(self.shape).reshape(self.shape[0], -1)
        gains = self.pull_one(torch.ones(self.shape), leaf).reshape(weights.shape)[0]
        found = self.pull_one(weights, leaf).reshape(weights.shape)
        return gains if close(found, weights * gains) else None

    def keeps_examples_apart(self) -> bool:
        weights = torch.zeros(self.shape)
        weights[0].normal_()
        pulled = self.pull(weights, self.leaves)
        return all(len(each) == len(weights) and not each[1:].any() for each in pulled.values())


def close(found: Tensor, expected: Tensor, share: float = 1e-4) -> bool:
    scale = torch.maximum(found.abs().max(), expected.abs().max())
    return bool((found - expected).abs().max() <= share * scale)


def as_shape(axes: Sequence[int]) -> Shape:
    """Of one example's values, as channels, height and width."""
    if len(axes) == 3:
        return axes[0], axes[1], axes[2]
    return (axes[0], 1, axes[1]) if len(axes) == 2 else (prod(axes), 1, 1)


def per_channel(values: Tensor | None, shape: Shape) -> Tensor | None:
    """[channel, 1, 1], if flat values are the same throughout each channel."""
    if values is None or not close(values := values.reshape(shape), values[:, :1, :1]):
        return None
    return values[:, :1, :1]


def ancestors(node: Node) -> list[Node]:
    """Back to the leaves, each after its arguments."""
    found: dict[Node, None] = {}
    waiting = [node]
    while waiting:
        last = waiting[-1]
        if last not in found and pooling_of(last):
            _pool_spikes(last)
        if missing := [each for each in _parents(last) if each not in found]:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


def pooling_of(node: Node) -> Pooling | None:
    """If it is a max pooling that a circuit has: no dilation, and the same padding all round."""
    if node.name.removeprefix("adaptive_") not in ("max_pool1d", "max_pool2d"):
        return None
    given, sides = node.arguments[0].shape, int(node.name[-2])
    names = "kernel_size", "stride", "padding", "dilation"
    options = dict(zip(names, node.options[0], strict=False)) | node.options[1]
    if len(given) != sides + 2 or not node.shape or np.any(options.get("dilation", 1) - np.int8(1)):
        return None

    def pair(values: Any, rest: int) -> tuple[int, int]:
        down, across = [rest, *np.broadcast_to(values, sides).tolist()][-2:]
        return down, across

    if node.name.startswith("adaptive"):
        size, uneven = np.divmod(given[2:], node.shape[2:])
        return None if uneven.any() else Pooling("max", pair(size, 1), pair(size, 1))
    size, stride = options["kernel_size"], options.get("stride") or options["kernel_size"]
    pooling = Pooling("max", pair(size, 1), pair(stride, 1), pair(options.get("padding", 0), 0))
    fits = pooling.output_shape(as_shape(given[1:])) == as_shape(node.shape[1:])
    return pooling if fits else None


def _parents(node: Node) -> list[Node]:
    return [] if _is_leaf(node) else [a for a in node.arguments if isinstance(a, Node)]


def _is_leaf(node: Node) -> bool:
    return node.source is not None or pooling_of(node) is not None


def _pool_spikes(node: Node) -> None:
    """A maximum of spikes is their OR, which a layer sends. Any gain and offset can come after."""
    given, pooling = node.arguments[0], pooling_of(node)
    leaf, *others = (each for each in ancestors(given) if _is_leaf(each))
    source, shape = leaf.source, as_shape(given.shape[1:])
    spikes = source and source.population != INPUT and source.view == "spikes"
    if others or not (source and spikes and pooling) or leaf.shape != given.shape:
        return
    before = Affine(given)
    gain, offset = per_channel(before.gains(leaf), shape), per_channel(before.offset, shape)
    if gain is not None and offset is not None and (gain >= 0).all():
        pooled = source._replace(view=replace(pooling, kind="or"))
        axes = (-1, *[1] * (len(node.shape) - 2))
        node.arguments = [Node(node.shape, source=pooled, step=leaf.step)]
        node.call, node.name = lambda sent: sent * gain.view(axes) + offset.view(axes), ""


def _apply(node: Node, values: dict[Node, Any]) -> Any:
    """In float32 on the CPU, whatever the model uses."""

    def plain(tensor: Tensor) -> Tensor:
        tensor = tensor.clone() if tensor.is_inference() else tensor
        return tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()

    def argument(each: Any) -> Any:
        if isinstance(each, Tensor):
            return plain(each.detach())
        return values[each] if isinstance(each, Node) else each

    assert node.call
    return tree_map_only(Tensor, plain, node.call(*map(argument, node.arguments)))


@torch.no_grad()
def _check_linear(node: Node) -> None:
    """f(a) + f(b) = f(0) + f(a + b) for random a and b: tiny, ordinary and huge."""
    draws = {each: torch.randn(2, *each.shape) for each in _parents(node)}

    def at(first: float, second: float) -> Tensor:
        result = _apply(node, {n: first * a + second * b for n, (a, b) in draws.items()})
        return torch.cat([each.flatten().float() for each in tree_leaves(result)])

    try:
        linear = all(close(at(s, 0) + at(0, s), at(0, 0) + at(s, s), 0.02) for s in (1e-3, 4, 5e3))
    except RuntimeError:  # it does not take every value
        linear = False
    if not linear:
        raise UserError(
            f"{node.place} applies `{node.name}`, which is not linear. {_advice(node)}".strip()
        )


def _advice(node: Node) -> str:
    if "max_pool" in node.name:
        return "Max pooling converts without dilation, indices or ceil_mode."
    if "batch_norm" in node.name:
        return "It depends on its batch: train it with track_running_stats=True."
    if all(each.source.population == INPUT for each in ancestors(node) if each.source):
        return "If it encodes the input, do that outside the model, and convert the rest."
    if node.name in (*ENDINGS, "max", "amax"):
        return "It must come last in an output, with nothing after it. A maximum must be over time."
    return "A circuit has only snnTorch's neurons, max pooling and what is linear."
