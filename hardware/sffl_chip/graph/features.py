"""Names for what a layer uses. An executor lists those that it computes, and refuses any other.

A field that is not at its default is "part.field", with "=value" for a choice and "[]" for an
array. So every executor refuses a new field until it lists that field.
"""

from collections.abc import Collection, Iterator
from dataclasses import MISSING, fields, is_dataclass

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.layers import Graph

FEATURES = {
    "connections[]": "several connections",
    "connection.source": "a connection that skips a layer",
    "recurrence": "a connection to itself",
    "cycle": "a connection from a later layer",
    "connection.delay": "a delay",
    "synapses.stride": "a stride",
    "synapses.padding": "padding",
    "synapses.shift": "synapses whose sums are shifted",
    "synapses.channels[]": "synapses in groups",
    "pooling.kind=max": "max pooling of currents",
    "pooling.kind=or": "OR pooling",
    "pooling.kind=sum": "sum pooling",
    "pooling.padding": "padded pooling",
    "neurons.threshold": "a threshold",
    "neurons.thresholds[]": "thresholds that differ by neuron (mismatch or dead neurons)",
    "neurons.leak": "a leak",
    "neurons.leak[]": "leaks that differ by neuron",
    "neurons.current_leak": "a synaptic current",
    "neurons.current_leak[]": "synaptic currents that decay differently by neuron",
    "neurons.current_bias[]": "a bias in the synaptic current",
    "neurons.wraps": "a current that may overflow",
    "neurons.reset=zero_delayed": "delayed reset to zero",
    "neurons.reset=subtract": "reset by subtraction",
    "neurons.reset=subtract_delayed": "delayed reset by subtraction",
    "neurons.reset=subtract_ahead": "snnTorch's undelayed reset by subtraction",
    "neurons.reset=none": "neurons that fire without a reset",
    "noise.phase": "phase noise",
    "noise.membrane": "membrane noise",
    "noise.gaussian": "Gaussian noise",
    "noise.shared": "shared noise",
    "noise.threshold": "threshold jitter",
    "noise.failure": "release failure",
    "noise.delay": "spike-time jitter",
    "noise.quantum": "stochastic input",
    "noise.dropout": "input dropout",
}
FORMAT_3 = frozenset(FEATURES)  # the specification's; a later feature is listed beside this set


def features(graph: Graph, index: int) -> list[str]:
    """Those of one layer."""
    layer = graph.layers[index]
    sources = [connection.source for connection in layer.connections]
    wiring = {
        "connections[]": len(sources) != 1,
        "connection.source": any(source < index - 1 for source in sources),
        "recurrence": index in sources,
        "cycle": any(source > index for source in sources),
    }
    used = [name for name, present in wiring.items() if present]
    return list(dict.fromkeys([*used, *_set_fields(layer)]))


def check_features(graph: Graph, computed: Collection[str], who: str, remedy: str = "") -> None:
    """Refuse a graph that uses anything else, naming all of it."""
    gaps = [
        f"Layer {index + 1} has {' and '.join(names)}, which {who} cannot express."
        for index in range(len(graph.layers))
        if (names := [FEATURES.get(n, n) for n in features(graph, index) if n not in computed])
    ]
    if gaps:
        raise UserError(" ".join([*gaps, remedy]).strip())


def _set_fields(part: object) -> Iterator[str]:
    for field in fields(part):  # type: ignore[arg-type]
        value, name = getattr(part, field.name), f"{type(part).__name__.lower()}.{field.name}"
        if field.name == "connections":
            yield from (name for each in value for name in _set_fields(each))
        elif is_dataclass(value):
            yield from _set_fields(value) if field.name != "signal" else ()
        elif isinstance(value, str):
            yield from [f"{name}={value}"] * (value != field.default)
        elif field.default is not MISSING:
            if isinstance(value, np.ndarray):
                yield f"{name}[]"
            elif value != field.default:
                yield name
