"""Whether training with noise protects against a chip's faults and against spoilt images."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from sffl_snn.data import Data, Split
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.seeds import generator
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import AGAINST_QUIET, QUIET, controls, evaluate, noise

# By test: the unit, and the levels, of which the first does no harm.
TESTS = {
    "threshold mismatch": ("Relative standard deviation", (0, 0.1, 0.2, 0.4)),
    "weight mismatch": ("Relative standard deviation", (0, 0.1, 0.2, 0.4)),
    "dead neurons": ("Share of the neurons", (0, 0.05, 0.1, 0.2)),
    "weight bits": ("Bits", (8, 5, 4, 3)),
    "pixel noise": ("Standard deviation (of the full range)", (0, 0.05, 0.1, 0.2)),
    "blur": ("Standard deviation (pixels)", (0, 0.5, 1, 1.5)),
}
_FAULTS = {
    "threshold mismatch": "test.mismatch.thresholds",
    "weight mismatch": "test.mismatch.weights",
    "dead neurons": "test.mismatch.dead",
    "weight bits": "test.mismatch.weight_bits",
}
_CORRUPTIONS: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "pixel noise": lambda x, level, rng: x + 255 * level * rng.standard_normal(x.shape, "f"),
    "blur": lambda x, level, rng: gaussian_filter(x, (0, 0, 0, level, level)),
}


def design(recipe: Recipe) -> Design:
    conditions = [
        *controls(measure),
        Condition("twice the noise", measure, noise(scale=2 * recipe.noise.scale)),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
    ]

    def panels(paired: bool) -> list[Panel]:
        return [
            Panel(
                name.capitalize(),
                "accuracy",
                "level",
                "condition",
                {"test": name},
                unit,
                paired=paired,
            )
            for name, (unit, _) in TESTS.items()
        ]

    caption = "No network met these faults in training. Each seed runs on a chip of its own."
    return Design(
        "Does training with noise protect against mismatch, fewer weight bits and spoilt images?",
        conditions,
        [
            Chart("", caption, panels(False)),
            Chart("paired", "The same, as differences from no noise.", panels(True)),
        ],
        [AGAINST_QUIET],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    seed, harmless = run.recipe.seed, {key: TESTS[name][1][0] for name, key in _FAULTS.items()}
    run = run.with_settings(harmless | {"test.mismatch.chip_seed": seed})
    clean = evaluate(run, data.test).accuracy
    for name, (_, levels) in TESTS.items():
        for level in levels:
            if level == levels[0]:
                accuracy = clean
            elif name in _FAULTS:
                accuracy = evaluate(run.with_settings({_FAULTS[name]: level}), data.test).accuracy
            else:
                accuracy = evaluate(run, corrupted(data.test, name, level, seed)).accuracy
            yield Reading(name, level, {"accuracy": accuracy, "accuracy_lost": clean - accuracy})


def corrupted(split: Split, name: str, level: float, seed: int) -> Split:
    pixels = _CORRUPTIONS[name](split.images.astype(np.float32), level, generator(seed, name))
    return replace(split, images=pixels.round().clip(0, 255).astype(np.uint8))
