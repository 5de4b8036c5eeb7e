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
from sffl_chip.graph.parts import Pair, Shape
from sffl_snn.conversion.watching.tape import Node

_MOST_WEIGHTS = 2**26
_TESTED_SIZES = 1e-3, 4, 5e3  # of the values on which an operation must be linear
_CAST_ERROR = 0.02  # that a linear operation in 16 bits may have


class Affine:
    """A node [example, ...] as `offset` plus a linear map of its `leaves`.

    A leaf is what a sender shows at one step, or a max pooling of currents.
    """

    @torch.enable_grad()
    def __init__(self, node: Node) -> None:
        self._leaf_values: dict[Node, Tensor] = {}
        self._value = self._evaluate_at_zero(node)
        self.shape = self._value.shape
        self.offset = torch.atleast_1d(self._value.detach())[0]
        self.leaves = list(self.gradients(torch.randn(self.shape)))

    def _evaluate_at_zero(self, node: Node) -> Tensor:
        order = ancestors(node)
        last_user = {parent: each for each in order for parent in _parents(each)}
        tested = set()
        values: dict[Node, Any] = {}
        for each in order:
            if _is_leaf(each):
                self._leaf_values[each] = torch.zeros(each.shape, requires_grad=True)
                values[each] = self._leaf_values[each]
                continue
            kind = each.name, each.place, len(_parents(each))
            if each.name and kind not in tested:
                tested.add(kind)
                _check_linear(each)
            values[each] = _apply(each, values)
            for parent in set(_parents(each)):
                if last_user[parent] is each:
                    del values[parent]
        return values[node]

    def gradients(self, weights: Tensor, leaves: Sequence[Node] = ()) -> dict[Node, Tensor]:
        """Of a weighted sum of its values, for the leaves where they are not zero."""
        if not self._value.requires_grad:
            return {}
        leaves = leaves or list(self._leaf_values)
        wanted = [self._leaf_values[leaf] for leaf in leaves]
        found = torch.autograd.grad(
            self._value, wanted, weights.reshape(self.shape), retain_graph=True, allow_unused=True
        )
        pairs = zip(leaves, found, strict=True)
        return {leaf: each for leaf, each in pairs if each is not None and each.any()}

    def gradient(self, weights: Tensor, leaf: Node) -> Tensor:
        return self.gradients(weights, [leaf]).get(leaf, torch.zeros(leaf.shape))

    def rows(self, leaf: Node, places: Tensor) -> Iterator[Tensor]:
        """Batches of the weights from a leaf to flat `places` [row, place].

        Each example measures one row. A row of several places gives a random mixture of theirs.
        """
        examples, *axes = self.shape
        for some in places.split(examples):
            shares = torch.rand(some.shape) + 1 if some.shape[1] > 1 else torch.ones(some.shape)
            chosen = torch.zeros(examples, prod(axes))
            chosen[: len(some)].scatter_(1, some, shares)
            yield self.gradient(chosen, leaf)[: len(some)]

    def matrix(self, leaf: Node, name: str) -> Tensor:
        """[value, leaf's value], both flat."""
        outputs = prod(self.shape[1:])
        inputs = prod(leaf.shape[1:])
        if outputs * inputs > _MOST_WEIGHTS:
            raise UserError(
                f"The weights into {name} are no convolution, and as a matrix they would be "
                f"{outputs:,} × {inputs:,}; the limit is {_MOST_WEIGHTS:,}."
            )
        rows = self.rows(leaf, torch.arange(outputs)[:, None])
        return torch.cat(list(rows)).reshape(outputs, inputs)

    def gains(self, leaf: Node) -> Tensor | None:
        """[flat value], if the map only multiplies each of the leaf's values by its own gain."""
        if prod(leaf.shape) != prod(self.shape):
            return None
        weights = torch.randn(self.shape).reshape(self.shape[0], -1)
        gains = self.gradient(torch.ones(self.shape), leaf).reshape(weights.shape)[0]
        found = self.gradient(weights, leaf).reshape(weights.shape)
        return gains if close(found, weights * gains) else None

    def keeps_examples_apart(self) -> bool:
        of_first = torch.zeros(self.shape)
        of_first[0].normal_()
        gradients = self.gradients(of_first, self.leaves).values()
        return all(len(each) == self.shape[0] and not each[1:].any() for each in gradients)


def close(found: Tensor, expected: Tensor, share: float = 1e-4) -> bool:
    """Whether they differ by at most that share of the largest value."""
    largest = torch.maximum(found.abs().max(), expected.abs().max())
    return bool((found - expected).abs().max() <= share * largest)


def as_shape(axes: Sequence[int]) -> Shape:
    """Of one example's values, as channels, height and width."""
    if len(axes) == 3:
        return axes[0], axes[1], axes[2]
    if len(axes) == 2:
        return axes[0], 1, axes[1]
    return prod(axes), 1, 1


def per_channel(values: Tensor | None, shape: Shape) -> Tensor | None:
    """[channel, 1, 1], if flat values are the same throughout each channel."""
    if values is None:
        return None
    values = values.reshape(shape)
    corner = values[:, :1, :1]
    return corner if close(values, corner) else None


def ancestors(node: Node) -> list[Node]:
    """Back to the leaves, each after its arguments."""
    found: dict[Node, None] = {}
    waiting = [node]
    while waiting:
        last = waiting[-1]
        if last not in found and pooling_of(last):
            _pool_at_the_sender(last)
        missing = [parent for parent in _parents(last) if parent not in found]
        if missing:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


def pooling_of(node: Node) -> Pooling | None:
    """If it is a max pooling that a circuit has: no dilation, and the same padding all round."""
    if node.name.removeprefix("adaptive_") not in ("max_pool1d", "max_pool2d") or not node.shape:
        return None
    taken = node.arguments[0].shape
    dimensions = 1 if node.name.endswith("1d") else 2
    if len(taken) != dimensions + 2:
        return None

    def pair(values: Any, along_y: int) -> Pair:
        down, across = [along_y, *np.broadcast_to(values, dimensions).tolist()][-2:]
        return down, across

    if node.name.startswith("adaptive"):
        size, left_over = np.divmod(taken[2:], node.shape[2:])
        return None if left_over.any() else Pooling("max", pair(size, 1), pair(size, 1))
    names = "kernel_size", "stride", "padding", "dilation"
    options = dict(zip(names, node.options, strict=False)) | node.keywords
    if pair(options.get("dilation", 1), 1) != (1, 1):
        return None
    size = options["kernel_size"]
    stride = options.get("stride") or size
    pooling = Pooling("max", pair(size, 1), pair(stride, 1), pair(options.get("padding", 0), 0))
    fits = pooling.output_shape(as_shape(taken[1:])) == as_shape(node.shape[1:])
    return pooling if fits else None


def _parents(node: Node) -> list[Node]:
    return [] if _is_leaf(node) else [each for each in node.arguments if isinstance(each, Node)]


def _is_leaf(node: Node) -> bool:
    return node.sender is not None or pooling_of(node) is not None


def _pool_at_the_sender(node: Node) -> None:
    """A maximum of spikes is their OR, which a layer sends. Any gain and offset can come after."""
    pooled = node.arguments[0]
    pooling = pooling_of(node)
    leaf, *other_leaves = (each for each in ancestors(pooled) if _is_leaf(each))
    sender = leaf.sender
    if other_leaves or not (sender and pooling) or leaf.shape != pooled.shape:
        return
    if sender.population == INPUT or sender.view != "spikes":
        return
    shape = as_shape(pooled.shape[1:])
    before = Affine(pooled)
    gain = per_channel(before.gains(leaf), shape)
    offset = per_channel(before.offset, shape)
    if gain is None or offset is None or (gain < 0).any():
        return
    by_channel = (-1, *[1] * (len(node.shape) - 2))
    pooling_sender = sender._replace(view=replace(pooling, kind="or"))
    node.arguments = [Node(node.shape, sender=pooling_sender, step=leaf.step)]
    node.call = lambda sent: sent * gain.view(by_channel) + offset.view(by_channel)
    node.name = ""


def _apply(node: Node, values: dict[Node, Any]) -> Any:
    """In float32 on the CPU, whatever the model uses."""

    def plain(tensor: Tensor) -> Tensor:
        tensor = tensor.clone() if tensor.is_inference() else tensor
        return tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()

    def value_of(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return plain(argument.detach())
        return values[argument] if isinstance(argument, Node) else argument

    assert node.call
    return tree_map_only(Tensor, plain, node.call(*map(value_of, node.arguments)))


@torch.no_grad()
def _check_linear(node: Node) -> None:
    """f(a) + f(b) = f(0) + f(a + b) for random a and b: tiny, ordinary and huge."""
    draws = {parent: torch.randn(2, *parent.shape) for parent in _parents(node)}

    def at(times_a: float, times_b: float) -> Tensor:
        values = {parent: times_a * a + times_b * b for parent, (a, b) in draws.items()}
        return torch.cat([each.flatten().float() for each in tree_leaves(_apply(node, values))])

    def adds_up(size: float) -> bool:
        return close(at(size, 0) + at(0, size), at(0, 0) + at(size, size), _CAST_ERROR)

    try:
        is_linear = all(map(adds_up, _TESTED_SIZES))
    except RuntimeError:  # it does not take every value
        is_linear = False
    if not is_linear:
        raise UserError(f"{node.place} applies `{node.name}`, which is not linear. {_advice(node)}")


def _advice(node: Node) -> str:
    if "max_pool" in node.name:
        return "Max pooling converts without dilation, indices or ceil_mode."
    if "batch_norm" in node.name:
        return "It depends on its batch: train it with track_running_stats=True."
    if all(each.sender.population == INPUT for each in ancestors(node) if each.sender):
        return "If it encodes the input, do that outside the model, and convert the rest."
    if node.name in (*ENDINGS, "max", "amax"):
        return "It must come last in an output, with nothing after it. A maximum must be over time."
    return "A circuit has only snnTorch's neurons, max pooling and what is linear."
