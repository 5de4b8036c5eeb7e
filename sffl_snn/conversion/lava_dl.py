"""A `.net` file of lava-dl, as its own `netx` builds it from Lava's processes: with no rounding."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.calling import call
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError, reading
from sffl_chip.graph import Connection, Graded, Graph, Layer, Neurons, Output, Spikes, Synapses
from sffl_chip.graph.parts import Signal
from sffl_chip.graph.ranges import (
    CURRENT_LIMIT,
    GRADED_LIMIT,
    MAX_STEPS,
    WEIGHT_LIMIT,
    peak_current,
)
from sffl_snn.conversion.affine import as_shape
from sffl_snn.conversion.check import check_alive
from sffl_snn.engine import make_executor
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import h5py

_LONGEST_DELAY = 62  # netx shortens any other


def from_lava_dl(
    path: Path, examples: Tensor, time_axis: int | None, steps: int | None
) -> tuple[Circuit, str]:
    """With the report. It returns the last layer's spikes; each layer's synapses take a step."""
    with reading(path), h5py.File(path) as file:
        try:
            entries = [_read(file["layer"][str(index)]) for index in range(len(file["layer"]))]
        except KeyError as error:
            raise UserError(f"{path} is not a network of lava-dl: {error}") from error
    if time_axis is None and steps is None:
        raise UserError("Say which axis of the examples is time, with time_axis=, or give steps=.")
    features, layers = tuple(examples.shape[2:]), list[Layer]()
    shape = as_shape(entries[0]["shape"] if entries[0]["type"] == "input" else features)
    if np.prod(shape) != np.prod(features):
        raise UserError(
            f"The network takes {shape} at each step, but the examples have {features}."
        )
    binary = examples.eq(examples.bool()).all()
    taken: Signal = (
        Spikes(shape) if binary else Graded(shape, GRADED_LIMIT, bool(examples.min() < 0))
    )
    for index, entry in enumerate(entries):
        if entry["type"] != "flatten" and (entry["type"] != "input" or "neuron" in entry):
            signal = layers[-1].output if layers else taken
            layers.append(_layer(entry, f"Layer {index} of {path.name}", signal, len(layers)))
    one, last = np.ones((), np.float32), entries[-1]
    encoder = ValueEncoder(features, taken, one, 0 * one, time_axis, counts=True)
    axes = layers[-1].shape if last["type"] == "conv" else layers[-1].shape[:1]
    time = (time_axis or 0) if (time_axis or 0) < 2 else len(axes) + 1
    fires = layers[-1].threshold < CURRENT_LIMIT  # or it is a readout, whose potential counts
    returned = Returned((Term(0, one),), axes, 0 * one, 0 * one, int(time == 0), time)
    graph = Graph(
        taken, tuple(layers), (Output(len(layers) - 1, "sent" if fires else "potential", "each"),)
    )
    steps = min(steps or examples.shape[1], MAX_STEPS)
    encoder = replace(encoder, frames=1 if time_axis is None else steps)
    circuit = Circuit(encoder, graph, ModelReadout((returned,), "0"), (), steps)
    check_ranges(circuit)
    some = examples[:64]
    spikes = call(
        circuit, some[:, 0] if time_axis is None else some.movedim(1, time_axis), make_executor()
    )
    check_alive([spikes.movedim(returned.batch_axis, 0)], some, {})
    return (
        circuit,
        f"{len(layers)} layers, with no rounding.",
    )


def _read(group: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {
        k: _read(v) if isinstance(v, h5py.Group) else v[()] for k, v in group.items()
    }
    return entry | ({"type": np.ravel(entry["type"])[0].decode()} if "type" in entry else {})


def _layer(entry: dict[str, Any], name: str, signal: Signal, index: int) -> Layer:
    """An input layer with neurons takes the circuit's input as their bias."""
    kind, neuron, shape = entry["type"], entry.get("neuron", {}), as_shape(entry["shape"].tolist())
    if kind not in ("input", "dense", "dense_rec", "conv") or neuron.get("type") not in (
        "CUBA",
        "LOIHI",
    ):
        raise UserError(
            f"{name} is {kind!r}, with {neuron.get('type', 'no')} neurons. Only dense and "
            "convolutional layers of CUBA neurons convert."
        )
    if neuron.get("gradedSpike") or neuron.get("messageBits"):
        raise UserError(f"{name} sends graded spikes, which a circuit's neurons cannot.")
    bias, connections = np.zeros(1) if kind == "input" else entry.get("bias", np.zeros(1)), []
    if kind == "input":
        identity = np.eye(shape[0], dtype=np.int8)[..., None, None]
        connections.append(Connection(index - 1, signal, Synapses(identity)))
    elif kind == "conv":
        if np.any(entry["dilation"] != 1) or entry["groups"] != 1:
            raise UserError(f"{name} has dilation or groups, which are not read.")
        stride, padding = (
            tuple(np.broadcast_to(entry[k], 2).tolist()) for k in ("stride", "padding")
        )
        synapses = _synapses(entry["weight"].reshape(entry["weight"].shape[:4]), name)
        connections.append(
            Connection(index - 1, signal, replace(synapses, stride=stride, padding=padding), 1)
        )
    else:
        own = [("weight_rec", index, Spikes(shape))] if kind == "dense_rec" else []
        for key, source, sent in [("weight", index - 1, signal), *own]:
            weight = entry[key].reshape(shape[0], -1)
            if weight.shape[1] != np.prod(sent.shape):
                raise UserError(
                    f"{name} takes {weight.shape[1]} inputs, but is given {sent.shape}."
                )
            delays = np.minimum(entry.get("delay", np.zeros(1)), _LONGEST_DELAY).astype(int)
            delays = delays[:, None] if delays.shape == shape[:1] else delays
            for delay in np.unique(delays).tolist():
                part = (weight * (delays == delay)).reshape(-1, *sent.shape)
                connections.append(Connection(source, sent, _synapses(part, name), 1 + delay))
    bias = bias.reshape(shape if bias.size == np.prod(shape) else (-1, 1, 1))
    neurons = Neurons(
        np.broadcast_to(bias, shape).astype(np.int16),
        int(neuron["vThMant"]),
        int(neuron["vDecay"]),
        current_leak=int(neuron["iDecay"]),
    )
    layer = Layer(tuple(connections), neurons)
    return replace(layer, neurons=replace(neurons, wraps=peak_current(layer) > CURRENT_LIMIT))


def _synapses(weight: np.ndarray, name: str) -> Synapses:
    """lava-dl's weights are 8 bits times a power of two."""
    for shift in range(8):
        levels = weight / 2**shift
        if (
            not np.any(levels % 1)
            and -WEIGHT_LIMIT - 1 <= levels.min() <= levels.max() <= WEIGHT_LIMIT
        ):
            return Synapses(levels.astype(np.int8), shift=-shift)
    raise UserError(
        f"{name} has weights from {weight.min():g} to {weight.max():g}, in over 8 bits."
    )
