"""A user's own grid over recipe keys, with the accuracy or with a user's own measures."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import flatten
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, MeasureFunction, Panel, Reading
from sffl_snn.studies.measurements import controls, costs_of, evaluate, firing_rates

Grid = Mapping[str, Sequence[Any]]  # the values to try, by recipe key
CustomMeasure = Callable[[Run, Data], Mapping[str, Any]]  # gives numbers, by name

MAX_POINTS = 1000
MAX_MEASURES = 32  # each gets a figure
_TEST = "as trained"


def design(
    recipe: Recipe, grid: Grid | None = None, measure: CustomMeasure | None = None
) -> Design:
    if not grid:
        raise UserError('A sweep needs a grid, such as --grid "noise.membrane=[0, 0.1, 0.2]".')
    function: MeasureFunction = measure_accuracy
    if measure is not None:
        if not callable(measure):
            raise UserError(f"measure is {measure!r}; it must be a function of (run, data).")
        function = partial(measure_custom, measure)

    conditions = controls(function)
    for point in grid_points(grid):
        _check_noise_is_on(recipe, point)
        factors = {
            key: value if is_numeric(grid[key]) else _text(value) for key, value in point.items()
        }
        conditions.append(Condition(point_name(point), function, point, factors=factors))

    panels = [Panel("By condition", "accuracy"), Panel("", "accuracy", against="default")]
    along, *other_keys = grid
    if is_numeric(grid[along]) and len(other_keys) <= 1:
        series = other_keys[0] if other_keys else None
        panels.append(Panel(f"By {' and '.join(grid)}", "accuracy", along, series, x_label=along))
    subject = "does accuracy" if measure is None else "do the measures"
    return Design(
        f"How {subject} depend on {', '.join(grid)}?",
        conditions,
        [Chart("", "Each point of the grid, with the unchanged recipe and its controls.", panels)],
        [{"condition": "default"}],
        custom_measures=measure is not None,
    )


def measure_accuracy(run: Run, data: Data) -> Iterator[Reading]:
    """For spiking blocks, also the costs and the mean firing rate."""
    result = evaluate(run, data.test)
    values = {"accuracy": result.accuracy}
    if run.executor.counts_spikes:
        values |= costs_of(result)
        values["firing_rate"] = firing_rates(result).mean()
    yield Reading(_TEST, None, values)


def measure_custom(function: CustomMeasure, run: Run, data: Data) -> Iterator[Reading]:
    """The function gets a copy of the data, so that it cannot change what later networks see."""
    values = function(run, deepcopy(data))
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise UserError(f"measure must give a dictionary of numbers by name, not {values!r}.")
    if len(values) > MAX_MEASURES:
        raise UserError(f"measure gives {len(values)} numbers; the limit is {MAX_MEASURES}.")
    yield Reading(_TEST, None, {name: _number(name, value) for name, value in values.items()})


def grid_points(grid: Grid) -> list[dict[str, Any]]:
    """The settings for every combination of the grid's values."""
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
    size = math.prod(map(len, grid.values()))
    if size > MAX_POINTS:
        raise UserError(f"The grid has {size:,} points; the limit is {MAX_POINTS:,}.")
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]


def point_name(point: Settings) -> str:
    return ", ".join(f"{key} = {_text(value)}" for key, value in point.items())


def is_numeric(values: Sequence[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _check_noise_is_on(recipe: Recipe, point: Settings) -> None:
    """A source of noise in a recipe whose scale is 0 would seem to have no effect."""
    keys = dict(flatten(point))
    if any(key.endswith("noise.scale") for key in keys):
        return
    recipe = load_recipe(recipe, point)
    for prefix, noise in (("noise.", recipe.noise), ("test.noise.", recipe.test_noise)):
        for key in keys:
            if key.startswith(prefix) and not noise.scale:
                raise UserError(f"{key} has no effect while the scale is 0: set {prefix}scale.")


def _number(name: str, value: Any) -> float:
    """Of a number of Python, NumPy, xarray or torch. A masked one is NaN."""
    if value is np.ma.masked:
        return math.nan
    if not name or not hasattr(value, "__float__") or math.prod(np.shape(value)) != 1:
        raise UserError(f"measure gives {name!r}: {value!r}. Each needs a name and one number.")
    return float(value.item() if hasattr(value, "item") else value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
