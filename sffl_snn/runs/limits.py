"""Refuses, before any work, a recipe that cannot run on the data or on this machine."""

from math import prod
from pathlib import Path

import psutil
import torch

from sffl_chip.errors import UserError
from sffl_chip.lava import require_lava
from sffl_snn.data import Data
from sffl_snn.learning import ranks
from sffl_snn.model.geometry import Geometry, block_geometries
from sffl_snn.model.levels import check_noise
from sffl_snn.recipes.schema import Recipe, of_block

_BYTES_PER_NEURON = 40  # in a learning block: its drive, its response, and their gradients
_BYTES_PER_WEIGHT = 40  # with its gradient, its optimiser state and its rounded copies
_BYTES_PER_FEATURE = 10  # in a batch of the readout, as a byte and as floats


def check_limits(recipe: Recipe, data: Data, device: torch.device) -> None:
    frames = data.shape[0]
    steps = recipe.network.steps
    steps = min(steps, recipe.test.steps or steps)
    if frames > steps:
        raise UserError(
            f"The data has {frames} frames an image, but a window has {steps} steps. Set "
            f"network.steps to at least {frames}."
        )
    if recipe.learning.rule == "plastic" and ranks.world_size() > 1:
        raise UserError("The local rule learns in one process: train it without torchrun.")
    labelled = recipe.readout.labels or len(data.train.labelled())
    if min(recipe.learning.batch, recipe.readout.batch, labelled) < ranks.world_size():
        raise UserError(f"A batch needs an image for each of the {ranks.world_size()} processes.")
    for key, count in (("images", recipe.images), ("readout.labels", recipe.readout.labels)):
        if count is not None and count < len(data.classes):
            raise UserError(
                f"{key} is {count}, which is fewer than the {len(data.classes)} classes."
            )
    check_noise(recipe)
    geometries = block_geometries(recipe.network, data.shape[1:], data.format.kind == "events")
    if recipe.network.blocks == "relu":
        _check_mirrored_borders(geometries)
    _check_memory(recipe, data, geometries, device)


def check_lava(recipe: Recipe) -> None:
    if recipe.learning.rule != "plastic":
        raise UserError(
            f"Only the local rule can learn inside Lava, and learning.rule is "
            f"{recipe.learning.rule!r}. Use the recipe plastic, or --set learning.rule=plastic."
        )
    require_lava()


def check_apart(out: Path, data: Data) -> None:
    """A folder of results among class folders would be read as one more class."""
    source = Path(data.source)
    if source.is_absolute() and out.resolve().is_relative_to(source):
        raise UserError(f"{out} is inside the data, {source}. Choose a folder outside it.")


def _check_mirrored_borders(geometries: list[Geometry]) -> None:
    for number, geometry in enumerate(geometries, 1):
        _, height, width = geometry.input
        if min(height, width) <= max(geometry.padding):
            raise UserError(
                f"Block {number} sees {height}×{width} positions, too few to mirror for a "
                f"kernel of {geometry.kernel[0]}. Use fewer blocks or larger images."
            )


def _check_memory(
    recipe: Recipe, data: Data, geometries: list[Geometry], device: torch.device
) -> None:
    needed = _peak_bytes(recipe, data, geometries)
    memory = psutil.virtual_memory().total
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    if needed > memory:
        raise UserError(
            f"Training would take about {needed / 1e9:.0f} GB, and the limit is the "
            f"{memory / 1e9:.0f} GB of this {device.type.upper()}. Lower learning.batch, the "
            "trials, network.channels or input.size."
        )


def _peak_bytes(recipe: Recipe, data: Data, geometries: list[Geometry]) -> float:
    learning = recipe.learning
    readout = recipe.readout
    spiking = recipe.network.blocks == "spiking"
    bins = min(readout.time_bins, data.shape[0]) if spiking and data.format.kind == "events" else 1
    neurons_an_image = features = weights = 0
    for block, geometry in enumerate(geometries):
        neurons = prod(geometry.neurons)
        per_trial = prod(geometry.output) if spiking else neurons
        neurons_an_image = max(neurons_an_image, neurons, learning.trials * per_trial)
        channels, height, width = geometry.output
        grid = of_block(readout.grid, block)
        features += bins * channels * min(grid, height) * min(grid, width)
        weights += channels * geometry.kernel_weights
    readouts = 2 if readout.calibrated else 1
    weights += readouts * len(data.classes) * features
    images = max(learning.batch, recipe.tuning.batch if recipe.tuning.updates else 0)
    block_update = _BYTES_PER_NEURON * images * neurons_an_image
    readout_update = _BYTES_PER_FEATURE * readout.batch * readout.trials * features
    return max(block_update, readout_update) / ranks.world_size() + _BYTES_PER_WEIGHT * weights
