"""Noise changes firing rates, and with them accuracy and energy. The mean drive makes up for it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sffl_snn.data import Data
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.recipes.schema import of_block
from sffl_snn.runs.run import Run
from sffl_snn.runs.training import train
from sffl_snn.studies.measurements import KERNELS_KEPT, evaluate, firing_rates

_IMAGES = 128
_ROUNDS = 6
_TOLERANCE = 0.02  # of the log of a rate
_SILENT_RATE = 1e-4  # keeps that log finite
_LOG_RATE_SLOPE = 1.5  # for a Gaussian drive: its rise with an offset of one gain
_RATES_ONLY = KERNELS_KEPT | {  # the least training after which blocks fire
    "readout": {"epochs": 1, "calibrated": False, "familiarity": False},
    "budget": {"microjoules": None, "cores": None},
    "test": {"trials": 1, "steps": None},
}


def match_rates(
    recipe: Recipe, target: Recipe, data: Data, start: Run | None, device: str
) -> Recipe:
    """`recipe` with the offsets at which its blocks fire as those of `target` do.

    Both have the kernels of `start`, or random ones. If the blocks learn under a drive of their
    own, that is matched too.
    """
    sample = data.train.labelled().subset(_IMAGES)
    data = replace(data, train=sample, test=sample)

    def log_rates(recipe: Recipe) -> np.ndarray:
        run = train(recipe, data, None, _RATES_ONLY, start=start, device=device, progress=False)
        return np.log(firing_rates(evaluate(run, sample)) + _SILENT_RATE)

    offsets = {"network.offset": _offsets_for(log_rates(target), recipe, log_rates)}
    learning = recipe.learning
    if learning.updates and (learning.gain or learning.offset):
        wanted = log_rates(_while_learning(target))
        offsets["learning.offset"] = _offsets_for(wanted, _while_learning(recipe), log_rates)
    return load_recipe(recipe, offsets)


def _offsets_for(
    wanted: np.ndarray, recipe: Recipe, log_rates: Callable[[Recipe], np.ndarray]
) -> list[float]:
    """The `network.offset` of each block at which the recipe's `log_rates` are the wanted ones."""
    blocks = range(len(recipe.network.channels))
    offsets = np.array([of_block(recipe.network.offset, block) for block in blocks])
    gains = np.array([of_block(recipe.network.gain, block) for block in blocks])
    step_sizes = gains / _LOG_RATE_SLOPE
    last_error = np.zeros(len(blocks))
    for _ in range(_ROUNDS):
        error = wanted - log_rates(load_recipe(recipe, {"network.offset": offsets.tolist()}))
        if np.abs(error).max() < _TOLERANCE:
            break
        overshot_by_half = error * last_error < -(last_error**2) / 2
        step_sizes[overshot_by_half] /= 2
        offsets = (offsets + step_sizes * error.clip(-1, 1)).round(4)
        last_error = error
    return offsets.tolist()


def _while_learning(recipe: Recipe) -> Recipe:
    """A network that always has the drive under which this one's blocks learn."""
    learning = recipe.learning
    network = recipe.network
    settings = {
        "network.gain": learning.gain or network.gain,
        "network.offset": learning.offset or network.offset,
    }
    return load_recipe(recipe, settings)
