"""Names for what a graph uses. An executor lists those that it computes, and refuses any other.

A field of a layer or an output that is not at its default is named "part.field", with "=value" for
a choice and "[]" for an array. The names come from the dataclasses themselves, so every executor
refuses a new field or choice until it lists that name.
"""

from collections.abc import Collection, Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.layers import Graph, Layer, Output
from sffl_chip.graph.parts import Signal


def named(part: str, names: str) -> frozenset[str]:
    """`named("noise", "phase delay")` is {"noise.phase", "noise.delay"}."""
    return frozenset(f"{part}.{name}" for name in names.split())


# What file format 3 can hold. These sets never grow: an executor adds a later feature by itself.
BEYOND_A_CHAIN = named("connection", "source delay") | {"connections[]", "recurrence", "cycle"}
SYNAPSES = named("synapses", "stride padding shift channels[]")
POOLING = named("pooling", "kind=max kind=or kind=sum padding")
NEURONS = named("neurons", "threshold thresholds[] leak leak[]")
CURRENTS = named("neurons", "current_leak current_leak[] current_bias[] wraps")
RESETS = named("neurons", "reset=zero_delayed reset=none reset=subtract")
RESETS |= named("neurons", "reset=subtract_delayed reset=subtract_ahead")
NOISE = named("noise", "phase membrane gaussian shared threshold failure delay quantum dropout")
OUTPUTS = named("output", "quantity=spikes quantity=potential starts grid weight[]")
OUTPUTS |= named("output", "over=each over=max over=last over=total")
FORMAT_3 = BEYOND_A_CHAIN | SYNAPSES | POOLING | NEURONS | CURRENTS | RESETS | NOISE | OUTPUTS
RANKS = named("neurons", "ranks[]")  # since format 4

# For messages only. A feature that is missing here is called by its name.
_IN_WORDS = {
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
    "neurons.ranks[]": "several spikes in a step",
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

# Layers and outputs never change, and most calls put the same ones into a new graph.
_FIELDS_IN_USE: WeakKeyDictionary[Layer | Output, list[str]] = WeakKeyDictionary()


def features(graph: Graph, index: int) -> list[str]:
    """Those of one layer, and of the outputs that read it."""
    layer = graph.layers[index]
    sources = [connection.source for connection in layer.connections]
    wiring = {
        "connections[]": len(sources) != 1,
        "connection.source": any(source < index - 1 for source in sources),
        "recurrence": index in sources,
        "cycle": any(source > index for source in sources),
    }
    used = [name for name, present in wiring.items() if present]
    outputs = [output for output in graph.outputs if output.layer == index]
    parts: list[Layer | Output] = [layer, *outputs]
    for part in parts:
        if part not in _FIELDS_IN_USE:
            _FIELDS_IN_USE[part] = list(_fields_in_use(part))
        used += _FIELDS_IN_USE[part]
    return list(dict.fromkeys(used))


def missing_features(graph: Graph, computed: Collection[str]) -> dict[int, str]:
    """By the index of each layer that uses anything else: all of that, in words."""
    missing = {}
    for index in range(len(graph.layers)):
        names = [name for name in features(graph, index) if name not in computed]
        if names:
            missing[index] = " and ".join(_IN_WORDS.get(name, name) for name in names)
    return missing


def check_features(graph: Graph, computed: Collection[str], who: str, remedy: str = "") -> None:
    """Refuse a graph that uses anything else, naming all of it."""
    sentences = [
        f"Layer {index + 1} has {words}, which {who} cannot express."
        for index, words in missing_features(graph, computed).items()
    ]
    if sentences:
        raise UserError(" ".join([*sentences, remedy]).strip())


def _fields_in_use(part: Any) -> Iterator[str]:
    """The names of a dataclass's fields that are off their defaults, and those of its parts."""
    for field in fields(part):
        value = getattr(part, field.name)
        name = f"{type(part).__name__.lower()}.{field.name}"
        has_default = field.default is not MISSING
        if field.name == "connections":
            for connection in value:
                yield from _fields_in_use(connection)
        elif is_dataclass(value):
            if not isinstance(value, Signal):  # which only describes the connection's source
                yield from _fields_in_use(value)
        elif isinstance(value, np.ndarray):
            if has_default:
                yield f"{name}[]"
        elif isinstance(value, str):
            if value != field.default:
                yield f"{name}={value}"
        elif has_default and value != field.default:
            yield name
