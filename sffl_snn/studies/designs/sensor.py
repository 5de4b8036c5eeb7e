"""What the neurons' noise and the sensor's each earn, and how much of that is augmentation."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import QUIET_NEURONS, controls, corrupted, costs_of, evaluate

CORRUPTIONS = {"pixel noise": 0.05, "blur": 1, "JPEG": 75, "contrast": 0.5}


def design(recipe: Recipe) -> Design:
    if not recipe.noise.scale * recipe.noise.sensor:
        raise UserError("The study sensor needs a recipe with noise.sensor above 0.")
    quiet_neurons = recipe.quiet.model_dump(exclude_unset=True) | QUIET_NEURONS
    shared_sensor = {"noise.sensor_shared": True}
    conditions = [
        *controls(measure),
        Condition("neurons only", measure, {"noise.sensor": 0}),
        Condition("sensor only", measure, quiet_neurons),
        Condition("neurons, shared sensor", measure, shared_sensor),
        Condition("shared sensor only", measure, quiet_neurons | shared_sensor),
    ]
    contrasted = ("neurons only", "sensor only", "neurons, shared sensor", "untrained")
    main_tests = {"test": ["clean", "changed"]}
    by_condition = partial(Panel, measure="accuracy", series="test", where=main_tests)
    default = partial(Panel, "Default", "accuracy", "test", where={"condition": "default"})
    caption = (
        "The default has the neurons' noise, and sensor noise that differs between trials. Shared "
        "sensor noise is the same in all trials, so it is mere augmentation. 'Changed' is the mean "
        "over pixel noise of 0.05, a blur of 1 pixel, JPEG at quality 75 and half the contrast."
    )
    panels = [
        by_condition("By condition"),
        by_condition("", against="no noise"),
        *(default(against=reference) for reference in contrasted),
    ]
    return Design(
        "What do the neurons' noise and the sensor's each earn?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "no noise"}],
        [("default", reference) for reference in contrasted],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    clean = evaluate(run, data.test)
    yield Reading("clean", None, {"accuracy": clean.accuracy, **costs_of(clean)})
    if data.format.kind != "images":
        return
    accuracies = {}
    for corruption, level in CORRUPTIONS.items():
        split = corrupted(data.test, corruption, level, run.recipe.seed)
        accuracies[corruption] = evaluate(run, split).accuracy
    yield Reading("changed", None, {"accuracy": fmean(accuracies.values())})
    for corruption, accuracy in accuracies.items():
        yield Reading(corruption, None, {"accuracy": accuracy})
