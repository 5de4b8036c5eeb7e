"""Training noise against test noise."""

from collections.abc import Iterator, Sequence
from functools import partial

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.recipes.loading import KEYS
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.sweep import Grid, grid_points, is_numeric, point_name
from sffl_snn.studies.measurements import QUIET, UNTRAINED, by_trials, controls, evaluate, noise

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
    source, at_test = key.removeprefix("noise."), tuple(levels) if f"test.{key}" in KEYS else ()
    crossed = partial(measure, key=key, levels=at_test)
    stages = [
        *controls(measure),
        Condition("untrained, no noise", measure, UNTRAINED | QUIET),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
        Condition("noise for the readout only", measure, blocks_from=QUIET),
    ]
    trained = [
        Condition(
            point_name(point), crossed, noise(**{source: point[key]}), matched=True, factors=point
        )
        for point in points
    ]
    own = ["1 trial", f"{TRIALS[-1]} trials"]
    curve = partial(Panel, x=key, series="test", where={"test": own}, x_label=key)
    dots = partial(Panel, series="test", where={"condition": [each.name for each in stages]})
    panels = [
        curve("Tested as trained", "accuracy"),
        curve("By level", "accuracy", against="no noise"),
        dots("Where the noise acts", "accuracy"),
        dots("By stage", "accuracy", against="no noise"),
        Panel(
            "Trained at each curve's level, tested at others",
            "accuracy",
            x="level",
            series="condition",
            where={"test": "other noise"},
            x_label=f"{key} at test, 1 trial",
        ),
    ]
    caption = (
        "Without noise, a network has its own tuned settings. At other levels, each block's mean "
        "drive is moved until it fires as the default's does. In c and d the blocks learn with or "
        "without the recipe's noise, and the readout is then fitted and tested with or without it."
    )
    return Design(
        "Is there a best level of noise above zero?",
        stages + trained,
        [Chart("", caption, panels)],
        [{"condition": "no noise"}],
    )


def measure(run: Run, data: Data, key: str = "", levels: Sequence[float] = ()) -> Iterator[Reading]:
    alike = not (run.test_noise.scale or run.test.looks)  # then one trial stands for all
    first, *_ = readings = list(
        by_trials(run, evaluate(run, data.test, 1 if alike else TRIALS[-1]), TRIALS)
    )
    yield from readings
    known = {_noise_of(run): first.values}  # a phase, for one, cannot grow beyond a threshold
    for level in levels:
        tested = run.with_settings({f"test.{key}": level})
        if _noise_of(tested) not in known:
            known[_noise_of(tested)] = {"accuracy": evaluate(tested, data.test, 1).accuracy}
        yield Reading("other noise", level, known[_noise_of(tested)])


def _noise_of(run: Run) -> tuple[object, ...]:
    return tuple(layer.noise for layer in run.circuit.layers)
