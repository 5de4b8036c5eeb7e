"""A NIR graph as a torch model of one step, which converts as any other does."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from inspect import signature
from math import prod
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.errors import UserError, reading
from sffl_chip.graph.parts import Reset
from sffl_snn.conversion.network import ZERO, Dynamics
from sffl_snn.conversion.neurons import FloatNeurons
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import nir

_NEURONS = "I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"
_DECAYS = "euler", "euler_unscaled", "exact", "exact_unscaled"
_SNNTORCH_STEP = 1e-4  # its exporter writes r = tau / this
_BY_LIBRARY = (
    "For a file from snnTorch: dt=1e-4 and reset='subtract_delayed'; with reset_mechanism='zero', "
    "reset='zero' for Leaky and 'zero_delayed' for others. From Norse: dt=1e-6 (the square of its "
    "dt, up to Norse 1.1; later its dt), reset='zero', and for LIFCell "
    "decay='euler_unscaled'. From Sinabs: dt=1, reset='subtract', "
    "decay='exact' ('exact_unscaled' with norm_input=False) and spikes_per_step=8 (1 with "
    "SingleSpike). From SpikingJelly: dt=1e-4 and reset='zero'. From Rockpool: dt=1e-3, "
    "reset='subtract' and spikes_per_step=8 (or its max_spikes_per_dt)."
)


def from_nir(source: Any, features: tuple[int, ...], **stated: Any) -> nn.Module:
    """`source` is a graph or its file, and `stated` are the arguments of `convert` for it."""
    graph = _read(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
    if not isinstance(graph, nir.NIRGraph):
        raise UserError(
            f"Cannot convert this {type(graph).__name__}. Give a torch module, a NIR graph, or the "
            "path of a NIR or .net file."
        )
    for key, choices in (
        ("reset", get_args(Reset)),
        ("decay", _DECAYS),
        ("spikes_per_step", range(1, 33)),
    ):
        if stated[key] not in (None, *choices):
            raise UserError(f"{key} is {stated[key]!r}; choose from {choices}.")
    if stated["dt"] is not None and not 0 < stated["dt"] < np.inf:
        raise UserError(f"dt is {stated['dt']}; it must be positive.")
    return NirModel(graph, features, {k: v for k, v in stated.items() if v is not None})


class NirModel(nn.Module):
    """Edges into a node add up. One that closes a cycle takes the step before, if no earlier."""

    def __init__(self, graph: nir.NIRGraph, features: tuple[int, ...], given: dict[str, Any]):
        super().__init__()
        nodes, edges = _unnested(graph)
        self.sources = {n: [a for a, b in dict.fromkeys(edges) if b == n] for n in nodes}
        self.outputs = [n for n, node in graph.nodes.items() if isinstance(node, nir.Output)]
        (self.input, self.shape), self.longest_delay = _only_input(graph, features), 0
        self.operations: dict[str, Callable[[Tensor], Tensor]] = {}
        self.neurons: dict[str, _Neurons] = {}
        self.delays: dict[str, Tensor] = {}
        for name in _in_order(self.input, edges, set()):
            node, subject = nodes[name], f"The node {name!r} ({type(nodes[name]).__name__})"
            stated = _Stated(subject, graph.metadata | node.metadata | given)
            if type(node).__name__ in _NEURONS:
                self.neurons[name] = _Neurons(node, stated)
                self._modules[name] = self.neurons[name].cells
            elif isinstance(node, nir.Delay):
                steps = _floats(node.delay) / stated["dt"]
                if steps.min() < 0 or (steps - steps.round()).abs().max() > 1e-3:
                    raise UserError(f"{subject} has delays that are no whole numbers of steps.")
                self.delays[name] = steps.round()
                self.longest_delay += int(steps.max().round())
            else:
                self.operations[name] = _operation(node, subject)
        self.reset_mem()

    def reset_mem(self) -> None:
        self.past: deque[dict[str, Tensor]] = deque(maxlen=self.longest_delay + 2)

    def forward(self, inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        self.past.appendleft({self.input: inputs.reshape(-1, *self.shape)})
        for name, neurons in self.neurons.items():
            before = self.past[1][name] if len(self.past) > 1 else None
            self.past[0][name] = neurons(self._arriving(name, 0), before)
        results = tuple(self._arriving(name, 0) for name in self.outputs)
        return results[0] if len(results) == 1 else results

    def _arriving(self, name: str, ago: int) -> Tensor:
        first, *rest = (self._sent(source, ago) for source in self.sources[name])
        return sum((each.reshape(first.shape) for each in rest), first)

    def _sent(self, name: str, ago: int) -> Tensor:
        """A node's output so many steps `ago`. Before the first, all is at rest."""
        now = self.past[0]
        if name in self.neurons or name == self.input:
            ago = ago or int(name not in now)
            if ago < len(self.past):
                return self.past[ago][name]
            shape = now[name].shape[1:] if name in now else self.neurons[name].shape
            return torch.zeros(len(now[self.input]), *shape)
        if name in self.delays:
            delays = self.delays[name]
            first, *rest = (
                self._arriving(name, ago + int(n)) * (delays == n) for n in delays.unique()
            )
            return sum(rest, first)
        return self.operations[name](self._arriving(name, ago))


class _Stated(dict[str, Any]):
    """What the user or the file's metadata says. Anything else is asked for."""

    def __init__(self, subject: str, known: dict[str, Any]) -> None:
        super().__init__(known)
        self.subject = subject

    def __missing__(self, key: str) -> Any:
        raise UserError(
            f"{self.subject} needs {key}=, which the file does not record. {_BY_LIBRARY}"
        )


class _Neurons:
    """NIR's equations over a step. The potential starts at `v_reset`, and counts from there.

    A neuron that fires several times a step becomes copies with rising thresholds, which all lose
    a threshold for each spike of any.
    """

    def __init__(self, node: Any, stated: _Stated) -> None:
        own = {k: _floats(v) for k, v in vars(node).items() if k.startswith(("tau", "v_", "w_"))}
        r, rest, tau = _floats(node.r), own.get("v_reset", ZERO), own.get("tau", own.get("tau_mem"))
        self.shape, self.stated, self.fires = r.shape, stated, "v_threshold" in own
        threshold = own.get("v_threshold", ZERO + torch.inf) - rest
        if threshold.min() <= 0:
            raise UserError(f"{stated.subject} has a threshold that is not above its v_reset.")
        if tau is not None and (r != 1).any() and torch.allclose(tau, r * _SNNTORCH_STEP):
            stated.setdefault("dt", _SNNTORCH_STEP), stated.setdefault("spikes_per_step", 1)
        alpha, beta, self.gain = _decays(r, tau, own, stated)
        drift = (1 - beta) * (own.get("v_leak", rest) - rest)
        reset: Any = stated["reset"] if self.fires else "none"
        self.copies = stated.get("spikes_per_step", 1) if reset == "subtract" else 1
        self.loss = beta * threshold  # at the step after a spike
        dynamics = Dynamics(beta, threshold, reset, alpha, drift)
        if self.copies > 1:
            if alpha.any() or not self.shape:
                raise UserError(f"{stated.subject} can fire only once a step: spikes_per_step=1.")
            beta, scale, drift = (
                self._copied(v.expand(self.shape), 0) for v in (beta, threshold, drift)
            )
            rising = torch.cat([threshold.expand(self.shape) * (n + 1) for n in range(self.copies)])
            dynamics = Dynamics(beta, rising, drift=drift, scale=scale)
        self.cells = FloatNeurons(dynamics, type(node).__name__)

    def __call__(self, inputs: Tensor, before: Tensor | None) -> Tensor:
        if prod(self.shape) == inputs[0].numel() > 1:
            inputs = inputs.reshape(-1, *self.shape)
        current, cells = inputs * self.gain, self.cells
        if self.copies > 1:
            current = current if before is None else current - before * self.loss
            return cells(self._copied(current, 1)).unflatten(1, (self.copies, -1)).sum(1)
        spikes = cells(current)
        if (
            cells.dynamics.reset == "subtract"
            and (cells.cell.reached > 2 * cells.dynamics.threshold).any()
        ):
            self.stated["spikes_per_step"]
        return spikes if self.fires else cells.mem

    def _copied(self, values: Tensor, axis: int) -> Tensor:
        return torch.cat([values] * self.copies, axis)


def _decays(
    r: Tensor, tau: Tensor | None, own: dict[str, Tensor], stated: _Stated
) -> tuple[Tensor, Tensor, Tensor]:
    """The shares of the current and of the potential that a step keeps, and the input's gain."""
    if tau is None:  # most libraries write r = 1 for a gain of 1, whatever their step
        return ZERO, ZERO + 1, r if (r == 1).all() else r * stated["dt"]
    dt, synapse = stated["dt"], own.get("tau_syn")
    share, current_share = dt / tau, ZERO + 1 if synapse is None else dt / synapse
    if (
        "decay" not in stated and torch.allclose(r * share, (-share).exp()) and (r != 1).any()
    ):  # Rockpool
        alpha = ZERO if synapse is None else (-current_share).exp()
        return alpha, (-share).exp(), r * share if synapse is None else alpha
    # Sinabs and Norse write gains of 1 whatever their neurons do.
    open_ = (r == 1).all() and (dt == 1 if synapse is None else (own["w_in"] == 1).all())
    decay = stated["decay"] if open_ else stated.get("decay", "euler")
    if decay.startswith("exact"):
        share = 1 - (-share).exp()
        current_share = current_share if synapse is None else 1 - (-current_share).exp()
    if max(share.max(), current_share.max()) > 1 + 1e-5:
        raise UserError(f"{stated.subject} has a tau below dt = {dt:g}. {_BY_LIBRARY}")
    # snnTorch writes no leak as infinite tau and r; and a beta above 1, which it clamps, as it is.
    gains = r * share, own.get("w_in", ZERO + 1) * current_share
    gain = r if decay == "exact_unscaled" else gains[0].nan_to_num(1.0)
    gain = gain if decay.endswith("unscaled") else gain * gains[1].nan_to_num(1.0)
    alpha, beta = ((1 - each).clamp(0, 1) for each in (current_share, share))
    return alpha, beta, gain


def _operation(node: Any, subject: str) -> Callable[[Tensor], Tensor]:
    kind = type(node).__name__
    weight, bias = (
        _floats(v) if (v := getattr(node, n, None)) is not None else None
        for n in ("weight", "bias")
    )
    if kind in ("Affine", "Linear") and weight is not None:
        return lambda inputs: F.linear(inputs.flatten(1), weight, bias)
    if kind in ("Conv1d", "Conv2d") and weight is not None:
        geometry = [*map(_plain, (node.stride, node.padding, node.dilation, node.groups))]
        convolve: Any = F.conv1d if kind == "Conv1d" else F.conv2d
        return lambda x: convolve(
            x if x.ndim == weight.ndim else x[:, None], weight, bias, *geometry
        )
    if kind in ("AvgPool2d", "SumPool2d"):
        size, stride, padding = map(_plain, (node.kernel_size, node.stride, node.padding))
        return nn.AvgPool2d(size, stride, padding, False, True, 1 if kind == "SumPool2d" else None)
    if kind == "Scale":
        return partial(torch.mul, _floats(node.scale))
    if kind in ("Flatten", "Input", "Output"):
        return nn.Flatten() if kind == "Flatten" else nn.Identity()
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


def _only_input(graph: nir.NIRGraph, features: tuple[int, ...]) -> tuple[str, list[int]]:
    """Exporters differ in whether its shape has a batch's axis, or others of size 1."""
    names = [name for name, node in graph.nodes.items() if isinstance(node, nir.Input)]
    if len(names) != 1:
        raise UserError(f"The graph has {len(names)} inputs, and a circuit has one.")
    shape = [int(size) for size in graph.nodes[names[0]].input_type["input"]]
    fitting = [shape[n:] for n in range(len(shape)) if prod(shape[n:]) == prod(features)]
    own, theirs = ([n for n in axes if n > 1] for axes in (features, (fitting or [[]])[-1]))
    if not fitting or (own != theirs and min(len(own), len(theirs)) > 1):
        raise UserError(
            f"The graph takes {shape} at each step, but the examples have {list(features)}. If "
            "one of their axes is time, give time_axis=."
        )
    return names[0], fitting[-1]


def _unnested(
    graph: nir.NIRGraph, prefix: str = ""
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    nodes, edges = dict[str, Any](), list[tuple[str, str]]()

    def port(name: str, kind: type) -> str:
        inner = getattr(graph.nodes.get(name), "nodes", {})
        return prefix + next((f"{name}.{n}" for n in inner if isinstance(inner[n], kind)), name)

    for name, node in graph.nodes.items():
        inner = isinstance(node, nir.NIRGraph) and _unnested(node, f"{prefix}{name}.")
        nodes |= inner[0] if inner else {prefix + name: node}
        edges += inner[1] if inner else []
    return nodes, edges + [(port(a, nir.Output), port(b, nir.Input)) for a, b in graph.edges]


def _in_order(name: str, edges: list[tuple[str, str]], met: set[str]) -> list[str]:
    """The nodes from this one on, each before those that it feeds, but where a cycle closes."""
    met.add(name)
    later: list[str] = []
    for target in sorted(b for a, b in edges if a == name):
        later = later if target in met else _in_order(target, edges, met) + later
    return [name, *later]


def _floats(values: Any) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32)


def _plain(value: Any) -> Any:
    """A NumPy value as the int, tuple or string that torch takes."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain
