"""Spikes and membrane traces over repeated trials, as arrays with named axes."""

import numpy as np
import psutil
import xarray

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.network import STATE_SHIFT
from sffl_chip.circuit.reference import run_window
from sffl_chip.errors import UserError


def record(circuit: Circuit, images: np.ndarray, block: int, seed: int) -> xarray.Dataset:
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
    spikes, potential = np.empty(shape, bool), np.empty(shape, np.float32)
    counts = np.zeros((*shape[:2], *layer.output_shape), np.int16)
    layers, unit = circuit.layers[:block], layer.threshold << STATE_SHIFT
    for image, inputs in enumerate(circuit.encoder(images)[:, None]):
        window = run_window(layers, inputs, steps=circuit.steps, trials=circuit.trials, seed=seed)
        for step, (*_, state) in enumerate(window):
            spikes[:, image, step] = state.membrane.spikes[:, 0]
            potential[:, image, step] = state.membrane.reached[:, 0] / unit
            counts[:, image] += state.output[:, 0]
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
