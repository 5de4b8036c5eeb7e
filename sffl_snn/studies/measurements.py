"""Conditions, tests and measures that several studies use."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sffl_chip.circuit import Result
from sffl_snn.data import Split
from sffl_snn.learning.sensor import with_blur, with_jpeg, with_pixel_noise
from sffl_snn.recipes import Recipe
from sffl_snn.recipes.loading import KEYS
from sffl_snn.recipes.schema import NoiseSettings
from sffl_snn.runs.run import Run
from sffl_snn.seeds import generator
from sffl_snn.studies.design import Condition, MeasureFunction, Reading

TIMING_STEPS = 4  # the shortest window in which the timing of spikes is studied


def noise(**levels: Any) -> dict[str, Any]:
    """Settings for the same noise in training and at test."""
    trained = {f"noise.{source}": level for source, level in levels.items()}
    tested = {f"test.{key}": level for key, level in trained.items() if f"test.{key}" in KEYS}
    return trained | tested


def window(steps: int) -> dict[str, Any]:
    """Settings for the same window in training and at test."""
    return {"network.steps": steps, "test.steps": steps}


QUIET = noise(scale=0)
QUIET_NEURONS = noise(**dict.fromkeys(NoiseSettings.model_fields.keys() - {"scale"}, 0))
UNTRAINED = {"learning.updates": 0}
KERNELS_KEPT: dict[str, Any] = UNTRAINED | {"tuning.updates": 0}


def controls(measure: MeasureFunction) -> list[Condition]:
    """The recipe as it is, and its two controls."""
    return [
        Condition("default", measure),
        Condition("no noise", measure, QUIET),
        Condition("untrained", measure, UNTRAINED),
    ]


def with_room_for_timing(conditions: Sequence[Condition], recipe: Recipe) -> list[Condition]:
    """In windows of at least `TIMING_STEPS`: in a single step, a late spike is just a lost one.

    A quiet network was tuned for the recipe's window: it learns there, and keeps its rates.
    """
    if recipe.network.steps >= TIMING_STEPS:
        return list(conditions)
    longer = window(TIMING_STEPS)
    lengthened = []
    for condition in conditions:
        settings = condition.settings
        is_quiet = settings.get("noise.scale") == 0
        if condition.rates_of is not None:
            condition = replace(condition, rates_of={**condition.rates_of, **longer})
        elif is_quiet:
            condition = replace(condition, rates_of=QUIET)
        if is_quiet and condition.blocks_from is None:
            condition = replace(condition, blocks_from=settings)
        lengthened.append(replace(condition, settings={**settings, **longer}))
    return lengthened


def corrupted(split: Split, corruption: str, level: float, seed: int) -> Split:
    """Pictures as another camera would give them.

    The level of "pixel noise" is its standard deviation as a share of the full range, that of
    "blur" is in pixels, that of "contrast" is a factor, and that of "JPEG" is the quality.
    """
    match corruption:
        case "pixel noise":
            pixels = with_pixel_noise(split.images, 255 * level, generator(seed, corruption))
        case "blur":
            pixels = with_blur(split.images, level)
        case "contrast":
            floats = split.images.astype(np.float32)  # [image, frame, channel, y, x]
            faint = level * floats + (1 - level) * floats.mean((1, 3, 4), keepdims=True)
            pixels = faint.round().clip(0, 255).astype(np.uint8)
        case "JPEG":
            pixels = with_jpeg(split.images, level)
        case _:
            raise ValueError(f"There is no corruption {corruption!r}.")
    return replace(split, images=pixels)


def evaluate(run: Run, split: Split, trials: int | None = None) -> Result:
    """With the run's own seed, so that each seed of a study also has its own test noise."""
    return run.evaluate(split, trials=trials, seed=run.recipe.seed, progress=False)


def trial_scores(result: Result) -> np.ndarray:
    """What each trial would score alone, [trial, image, class]. All trials must have been run."""
    assert (result.trials_used == len(result.sums)).all()
    return result.circuit.readout.trial_scores(result.sums, result.steps)


def accuracy_of(scores: np.ndarray, labels: np.ndarray) -> float:
    """Of the mean over trials of scores [trial, image, class]."""
    return float(np.mean(scores.mean(axis=0).argmax(axis=-1) == labels))


def firing_rates(result: Result) -> np.ndarray:
    """Spikes per neuron and step: [block]."""
    assert result.meter
    neurons = [math.prod(layer.shape) for layer in result.circuit.layers]
    return np.divide(result.meter.activity.spikes, neurons) / result.steps


def costs_of(result: Result, trials: int | None = None) -> dict[str, float]:
    """What an image costs, in the trials that it used or in so many."""
    costs = result.costs
    assert costs
    share = trials / costs.trials if trials else 1
    return {"synaptic_events": share * costs.synaptic_events, "energy": share * costs.microjoules}


def by_trials(result: Result, numbers: Sequence[int]) -> Iterator[Reading]:
    """The accuracy and the costs of the first so many trials."""
    scores = trial_scores(result)
    for trials in numbers:
        accuracy = accuracy_of(scores[:trials], result.labels)
        costs = costs_of(result, min(trials, len(scores)))
        yield Reading(trials_name(trials), None, {"accuracy": accuracy, **costs})


def trials_name(trials: int) -> str:
    return "1 trial" if trials == 1 else f"{trials} trials"
