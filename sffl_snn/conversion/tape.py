"""Records the torch operations that a model applies to its input and its spikes."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from sffl_chip.errors import UserError
from sffl_chip.graph import Pooling

_SAME = {"detach", "detach_", "data", "clone", "contiguous", "requires_grad_"}
_ONLY_SHAPE = {"zeros_like", "ones_like", "empty_like", "full_like"}
_TO_PYTHON = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__"}


class Sender(NamedTuple):
    """The input, or what a population shows. Pooled spikes are named by their pooling."""

    population: int  # or INPUT
    view: Literal["spikes", "potential", "current"] | Pooling = "spikes"


@dataclass(eq=False)
class Node:
    """A tensor without its values: a source at one step, or the result of a call."""

    shape: tuple[int, ...]
    call: Callable[..., Any] | None = None  # of the arguments
    arguments: list[Any] = field(default_factory=list)  # nodes and constants
    name: str = ""  # of the operation
    place: str = ""  # the module that applied it
    source: Sender | None = None
    step: int | None = None  # a still input has none
    options: tuple[Any, ...] = ((), {})  # the arguments as they were given, but for the tensor
    number: int = field(default_factory=count().__next__)

    def then(self, call: Callable[[Tensor], Tensor]) -> "Node":
        """With a rearrangement of its values."""
        return Node(call(torch.empty(self.shape, device="meta")).shape, call, [self])


class Tape(TorchFunctionMode):
    """All that does not depend on a source is a constant, such as a pruned weight."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes = WeakIdKeyDictionary()  # of the tensors that are alive
        self.places = ["the model"]  # the modules that are running
        self.paused = False
        self.escape = ""  # the first operation that took values out of torch
        self._sharing: dict[int, list[weakref.ref[Tensor]]] = {}  # the tensors at each address

    def mark(self, tensor: Tensor, source: Sender, step: int | None) -> Tensor:
        self._note(tensor, Node(tensor.shape, source=source, step=step))
        return tensor

    def _note(self, tensor: Tensor, node: Node) -> None:
        self.nodes[tensor], address = node, tensor.untyped_storage().data_ptr()
        self._sharing.setdefault(address, []).append(weakref.ref(tensor))

    def _change(self, tensor: Tensor, node: Node) -> None:
        """In place. A view's base follows, and all else that shares the memory is refused."""
        base = tensor._base
        before = None if base is None else self.nodes.get(base) or base.clone()

        def refuse() -> None:
            raise UserError(
                f"{node.place} applies `{node.name}` in place, and another tensor that shares the "
                "memory is used afterwards. Write it out of place."
            )

        others = [ref() for ref in self._sharing.pop(tensor.untyped_storage().data_ptr(), [])]
        for other in (each for each in (*others, base) if each is not None):
            self.nodes[other] = Node(other.shape, refuse)
        self._note(tensor, node)
        if base is not None and base.is_contiguous():
            part = tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset()

            def written(whole: Tensor, values: Tensor) -> Tensor:
                whole = whole.clone(memory_format=torch.contiguous_format)
                whole.as_strided(*part).copy_(values)
                return whole

            self._note(base, Node(base.shape, written, [before, node]))

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if self.paused or name in _ONLY_SHAPE or name.startswith("new_"):
            return func(*args, **kwargs)
        flat, spec = tree_flatten((args, kwargs))
        given = [self.nodes.get(each, each) if isinstance(each, Tensor) else each for each in flat]
        if not any(isinstance(each, Node) for each in given):
            return func(*args, **kwargs)
        name = func.__self__.__name__ if name == "__get__" else name
        changes = name == "__setitem__" or kwargs.get("inplace") or name[-1] == "_" != name[-2]
        if changes and isinstance(given[0], Tensor):
            given[0] = given[0].clone()

        def call(first: Any, *rest: Any) -> Any:
            first = first.clone() if changes else first
            positional, named = tree_unflatten([first, *rest], spec)
            result = func(*positional, **named)
            return first if changes else result

        result = func(*args, **kwargs)
        made = args[0] if changes else result
        node = Node((), call, given, name.strip("_"), self.places[-1], options=(args[1:], kwargs))
        fixed_place = not any(isinstance(each, Tensor) for each in flat[1:-1])
        if (
            name == "__setitem__"
            and fixed_place
            and isinstance(args[2], Tensor)
            and made.is_floating_point()
        ):
            node = _entered(given[0], args[1], self.nodes.get(args[2]) or args[2].clone())
        if name in _SAME:
            self._note(made, given[0])
        elif isinstance(made, Tensor):
            node.shape = made.shape
            (self._change if changes else self._note)(made, node)
        elif isinstance(made, tuple | list):
            for index, part in enumerate(made):
                if isinstance(part, Tensor):
                    self._note(part, Node(part.shape, itemgetter(index), [node], options=(index,)))
        elif name in _TO_PYTHON:
            self.escape = self.escape or f"`{name.strip('_')}` in {self.places[-1]}"
        if any(isinstance(each, Tensor) for each in tree_leaves(node.options)):
            node.options = (), {}  # or the tape would keep their values
        return result


def _entered(record: Any, key: Any, value: Any) -> Node:
    """`record[key] = value`. Successive entries become one node, or each would copy the record."""
    if isinstance(record, Node) and isinstance(call := record.call, partial):
        return Node((), partial(_assembled, [*call.args[0], key]), [*record.arguments, value])
    return Node((), partial(_assembled, [key]), [record, value])


def _assembled(keys: list[Any], record: Tensor, *values: Tensor) -> Tensor:
    places, start = torch.arange(record.numel()).view(record.shape), record.numel()
    for key, value in zip(keys, values, strict=True):
        places[key] = torch.arange(start, start := start + value.numel()).view(value.shape)
    return torch.cat([each.flatten() for each in (record, *values)])[places]
