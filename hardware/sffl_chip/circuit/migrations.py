"""The headers of earlier formats as today's. Their arrays stay as they are."""

from typing import Any

import numpy as np

from sffl_chip.circuit.circuit import first_steps
from sffl_chip.graph.layers import pool_padding

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def to_format_3(header: Header, arrays: Arrays) -> Header:
    """Formats 1 and 2 held a chain of layers, and the readout held its weights.

    A run of rate or ReLU blocks had neither layers nor a window, and stated no format.
    """
    chain = header.get("layers", [])
    if "format" not in header:
        chain = [_layer_of_format_1(index, layer, arrays) for index, layer in enumerate(chain)]
    frames, *shape = header["encoder"]["shape"]
    steps = header.get("steps", 1)
    layers = [_layer_of_format_2(index, layer) for index, layer in enumerate(chain)]
    signal = _part(chain[0]["input"]) if chain else {"part": "graded", "shape": shape}
    if header["readout"].get("kind") == "counts":
        outputs = [{"part": "output", "layer": len(layers) - 1}]
        readout = {"part": "counts"}
    else:
        outputs = _weighted_outputs(header["readout"], frames, steps, arrays)
        readout = {"part": "linear", "score": header["readout"]["score"]}
        readout |= _arrays("readout", ["scale", "bias", "usual"], arrays)
    return {
        "encoder": header["encoder"],
        "graph": {"part": "graph", "input": signal, "layers": layers, "outputs": outputs},
        "readout": readout,
        "classes": header["classes"],
        "steps": steps,
        "trials": header.get("trials", 1),
        "seen": {"array": "seen"},
    }


def _weighted_outputs(readout: Header, frames: int, steps: int, arrays: Arrays) -> list[Header]:
    """One for each layer that the readout read. Its time bins began at frames, not steps."""
    starts = list(first_steps(readout.get("bins", [0]), frames, steps))
    return [
        {"part": "output", "layer": layer, "starts": starts}
        | _arrays(f"readout.{index}", ["weight"], arrays)
        for index, layer in enumerate(readout["layers"])
    ]


def _layer_of_format_2(index: int, old: Header) -> Header:
    """As format 3 has it, where max pooling belongs to the synapses."""
    synapses = _part(old["synapses"], "synapses")
    connection = {"source": index - 1, "signal": _part(old["input"]), "synapses": synapses}
    layer = {
        "part": "layer",
        "connections": [{"part": "connection"} | connection],
        "neurons": _part(old["neurons"], "neurons"),
        "noise": _part(old["noise"], "noise"),
    }
    if pooling := old.get("pooling"):
        kind = pooling["kind"].removesuffix("_current")
        owner = synapses if kind == "max" else layer
        owner["pooling"] = _part(pooling, "pooling") | {"kind": kind}
    return layer


def _layer_of_format_1(index: int, old: Header, arrays: Arrays) -> Header:
    """As format 2 has it. These were all our blocks' layers, and the first took graded input."""
    name = f"layers.{index}"
    pool = old["pool"]
    _, inputs, _, size = arrays[f"{name}.weight"].shape
    _, *sides = arrays[f"{name}.bias"].shape
    neurons = {"threshold": old["threshold"], "leak": old["leak"]}
    padding = [pool_padding(side, pool) for side in sides]
    pooling = {"kind": "or", "size": [pool, pool], "stride": [2, 2], "padding": padding}
    return {
        "input": {"kind": "spikes" if index else "graded", "shape": [inputs, *sides]},
        "synapses": {"padding": [size // 2] * 2} | _arrays(name, ["weight"], arrays),
        "neurons": neurons | _arrays(name, ["bias", "thresholds"], arrays),
        "pooling": pooling if pool > 1 else None,
        "noise": old["noise"],
    }


def _part(entry: Header, name: str = "") -> Header:
    """Format 2 named a part by its `kind`."""
    fields = {key: value for key, value in entry.items() if key != "kind"}
    return {"part": name or entry["kind"]} | fields


def _arrays(prefix: str, names: list[str], arrays: Arrays) -> Header:
    """References to those of the named arrays that the file has."""
    return {name: {"array": f"{prefix}.{name}"} for name in names if f"{prefix}.{name}" in arrays}
