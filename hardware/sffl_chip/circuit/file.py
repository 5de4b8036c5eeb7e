"""The circuit file: safetensors arrays under a JSON header."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.network import Circuit, Layer, Noise, Readout, Tap
from sffl_chip.circuit.ranges import check_ranges
from sffl_chip.storage import check_replaceable, load_arrays, save_arrays

FORMAT_VERSION = 1


def save_circuit(circuit: Circuit, path: str | Path) -> None:
    check_ranges(circuit)
    path = Path(path).expanduser()
    check_replaceable(path, "circuit", load_circuit)
    save_arrays(path, "circuit", FORMAT_VERSION, *pack(circuit))


def load_circuit(path: str | Path) -> Circuit:
    circuit = unpack(*load_arrays(Path(path).expanduser(), "circuit", FORMAT_VERSION))
    check_ranges(circuit)
    return circuit


def pack(circuit: Circuit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    (encoder, arrays), readout = circuit.encoder.pack(), circuit.readout
    header = {
        "classes": circuit.classes,
        "steps": circuit.steps,
        "trials": circuit.trials,
        "encoder": encoder,
        "layers": [
            {
                "threshold": layer.threshold,
                "leak": layer.leak,
                "pool": layer.pool,
                "noise": asdict(layer.noise),
            }
            for layer in circuit.layers
        ],
        "readout": {"score": readout.score, "layers": [tap.layer for tap in readout.taps]},
    }
    arrays |= {
        "readout.scale": readout.scale,
        "readout.bias": readout.bias,
        "seen": circuit.seen,
    }
    for index, layer in enumerate(circuit.layers):
        arrays |= {f"layers.{index}.weight": layer.weight, f"layers.{index}.bias": layer.bias}
        if layer.thresholds is not None:
            arrays[f"layers.{index}.thresholds"] = layer.thresholds
    arrays |= {f"readout.{index}.weight": tap.weight for index, tap in enumerate(readout.taps)}
    return header, arrays


def unpack(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Circuit:
    encoder = Encoder.unpack(header["encoder"], arrays)
    layers = tuple(
        Layer(
            weight=arrays[f"layers.{index}.weight"],
            bias=arrays[f"layers.{index}.bias"],
            thresholds=arrays.get(f"layers.{index}.thresholds"),
            **{**settings, "noise": Noise(**settings["noise"])},
        )
        for index, settings in enumerate(header["layers"])
    )
    taps = tuple(
        Tap(layer, arrays[f"readout.{index}.weight"])
        for index, layer in enumerate(header["readout"]["layers"])
    )
    readout = Readout(
        taps, arrays["readout.scale"], arrays["readout.bias"], header["readout"]["score"]
    )
    classes, steps, trials = tuple(header["classes"]), header["steps"], header["trials"]
    return Circuit(encoder, layers, readout, classes, steps, trials, arrays["seen"])
