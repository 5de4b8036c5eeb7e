"""Checks that Lava computes a circuit as we do: it wraps and truncates without a word."""

import numpy as np

from sffl_chip.circuit.encoding import INPUT_LIMIT
from sffl_chip.circuit.network import CERTAIN, DEAD, FULL_LEAK, Circuit, Layer
from sffl_chip.errors import UserError

WEIGHT_LIMIT = 127
BIAS_LIMIT = 2**12 - 1  # 13 bits with the sign
CURRENT_LIMIT = 2**17 - 1  # Lava's current wraps past this; also the largest threshold
PORT_LIMIT = 2**15 - 1  # what Lava declares for a neuron's input and a Dense's output
NOISE_LIMIT = 2**16 - 1
MAX_KERNEL = 127  # Lava keeps the size in an int8
MAX_POOL = 4
MAX_STEPS = 4096
MAX_TRIALS = 1024


def peak_current(layer: Layer, graded: bool) -> int:
    """The largest |current| that any input and any noise can cause."""
    weight = layer.weight.reshape(len(layer.weight), -1).astype(np.int32)
    excitation, inhibition = weight.clip(min=0).sum(axis=1), -weight.clip(max=0).sum(axis=1)
    if graded:
        synaptic = INPUT_LIMIT * (excitation + inhibition).max()
    else:
        synaptic = max(excitation.max(), inhibition.max())
    return int(synaptic) + layer.noise.phase + layer.noise.membrane + layer.noise.shared


def check_ranges(circuit: Circuit) -> None:
    """Refuse a circuit whose shapes do not fit, or whose values Lava would wrap."""
    frames, *shape = circuit.encoder.shape
    _within("The circuit", "number of steps", circuit.steps, frames, MAX_STEPS)
    _within("The circuit", "number of trials", circuit.trials, 1, MAX_TRIALS)
    for index, layer in enumerate(circuit.layers):
        size = layer.weight.shape[-1]
        fits = (layer.shape[0], shape[0], size, size), tuple(shape[1:])
        if (layer.weight.shape, layer.shape[1:]) != fits or size % 2 == 0:
            raise UserError(
                f"Layer {index + 1}: weights {layer.weight.shape} and bias {layer.shape} do not "
                f"make an odd, square convolution of an input of {tuple(shape)}."
            )
        check_layer(layer, index)
        shape = list(layer.output_shape)
    for tap in circuit.readout.taps:
        _within("The readout", "layer", tap.layer + 1, 1, len(circuit.layers))
        name = f"The readout of layer {tap.layer + 1}"
        channels, height, width = circuit.layers[tap.layer].output_shape
        lowest, highest = (channels, 1, 1), (channels, height, width)
        for axis, *bounds in zip(tap.weight.shape[1:], lowest, highest, strict=True):
            _within(name, "weight axis", axis, *bounds)
        classes = len(circuit.classes)
        _within(name, "number of classes", len(tap.weight), classes, classes)
        _within(name, "weight", tap.weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)


def check_layer(layer: Layer, index: int) -> None:
    name, noise, graded = f"Layer {index + 1}", layer.noise, index == 0
    _within(name, "weight", layer.weight, -WEIGHT_LIMIT - 1, WEIGHT_LIMIT)
    _within(name, "kernel size", layer.weight.shape[-1], 1, MAX_KERNEL)
    _within(name, "bias", layer.bias, -BIAS_LIMIT - 1, BIAS_LIMIT)
    _within(name, "threshold", layer.threshold, 0, CURRENT_LIMIT)
    _within(name, "leak", layer.leak, 0, FULL_LEAK)
    _within(name, "pooling window", layer.pool, 1, MAX_POOL)
    if layer.thresholds is not None:
        _within(name, "mismatched threshold", layer.thresholds, 0, DEAD)
    for source in ("phase", "membrane", "shared", "threshold"):
        _within(name, f"{source} noise", getattr(noise, source), 0, NOISE_LIMIT)
    _within(name, "failure chance", noise.failure, 0, CERTAIN)
    _within(name, "delay chance", noise.delay, 0, CERTAIN)
    _within(name, "input quantum", noise.quantum, 0, INPUT_LIMIT * graded)
    _within(name, "input dropout", noise.dropout, 0, CERTAIN * graded)
    _within(name, "worst-case current with noise", peak_current(layer, graded), 0, CURRENT_LIMIT)


def check_stock(circuit: Circuit) -> None:
    """Refuse noise that Lava's own processes cannot express."""
    for number, layer in enumerate(circuit.layers, 1):
        for feature, present in (
            ("threshold jitter", layer.noise.threshold),
            ("spike-time jitter", layer.noise.delay),
            ("threshold mismatch or dead neurons", layer.thresholds is not None),
        ):
            if present:
                raise UserError(
                    f"Layer {number} has {feature}, which Lava's own processes cannot express. "
                    "Turn it off for deployment."
                )


def _within(owner: str, quantity: str, values: np.ndarray | int, low: int, high: int) -> None:
    for value in (int(np.min(values)), int(np.max(values))):
        if not low <= value <= high:
            raise UserError(f"{owner}: the {quantity} is {value}; the limit is {low} to {high}.")
