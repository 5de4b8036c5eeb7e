"""A circuit as a NIR graph, node for node, with a time step of 1.

A trained network's graph takes encoded input, and gives each step's share of the readout's sums.
A converted one's takes and gives the model's own units. What NIR has no node for is metadata.
"""

import io
import json
import logging
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.file import pack_encoder, unpack_encoder
from sffl_chip.circuit.returns import ModelReadout, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Events, Layer, Noise
from sffl_chip.graph.features import FORMAT_3, check_features
from sffl_chip.graph.parts import STATE_SHIFT
from sffl_chip.graph.ranges import CURRENT_LIMIT
from sffl_chip.graph.stimulus import frame_of_step
from sffl_chip.storage import check_replaceable, write_atomically
from sffl_snn.data import as_images
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import h5py
    import nir

    from sffl_snn.interop import nir_nodes as made

_COMPUTED = FORMAT_3 - {"pooling.kind=max"}


def export_nir(circuit: Circuit, path: str | Path) -> None:
    """Write the graph, or refuse. Only a file that we wrote is replaced."""
    path, content = Path(path).expanduser(), io.BytesIO()
    check_replaceable(path, "sffl-snn NIR", lambda old: nir.read(old, False).metadata["trials"])
    nir.write(content, to_nir(circuit))
    with h5py.File(content, "r+") as file:  # Sinabs needs an older nir, which refuses this key
        for node in file["node/nodes"].values():
            node.pop("v_reset", None)  # zero is its default
    write_atomically(path, content.getvalue())


def to_nir(circuit: Circuit) -> nir.NIRGraph:
    _check(circuit)
    writer, readout = _Writer(circuit), circuit.readout
    for index in range(len(circuit.layers)):
        writer.add_synapses(index)
    metadata = {"dt": 1.0, "reset": "zero", "decay": "euler", "spikes_per_step": 1}
    metadata |= {
        "steps": circuit.steps,
        "trials": circuit.trials,
        "classes": json.dumps(circuit.classes),
    }
    if isinstance(readout, ModelReadout):
        writer.add_returned(readout)
    else:
        writer.add_taps()
        arrays: dict[str, np.ndarray] = {}
        header = pack_encoder(circuit.encoder, arrays)  # type: ignore[arg-type]
        metadata["encoder"] = {"header": json.dumps(header), **arrays}
        metadata["readout"] = {k: v for k, v in vars(readout).items() if k != "usual"}
    if resets := {each.neurons.reset for each in circuit.layers if each.threshold} - {"zero"}:
        logging.getLogger("sffl_snn").warning(
            "NIR's only reset is to zero, so the file has %s as metadata. Set it by hand in any "
            "other tool.",
            " and ".join(sorted(resets)),
        )
    return nir.NIRGraph(writer.nodes, list(dict.fromkeys(writer.edges)), metadata, type_check=False)


def encode(graph: nir.NIRGraph, images: Any) -> np.ndarray:
    """The input of a trained network's graph, float32 [step, image, channel, y, x].

    `images` are files, Pillow images or arrays, as `predict` takes them.
    """
    saved = dict(graph.metadata.get("encoder", {}))
    if not saved:
        raise UserError("This graph has no encoder: it is not of a network that sffl-snn trained.")
    if "header" not in saved:
        raise UserError("This graph was exported by release 0.2 or earlier. Export its run again.")
    encoder = unpack_encoder(json.loads(saved["header"]), saved)
    inputs = encoder(as_images(images, encoder.format)).swapaxes(0, 1)
    return inputs[frame_of_step(len(inputs), graph.metadata["steps"])].astype(np.float32)


class _Writer:
    """A converted circuit's dense layers are flat. Otherwise all is a convolution, for Sinabs."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.graph = circuit, circuit.graph
        self.values = circuit.encoder if isinstance(circuit.encoder, ValueEncoder) else None
        self.nodes: dict[str, Any] = {
            "input": nir.Input(np.array(self._axes(self.graph.input.shape)))
        }
        self.edges: list[tuple[str, str]] = []
        self.sent = {INPUT: "input"}
        read = {each.layer for each in self.graph.outputs if each.quantity != "potential"}
        read |= {each.source for layer in circuit.layers for each in layer.connections}
        for index, layer in enumerate(circuit.layers):
            fires = index in read or layer.neurons.reset != "none"
            parts = {"neurons": made.neurons(layer.neurons, self._axes(layer.shape), fires)}
            self.sent[index] = self._chain([], f"layer{index + 1}_", parts | made.pooling(layer))

    def add_synapses(self, index: int) -> None:
        """The first connection's nodes carry the bias."""
        layer, name = self.graph.layers[index], f"layer{index + 1}_"
        neurons, weights = layer.neurons, []
        bias = np.zeros(layer.shape) if neurons.lingers else neurons.bias.astype(float)
        bias += 0 if neurons.current_bias is None else neurons.current_bias
        for each in layer.connections:
            weights.append(each.synapses.ungrouped(each.signal.shape[0]) / 2**each.synapses.shift)
            if self.values and each.source == INPUT:
                weights[-1] = weights[-1] / self.values.unit
                bias -= made.response(each, weights[-1], self.values.origin)
        for number, (each, weight) in enumerate(zip(layer.connections, weights, strict=True)):
            taken, parts = self._axes(each.signal.shape), {}
            if each.delay > (each.source == index):  # a cycle takes one step in any case
                parts["delay"] = nir.Delay(np.full(taken, float(each.delay)))
            own = bias * (number == 0)
            flat = len(self._axes(layer.shape)) == 1
            parts |= made.dense(taken, weight, own) if flat else made.convolution(each, weight, own)
            source = f"{name}neurons" if each.source == index else self.sent[each.source]
            last = self._chain([source], f"{name}{f'in{number + 1}_' * bool(number)}", parts)
            self.edges.append((last, f"{name}neurons"))

    def add_taps(self) -> None:
        """As convolutions: Sinabs has no Linear node, and NIRTorch drops an Affine's bias."""
        classes = len(self.circuit.classes)
        for number, output in enumerate(self.graph.outputs, 1):
            shape = self.graph.layers[output.layer].output_shape
            weight = (
                np.eye(classes).reshape(-1, *shape)
                if output.weight is None
                else output.spread(shape)
            )
            flatten = nir.Flatten({"input": np.array([classes, 1, 1])}, start_dim=-3)
            parts = {"conv": made.conv(shape, weight), "weights": flatten}
            self.edges.append(
                (self._chain([self.sent[output.layer]], f"tap{number}_", parts), "sums")
            )
        # Edges into one node add up, but importers leave those into an Output apart.
        sums = nir.Flatten({"input": np.array([classes])}, start_dim=-1)
        self._chain([], "", {"sums": sums, "output": nir.Output(np.array([classes]))})

    def add_returned(self, readout: ModelReadout) -> None:
        """Each step's share of each tensor. NIR shows no potential of a neuron that fires."""
        kept = [each for each in readout.returned if all(map(self._shows, each.terms))]
        if not kept:
            raise UserError(
                "The model returns only potentials of spiking neurons, which NIR hides."
            )
        for number, each in enumerate(kept, 1):
            name, over = "output" + str(number) * (number > 1), each.terms[0].over
            shares = self.circuit.steps if over == "sum" else 1
            offset = (each.offset + each.growth * self.circuit.steps) / shares
            for place, term in enumerate(each.terms):
                output, scale = (
                    self.graph.outputs[term.output],
                    1 / self.circuit.steps if each.mean else 1,
                )
                layer, gain = (
                    self.graph.layers[output.layer],
                    term.gain * scale * 2 ** (STATE_SHIFT * term.bounded),
                )
                source = (
                    f"layer{output.layer + 1}_neurons" if term.bounded else self.sent[output.layer]
                )
                taken, parts = self._axes(layer.shape if term.bounded else layer.output_shape), {}
                if output.weight is not None or gain.ndim == 2 or (gain != 1).any() or offset.any():
                    matrix = gain.T if gain.ndim == 2 else np.diag(gain)
                    if output.weight is not None:
                        matrix = matrix @ output.weight.reshape(len(matrix), -1)
                    parts, taken = made.dense(taken, matrix, offset * (place == 0)), (len(matrix),)
                self.edges.append((self._chain([source], f"{name}_tap{place + 1}_", parts), name))
            self.nodes[name] = nir.Output(np.array(taken))
            self.nodes[name].metadata = {"over": "max" if each.largest else over}

    def _shows(self, term: Term) -> bool:
        neurons = self.nodes[f"layer{self.graph.outputs[term.output].layer + 1}_neurons"]
        return term.profile is None and not (term.bounded and hasattr(neurons, "v_threshold"))

    def _axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:1] if self.values and shape[1:] == (1, 1) else shape

    def _chain(self, start: list[str], prefix: str, parts: dict[str, Any]) -> str:
        """Gives the last node's name."""
        named = {prefix + name: node for name, node in parts.items()}
        self.nodes |= named
        self.edges += pairwise(names := [*start, *named])
        return names[-1]


def _check(circuit: Circuit) -> None:
    check_ranges(circuit)
    graph, encoder = circuit.graph, circuit.encoder
    check_features(graph, _COMPUTED, "NIR", "Pool after the neurons.")
    if any(layer.noise != Noise() for layer in circuit.layers):
        raise UserError(
            "NIR has no noise, and a readout that was fitted under noise loses its accuracy "
            "without it. Keep the blocks, fit a quiet readout, and export that run: sffl-snn train "
            "RUN/recipe.toml --data DATA --out NEW --start RUN --set learning.updates=0 "
            "--set test.noise.scale=0"
        )
    delayed = isinstance(graph.input, Events) and graph.input.delays != (0,)
    if delayed or any(len(output.starts) > 1 for output in graph.outputs):
        raise UserError(
            "The input has delays or the readout has time bins, which our NIR export cannot "
            "express. Train with --set input.delays=0 --set readout.time_bins=1."
        )
    if isinstance(encoder, ValueEncoder):
        if encoder.order is not None:
            raise UserError("The model reorders its input's axes, which NIR cannot express.")
    elif encoder.shape[0] > 1:
        for index, layer in enumerate(circuit.layers):
            _check_floor(layer, f"Layer {index + 1}", circuit.steps)


def _check_floor(layer: Layer, name: str, steps: int) -> None:
    """Lava's potential has a floor and NIR's has none.

    That shows only if a neuron reaches the floor and then fires within one window, which takes a
    drive that reverses. A still image's holds, and `convert` keeps clear of the floor.
    """
    weight, taken, bias = layer.weight.astype(int), layer.connection.signal, layer.neurons.bias
    up, down = weight.clip(min=0).sum(axis=(1, 2, 3)), -weight.clip(max=0).sum(axis=(1, 2, 3))
    up, down = (
        taken.limit * (up + down if taken.signed else each)[:, None, None] for each in (up, down)
    )
    falling = CURRENT_LIMIT // np.maximum(down - bias, 1) + 1
    rising = (CURRENT_LIMIT + layer.neurons.own_threshold) // np.maximum(up + bias, 1) + 1
    if steps > (longest := int((falling + rising).min()) - 1):
        raise UserError(
            f"{name}: the window has {steps} steps; the limit for NIR is {longest}. In a longer "
            "one, changing frames could drive a potential to Lava's floor, which NIR lacks, and "
            "back to the threshold."
        )
