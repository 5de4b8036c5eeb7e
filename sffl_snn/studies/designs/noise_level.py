"""Training noise against test noise."""

from collections.abc import Iterator, Sequence
from functools import partial

from sffl_chip.circuit import Noise
from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.recipes.loading import KEYS
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.sweep import Grid, grid_points, is_numeric, point_name
from sffl_snn.studies.measurements import (
    QUIET,
    UNTRAINED,
    by_trials,
    controls,
    evaluate,
    noise,
    trials_name,
    with_room_for_timing,
)

SCALES = (0, 0.5, 1, 2, 4)
TRIALS = (1, 4)


def design(recipe: Recipe, grid: Grid | None = None) -> Design:
    grid = grid or {"noise.scale": SCALES}
    points = grid_points(grid)
    key, *other_keys = grid
    if other_keys or not key.startswith("noise.") or not is_numeric(grid[key]):
        raise UserError(
            "The study noise-level takes one noise key with a list of numbers, such as --grid "
            f'"noise.membrane=[0, 0.1, 0.2]", not {dict(grid)}.'
        )
    source = key.removeprefix("noise.")
    test_levels = tuple(grid[key]) if f"test.{key}" in KEYS else ()
    at_every_level = partial(measure, key=key, levels=test_levels)

    by_phase = [
        *controls(measure),
        Condition("no noise, same rates", measure, QUIET, blocks_from=QUIET, rates_of={}),
        Condition("untrained, no noise", measure, UNTRAINED | QUIET),
        Condition("noise for the blocks only", measure, QUIET, blocks_from={}),
        Condition("noise for the readout only", measure, blocks_from=QUIET),
    ]
    conditions = list(by_phase)
    for point in points:
        settings = noise(**{source: point[key]})
        rates_of: dict | None = None if settings == QUIET else {}  # quiet offsets are tuned
        conditions.append(
            Condition(point_name(point), at_every_level, settings, rates_of=rates_of, factors=point)
        )
    if source == "delay":
        conditions = with_room_for_timing(conditions, recipe)

    as_trained = {"test": [trials_name(trials) for trials in TRIALS]}
    curves = partial(Panel, x=key, series="test", where=as_trained, x_label=key)
    names = [condition.name for condition in by_phase]
    dots = partial(Panel, series="test", where={"condition": names})
    panels = [
        curves("Tested as trained", "accuracy"),
        curves("By level", "accuracy", against="no noise"),
        dots("Where the noise acts", "accuracy"),
        dots("By phase", "accuracy", against="no noise"),
        Panel(
            "Trained at each curve's level, tested at others",
            "accuracy",
            x="level",
            series="condition",
            where={"test": "other noise"},
            x_label=f"{key} at test, 1 trial, with the same readout",
        ),
        dots("What each costs", "energy"),
    ]
    caption = (
        "Without noise, a network has its own tuned settings. At other levels, and with 'same "
        "rates', each block's mean drive is moved until it fires as the default's does. In c and d "
        "the blocks learn with or without the recipe's noise, and the readout is then fitted and "
        "tested with or without it."
    )
    return Design(
        "Is there a best level of noise above zero?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "no noise"}],
        [("default", "no noise, same rates")],
    )


def measure(run: Run, data: Data, key: str = "", levels: Sequence[float] = ()) -> Iterator[Reading]:
    """Under the network's own noise, and then in one trial at each of the `levels` of `key`."""
    trials_differ = run.test_noise.scale or run.test.looks  # otherwise one stands for all
    result = evaluate(run, data.test, max(TRIALS) if trials_differ else 1)
    readings = list(by_trials(result, TRIALS))
    yield from readings
    # Several levels can give the same circuit: a phase, for one, cannot grow beyond a threshold.
    accuracies = {_noise_of(run): readings[0].values["accuracy"]}
    for level in levels:
        tested = run.with_settings({f"test.{key}": level})
        if _noise_of(tested) not in accuracies:
            accuracies[_noise_of(tested)] = evaluate(tested, data.test, 1).accuracy
        yield Reading("other noise", level, {"accuracy": accuracies[_noise_of(tested)]})


def _noise_of(run: Run) -> tuple[Noise, ...]:
    return tuple(layer.noise for layer in run.circuit.layers)
