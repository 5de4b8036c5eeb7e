"""Many short noisy trials against one long quiet window."""

from collections.abc import Iterator
from functools import partial

from sffl_chip.graph.ranges import MAX_STEPS
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import (
    QUIET,
    UNTRAINED,
    accuracy_of,
    costs_of,
    evaluate,
    trial_scores,
    window,
)

DOUBLINGS = 3  # from the shortest window to the whole budget
DOUBTS = (0.5, 1, 2)  # values of test.doubt


def design(recipe: Recipe) -> Design:
    usual = recipe.network.steps
    shortest = usual // 2 if usual % 2 == 0 else usual  # the recipe's window must be among them
    windows = [shortest * 2**power for power in range(DOUBLINGS + 1)]
    windows = [steps for steps in windows if steps <= MAX_STEPS]
    budget = windows[-1]
    within_budget = partial(measure, budget=budget)

    conditions = []
    for steps in windows:
        one_trial = partial(measure, budget=steps)
        conditions.append(
            Condition(
                "no noise", one_trial, QUIET | window(steps), blocks_from=QUIET, rates_of=QUIET
            )
        )
    for steps in windows[:-1]:
        name = f"noisy, {_steps_name(steps)}"
        conditions.append(Condition(name, within_budget, window(steps), blocks_from={}))
    name = f"untrained, {_steps_name(usual)}"
    conditions.append(Condition(name, within_budget, UNTRAINED | window(usual)))

    curves = partial(Panel, measure="accuracy", x="steps", series="condition", log_x=True)
    fixed = partial(curves, where={"test": "fixed trials"})
    default = {"condition": f"noisy, {_steps_name(usual)}"}
    panels = [
        fixed("By time"),
        fixed("By energy", x="energy"),
        fixed("In equal time", against="no noise"),
        curves("Trials on demand", x="energy", series="test", where=default),
    ]
    caption = (
        "A noisy curve adds trials of one window length; the curve without noise lengthens a "
        "single window, at the same firing rates. Each length has a readout fitted to it. On "
        f"demand, trials of {_steps_name(usual)} end once the class is clear, with test.doubt at "
        f"{', '.join(map(str, DOUBTS))}."
    )
    return Design(
        "Do many short noisy trials beat one long quiet window?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "no noise"}, {"test": "fixed trials", "level": budget}],
        headline=("accuracy", "energy"),
    )


def measure(run: Run, data: Data, budget: int) -> Iterator[Reading]:
    """Up to `budget` steps × trials. That product is the level, or on demand the doubt is."""
    most_trials = budget // run.steps
    result = evaluate(run, data.test, most_trials)
    scores = trial_scores(result)
    for power in range(most_trials.bit_length()):
        trials = 2**power
        steps = trials * run.steps
        values = {"accuracy": accuracy_of(scores[:trials], result.labels), "steps": steps}
        yield Reading("fixed trials", steps, values | costs_of(result, trials))
    if most_trials == 1:
        return
    for doubt in DOUBTS:
        on_demand = {"test.on_demand": True, "test.doubt": doubt, "test.trials": most_trials}
        result = evaluate(run.with_settings(on_demand), data.test)
        values = {"accuracy": result.accuracy, "steps": result.trials_used.mean() * run.steps}
        yield Reading("on demand", doubt, values | costs_of(result))


def _steps_name(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps} steps"
