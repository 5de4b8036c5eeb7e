"""Noise changes firing rates. To compare sources fairly, the mean drive makes up for that."""

from dataclasses import replace

import numpy as np

from sffl_snn.data import Data
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.recipes.schema import of_block
from sffl_snn.runs.training import train
from sffl_snn.studies.measurements import evaluate, firing_rates

_IMAGES, _ROUNDS, _TOLERANCE = 128, 6, 0.02
_UNTRAINED = {"learning.updates": 0, "readout.epochs": 1}


def match_rates(recipe: Recipe, target: Recipe, data: Data, device: str) -> Recipe:
    """`recipe` with the offsets at which its untrained blocks fire as those of `target` do."""
    few = data.train.labelled().subset(_IMAGES)
    data = replace(data, train=few, test=few)

    def log_rates(recipe: Recipe) -> np.ndarray:
        run = train(recipe, data, None, _UNTRAINED, device=device, progress=False)
        return np.log(firing_rates(run, evaluate(run, few)) + 1e-4)

    network, blocks = recipe.network, range(len(recipe.network.channels))
    offsets = np.array([of_block(network.offset, block) for block in blocks])
    # For a Gaussian drive, the log of the rate rises by about 1.5 with an offset of one gain.
    strides = np.array([of_block(network.gain, block) for block in blocks]) / 1.5
    wanted, before = log_rates(target), np.zeros(len(blocks))
    for _ in range(_ROUNDS):
        error = wanted - log_rates(recipe)
        if np.abs(error).max() < _TOLERANCE:
            break
        strides[error * before < -(before**2) / 2] /= 2  # where the last step overshot by far
        offsets, before = offsets + strides * error.clip(-1, 1), error
        recipe = load_recipe(recipe, {"network.offset": offsets.round(4).tolist()})
    return recipe
