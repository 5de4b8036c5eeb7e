"""A user's own grid over recipe keys."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import controls, evaluate, firing_rates

Grid = Mapping[str, Sequence[Any]]
MAX_POINTS = 1000


def design(recipe: Recipe, grid: Grid | None = None) -> Design:
    if not grid:
        raise UserError('A sweep needs a grid, such as --grid "noise.membrane=[0, 0.1, 0.2]".')
    conditions = controls(measure)
    for settings in grid_points(grid):
        factors = {
            key: value if is_numeric(grid[key]) else _text(value) for key, value in settings.items()
        }
        conditions.append(Condition(point_name(settings), measure, settings, factors=factors))
    panels = [Panel("Accuracy", "accuracy"), Panel("", "accuracy", against="default")]
    first, *others = grid
    if is_numeric(grid[first]) and len(others) <= 1:
        title = f"By {' and '.join(grid)}"
        panels.append(Panel(title, "accuracy", first, next(iter(others), None), x_label=first))
    return Design(
        f"How does accuracy depend on {', '.join(grid)}?",
        conditions,
        [Chart("", "Each point of the grid, with the unchanged recipe and its controls.", panels)],
        [{"condition": "default"}],
    )


def grid_points(grid: Grid) -> list[dict[str, Any]]:
    for key, values in grid.items():
        if key == "seed":
            raise UserError("The seed cannot be in a grid: use --seed and --seeds.")
        if not isinstance(values, list | tuple) or not values:
            raise UserError(
                f"The grid gives {key} the value {values!r}; it needs a list, such as [1, 2] or "
                '["square", "mean"].'
            )
        if len(set(map(_text, values))) < len(values):
            raise UserError(f"The grid gives {key} a value twice: {values!r}.")
    if (size := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise UserError(f"The grid has {size:,} points; the limit is {MAX_POINTS:,}.")
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]


def point_name(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {_text(value)}" for key, value in settings.items())


def is_numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def measure(run: Run, data: Data) -> Iterator[Reading]:
    evaluation = evaluate(run, data.test)
    values = {"accuracy": evaluation.accuracy}
    if run.executor.counts_spikes:
        values["synaptic_events"] = evaluation.to_dict()["synaptic_events_per_image"]
        values["firing_rate"] = firing_rates(run, evaluation).mean()
    yield Reading("as trained", None, values)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
