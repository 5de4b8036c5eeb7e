"""The circuit file: safetensors arrays under a JSON header.

A part is stored field by field, less those at their defaults. So a new kind of part, or a new
field with a default, needs no new format: only a file that uses it is refused by older releases.
"""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.migrations import Arrays, Header, to_format_3
from sffl_chip.circuit.readout import Readout, SpikeCounts
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.circuit.whole import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import layers, parts
from sffl_chip.storage import check_replaceable, load_arrays, save_arrays

FORMAT_VERSION = 3
_PARTS: dict[str, type] = {
    "graph": layers.Graph,
    "layer": layers.Layer,
    "connection": layers.Connection,
    "output": layers.Output,
    "graded": parts.Graded,
    "spikes": parts.Spikes,
    "events": parts.Events,
    "synapses": parts.Synapses,
    "neurons": parts.Neurons,
    "pooling": parts.Pooling,
    "noise": parts.Noise,
    "counts": SpikeCounts,
    "linear": Readout,
    "values": ValueEncoder,
    "model": ModelReadout,
    "returned": Returned,
    "term": Term,
}
_NAMES = {kind: name for name, kind in _PARTS.items()}


def save_circuit(circuit: Circuit, path: str | Path) -> None:
    check_ranges(circuit)
    path = Path(path).expanduser()
    check_replaceable(path, "circuit", load_circuit)
    save_arrays(path, "circuit", FORMAT_VERSION, *pack(circuit))


def load_circuit(path: str | Path) -> Circuit:
    circuit = unpack(*load_arrays(Path(path).expanduser(), "circuit", FORMAT_VERSION))
    check_ranges(circuit)
    return circuit


def pack(circuit: Circuit) -> tuple[Header, Arrays]:
    arrays: Arrays = {}
    header = {f.name: _packed(getattr(circuit, f.name), f.name, arrays) for f in fields(Circuit)}
    return header | {"format": FORMAT_VERSION}, arrays


def unpack(header: Header, arrays: Arrays) -> Circuit:
    """From any format. `arrays` may hold others."""
    if header.get("format", 1) < 3:
        header = to_format_3(header, arrays)
    own = {key: value for key, value in header.items() if key != "format"}
    _check_known("The circuit", own, (field.name for field in fields(Circuit)))
    return Circuit(**{name: _unpacked(value, name, arrays) for name, value in own.items()})


def _packed(value: Any, place: str, arrays: Arrays) -> Any:
    """As JSON. Its arrays are added to `arrays`, named by their places."""
    if isinstance(value, np.ndarray):
        arrays[place] = value
        return {"array": place}
    if isinstance(value, Encoder):
        entry, own_arrays = value.pack()
        arrays |= own_arrays
        return entry
    if isinstance(value, tuple | list):
        return [_packed(each, f"{place}.{index}", arrays) for index, each in enumerate(value)]
    if type(value) not in _NAMES:
        return value.item() if isinstance(value, np.generic) else value
    entry = {"part": _NAMES[type(value)]}
    for field in fields(value):
        own = getattr(value, field.name)
        if isinstance(own, np.ndarray) or own != field.default:
            entry[field.name] = _packed(own, f"{place}.{field.name}", arrays)
    return entry


def _unpacked(entry: Any, place: str, arrays: Arrays) -> Any:
    if isinstance(entry, list):
        return tuple(_unpacked(each, f"{place}.{n}", arrays) for n, each in enumerate(entry))
    if not isinstance(entry, dict):
        return entry
    if "array" in entry:
        return arrays[entry["array"]]
    if place == "encoder" and "part" not in entry:
        return Encoder.unpack(entry, arrays)
    owner, own = f"The circuit's {place}", {k: v for k, v in entry.items() if k != "part"}
    _check_known(owner, [entry["part"]], _PARTS)
    kind = _PARTS[entry["part"]]
    _check_known(owner, own, (field.name for field in fields(kind)))
    return kind(**{key: _unpacked(value, f"{place}.{key}", arrays) for key, value in own.items()})


def _check_known(owner: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise UserError(f"{owner} uses {unknown[0]!r}, which this release lacks. Upgrade sffl-snn.")
