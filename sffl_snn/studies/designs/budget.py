"""Many short noisy trials against one long quiet window."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sffl_chip.graph.ranges import MAX_STEPS
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import QUIET, UNTRAINED, accuracy_of, evaluate, scores_of

DOUBLINGS = 4  # from the shortest window, which is half the recipe's, to the whole budget
LEADS = (2, 3, 4)


def design(recipe: Recipe) -> Design:
    own = recipe.network.steps
    shortest = own // 2 if own % 2 == 0 else own  # so that all budgets are comparable
    windows = [shortest << power for power in range(DOUBLINGS + 1)]
    windows = [steps for steps in windows if steps <= MAX_STEPS]
    measured = partial(measure, budget=windows[-1])

    def window(steps: int) -> dict[str, int]:
        return {"network.steps": steps, "test.steps": steps}

    conditions = [
        Condition("no noise", partial(measure, budget=steps), QUIET | window(steps), QUIET)
        for steps in windows
    ]
    conditions += [
        Condition(f"noisy, {steps} steps", measured, window(steps), blocks_from={})
        for steps in windows[:-1]
    ]
    conditions.append(Condition(f"untrained, {own} steps", measured, UNTRAINED | window(own)))
    panel = partial(Panel, measure="accuracy", x="steps", series="condition", log=True)
    fixed = partial(panel, where={"test": "fixed trials"})
    panels = [
        fixed("By time"),
        fixed("By work", x="synaptic_events"),
        fixed("In equal time", against="no noise"),
        panel("Stopping early", series="test", where={"condition": f"noisy, {own} steps"}),
    ]
    caption = (
        "A noisy curve adds trials of one window length; the curve without noise lengthens a "
        "single window. Each length has a readout fitted to it. Early stopping ends an image's "
        f"trials of {own} steps once a class leads by {', '.join(map(str, LEADS))} votes."
    )
    return Design(
        "Do many short noisy trials beat one long quiet window?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "no noise"}, {"test": "fixed trials", "level": windows[-1]}],
    )


def measure(run: Run, data: Data, budget: int) -> Iterator[Reading]:
    """The level is steps × trials, or for early stopping the lead."""
    most = budget // run.steps
    evaluation = evaluate(run, data.test, most)
    scores = scores_of(run, evaluation.outputs)
    events = evaluation.to_dict()["synaptic_events_per_image"] / most

    def values(used: np.ndarray) -> dict[str, float]:
        counted = scores * (np.arange(most)[:, None] < used)[..., None]
        return {
            "accuracy": accuracy_of(counted, evaluation.labels),
            "steps": used.mean() * run.steps,
            "synaptic_events": used.mean() * events,
        }

    for trials in (1 << power for power in range(most.bit_length())):
        yield Reading("fixed trials", trials * run.steps, values(np.array([trials])))
    for lead in LEADS:
        if lead < most:
            yield Reading("early stopping", lead, values(trials_until_agreed(scores, lead)))


def trials_until_agreed(scores: np.ndarray, lead: int) -> np.ndarray:
    """[image]: when a class is first `lead` votes ahead, from scores [trial, image, class]."""
    votes = (scores.argmax(axis=-1)[..., None] == np.arange(scores.shape[-1])).cumsum(axis=0)
    votes.sort(axis=-1)
    done = votes[..., -1] - votes[..., -2] >= lead
    done[-1] = True
    return done.argmax(axis=0) + 1
