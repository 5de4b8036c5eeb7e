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
from sffl_snn.studies.measurements import (
    AGAINST_QUIET,
    QUIET,
    UNTRAINED,
    evaluate,
    firing_rates,
    noise,
)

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
    "contrast": lambda x, level, rng: level * x + (1 - level) * x.mean((1, 3, 4), keepdims=True),
}


def design(recipe: Recipe) -> Design:
    twice = noise(scale=2 * recipe.noise.scale)
    conditions = [
        Condition("default", measure),
        Condition("no noise", measure, QUIET, blocks_from=QUIET, matched=True),
        Condition("untrained", measure, UNTRAINED, blocks_from=UNTRAINED, matched=True),
        Condition("twice the noise", measure, twice, blocks_from=twice, matched=True),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}, matched=True),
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

    rates = Panel("The rates reached", "firing_rate", "level", "condition", x_label="Block")
    conclusion = Panel(
        "With the default's noise against none",
        "accuracy_lost",
        "level",
        "test",
        {"condition": "default"},
        paired=True,
    )
    caption = (
        "No network met these faults in training. Each seed runs on a chip of its own. Each "
        "block's mean drive is moved until it fires as the default's does."
    )
    return Design(
        "Does training with noise protect against mismatch, fewer weight bits and spoilt images?",
        conditions,
        [
            Chart("", caption, [*panels(False), rates], [conclusion]),
            Chart(
                "paired",
                "The same, as differences from no noise.",
                panels(True),
                [replace(conclusion, measure="accuracy")],
            ),
        ],
        [AGAINST_QUIET],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    seed, harmless = run.recipe.seed, {key: TESTS[name][1][0] for name, key in _FAULTS.items()}
    run = run.with_settings(harmless | {"test.mismatch.chip_seed": seed})
    clean = evaluate(run, data.test)
    for block, rate in enumerate(firing_rates(run, clean), 1):
        yield Reading("no fault", block, {"firing_rate": rate})
    for name, (_, levels) in TESTS.items():
        yield Reading(name, levels[0], {"accuracy": clean.accuracy})
        for level in levels[1:]:
            if name in _FAULTS:
                accuracy = evaluate(run.with_settings({_FAULTS[name]: level}), data.test).accuracy
            else:
                accuracy = evaluate(run, corrupted(data.test, name, level, seed)).accuracy
            lost = clean.accuracy - accuracy
            yield Reading(name, level, {"accuracy": accuracy, "accuracy_lost": lost})


def corrupted(split: Split, name: str, level: float, seed: int) -> Split:
    pixels = _CORRUPTIONS[name](split.images.astype(np.float32), level, generator(seed, name))
    return replace(split, images=pixels.round().clip(0, 255).astype(np.uint8))
