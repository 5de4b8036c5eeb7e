"""Each source of noise alone, at matched firing rates."""

from collections.abc import Iterator

from sffl_snn.analysis import fano_factors
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import (
    QUIET_NEURONS,
    TIMING_STEPS,
    by_trials,
    controls,
    evaluate,
    firing_rates,
    noise,
    with_room_for_timing,
)

SOURCES = {
    "random phase": ("phase", 1),
    "membrane noise": ("membrane", 0.1),
    "shared noise": ("shared", 0.1),
    "threshold noise": ("threshold", 0.2),
    "spike delay": ("delay", 0.3),
    "release failure": ("failure", 0.1),
    "input noise": ("input", 1),
    "input dropout": ("dropout", 0.2),
}
TRIALS = (1, 4)
_FANO_IMAGES = 32
_FANO_TRIALS = 16


def design(recipe: Recipe) -> Design:
    conditions = controls(measure)
    for name, (source, level) in SOURCES.items():
        alone = QUIET_NEURONS | noise(scale=1, sensor=0, **{source: level})
        conditions.append(Condition(f"{name} {level}", measure, alone, rates_of={}))
    panels = [
        Panel("Accuracy", "accuracy", series="test"),
        Panel("", "accuracy", series="test", against="no noise"),
        Panel("The rates reached", "firing_rate", series="test"),
        Panel("How variable the counts are", "fano_factor", series="test"),
    ]
    caption = (
        "One source at a time, in training and at test, in the units of its recipe key. Windows "
        f"have {max(recipe.network.steps, TIMING_STEPS)} steps. Each block's mean drive is moved "
        "until it fires, untrained, as the default's does; c shows the rates after training."
    )
    return Design(
        "Which source of noise serves best, at the same firing rate?",
        with_room_for_timing(conditions, recipe),
        [Chart("", caption, panels)],
        [{"condition": "no noise"}],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    result = evaluate(run, data.test, max(TRIALS) if run.test_noise.scale else 1)
    yield from by_trials(result, TRIALS)
    images = data.test.subset(_FANO_IMAGES).images
    counts = run.with_settings(trials=_FANO_TRIALS).counts(images, seed=run.recipe.seed)
    for block, rate in enumerate(firing_rates(result)):
        values = {"firing_rate": rate}
        fano = fano_factors(counts[block])
        if fano.count():
            values["fano_factor"] = fano.mean()
        yield Reading(f"block {block + 1}", None, values)
