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
from sffl_chip.circuit.network import Circuit, Layer, Readout, SpikeCounts, Tap, block_layer
from sffl_chip.circuit.parts import Events, Graded, Neurons, Noise, Pooling, Spikes, Synapses
from sffl_chip.circuit.ranges import check_ranges
from sffl_chip.errors import UserError
from sffl_chip.storage import check_replaceable, load_arrays, save_arrays

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 2
_KINDS: dict[str, dict[str, type]] = {  # for each field of a Layer
    "input": {"graded": Graded, "spikes": Spikes, "events": Events},
    "synapses": {"convolution": Synapses},
    "neurons": {"lif": Neurons},
    "pooling": {"or": Pooling, "sum": Pooling, "max_current": Pooling},
    "noise": {"hashed": Noise},
}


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
    encoder, arrays = circuit.encoder.pack()
    header = {
        "format": FORMAT_VERSION,
        "classes": circuit.classes,
        "steps": circuit.steps,
        "trials": circuit.trials,
        "encoder": encoder,
        "layers": [_pack_layer(layer, n, arrays) for n, layer in enumerate(circuit.layers)],
        "readout": pack_readout(circuit.readout, arrays),
    }
    return header, arrays | {"seen": circuit.seen}


def unpack(header: Header, arrays: Arrays) -> Circuit:
    """From any format. `arrays` may hold others."""
    if "format" not in header:
        header = _from_format_1(header, arrays)
    known = "format", "classes", "steps", "trials", "encoder", "layers", "readout"
    _check_known("The circuit", header, known)
    layers = tuple(_unpack_layer(entry, n, arrays) for n, entry in enumerate(header["layers"]))
    return Circuit(
        Encoder.unpack(header["encoder"], arrays),
        layers,
        unpack_readout(header["readout"], layers, arrays),
        tuple(header["classes"]),
        header["steps"],
        header["trials"],
        arrays["seen"],
    )


def _pack_layer(layer: Layer, index: int, arrays: Arrays) -> Header:
    """Its header, which lists the arrays that it adds to `arrays`."""
    header = {}
    for role, kinds in _KINDS.items():
        if (part := getattr(layer, role)) is None:
            continue
        entry: Header = {"kind": next(name for name in kinds if kinds[name] is type(part))}
        for field in fields(part):
            value = getattr(part, field.name)
            if isinstance(value, np.ndarray):
                entry[field.name] = {"array": f"layers.{index}.{field.name}"}
                arrays[f"layers.{index}.{field.name}"] = value
            elif value != field.default:
                entry[field.name] = np.asarray(value).tolist()
        header[role] = entry
    return header


def _unpack_layer(header: Header, index: int, arrays: Arrays) -> Layer:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return arrays[value["array"]]
        return tuple(value) if isinstance(value, list) else value

    _check_known(f"Layer {index + 1}", header, _KINDS)
    parts = {}
    for role, entry in header.items():
        owner = f"Layer {index + 1}, in its {role},"
        _check_known(owner, [entry["kind"]], _KINDS[role])
        kind = _KINDS[role][entry["kind"]]
        names = [field.name for field in fields(kind)]
        _check_known(owner, entry, ["kind", *names])
        parts[role] = kind(**{name: restored(entry[name]) for name in names if name in entry})
    return Layer(**parts)


def pack_readout(readout: Readout, arrays: Arrays) -> Header:
    if isinstance(readout, SpikeCounts):
        return {"kind": "counts"}
    arrays |= {"readout.scale": readout.scale, "readout.bias": readout.bias}
    arrays |= {f"readout.{index}.weight": tap.weight for index, tap in enumerate(readout.taps)}
    if readout.usual is not None:
        arrays["readout.usual"] = readout.usual
    layers = [tap.layer for tap in readout.taps]
    header: Header = {"kind": "linear", "score": readout.score, "layers": layers}
    return header | ({"bins": readout.bins} if len(readout.bins) > 1 else {})


def unpack_readout(header: Header, layers: tuple[Layer, ...], arrays: Arrays) -> Readout:
    known = "kind", "score", "layers", "bins", "counts", "linear"
    _check_known("The readout", [header["kind"], *header], known)
    if header["kind"] == "counts":
        return SpikeCounts.of(layers)
    taps = tuple(
        Tap(layer, arrays[f"readout.{index}.weight"])
        for index, layer in enumerate(header["layers"])
    )
    timing = tuple(header.get("bins", [0])), arrays.get("readout.usual")
    return Readout(taps, arrays["readout.scale"], arrays["readout.bias"], header["score"], *timing)


def _check_known(owner: str, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise UserError(f"{owner} uses {unknown[0]!r}, which this release lacks. Upgrade sffl-snn.")


def _from_format_1(header: Header, arrays: Arrays) -> Header:
    """Format 1 held only the layers of our blocks, the first graded. The arrays are the same."""
    layers = []
    for index, settings in enumerate(header["layers"]):
        layer = block_layer(
            arrays[f"layers.{index}.weight"],
            arrays[f"layers.{index}.bias"],
            thresholds=arrays.get(f"layers.{index}.thresholds"),
            graded=index == 0,
            **settings | {"noise": Noise(**settings["noise"])},
        )
        layers.append(_pack_layer(layer, index, {}))
    return header | {"layers": layers, "readout": header["readout"] | {"kind": "linear"}}
