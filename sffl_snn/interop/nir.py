"""A circuit as a NIR graph of Conv2d, SumPool2d, IF and Flatten nodes.

The graph takes one step of encoded input, and gives that step's share of the readout's sums.
What NIR has no node for travels as metadata: the encoder and the scoring.
"""

import io
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.budget.activity import taps_inside
from sffl_chip.circuit import Circuit, Encoder, Graded, Layer, Noise, check_ranges
from sffl_chip.circuit.features import Feature, check_features, check_timeless
from sffl_chip.circuit.network import Shape
from sffl_chip.circuit.noise import frame_of_step
from sffl_chip.circuit.ranges import CURRENT_LIMIT
from sffl_chip.errors import UserError
from sffl_chip.storage import check_replaceable, write_atomically
from sffl_snn.data import as_images
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import h5py
    import nir

_LACKING = set(Feature) - {Feature.OWN_THRESHOLDS}


def export_nir(circuit: Circuit, path: str | Path) -> None:
    """Write a graph that gives the circuit's spikes, or refuse."""
    path, content = Path(path).expanduser(), io.BytesIO()
    check_replaceable(path, "NIR", nir.read)
    nir.write(content, to_nir(circuit))
    with h5py.File(content, "r+") as file:  # Sinabs needs an older nir, which refuses this key
        for node in file["node/nodes"].values():
            node.pop("v_reset", None)  # zero is its default
    write_atomically(path, content.getvalue())


def to_nir(circuit: Circuit) -> nir.NIRGraph:
    check_ranges(circuit)
    _check_quiet(circuit)
    check_features(circuit.layers, _LACKING, "our NIR export")
    check_timeless(circuit, "our NIR export")
    nodes: dict[str, nir.NIRNode] = {"input": nir.Input(np.array(circuit.encoder.shape[1:]))}
    outputs = []
    for index, layer in enumerate(circuit.layers):
        _check_exact(circuit, index)
        parts = _synapses(layer) | _neurons(layer)
        nodes |= {f"layer{index + 1}_{part}": node for part, node in parts.items()}
        outputs.append(list(nodes)[-1])
    edges = list(pairwise(nodes))
    # Sinabs has no Linear node and NIRTorch drops an Affine's bias, so a tap is a convolution.
    classes = len(circuit.classes)
    for index, tap in enumerate(circuit.readout.taps, 1):
        shape = circuit.layers[tap.layer].output_shape
        branch = {
            f"tap{index}_conv": _covering(tap.spread(shape)),
            f"tap{index}_weights": nir.Flatten({"input": np.array([classes, 1, 1])}, start_dim=-3),
        }
        nodes |= branch
        edges += pairwise([outputs[tap.layer], *branch, "sums"])
    # Edges into one node add up, but importers leave those into an Output apart.
    nodes["sums"] = nir.Flatten({"input": np.array([classes])}, start_dim=-1)
    nodes["output"] = nir.Output(np.array([classes]))
    return nir.NIRGraph(nodes, [*edges, ("sums", "output")], _metadata(circuit))


def encode(graph: nir.NIRGraph, images: Any) -> np.ndarray:
    """The input of a graph that we exported, float32 [step, image, channel, y, x].

    `images` are files, Pillow images or arrays, as `predict` takes them.
    """
    if "encoder" not in graph.metadata:
        raise UserError("This graph has no encoder in its metadata, so sffl-snn did not write it.")
    saved = dict(graph.metadata["encoder"])
    arrays = {f"encoder.{name}": saved.pop(name) for name in ("mean", "kernel")}
    encoder = Encoder.unpack({key: np.asarray(saved[key]).tolist() for key in saved}, arrays)
    inputs = encoder(as_images(images, encoder.format)).swapaxes(0, 1)
    return inputs[frame_of_step(len(inputs), graph.metadata["steps"])].astype(np.float32)


def _synapses(layer: Layer) -> dict[str, nir.NIRNode]:
    """NIR's bias is per channel. One that varies with position comes from a plane of ones."""
    kernel = _bias_kernel(layer.bias)
    if kernel.shape[-1] == 1:
        return {"conv": _conv(layer.shape, layer.weight, bias=kernel.ravel())}
    channels, size = layer.weight.shape[1], max(layer.weight.shape[-1], kernel.shape[-1])
    identity = np.eye(channels + 1)
    weight = np.concatenate([_widen(layer.weight, size), _widen(kernel[:, None], size)], axis=1)
    return {
        "ones": _conv(layer.shape, identity[:, :channels, None, None], bias=identity[-1]),
        "conv": _conv(layer.shape, weight),
    }


def _bias_kernel(bias: np.ndarray) -> np.ndarray:
    """The smallest integer kernel [out, size, size] whose response to zero-padded ones is `bias`.

    A bias that differs only at the borders, as folding leaves it, needs no more than the layer's.
    """

    def usable_taps(size: int, side: int) -> np.ndarray:
        """No more taps than positions, so that the solution is unique, and whole."""
        position = np.arange(size) - size // 2 + side // 2
        return (taps_inside(size, side) & (position >= 0) & (position < side)).astype(float)

    size = 1
    while True:
        rows, columns = (usable_taps(size, side) for side in bias.shape[1:])
        kernel = np.rint(np.linalg.pinv(rows) @ bias @ np.linalg.pinv(columns).T)
        if np.array_equal(rows @ kernel @ columns.T, bias):
            return kernel
        size += 2


def _neurons(layer: Layer) -> dict[str, nir.NIRNode]:
    threshold = layer.neurons.own_threshold
    reachable = np.where(threshold > CURRENT_LIMIT, np.inf, threshold + 0.5)  # so > and ≥ agree
    nodes = {"neurons": _integrate_and_fire(layer.shape, reachable)}
    if (pooling := layer.pooling) is None:
        return nodes
    if any(pooling.padding):  # importers drop a SumPool2d's padding, and fail on groups
        weight = np.eye(layer.shape[0])[..., None, None] * np.ones(pooling.size)
        nodes["sum"] = _conv(layer.shape, weight, stride=pooling.stride, padding=pooling.padding)
    else:
        nodes["sum"] = nir.SumPool2d(*np.array([pooling.size, pooling.stride, (0, 0)]))
    return nodes | {"or": _integrate_and_fire(layer.output_shape, 0.5)}


def _conv(
    taken: Shape,
    weight: np.ndarray,
    bias: np.ndarray | float = 0,
    stride: int | tuple[int, int] = 1,
    padding: tuple[int, int] | None = None,
) -> nir.Conv2d:
    return nir.Conv2d(
        input_shape=taken[1:],
        weight=weight.astype(np.float32),
        stride=stride,
        padding=padding or weight.shape[-1] // 2,
        dilation=1,
        groups=1,
        bias=np.full(len(weight), bias, np.float32),
    )


def _covering(weight: np.ndarray) -> nir.Conv2d:
    """A matrix [out, channel, y, x] as a convolution with one position. NIR takes it for square."""
    _, channels, height, width = weight.shape
    side = max(height, width)
    top, left = (side - height + 1) // 2, (side - width + 1) // 2
    square = np.zeros((len(weight), channels, side, side))
    square[..., top : top + height, left : left + width] = weight
    return _conv((channels, height, width), square, stride=2, padding=(top, left))


def _widen(weight: np.ndarray, size: int) -> np.ndarray:
    margin = (size - weight.shape[-1]) // 2
    return np.pad(weight, [(0, 0), (0, 0), (margin, margin), (margin, margin)])


def _integrate_and_fire(shape: tuple[int, ...], threshold: np.ndarray | float) -> nir.IF:
    return nir.IF(r=np.ones(shape, np.float32), v_threshold=np.full(shape, threshold, np.float32))


def _check_quiet(circuit: Circuit) -> None:
    if any(layer.noise != Noise() for layer in circuit.layers):
        raise UserError(
            "NIR has no noise, and a readout that was fitted under noise loses its accuracy "
            "without it. Keep the blocks, fit a quiet readout, and export that run: sffl-snn train "
            "RUN/recipe.toml --data DATA --out NEW --start RUN --set learning.updates=0 "
            "--set test.noise.scale=0"
        )


def _check_exact(circuit: Circuit, index: int) -> None:
    layer, name = circuit.layers[index], f"Layer {index + 1}"
    if layer.neurons.leak:
        raise UserError(
            f"{name}: the leak is {layer.neurons.leak}; the limit for NIR is 0. Lava rounds the "
            "potential at each step, which NIR's LIF cannot express."
        )
    # Lava's potential has a floor and NIR's has none. That shows only if a neuron reaches the floor
    # and then fires within one window, which takes a drive that reverses. A still image's holds.
    if circuit.encoder.shape[0] == 1:
        return
    weight = layer.weight.astype(int)
    up, down = weight.clip(min=0).sum(axis=(1, 2, 3)), -weight.clip(max=0).sum(axis=(1, 2, 3))
    if isinstance(layer.input, Graded):
        up = down = layer.input.limit * (up + down)
    threshold = layer.neurons.own_threshold
    falling = CURRENT_LIMIT // np.maximum(down[:, None, None] - layer.bias, 1) + 1
    rising = (CURRENT_LIMIT + threshold) // np.maximum(up[:, None, None] + layer.bias, 1) + 1
    longest = int((falling + rising).min()) - 1
    if circuit.steps > longest:
        raise UserError(
            f"{name}: the window has {circuit.steps} steps; the limit for NIR is {longest}. In a "
            "longer one, changing frames could drive a potential to Lava's floor, which NIR's IF "
            "lacks, and back to the threshold."
        )


def _metadata(circuit: Circuit) -> dict[str, Any]:
    encoder, readout = circuit.encoder, circuit.readout
    keys = encoder.pack()[0] | {"mean": encoder.mean, "kernel": encoder.kernel}
    return {
        "dt": 1.0,
        "steps": circuit.steps,
        "trials": circuit.trials,
        "classes": json.dumps(circuit.classes),
        "encoder": {key: value for key, value in keys.items() if value is not None},
        "readout": {"scale": readout.scale, "bias": readout.bias, "score": readout.score},
    }
