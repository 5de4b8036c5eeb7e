"""Spikes and membrane traces over repeated trials, as arrays with named axes."""

import numpy as np
import xarray

from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import Output
from sffl_chip.graph.parts import STATE_SHIFT


def recorded_outputs(circuit: Circuit, block: int) -> list[Output]:
    if not 1 <= block <= len(circuit.layers):
        raise UserError(f"There is no block {block}; the blocks are 1 to {len(circuit.layers)}.")
    index = block - 1
    return [Output(index, "spikes", "each"), Output(index, "potential", "each"), Output(index)]


def in_thresholds(circuit: Circuit, block: int, results: list[np.ndarray]) -> list[np.ndarray]:
    """Potentials are in thresholds, or for an integrator in units of current."""
    spikes, potential, counts = results
    unit = (circuit.layers[block - 1].threshold or 1) << STATE_SHIFT
    return [spikes, np.divide(potential, unit, dtype=np.float32), counts[:, :, 0]]


def as_dataset(
    block: int, spikes: np.ndarray, potential: np.ndarray, counts: np.ndarray
) -> xarray.Dataset:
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
