"""Refuses, before any work, a recipe that cannot run on the data or on this machine."""

from pathlib import Path

import psutil
import torch

from sffl_chip.errors import UserError
from sffl_chip.graph.layers import pooled_size
from sffl_chip.lava import require_lava
from sffl_snn.data import Data
from sffl_snn.learning import ranks
from sffl_snn.model.levels import check_noise
from sffl_snn.recipes.schema import Recipe, of_block

_BYTES_PER_NEURON = 40  # in a learning block: its drive, its response, and their gradients
_BYTES_PER_WEIGHT = 40  # with its gradient, its optimiser state and its rounded copies


def check_limits(recipe: Recipe, data: Data, device: torch.device) -> None:
    frames, steps = data.shape[0], recipe.network.steps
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
    needed, memory = _peak_bytes(recipe, data), psutil.virtual_memory().total
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    if needed > memory:
        raise UserError(
            f"Training would take about {needed / 1e9:.0f} GB, and the limit is the "
            f"{memory / 1e9:.0f} GB of this {device.type.upper()}. Lower learning.batch, the "
            "trials, network.channels or input.size."
        )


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


def _peak_bytes(recipe: Recipe, data: Data) -> float:
    network, learning, readout = recipe.network, recipe.learning, recipe.readout
    frames, inputs, height, width = data.shape
    spiking = network.blocks == "spiking"
    bins = min(readout.time_bins, frames) if spiking and data.format.kind == "events" else 1
    scores = len(data.classes) * (2 if readout.calibrated else 1) * bins
    peak = weights = outputs = 0
    for block, channels in enumerate(network.channels):
        kernel, neurons = of_block(network.kernel, block), channels * height * width
        if network.blocks == "relu" and min(height, width) <= kernel // 2:
            raise UserError(
                f"Block {block + 1} sees {height}×{width} positions, too few to mirror for a "
                f"kernel of {kernel}. Use fewer blocks or larger images."
            )
        height, width = (
            pooled_size(side, of_block(network.pool, block)) for side in (height, width)
        )
        pooled, grid = channels * height * width, of_block(readout.grid, block)
        cells = channels * min(grid, height) * min(grid, width)
        outputs += cells
        per_trial = pooled if spiking else neurons
        peak = max(peak, learning.batch * max(neurons, learning.trials * per_trial))
        fan_in = of_block(network.fan_in, block)
        seen = inputs if fan_in == "all" or network.groups(block) == 1 else min(fan_in, inputs)
        weights += channels * seen * kernel**2 + scores * cells
        inputs = channels
    features = 10 * readout.batch * readout.trials * outputs * bins
    return (
        max(_BYTES_PER_NEURON * peak, features) / ranks.world_size() + _BYTES_PER_WEIGHT * weights
    )
