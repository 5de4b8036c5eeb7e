"""Spikes and membrane traces over repeated trials, as arrays with named axes."""

import math

import numpy as np
import psutil
import xarray

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.network import STATE_SHIFT
from sffl_chip.circuit.noise import input_keys, shown_inputs
from sffl_chip.errors import UserError
from sffl_snn.engine.fused.engine import FusedEngine

_VALUES_AT_ONCE = 2**22


def record(
    circuit: Circuit, engine: FusedEngine, images: np.ndarray, block: int, seed: int
) -> xarray.Dataset:
    """`potential` is in thresholds, before the reset that a spike causes."""
    if not 1 <= block <= len(circuit.layers):
        raise UserError(f"There is no block {block}; the blocks are 1 to {len(circuit.layers)}.")
    layer = circuit.layers[block - 1]
    shape = (circuit.trials, len(images), circuit.steps, *layer.shape)
    needed, room = 5 * np.prod(shape, dtype=float), psutil.virtual_memory().total / 2
    if needed > room:
        raise UserError(
            f"The recording would take {needed / 1e9:.0f} GB; the limit is half of the memory, "
            f"{room / 1e9:.0f} GB. Record fewer images or trials."
        )
    spikes, potential = _empty_steps(shape, bool), _empty_steps(shape, np.float32)
    counts = np.empty((*shape[:2], *layer.output_shape), np.int16)
    layers, unit = circuit.layers[:block], layer.threshold << STATE_SHIFT
    inputs, size = circuit.encoder(images), max(2, _VALUES_AT_ONCE // math.prod(shape[2:]))
    keys = input_keys(layers[0].input, inputs, seed, circuit.trials)
    windows = np.indices(keys.shape).reshape(2, -1)
    wholes = [each.reshape(keys.size, *each.shape[2:]) for each in (spikes, potential, counts)]
    for start in range(0, keys.size, size):
        part = slice(start, start + size)
        trial, image = windows[:, part]
        shown = shown_inputs(layers[0], inputs[image], keys[None, trial, image], circuit.steps)
        found = engine.probe(layers, shown[0].copy(), keys[trial, image], circuit.steps)
        for whole, values in zip(wholes, found, strict=True):
            whole[part] = values
    potential /= unit
    axes = ("trial", "image", "step", "channel", "y", "x")
    recording = xarray.Dataset(
        {
            "spikes": (axes, spikes),
            "potential": (axes, potential, {"units": "thresholds"}),
            "counts": (("trial", "image", "channel", "pooled_y", "pooled_x"), counts),
        },
        attrs={"block": block},
    )
    return recording.assign_coords({axis: range(size) for axis, size in recording.sizes.items()})


def _empty_steps(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """[trial, image, step, channel, y, x], in memory as the engine has it, so copying is fast."""
    return np.empty([shape[axis] for axis in (0, 1, 4, 5, 2, 3)], dtype).transpose(0, 1, 4, 5, 2, 3)
