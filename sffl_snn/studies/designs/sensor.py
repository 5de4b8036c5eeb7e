"""What the neurons' noise and the sensor's each earn, and how much of that is augmentation."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.changes import changed
from sffl_snn.studies.measurements import STILL_NEURONS, controls, evaluate

LEVELS = {"pixel noise": 0.05, "blur": 1, "JPEG": 75, "contrast": 0.5}


def design(recipe: Recipe) -> Design:
    if not recipe.noise.scale * recipe.noise.sensor:
        raise UserError("The study sensor needs a recipe with noise.sensor above 0.")
    quiet = recipe.quiet.model_dump(exclude_unset=True) | STILL_NEURONS
    shared = {"noise.sensor_shared": True}
    parts = [
        Condition("neurons only", measure, {"noise.sensor": 0}),
        Condition("sensor only", measure, quiet),
        Condition("neurons, shared sensor", measure, shared),
        Condition("shared sensor only", measure, quiet | shared),
    ]
    both = partial(Panel, measure="accuracy", series="test", where={"test": ["clean", "changed"]})
    others = [*(each.name for each in parts[:3]), "untrained"]
    default = partial(Panel, "Default", "accuracy", "test", where={"condition": "default"})
    caption = (
        "The default has the neurons' noise, and sensor noise that differs between trials. Shared "
        "sensor noise is the same in all trials, so it is mere augmentation. 'Changed' is the mean "
        "over pixel noise of 0.05, a blur of 1 pixel, JPEG at quality 75 and half the contrast."
    )
    panels = [
        both("By condition"),
        both("", against="no noise"),
        *(default(against=other) for other in others),
    ]
    return Design(
        "What do the neurons' noise and the sensor's each earn?",
        [*controls(measure), *parts],
        [Chart("", caption, panels)],
        [{"condition": "no noise"}],
        [("default", other) for other in others],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    tests = {"clean": evaluate(run, data.test).accuracy}
    if data.format.kind == "images":
        splits = ((n, changed(data.test, n, level, run.recipe.seed)) for n, level in LEVELS.items())
        each = {name: evaluate(run, split).accuracy for name, split in splits}
        tests |= {"changed": fmean(each.values()), **each}
    for test, accuracy in tests.items():
        yield Reading(test, None, {"accuracy": accuracy})
