"""Whether training with noise protects against a chip's faults and against spoilt images."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import QUIET, controls, corrupted, evaluate, noise


class Fault(NamedTuple):
    """Of the chip if it has a recipe `key`, and otherwise of the images."""

    unit: str
    levels: tuple[float, ...]  # the first does no harm
    key: str | None = None


_SPREAD = "Relative standard deviation"
FAULTS = {
    "threshold mismatch": Fault(_SPREAD, (0, 0.1, 0.2, 0.4), "test.mismatch.thresholds"),
    "weight mismatch": Fault(_SPREAD, (0, 0.1, 0.2, 0.4), "test.mismatch.weights"),
    "dead neurons": Fault("Share of the neurons", (0, 0.05, 0.1, 0.2), "test.mismatch.dead"),
    "weight bits": Fault("Bits", (8, 5, 4, 3), "test.mismatch.weight_bits"),
    "pixel noise": Fault("Standard deviation (of the full range)", (0, 0.05, 0.1, 0.2)),
    "blur": Fault("Standard deviation (pixels)", (0, 0.5, 1, 1.5)),
}


def design(recipe: Recipe) -> Design:
    conditions = [
        *controls(measure),
        Condition("twice the noise", measure, noise(scale=2 * recipe.noise.scale), rates_of={}),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
    ]
    panels = [
        Panel(name.capitalize(), "accuracy", "level", "condition", {"test": name}, fault.unit)
        for name, fault in FAULTS.items()
    ]
    paired = [replace(panel, against="no noise") for panel in panels]
    caption = "Each seed runs on a chip of its own, whose faults no network met in training."
    return Design(
        "Does training with noise protect against mismatch, fewer weight bits and spoilt images?",
        conditions,
        [Chart("", caption, panels), Chart("paired", "The same, as differences.", paired)],
        [{"condition": "no noise"}],
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    seed = run.recipe.seed
    faultless = {fault.key: fault.levels[0] for fault in FAULTS.values() if fault.key}
    run = run.with_settings(faultless | {"test.mismatch.chip_seed": seed})
    clean = evaluate(run, data.test).accuracy
    for name, fault in FAULTS.items():
        if not fault.key and data.format.kind != "images":
            continue
        harmless, *levels = fault.levels
        yield Reading(name, harmless, {"accuracy": clean})
        for level in levels:
            if fault.key:
                accuracy = evaluate(run.with_settings({fault.key: level}), data.test).accuracy
            else:
                accuracy = evaluate(run, corrupted(data.test, name, level, seed)).accuracy
            yield Reading(name, level, {"accuracy": accuracy, "accuracy_lost": clean - accuracy})
