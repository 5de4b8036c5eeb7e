"""Whether training with noise protects against a chip's faults and against spoilt images."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.changes import changed
from sffl_snn.studies.measurements import QUIET, controls, evaluate, noise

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


def design(recipe: Recipe) -> Design:
    conditions = [
        *controls(measure),
        Condition("twice the noise", measure, noise(scale=2 * recipe.noise.scale), matched=True),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
    ]
    panel = partial(Panel, measure="accuracy", x="level", series="condition")
    panels = [
        panel(name.capitalize(), where={"test": name}, x_label=unit)
        for name, (unit, _) in TESTS.items()
    ]
    paired = [replace(each, against="no noise") for each in panels]
    caption = "Each seed runs on a chip of its own, whose faults no network met in training."
    return Design(
        "Does training with noise protect against mismatch, fewer weight bits and spoilt images?",
        conditions,
        [Chart("", caption, panels), Chart("paired", "The same, as differences.", paired)],
        [{"condition": "no noise"}],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    seed, harmless = run.recipe.seed, {key: TESTS[name][1][0] for name, key in _FAULTS.items()}
    run = run.with_settings(harmless | {"test.mismatch.chip_seed": seed})
    clean = evaluate(run, data.test)
    for name, (_, levels) in TESTS.items():
        if name not in _FAULTS and data.format.kind != "images":
            continue
        yield Reading(name, levels[0], {"accuracy": clean.accuracy})
        for level in levels[1:]:
            if name in _FAULTS:
                accuracy = evaluate(run.with_settings({_FAULTS[name]: level}), data.test).accuracy
            else:
                accuracy = evaluate(run, changed(data.test, name, level, seed)).accuracy
            lost = clean.accuracy - accuracy
            yield Reading(name, level, {"accuracy": accuracy, "accuracy_lost": lost})
