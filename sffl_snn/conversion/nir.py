"""A NIR graph as the torch modules that compute it."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import snntorch
import torch
from torch import nn

from sffl_chip.circuit.parts import Reset
from sffl_chip.errors import UserError, reading
from sffl_snn.conversion.linear import Unsupported
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import nir

_SNNTORCH_STEP = 1e-4  # its exporter writes r = tau / this


def from_nir(source: Any, dt: float | None, reset: Reset | None) -> nn.Sequential:
    """`source` is a graph or its file. `dt` and `reset` are as `convert` takes them."""
    graph = _read(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
    if not isinstance(graph, nir.NIRGraph):
        raise UserError(
            f"Cannot convert this {type(graph).__name__}. Give an nn.Sequential, a NIR graph or "
            "the path of a NIR file."
        )
    if {"encoder", "readout"} <= set(graph.metadata):
        raise UserError("sffl-snn wrote this graph. Export its run as a circuit file instead.")
    if reset not in (None, *get_args(Reset)):
        raise UserError(f"The reset is {reset!r}; choose {', '.join(map(repr, get_args(Reset)))}.")
    modules = []
    for name in _in_order(graph):
        node = graph.nodes[name]
        try:
            modules.append(_module(node, graph.metadata.get("dt") if dt is None else dt, reset))
        except Unsupported as reason:
            raise UserError(f"The node {name!r} ({type(node).__name__}) {reason}") from None
    if reset is None:
        logging.getLogger("sffl_snn").warning(
            "The neurons reset to zero, since NIR has no other reset. If they were trained to "
            "subtract, give reset='subtract_delayed' (snnTorch's default) or 'subtract' (Sinabs's)."
        )
    return nn.Sequential(*modules)


def _read(path: Path) -> Any:
    with reading(path):
        path.open("rb").close()
    try:
        return nir.read(path, type_check=False)  # exporters leave shapes out
    except (OSError, KeyError, AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a NIR file that nir can read: {error!r}") from error


def _in_order(graph: nir.NIRGraph) -> Iterator[str]:
    """The names of the nodes between the input and the output."""
    following = [name for name, node in graph.nodes.items() if isinstance(node, nir.Input)]
    met: set[str] = set()
    while len(following) == 1 and following[0] not in met:
        (name,) = following
        if isinstance(graph.nodes[name], nir.Output):
            if len(met) == len(set(map(tuple, graph.edges))):
                return
            break
        if met:
            yield name
        met.add(name)
        following = sorted({target for source, target in graph.edges if source == name})
    raise UserError(
        f"The graph branches, loops or ends on the way to {following}. A circuit is one chain "
        "from an input to an output."
    )


def _module(node: Any, dt: float | None, reset: Reset | None) -> nn.Module:
    if isinstance(node, nir.Affine | nir.Linear):
        linear = nn.Linear(node.weight.shape[1], len(node.weight), device="meta")
        return nn.Sequential(nn.Flatten(), _with_weights(linear, node))
    if isinstance(node, nir.Conv2d):
        (out, inputs, *size), groups = node.weight.shape, int(node.groups)
        geometry = map(_plain, (size, node.stride, node.padding, node.dilation))
        conv = nn.Conv2d(inputs * groups, out, *geometry, groups=groups, device="meta")  # type: ignore[misc]
        return _with_weights(conv, node)
    if isinstance(node, nir.AvgPool2d | nir.SumPool2d):
        pool = nn.AvgPool2d(*map(_plain, (node.kernel_size, node.stride, node.padding)))
        pool.divisor_override = 1 if isinstance(node, nir.SumPool2d) else None
        return pool
    if isinstance(node, nir.Flatten):
        return nn.Flatten()
    if isinstance(node, nir.IF | nir.LIF):
        return _neuron(node, dt, reset or "zero")
    raise Unsupported(
        "cannot be converted. Use Affine, Linear, Conv2d, AvgPool2d, SumPool2d, Flatten, IF, LIF."
    )


def _neuron(node: Any, dt: float | None, reset: Reset) -> snntorch.Leaky:
    """One Euler step of NIR's equation. The input's gain is folded into the threshold."""
    if _floats(node.v_reset).any() or _floats(getattr(node, "v_leak", 0)).any():
        raise Unsupported("rests or resets away from zero. Train it with v_leak and v_reset at 0.")
    gain, beta = _floats(node.r), torch.tensor(1.0)
    if isinstance(node, nir.LIF):
        tau = _floats(node.tau)
        if dt is None and not torch.allclose(tau, gain * _SNNTORCH_STEP):
            raise Unsupported(
                "does not say how long a step is. Give dt: 1 for a graph from Sinabs, and for one "
                "from Norse the square of its dt, which is 1e-6 by default."
            )
        share = (_SNNTORCH_STEP if dt is None else dt) / tau
        if not ((share >= 0) & (share <= 1 + 1e-6)).all():
            raise Unsupported(f"has tau = {tau.min():g}, and dt = {dt} must lie within it.")
        # snnTorch writes a neuron without leak as infinite tau and r.
        gain, beta = (gain * share).nan_to_num(1.0), 1 - share
    neuron = snntorch.Leaky(
        beta,
        _floats(node.v_threshold) / gain,
        reset_mechanism="zero" if reset == "zero" else "subtract",
        reset_delay=reset != "subtract",
    )
    snntorch.SpikingNeuron.instances.pop()  # or it would stay in memory for ever
    return neuron


def _with_weights(module: nn.Module, node: Any) -> nn.Module:
    module.weight = nn.Parameter(_floats(node.weight))
    module.bias = nn.Parameter(_floats(getattr(node, "bias", np.zeros(len(node.weight)))))
    return module


def _floats(values: Any) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32).clone()


def _plain(value: Any) -> Any:
    """A NumPy value as the int, tuple or string that torch takes."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain
