"""A `.net` file of lava-dl, as its own `netx` builds it from Lava's processes: with no rounding."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.calling import call_on_batch
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError, reading
from sffl_chip.graph import Connection, Graded, Graph, Layer, Neurons, Output, Spikes, Synapses
from sffl_chip.graph.parts import DEAD, FULL_LEAK, Shape, Signal
from sffl_chip.graph.ranges import (
    BIAS_LIMIT,
    CURRENT_LIMIT,
    GRADED_LIMIT,
    MAX_STEPS,
    MIN_SHIFT,
    WEIGHT_LIMIT,
    peak_current,
    within,
)
from sffl_snn.conversion.reading.linear import as_shape
from sffl_snn.conversion.reference import check_alive
from sffl_snn.engine import make_executor
from sffl_snn.interop.extras import needs_extra

with needs_extra("nir"):
    import h5py

Entry = dict[str, Any]  # a layer's fields by their paths, such as "neuron/vDecay"

# A layer's field is read, says nothing new, or must have its neutral value. Any other is refused.
_READ = {
    *("type", "shape", "weight", "weight_rec", "bias", "delay", "stride", "padding"),
    *("neuron/type", "neuron/iDecay", "neuron/vDecay", "neuron/vThMant", "neuron/weight_exp"),
}
_REDUNDANT = {
    *("inFeatures", "outFeatures", "inChannels", "outChannels", "kernelSize"),
    *("neuron/theta", "neuron/tauRho", "neuron/scaleRho"),
}
_NEUTRAL = {
    "dilation": 1,
    "groups": 1,
    "neuron/refDelay": 1,
    "neuron/wgtExp": 0,
    "neuron/gradedSpike": 0,
    "neuron/messageBits": 0,
}
_NO_NEURON = {  # an Affine block without dynamics gives each step's weighted sum
    "neuron/type": "CUBA",
    "neuron/iDecay": FULL_LEAK,
    "neuron/vDecay": FULL_LEAK,
    "neuron/vThMant": DEAD,
}
_LARGEST_EXPONENT = 3  # lava-dl's batch norm clamps a larger one, by a limit that the file lacks
_CHECKED_EXAMPLES = 64


def circuit_from_lava_dl(
    path: Path, examples: Tensor, time_axis: int | None, steps: int | None
) -> tuple[Circuit, str]:
    """With the report. It returns the last layer's spikes, or a readout's potentials."""
    entries = _read(path)
    if time_axis is None and steps is None:
        raise UserError("Say which axis of the examples is time, with time_axis=, or give steps=.")
    steps = min(steps or examples.shape[1], MAX_STEPS)
    encoder = _encoder(entries[0], examples, time_axis, steps)

    layers: list[Layer] = []
    for number, entry in enumerate(entries):
        name = f"Layer {number} of {path.name}"
        _check_fields(entry, name)
        if entry["type"] == "flatten" or (entry["type"] == "input" and "neuron/type" not in entry):
            continue
        signal = layers[-1].output if layers else encoder.signal
        try:
            layers.append(_layer(_NO_NEURON | entry, name, signal, len(layers)))
        except KeyError as error:
            raise UserError(f"{name} lacks the field {error}.") from error
    if not layers:
        raise UserError(f"{path} has no layer of neurons.")

    last = layers[-1]
    quantity: Any = "potential" if last.neurons.threshold is None else "sent"
    graph = Graph(encoder.signal, tuple(layers), (Output(len(layers) - 1, quantity, "each"),))
    returned = _returned(last.shape if entries[-1]["type"] == "conv" else last.shape[:1], time_axis)
    circuit = Circuit(encoder, graph, ModelReadout((returned,), "0"), (), steps)
    check_ranges(circuit)
    some = examples[:_CHECKED_EXAMPLES]
    outputs = call_on_batch(circuit, some.numpy(), make_executor(), seed=0, like=some)
    check_alive([outputs.movedim(returned.batch_axis, 0)], some, [])
    return circuit, f"{len(layers)} layers, with no rounding.{_note_on_input(entries[0])}"


def _read(path: Path) -> list[Entry]:
    def fields(layer: Any) -> Entry:
        paths: list[str] = []
        layer.visit(paths.append)
        entry = {key: layer[key][()] for key in paths if isinstance(layer[key], h5py.Dataset)}
        for key in {"type"} | ({"neuron/type"} & entry.keys()):
            entry[key] = np.ravel(entry[key])[0].decode()
        return entry

    with reading(path), h5py.File(path) as file:
        try:
            return [fields(file["layer"][str(index)]) for index in range(len(file["layer"]) or 1)]
        except KeyError as error:
            raise UserError(f"{path} is not a network of lava-dl: {error}") from error


def _check_fields(entry: Entry, name: str) -> None:
    kind = entry["type"]
    neurons = entry.get("neuron/type", "CUBA")
    if kind not in ("input", "flatten", "dense", "dense_rec", "conv") or neurons not in (
        "CUBA",
        "LOIHI",
    ):
        raise UserError(
            f"{name} is {kind!r}, with {neurons} neurons. Only dense and convolutional layers of "
            "CUBA neurons convert."
        )
    if np.any(entry.get("neuron/gradedSpike")) or np.any(entry.get("neuron/messageBits")):
        raise UserError(f"{name} sends graded spikes, which a circuit's neurons cannot.")
    for key in sorted(entry.keys() - _READ - _REDUNDANT):
        if key not in _NEUTRAL:
            raise UserError(f"{name} has the field {key!r}, which convert does not know.")
        if np.any(entry[key] != _NEUTRAL[key]):
            raise UserError(f"{name} has {key} = {entry[key]}; only {_NEUTRAL[key]} converts.")
    if kind == "dense_rec" and np.any(entry.get("delay")):
        raise UserError(f"{name} is recurrent and has delays. Only one of the two converts.")


def _encoder(first: Entry, examples: Tensor, time_axis: int | None, steps: int) -> ValueEncoder:
    features = tuple(examples.shape[2:])
    shape = as_shape(first["shape"].tolist() if first["type"] == "input" else features)
    if prod(shape) != prod(features):
        raise UserError(
            f"The network takes {shape} at each step, but the examples have {features}."
        )
    signal: Signal = Graded(shape, GRADED_LIMIT, signed=bool(examples.min() < 0))
    if examples.eq(examples.bool()).all():
        signal = Spikes(shape)
    one = np.ones((), np.float32)
    frames = 1 if time_axis is None else steps
    return ValueEncoder(features, signal, one, np.zeros_like(one), time_axis, frames, counts=True)


def _note_on_input(first: Entry) -> str:
    if first["type"] != "input" or not first.keys() & {"weight", "bias"}:
        return ""
    weight = np.ravel(first.get("weight", 64))[0]
    bias = np.ravel(first.get("bias", 0))[0]
    return f" As in netx, apply the input layer's weight and bias first: {weight:g} · x + {bias:g}."


def _returned(features: tuple[int, ...], input_time_axis: int | None) -> Returned:
    """Time is first, second or last, as in the input."""
    time_axis = {None: 0, 0: 0, 1: 1}.get(input_time_axis, len(features) + 1)
    zero = np.zeros((), np.float32)
    term = Term(0, np.ones((), np.float32))
    return Returned((term,), features, zero, zero, int(time_axis == 0), time_axis)


def _layer(entry: Entry, name: str, signal: Signal, index: int) -> Layer:
    """An input layer with neurons takes the circuit's input as their bias."""
    shape = as_shape(entry["shape"].tolist())
    # Batch norm divides the current by 2^exponent. A larger threshold does that without rounding.
    exponent = int(np.ravel(entry.get("neuron/weight_exp", 0))[0])
    within(name, "weight_exp", exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    gain = 2 ** max(-exponent, 0)
    thresholds = _by_neuron(entry["neuron/vThMant"], shape, name)
    thresholds = np.where(thresholds < CURRENT_LIMIT, thresholds * 2 ** max(exponent, 0), DEAD)

    if entry["type"] == "input":
        identity = np.eye(shape[0], dtype=np.int8)[..., None, None]
        connections = [Connection(index - 1, signal, Synapses(identity))]
        bias = np.zeros(shape, int)
    else:
        connections = _connections(entry, entry["weight"] * gain, name, index - 1, signal)
        bias = _by_neuron(entry.get("bias", 0), shape, name) * gain
    if entry["type"] == "dense_rec":
        connections += _connections(entry, entry["weight_rec"] * gain, name, index, Spikes(shape))
    within(name, "bias", bias, -BIAS_LIMIT - 1, BIAS_LIMIT)

    neurons = Neurons(
        bias.astype(np.int16),
        leak=_one_or_each(_by_neuron(entry["neuron/vDecay"], shape, name)),
        current_leak=_one_or_each(_by_neuron(entry["neuron/iDecay"], shape, name)),
    )
    if thresholds.min() < DEAD:
        neurons = replace(neurons, threshold=int(thresholds.min()))
    if thresholds.min() < thresholds.max():
        neurons = replace(neurons, thresholds=thresholds)
    may_overflow = peak_current(Layer(tuple(connections), neurons)) > CURRENT_LIMIT
    return Layer(tuple(connections), replace(neurons, wraps=may_overflow))


def _connections(
    entry: Entry, weight: np.ndarray, name: str, source: int, signal: Signal
) -> list[Connection]:
    """One for each of the layer's delays, beyond the step that all synapses take."""
    channels = int(entry["shape"][0])
    geometry: dict[str, Any] = {}
    if entry["type"] == "conv":
        geometry = {k: tuple(np.broadcast_to(entry[k], 2).tolist()) for k in ("stride", "padding")}
        weight = weight.reshape(weight.shape[:4])
    elif weight.size == channels * prod(signal.shape):
        weight = weight.reshape(channels, *signal.shape)
    else:
        inputs = weight.size // channels
        raise UserError(f"{name} takes {inputs} inputs, but is given {signal.shape}.")

    delays = np.asarray(entry.get("delay", 0)).astype(int)
    if delays.size in (1, channels):
        delays = delays.reshape(-1, 1, 1, 1)
    elif entry["type"] != "conv" and delays.size in (weight[0].size, weight.size):
        delays = delays.reshape(-1, *weight.shape[1:])
    else:
        raise UserError(f"{name} has {delays.size} delays, for {channels} channels.")
    connections = []
    for delay in np.unique(delays).tolist():
        synapses = replace(_synapses(weight * (delays == delay), name), **geometry)
        connections.append(Connection(source, signal, synapses, 1 + delay))
    return connections


def _synapses(weight: np.ndarray, name: str) -> Synapses:
    """lava-dl's weights are 8 bits times a power of two."""
    for exponent in range(1 - MIN_SHIFT):
        levels = weight / 2**exponent
        fit = levels.min() >= -WEIGHT_LIMIT - 1 and levels.max() <= WEIGHT_LIMIT
        if fit and not np.any(levels % 1):
            return Synapses(levels.astype(np.int8), shift=-exponent)
    raise UserError(
        f"{name} has weights from {weight.min():g} to {weight.max():g}, in over 8 bits."
    )


def _by_neuron(values: Any, shape: Shape, name: str) -> np.ndarray:
    """int32 [channel, y, x], from one value for the layer, for each channel or for each neuron."""
    values = np.asarray(values).astype(np.int32)
    if values.size == prod(shape):
        return values.reshape(shape)
    if values.size in (1, shape[0]):
        return np.broadcast_to(values.reshape(-1, 1, 1), shape).copy()
    raise UserError(f"{name} has neurons of {shape}, but a constant with {values.size} values.")


def _one_or_each(values: np.ndarray) -> int | np.ndarray:
    return int(values.max()) if values.min() == values.max() else values
