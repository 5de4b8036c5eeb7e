"""The circuit file: safetensors arrays under a JSON header.

A part is stored field by field, less those at their defaults. So a new kind of part, or a new
field with a default, needs no new format: only a file that uses it is refused by older releases.
"""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.circuit.decoders import Decoder, Readout
from sffl_chip.circuit.encoders import EventEncoder, PixelEncoder
from sffl_chip.circuit.familiarity import Familiarity
from sffl_chip.circuit.guards import Guard
from sffl_chip.circuit.migrations import Arrays, Header, to_format_3
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.circuit.stopping import Stopping
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import layers, parts
from sffl_chip.inputs.format import InputFormat
from sffl_chip.storage import check_replaceable, load_arrays, save_arrays

FORMAT_VERSION = 4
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
    "stopping": Stopping,
    "familiarity": Familiarity,
    "counts": Decoder,
    "linear": Readout,
    "values": ValueEncoder,
    "model": ModelReadout,
    "returned": Returned,
    "term": Term,
    "guard": Guard,
}
_ENCODER_KEYS = "scale", "limit", "tail", "damping", "looks"
_EVENT_KEYS = "frames", "lone_pixels", "pause"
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


def pack_encoder(encoder: PixelEncoder | EventEncoder, arrays: Arrays) -> Header:
    """Its numbers stand beside the keys of its input format. For events, the arrays are empty."""
    for_events = {}
    if isinstance(encoder, EventEncoder):
        for_events = {key: getattr(encoder, key) for key in _EVENT_KEYS}
        no_filter = np.zeros(0, np.uint8), np.zeros((0, 0, 1, 1), np.int16)
        encoder = PixelEncoder(encoder.format, *no_filter, encoder.scale, encoder.limit)
    arrays["encoder.mean"] = encoder.mean
    arrays["encoder.kernel"] = encoder.kernel
    numbers = {key: getattr(encoder, key) for key in _ENCODER_KEYS}
    return encoder.format.pack() | numbers | for_events


def unpack_encoder(entry: Header, arrays: Arrays) -> PixelEncoder | EventEncoder:
    format_keys = entry.keys() - {*_ENCODER_KEYS, *_EVENT_KEYS}
    reading = InputFormat.unpack({key: entry[key] for key in format_keys})
    if not arrays["encoder.kernel"].size:
        for_events = {key: entry[key] for key in _EVENT_KEYS if key in entry}
        return EventEncoder(reading, entry["scale"], entry["limit"], **for_events)
    numbers = {key: _unpacked(entry[key], key, arrays) for key in _ENCODER_KEYS if key in entry}
    return PixelEncoder(reading, arrays["encoder.mean"], arrays["encoder.kernel"], **numbers)


def _packed(value: Any, place: str, arrays: Arrays) -> Any:
    """As JSON. Its arrays are added to `arrays`, named by their places."""
    if isinstance(value, np.ndarray):
        arrays[place] = value
        return {"array": place}
    if isinstance(value, PixelEncoder | EventEncoder):
        return pack_encoder(value, arrays)
    if isinstance(value, InputFormat):
        return {"part": "format"} | value.pack()
    if isinstance(value, tuple | list):
        return [_packed(item, f"{place}.{index}", arrays) for index, item in enumerate(value)]
    if type(value) not in _NAMES:
        return value.item() if isinstance(value, np.generic) else value
    entry = {"part": _NAMES[type(value)]}
    for field in fields(value):
        own = getattr(value, field.name)
        if isinstance(own, np.ndarray) or own != field.default:
            entry[field.name] = _packed(own, f"{place}.{field.name}", arrays)
    return entry


def _unpacked(entry: Any, place: str, arrays: Arrays) -> Any:
    if isinstance(entry, list | tuple):
        return tuple(_unpacked(item, f"{place}.{n}", arrays) for n, item in enumerate(entry))
    if not isinstance(entry, dict):
        return entry
    if "array" in entry:
        return arrays[entry["array"]]
    if place == "encoder" and "part" not in entry:
        return unpack_encoder(entry, arrays)
    owner = f"The circuit's {place}"
    own = {k: v for k, v in entry.items() if k != "part"}
    if entry["part"] == "format":
        return InputFormat.unpack(own)
    _check_known(owner, [entry["part"]], _PARTS)
    kind = _PARTS[entry["part"]]
    _check_known(owner, own, (field.name for field in fields(kind)))
    return kind(**{key: _unpacked(value, f"{place}.{key}", arrays) for key, value in own.items()})


def _check_known(owner: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise UserError(f"{owner} uses {unknown[0]!r}, which this release lacks. Upgrade sffl-snn.")
