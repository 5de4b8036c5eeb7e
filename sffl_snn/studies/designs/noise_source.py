"""Each source of noise alone, at matched firing rates."""

from collections.abc import Iterator
from dataclasses import replace

from sffl_snn.analysis import fano_factors
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import (
    AGAINST_QUIET,
    QUIET,
    UNTRAINED,
    by_trials,
    evaluate,
    firing_rates,
    noise,
)
from sffl_snn.studies.words import setting_name

LEVELS = {
    "phase": 1,
    "membrane": 0.1,
    "shared": 0.1,
    "threshold": 0.2,
    "delay": 0.3,
    "failure": 0.1,
    "input": 1,
    "dropout": 0.2,
}
TRIALS = (1, 4)
_FANO_IMAGES, _FANO_TRIALS = 32, 16


def design(recipe: Recipe) -> Design:
    conditions = [
        Condition("default", measure),
        Condition("no noise", measure, QUIET, matched=True),
        Condition("untrained", measure, UNTRAINED),
    ]
    for source, level in LEVELS.items():
        alone = noise(scale=1, gaussian=0, **dict.fromkeys(LEVELS, 0) | {source: level})
        name = f"{setting_name(f'noise.{source}')} {level}"
        conditions.append(Condition(name, measure, alone, matched=True))
    panels = [
        Panel("Accuracy", "accuracy", series="test"),
        Panel("Against no noise", "accuracy", series="test", paired=True),
        Panel("The rates reached", "firing_rate", series="test"),
        Panel("How variable the counts are", "fano_factor", series="test"),
    ]
    sources = [each.name for each in conditions[-len(LEVELS) :]]
    conclusion = replace(panels[1], where={"condition": sources})
    caption = (
        "One source at a time, in training and at test, in the units of its recipe key. Each "
        "block's mean drive is moved until it fires, untrained, as the default's does; c shows the "
        "rates after training."
    )
    return Design(
        "Which source of noise serves best, at the same firing rate?",
        conditions,
        [Chart("", caption, panels, [conclusion])],
        [AGAINST_QUIET],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    evaluation = evaluate(run, data.test, TRIALS[-1])
    yield from by_trials(run, evaluation, TRIALS)
    images = data.test.subset(_FANO_IMAGES).images
    counts = run.with_settings(trials=_FANO_TRIALS).counts(images, seed=run.recipe.seed)
    for block, rate in enumerate(firing_rates(run, evaluation)):
        values, fano = {"firing_rate": rate}, fano_factors(counts[block])
        if fano.count():
            values["fano_factor"] = fano.mean()
        yield Reading(f"block {block + 1}", None, values)
