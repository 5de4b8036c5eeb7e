"""A circuit as a NIR graph, node for node, with a time step of 1.

A trained network's graph takes encoded input, and gives each step's share of the readout's sums.
A converted one's takes and gives the model's own units. What NIR has no node for is metadata.
"""

import io
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit, Decoder, Readout, check_ranges
from sffl_chip.circuit.file import pack_encoder, unpack_encoder
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Layer, Noise
from sffl_chip.graph.features import FORMAT_3, check_features
from sffl_chip.graph.parts import FULL_LEAK
from sffl_chip.graph.ranges import CURRENT_LIMIT
from sffl_chip.graph.stimulus import delayed, frame_of_step
from sffl_chip.storage import check_replaceable, write_atomically
from sffl_snn.data import as_images
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import h5py
    import nir

    from sffl_snn.interop.nir_writer import GraphWriter

log = logging.getLogger("sffl_snn")


def export_nir(circuit: Circuit, path: str | Path) -> None:
    """Write the graph, or refuse. Only a file that we wrote is replaced."""
    path = Path(path).expanduser()
    check_replaceable(path, "sffl-snn NIR", lambda old: nir.read(old, False).metadata["trials"])
    content = io.BytesIO()
    nir.write(content, to_nir(circuit))
    with h5py.File(content, "r+") as file:  # Sinabs needs an older nir, which refuses this key
        for node in file["node/nodes"].values():
            node.pop("v_reset", None)  # zero is its default
    write_atomically(path, content.getvalue())


def to_nir(circuit: Circuit) -> nir.NIRGraph:
    _check(circuit)
    writer = GraphWriter(circuit)
    resets = {layer.neurons.reset for layer in circuit.layers if layer.threshold} - {"zero"}
    if resets:
        log.warning(
            "NIR's only reset is to zero, so the file has %s as metadata. Set it by hand in any "
            "other tool.",
            " and ".join(sorted(resets)),
        )
    edges = list(dict.fromkeys(writer.edges))
    return nir.NIRGraph(writer.nodes, edges, _metadata(circuit), type_check=False)


def encode(graph: nir.NIRGraph, images: Any) -> np.ndarray:
    """The input of a trained network's graph, float32 [step, image, channel, y, x].

    `images` are as `predict` takes them. With delays, the channels come once for each.
    """
    saved = dict(graph.metadata.get("encoder", {}))
    if not saved:
        raise UserError("This graph has no encoder: it is not of a network that sffl-snn trained.")
    if "header" not in saved:
        raise UserError("This graph was exported by release 0.2 or earlier. Export its run again.")
    encoder = unpack_encoder(json.loads(saved["header"]), saved)
    frames = encoder(as_images(images, encoder.format))
    delays = tuple(map(int, graph.metadata.get("delays", [0])))
    channels, height, width = encoder.signal_shape
    frames = delayed(Events((channels * len(delays), height, width), delays=delays), frames)
    by_step = frames[:, frame_of_step(frames.shape[1], graph.metadata["steps"])]
    return by_step.swapaxes(0, 1).astype(np.float32)


def decode(graph: nir.NIRGraph, outputs: Any) -> np.ndarray:
    """The scores [image, class], from a trained network's outputs [step, image, bin · class]."""
    metadata = graph.metadata
    if "readout" not in metadata:
        raise UserError("This graph has no readout: it is not of a network that sffl-snn trained.")
    shares = np.asarray(outputs, np.float64)
    starts = metadata.get("bins", [0])
    by_bin = shares.reshape(*shares.shape[:2], len(starts), -1)
    steps = np.arange(len(shares))
    bin_of_step = np.searchsorted(starts, steps, side="right") - 1
    sums = by_bin[steps, :, bin_of_step].sum(0)
    decoder = Readout(**metadata["readout"]) if metadata["readout"] else Decoder()
    return decoder.trial_scores(sums, len(shares))


def _metadata(circuit: Circuit) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "dt": 1.0,
        "reset": "zero",
        "decay": "euler",
        "spikes_per_step": 1,
        "steps": circuit.steps,
        "trials": circuit.trials,
        "classes": json.dumps(circuit.classes),
    }
    if circuit.readout.returns_tensors:
        return metadata
    arrays: dict[str, np.ndarray] = {}
    header = pack_encoder(circuit.encoder, arrays)  # type: ignore[arg-type]
    metadata["encoder"] = {"header": json.dumps(header), **arrays}
    metadata["readout"] = {key: v for key, v in vars(circuit.readout).items() if key != "usual"}
    metadata["bins"] = np.array(circuit.graph.outputs[0].starts)
    if isinstance(circuit.graph.input, Events):
        metadata["delays"] = np.array(circuit.graph.input.delays)
    return metadata


def _check(circuit: Circuit) -> None:
    check_ranges(circuit)
    graph = circuit.graph
    check_features(graph, FORMAT_3, "NIR", "Use the NIR file that the circuit came from.")
    check_features(graph, FORMAT_3 - {"pooling.kind=max"}, "NIR", "Pool after the neurons.")
    if any(layer.noise != Noise() for layer in circuit.layers):
        raise UserError(
            "NIR has no noise, and a readout that was fitted under noise loses its accuracy "
            "without it. Keep the blocks, fit a quiet readout, and export that run: sffl-snn train "
            "RUN/recipe.toml --data DATA --out NEW --start RUN --set learning.updates=0 "
            "--set test.noise.scale=0"
        )
    if isinstance(circuit.encoder, ValueEncoder):
        if circuit.encoder.order is not None:
            raise UserError("The model reorders its input's axes, which NIR cannot express.")
    elif circuit.encoder.shape[0] > 1:
        for number, layer in enumerate(circuit.layers, 1):
            _check_floor(layer, f"Layer {number}", circuit.steps)


def _check_floor(layer: Layer, name: str, steps: int) -> None:
    """Lava's potential has a floor and NIR's has none.

    That shows only if a neuron reaches the floor and then fires within one window, which takes a
    drive that reverses. A still image's holds, and a leak may keep any drive from the floor.
    """
    signal = layer.connection.signal
    neurons = layer.neurons
    weight = layer.weight.astype(int)
    excitation = signal.limit * weight.clip(min=0).sum((1, 2, 3))[:, None, None]
    inhibition = signal.limit * -weight.clip(max=0).sum((1, 2, 3))[:, None, None]
    if signal.signed:
        excitation = inhibition = excitation + inhibition
    fall = np.maximum(inhibition - neurons.bias, 1)  # in one step, at most
    leak_at_floor = CURRENT_LIMIT * np.asarray(neurons.leak) // FULL_LEAK
    rise = np.maximum(excitation + neurons.bias + leak_at_floor, 1)
    steps_down = CURRENT_LIMIT // fall + 1
    steps_up = (CURRENT_LIMIT + neurons.own_threshold) // rise + 1
    longest = (steps_down + steps_up - 1).min(where=fall > leak_at_floor, initial=steps)
    if steps > longest:
        raise UserError(
            f"{name}: the window has {steps} steps; the limit for NIR is {longest}. In a longer "
            "one, changing frames could drive a potential to Lava's floor, which NIR lacks, and "
            "back to the threshold. A network.leak of 0.25 or more keeps clear of the floor."
        )
