"""Measurements and conditions that several studies use."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sffl_chip.circuit import Result
from sffl_snn.data import Split
from sffl_snn.recipes.loading import KEYS
from sffl_snn.recipes.schema import NoiseSettings
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Condition, Measurement, Reading


def noise(**levels: Any) -> dict[str, Any]:
    """Settings for the same noise in training and at test."""
    tested = {f"test.noise.{source}": level for source, level in levels.items()}
    trained = {f"noise.{source}": level for source, level in levels.items()}
    return trained | {key: level for key, level in tested.items() if key in KEYS}


QUIET = noise(scale=0)
STILL_NEURONS = noise(**dict.fromkeys(NoiseSettings.model_fields.keys() - {"scale"}, 0))
UNTRAINED = {"learning.updates": 0}


def controls(measurement: Measurement) -> list[Condition]:
    """The recipe as it is, and its two controls."""
    return [
        Condition("default", measurement),
        Condition("no noise", measurement, QUIET),
        Condition("untrained", measurement, UNTRAINED),
    ]


def evaluate(run: Run, split: Split, trials: int | None = None) -> Result:
    return run.evaluate(split, trials=trials, seed=run.recipe.seed, progress=False)


def scores_of(run: Run, outputs: np.ndarray) -> np.ndarray:
    """What each trial would score alone, from Y. Both are [trial, image, class]."""
    return outputs**2 if run.recipe.readout.score == "square" else outputs


def accuracy_of(scores: np.ndarray, labels: np.ndarray) -> float:
    """Of the mean over trials of scores [trial, image, class]."""
    return float(np.mean(scores.mean(axis=0).argmax(axis=-1) == labels))


def firing_rates(run: Run, evaluation: Result) -> np.ndarray:
    """Spikes per neuron and step: [block]."""
    assert evaluation.meter
    neurons = [math.prod(layer.shape) for layer in run.circuit.layers]
    return np.divide(evaluation.meter.activity.spikes, neurons) / evaluation.steps


def by_trials(run: Run, evaluation: Result, trials: Sequence[int]) -> Iterator[Reading]:
    """The accuracy of the first so many trials."""
    scores = scores_of(run, evaluation.outputs)
    for number in trials:
        test = "1 trial" if number == 1 else f"{number} trials"
        yield Reading(test, None, {"accuracy": accuracy_of(scores[:number], evaluation.labels)})
