"""Records the torch operations that a model applies to its input and its spikes."""

import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from sffl_chip.errors import UserError
from sffl_chip.graph import Pooling

_KEEP_VALUES = {"detach", "detach_", "data", "clone", "contiguous", "requires_grad_"}
_TAKE_ONLY_SHAPE = {"zeros_like", "ones_like", "empty_like", "full_like"}
_LEAVE_TORCH = {
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    *("__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__"),
}


class Sender(NamedTuple):
    """The input, or what a population shows. Pooled spikes are named by their pooling."""

    population: int  # or INPUT
    view: Literal["spikes", "potential", "current"] | Pooling = "spikes"


@dataclass(eq=False)
class Node:
    """A tensor without its values: what a `sender` shows at one step, or the result of a call."""

    shape: tuple[int, ...]
    call: Callable[..., Any] | None = None  # of the arguments
    arguments: list[Any] = field(default_factory=list)  # nodes and constants
    name: str = ""  # of the operation
    place: str = ""  # the module that applied it
    sender: Sender | None = None
    step: int | None = None  # a still input has none
    options: tuple[Any, ...] = ()  # the arguments after the tensor, as they were given
    keywords: dict[str, Any] = field(default_factory=dict)

    def then(self, call: Callable[[Tensor], Tensor]) -> "Node":
        """With a rearrangement of its values."""
        return Node(call(torch.empty(self.shape, device="meta")).shape, call, [self])


class Tape(TorchFunctionMode):
    """All that does not depend on a sender is a constant, such as a pruned weight.

    An *escape* is a place in the model's code that takes values out of torch, where the tape cannot
    follow them. `on_escape` gets its description and the value, and returns the value to use.
    """

    def __init__(self, on_escape: Callable[[str, Any], Any] = lambda _, value: value) -> None:
        super().__init__()
        self.nodes = WeakIdKeyDictionary()  # of the tensors that are alive
        self.operations = 0
        self.escapes: Counter[str] = Counter()
        self.overlong_slices: set[tuple[int, int]] = set()  # an axis's size, and a bound beyond it
        self._on_escape = on_escape
        self._places = ["the model"]  # the modules that are running
        self._paused = False
        self._sharing: dict[int, list[weakref.ref[Tensor]]] = {}  # the tensors at each address

    def mark(self, tensor: Tensor, sender: Sender, step: int | None) -> Tensor:
        with self.paused():
            self._note(tensor, Node(tensor.shape, sender=sender, step=step))
        return tensor

    def within(self, place: str, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a module's `forward`, so that messages can name the module."""
        self._places.append(place)
        result = forward(*args, **kwargs)
        self._places.pop()
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if self._paused or name in _TAKE_ONLY_SHAPE or name.startswith("new_"):
            return func(*args, **kwargs)
        flat, _ = tree_flatten((args, kwargs))
        given = [self.nodes.get(part, part) if isinstance(part, Tensor) else part for part in flat]
        if not any(isinstance(part, Node) for part in given):
            return func(*args, **kwargs)
        if name in _LEAVE_TORCH:
            return self._escape(name, func(*args, **kwargs))
        if name in _KEEP_VALUES:
            result = func(*args, **kwargs)
            self._note(result, given[0])
            return result
        return self._record(name, func, args, kwargs, given)

    def _record(self, name: str, func: Any, args: Any, kwargs: Any, given: list[Any]) -> Any:
        """Run an operation and add its node. `given` are its flat arguments, or their nodes."""
        flat, nesting = tree_flatten((args, kwargs))
        in_place = _is_in_place(name, kwargs)
        if in_place and isinstance(given[0], Tensor):
            given[0] = given[0].clone()

        def call(first: Any, *rest: Any) -> Any:
            first = first.clone() if in_place else first
            positional, named = tree_unflatten([first, *rest], nesting)
            result = func(*positional, **named)
            return first if in_place else result

        node = Node((), call, given, name.strip("_"), self._places[-1])
        if not _holds_tensors((args[1:], kwargs)):  # or the tape would keep their values
            node.options = args[1:]
            node.keywords = kwargs
        if name == "__setitem__" and _enters_a_tensor(*args):
            node = _entered(given[0], args[1], self.nodes.get(args[2]) or args[2].clone())
        if name == "__getitem__":
            self.overlong_slices.update(_overlong_slices(args[0].shape, args[1]))

        result = func(*args, **kwargs)
        self.operations += 1
        if in_place:
            self._note_change(args[0], node)
        elif result is not flat[0]:  # many operations give back a tensor that they leave as it is
            self._note_result(result, node)
        return result

    def _escape(self, name: str, value: Any) -> Any:
        escape = f"`{name.strip('_')}` in {self._places[-1]}, at {_calling_line()}"
        self.escapes[escape] += 1
        return self._on_escape(escape, value)

    def _note(self, tensor: Tensor, node: Node) -> None:
        self.nodes[tensor] = node
        self._sharing.setdefault(_address(tensor), []).append(weakref.ref(tensor))

    def _note_result(self, result: Any, node: Node) -> None:
        if isinstance(result, Tensor):
            node.shape = result.shape
            self._note(result, node)
        elif isinstance(result, tuple | list):
            for index, part in enumerate(result):
                if isinstance(part, Tensor):
                    self._note(part, Node(part.shape, itemgetter(index), [node], options=(index,)))

    def _note_change(self, tensor: Tensor, node: Node) -> None:
        """In place. A view's base follows, and all else that shares the memory is refused."""
        node.shape = tensor.shape
        base = tensor._base
        base_before = None if base is None else self.nodes.get(base) or base.clone()

        def refuse() -> None:
            raise UserError(
                f"{node.place} applies `{node.name}` in place, and another tensor that shares the "
                "memory is used afterwards. Write it out of place."
            )

        sharing = [reference() for reference in self._sharing.pop(_address(tensor), [])]
        for other in (*sharing, base):
            if other is not None:
                self.nodes[other] = Node(other.shape, refuse)
        self._note(tensor, node)
        if base is None or not base.is_contiguous():
            return
        view = tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset()

        def written(whole: Tensor, values: Tensor) -> Tensor:
            whole = whole.clone(memory_format=torch.contiguous_format)
            whole.as_strided(*view).copy_(values)
            return whole

        self._note(base, Node(base.shape, written, [base_before, node]))


@dataclass(frozen=True)
class _Entries:
    """`record[key] = value` for several keys at once."""

    keys: tuple[Any, ...]

    def __call__(self, record: Tensor, *values: Tensor) -> Tensor:
        places = torch.arange(record.numel()).view(record.shape)
        start = record.numel()
        for key, value in zip(self.keys, values, strict=True):
            places[key] = torch.arange(start, start + value.numel()).view(value.shape)
            start += value.numel()
        return torch.cat([each.flatten() for each in (record, *values)])[places]


def _entered(record: Any, key: Any, value: Any) -> Node:
    """Successive entries become one node, or each would copy the whole record."""
    if isinstance(record, Node) and isinstance(record.call, _Entries):
        return Node((), _Entries((*record.call.keys, key)), [*record.arguments, value])
    return Node((), _Entries((key,)), [record, value])


def _enters_a_tensor(record: Tensor, key: Any, value: Any) -> bool:
    return record.is_floating_point() and isinstance(value, Tensor) and not _holds_tensors(key)


def _holds_tensors(nested: Any) -> bool:
    return any(isinstance(each, Tensor) for each in tree_leaves(nested))


def _is_in_place(name: str, kwargs: dict[str, Any]) -> bool:
    ends_in_one_underscore = name.endswith("_") and not name.endswith("__")
    return name == "__setitem__" or ends_in_one_underscore or bool(kwargs.get("inplace"))


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _overlong_slices(shape: tuple[int, ...], key: Any) -> Iterator[tuple[int, int]]:
    """A slice such as [:100] of 50 steps takes them all, and would not take all of 200."""
    indices = [each for each in (key if isinstance(key, tuple) else (key,)) if each is not None]
    axis = 0
    for index in indices:
        if isinstance(index, slice):
            for bound in (index.start, index.stop):
                if isinstance(bound, int) and abs(bound) > shape[axis]:
                    yield shape[axis], abs(bound)
        axis += len(shape) - len(indices) + 1 if index is Ellipsis else 1


def _calling_line() -> str:
    """The innermost line that is neither the tape's nor torch's."""
    frame: Any = inspect.currentframe()
    while frame.f_globals.get("__name__", "").startswith((__name__, "torch.")):
        frame = frame.f_back
    return f"line {frame.f_lineno} of {Path(frame.f_code.co_filename).name}"
