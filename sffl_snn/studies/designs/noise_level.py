"""Training noise against test noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.sweep import Grid, grid_points, is_numeric, point_name
from sffl_snn.studies.measurements import (
    AGAINST_QUIET,
    QUIET,
    UNTRAINED,
    by_trials,
    controls,
    evaluate,
    noise,
)

SCALES = (0, 0.5, 1, 2, 4)
TRIALS = (1, 4)


def design(recipe: Recipe, grid: Grid | None = None) -> Design:
    grid = grid or {"noise.scale": SCALES}
    points, ((key, levels), *others) = grid_points(grid), grid.items()
    if others or not key.startswith("noise.") or not is_numeric(levels):
        raise UserError(
            "The study noise-level takes one noise key with a list of numbers, such as --grid "
            f'"noise.membrane=[0, 0.1, 0.2]", not {dict(grid)}.'
        )
    source, crossed = key.removeprefix("noise."), partial(measure, key=key, levels=tuple(levels))
    stages = [
        *controls(measure),
        Condition("untrained, no noise", measure, UNTRAINED | QUIET),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
        Condition("noise for the readout only", measure, blocks_from=QUIET),
    ]
    trained = [
        Condition(point_name(point), crossed, noise(**{source: point[key]}), factors=point)
        for point in points
    ]
    own, unit = ["1 trial", f"{TRIALS[-1]} trials"], _unit(source)
    curve = partial(
        Panel,
        x=key,
        series="test",
        where={"test": own},
        x_label=f"{key} {unit}, in training and at test",
    )
    dots = partial(Panel, series="test", where={"condition": [each.name for each in stages]})
    panels = [
        curve("Tested as trained", "accuracy"),
        curve("Against no noise", "accuracy", paired=True),
        dots("Where the noise acts", "accuracy"),
        dots("Against no noise", "accuracy", paired=True),
        Panel(
            "Trained at each curve's level, tested at others",
            "accuracy",
            x="level",
            series="condition",
            where={"test": "other noise"},
            x_label=f"{key} {unit} at test, 1 trial",
        ),
    ]
    conclusion = replace(panels[1], where={"test": own, key: [each for each in levels if each]})
    caption = (
        "Each block's mean drive is moved until it fires as the default's does. In c and d the "
        "blocks learn with or without the recipe's noise, and the readout is then fitted and "
        "tested with or without it."
    )
    return Design(
        "Is there a best level of noise above zero?",
        [replace(each, matched=True) for each in (*stages, *trained)],
        [Chart("", caption, panels, [conclusion])],
        [AGAINST_QUIET],
    )


def measure(run: Run, data: Data, key: str = "", levels: Sequence[float] = ()) -> Iterator[Reading]:
    yield from by_trials(run, evaluate(run, data.test, TRIALS[-1]), TRIALS)
    for level in levels:
        tested = evaluate(run.with_settings({f"test.{key}": level}), data.test, 1)
        yield Reading("other noise", level, {"accuracy": tested.accuracy})


def _unit(source: str) -> str:
    if source in ("delay", "failure", "dropout"):
        return "(probability)"
    return {"scale": "(factor)", "input": "(standard deviations)"}.get(source, "(thresholds)")
