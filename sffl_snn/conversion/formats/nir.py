"""A NIR graph as a torch model of one step, which converts as any other does."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.errors import UserError, reading
from sffl_snn.conversion.formats.nir_neurons import NEURON_KINDS, NirNeurons, floats, is_snntorchs
from sffl_snn.conversion.formats.nir_settings import NodeSettings, check_stated
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import nir

Edge = tuple[str, str]


def module_from_nir(source: Any, features: Sequence[int], stated: dict[str, Any]) -> nn.Module:
    """`source` is a graph or its file, and `stated` are the arguments of `convert` for it."""
    graph = _read(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
    if not isinstance(graph, nir.NIRGraph):
        raise UserError(
            f"Cannot convert this {type(graph).__name__}. Give a torch module, a NIR graph, or the "
            "path of a NIR or .net file."
        )
    nodes, edges = _unnested(graph)
    neurons = {name: node for name, node in nodes.items() if type(node).__name__ in NEURON_KINDS}
    check_stated(stated, list(neurons))
    if stated.get("reset") in ("zero", "zero_delayed"):
        _check_one_reset(neurons, edges)
    return NirModel(graph, features, stated)


class NirModel(nn.Module):
    """Edges into a node add up. One that closes a cycle takes the step before, if no earlier."""

    def __init__(self, graph: nir.NIRGraph, features: Sequence[int], stated: dict[str, Any]):
        super().__init__()
        nodes, edges = _unnested(graph)
        self.sources = {name: [a for a, b in dict.fromkeys(edges) if b == name] for name in nodes}
        self.input, self.input_shape = _only_input(graph, features)
        self.outputs = [name for name, node in graph.nodes.items() if isinstance(node, nir.Output)]
        self.operations: dict[str, Callable[[Tensor], Tensor]] = {}
        self.neurons: dict[str, NirNeurons] = {}
        self.delays: dict[str, Tensor] = {}
        for name in _in_order(self.input, edges, set()):
            node = nodes[name]
            settings = NodeSettings(name, node, graph.metadata, stated)
            if type(node).__name__ in NEURON_KINDS:
                self.neurons[name] = NirNeurons(node, settings)
                self._modules[name] = self.neurons[name].module  # a name may have dots
            elif isinstance(node, nir.Delay):
                self.delays[name] = _steps_of_delay(node, settings)
            else:
                self.operations[name] = _operation(node, settings.subject)
        self.longest_delay = sum(int(steps.max()) for steps in self.delays.values())
        self.reset_mem()

    def reset_mem(self) -> None:
        # What the input and the neurons sent; the latest step is first.
        self.past: deque[dict[str, Tensor]] = deque(maxlen=self.longest_delay + 2)

    def forward(self, inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        now = {self.input: inputs.reshape(-1, *self.input_shape)}
        self.past.appendleft(now)
        for name, neurons in self.neurons.items():
            now[name] = neurons(self._arriving(name, 0))
        results = tuple(self._arriving(name, 0) for name in self.outputs)
        return results[0] if len(results) == 1 else results

    def _arriving(self, name: str, ago: int) -> Tensor:
        first, *others = (self._sent(source, ago) for source in self.sources[name])
        return sum((other.reshape(first.shape) for other in others), first)

    def _sent(self, name: str, ago: int) -> Tensor:
        """A node's output so many steps `ago`. Before the first, all is at rest."""
        if name in self.operations and name != self.input:
            return self.operations[name](self._arriving(name, ago))
        if name in self.delays:
            delays = self.delays[name]
            first, *others = (
                self._arriving(name, ago + int(delay)) * (delays == delay)
                for delay in delays.unique()
            )
            return sum(others, first)
        now = self.past[0]
        if name not in now:  # this edge closes a cycle
            ago = max(ago, 1)
        if ago < len(self.past):
            return self.past[ago][name]
        shape = now[name].shape[1:] if name in now else self.neurons[name].shape
        return torch.zeros(len(now[self.input]), *shape)


def _check_one_reset(neurons: dict[str, Any], edges: list[Edge]) -> None:
    """snnTorch resets a Leaky to zero in the step of the spike, and its other kinds in the next."""
    between = [(a, b) for a, b in edges if a not in neurons]

    def is_recurrent(name: str) -> bool:
        targets = (b for a, b in edges if a == name)
        return any(name in _in_order(target, between, set()) for target in targets)

    resets = {
        name: "zero" if isinstance(node, nir.LIF) and not is_recurrent(name) else "zero_delayed"
        for name, node in neurons.items()
        if hasattr(node, "v_threshold") and is_snntorchs(node)
    }
    if len(set(resets.values())) > 1:
        raise UserError(
            "snnTorch resets a Leaky to zero in the step of its spike, and its other neurons in "
            f"the next, so this file needs a reset for each node: reset={resets}. For neurons "
            "with reset_delay=False, it is 'zero'."
        )


def _steps_of_delay(node: Any, settings: NodeSettings) -> Tensor:
    steps = floats(node.delay) / settings.require("dt")
    if steps.min() < 0 or (steps - steps.round()).abs().max() > 1e-3:
        raise UserError(f"{settings.subject} has delays that are no whole numbers of steps.")
    return steps.round()


def _operation(node: Any, subject: str) -> Callable[[Tensor], Tensor]:
    kind = type(node).__name__
    bias = None if getattr(node, "bias", None) is None else floats(node.bias)
    if kind in ("Affine", "Linear"):
        weight = floats(node.weight)
        return lambda inputs: F.linear(inputs.flatten(1), weight, bias)
    if kind in ("Conv1d", "Conv2d"):
        weight = floats(node.weight)
        geometry = list(map(_plain, (node.stride, node.padding, node.dilation, node.groups)))
        convolve: Any = F.conv1d if kind == "Conv1d" else F.conv2d

        def convolution(inputs: Tensor) -> Tensor:
            with_channels = inputs if inputs.ndim == weight.ndim else inputs[:, None]
            return convolve(with_channels, weight, bias, *geometry)

        return convolution
    if kind in ("AvgPool2d", "SumPool2d"):
        size, stride, padding = map(_plain, (node.kernel_size, node.stride, node.padding))
        divisor = 1 if kind == "SumPool2d" else None
        return nn.AvgPool2d(size, stride, padding, divisor_override=divisor)
    if kind == "Scale":
        return partial(torch.mul, floats(node.scale))
    if kind == "Flatten":
        return nn.Flatten()
    if kind in ("Input", "Output"):
        return nn.Identity()
    raise UserError(f"{subject} cannot be converted. All of NIR's nodes can, but for Threshold.")


def _read(path: Path) -> Any:
    with reading(path):
        path.open("rb").close()
    if "type_check" not in signature(nir.read).parameters:
        raise UserError(f'nir {nir.version} is too old to read {path}: pip install "nir>=1.0.8".')
    try:
        return nir.read(path, type_check=False)  # exporters leave shapes out
    except (OSError, KeyError, AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a NIR file that nir can read: {error!r}") from error


def _only_input(graph: nir.NIRGraph, features: Sequence[int]) -> tuple[str, list[int]]:
    """Its name and shape. Exporters differ in whether that has a batch's axis, or others of 1."""
    names = [name for name, node in graph.nodes.items() if isinstance(node, nir.Input)]
    if len(names) != 1:
        raise UserError(f"The graph has {len(names)} inputs, and a circuit has one.")
    stated = [int(size) for size in graph.nodes[names[0]].input_type["input"]]
    given_sides = [side for side in features if side > 1]
    for first_axis in reversed(range(len(stated))):
        shape = stated[first_axis:]
        sides = [side for side in shape if side > 1]
        one_is_flat = min(len(sides), len(given_sides)) <= 1
        if prod(shape) == prod(features) and (sides == given_sides or one_is_flat):
            return names[0], shape
    raise UserError(
        f"The graph takes {stated} at each step, but the examples have {list(features)}. If one "
        "of their axes is time, give time_axis=."
    )


def _unnested(graph: nir.NIRGraph, prefix: str = "") -> tuple[dict[str, Any], list[Edge]]:
    """The nodes of an inner graph are named "outer.inner"."""

    def port(name: str, kind: type) -> str:
        """Where an edge meets a node. For an inner graph, that is its Input or its Output."""
        inner = getattr(graph.nodes.get(name), "nodes", {})
        ports = (f"{name}.{key}" for key, node in inner.items() if isinstance(node, kind))
        return prefix + next(ports, name)

    nodes = {}
    edges = []
    for name, node in graph.nodes.items():
        if isinstance(node, nir.NIRGraph):
            inner_nodes, inner_edges = _unnested(node, f"{prefix}{name}.")
            nodes.update(inner_nodes)
            edges += inner_edges
        else:
            nodes[prefix + name] = node
    return nodes, edges + [(port(a, nir.Output), port(b, nir.Input)) for a, b in graph.edges]


def _in_order(name: str, edges: list[Edge], met: set[str]) -> list[str]:
    """The nodes from this one on, each before those that it feeds, but where a cycle closes."""
    met.add(name)
    later: list[str] = []
    for target in sorted(b for a, b in edges if a == name):
        if target not in met:
            later = _in_order(target, edges, met) + later
    return [name, *later]


def _plain(value: Any) -> Any:
    """A NumPy value as the int, tuple or string that torch takes."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain
