"""Training to a budget of energy or cores.

`plan` narrows each of a few layouts until one trial of it fits, and lets short pilot trainings
choose among them. `held_to_budget` then gives what energy is left to the trials on demand. Only
training images are used, and costs are `inspect`'s: energy on Loihi 1, and cores on Loihi 2.
"""

import logging
from dataclasses import replace
from itertools import islice
from math import ceil, log, log10
from typing import NamedTuple

import numpy as np

from sffl_chip.budget import LOIHI_2, estimate
from sffl_chip.circuit import Result
from sffl_chip.errors import UserError
from sffl_chip.graph.activity import costs_by_layer
from sffl_snn.data import Data, Split
from sffl_snn.learning.calibration import best_cross_entropy
from sffl_snn.learning.familiarity import counted_outputs
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.runs import shrinking
from sffl_snn.runs.fitting import Fitting, Method
from sffl_snn.runs.run import Run

_HEADROOM = 0.95  # of the energy: test inputs differ from the training inputs by chance
_FIRST_TRIAL_SHARE = 0.85  # the rest is for further trials, and for a pilot's error
_INSPECTED = 200  # inputs, on which `inspect` counts the trials by default
_MEASURED = 500  # inputs, on which a finished run is held to its budget
_PROBED = 128  # inputs, from which an untrained network's cost is measured
_PILOTED_LAYOUTS = 3
_PILOT_SHARE = 0.15  # of a training's images and updates: all pilots together cost less than it
_PILOT_IMAGES = 200, 8000  # the fewest that can tell layouts apart, and enough for that
_USEFUL_WIDTH = 96  # channels of the last block: layouts that can afford about so many come first

logger = logging.getLogger("sffl_snn")


class Overspent(UserError):
    """A trained network does not fit. Its `load` is its cost as a multiple of what would."""

    def __init__(self, message: str, load: float) -> None:
        super().__init__(message)
        self.load = load


class Cost(NamedTuple):
    microjoules: float  # of one trial
    cores: int

    @classmethod
    def of(cls, run: Run, one_trial: Result) -> "Cost":
        assert one_trial.costs
        cores = sum(estimate(run.circuit, [LOIHI_2]).chips[0].cores)
        return cls(one_trial.costs.microjoules, cores)

    def load(self, recipe: Recipe, share: float) -> float:
        """As a multiple of the recipe's budget, of whose energy it may have this share."""
        budget = recipe.budget
        energy = self.microjoules / (share * budget.microjoules) if budget.microjoules else 0
        return max(energy, self.cores / budget.cores if budget.cores else 0)


def plan(recipe: Recipe, data: Data, method: Method) -> Recipe:
    """The most accurate version of the recipe that fits its budget. It never grows."""
    method = replace(method, progress=False, in_lava=False)
    if recipe.readout.labels:  # the choice may use no more labels than the readout does
        data = replace(data, train=data.train.labelled().subset(recipe.readout.labels, recipe.seed))
    load = _probe(recipe, data, method).load(recipe, _FIRST_TRIAL_SHARE)
    if load <= 1:
        return recipe
    cost = shrinking.rough_cost(recipe, data) / load
    layouts = list(shrinking.layouts(recipe, data))
    layouts.sort(key=lambda layout: _distance_from_useful(shrinking.scaled_to(layout, data, cost)))
    fitting = (_narrowed(layout, cost, data, method) for layout in layouts)
    candidates = list(islice(filter(None, fitting), _PILOTED_LAYOUTS))
    if not candidates:
        return _smallest(layouts, data, method)
    if len(data.train.labelled()) < _PILOT_IMAGES[0]:
        return candidates[0].recipe
    losses = {candidate: _pilot(candidate.recipe, data, method) for candidate in candidates}
    best = min(losses, key=losses.__getitem__)
    if sparser := _narrowed(shrinking.sparser(best.layout, data), cost, data, method):
        losses[sparser] = _pilot(sparser.recipe, data, method)
    return min(losses, key=losses.__getitem__).recipe


def as_planned(recipe: Recipe, planned: Recipe) -> Recipe:
    """With the network that `plan` chose for a training which is resumed."""
    settings = planned.to_settings()
    resumed = load_recipe(recipe, {key: settings[key] for key in shrinking.KEYS})
    return resumed.model_copy(update={"quiet": planned.quiet, "noisy": planned.noisy})


def narrower(recipe: Recipe, data: Data, load: float) -> Recipe:
    """For a network whose cost was `load` times what fits."""
    narrowed = shrinking.scaled_to(
        recipe, data, _HEADROOM * shrinking.rough_cost(recipe, data) / load
    )
    if narrowed == recipe:
        raise UserError(f"The smallest network needs {load:.2f} times this budget. Raise it.")
    return narrowed


def held_to_budget(run: Run, data: Data) -> Run:
    """With a stopping margin at which the trials that inputs take fit. Says what was chosen."""
    recipe = run.recipe
    sample = data.train.labelled().subset(_MEASURED, recipe.seed)
    result = run.evaluate(sample, trials=recipe.test.trials, progress=False)
    cost = Cost.of(run, result)
    cost = cost._replace(microjoules=cost.microjoules / recipe.test.trials)
    fixed_trials = 1 if recipe.test.on_demand else recipe.test.trials
    if (load := cost.load(recipe, _HEADROOM / fixed_trials)) > 1:
        raise Overspent(
            f"The network needs {fixed_trials * cost.microjoules:.3g} µJ and {cost.cores} cores, "
            "which does not leave the budget a margin. Raise the budget, or train without start.",
            load,
        )
    trials = float(fixed_trials)
    if recipe.test.on_demand:
        affordable = _HEADROOM * (recipe.budget.microjoules or np.inf) / cost.microjoules
        run, trials = _with_mean_trials(run, result, affordable)
    logger.warning(
        "For the budget: %s, and %.2f of at most %d trials an input. That is about %.3g µJ an "
        "input on Loihi 1, and %d cores of Loihi 2.",
        *(shrinking.described(recipe, data), trials, recipe.test.trials),
        *(trials * cost.microjoules, cost.cores),
    )
    return run


class _Candidate(NamedTuple):
    layout: Recipe  # at its full width
    recipe: Recipe  # narrowed to fit


def _narrowed(layout: Recipe, cost: float, data: Data, method: Method) -> _Candidate | None:
    """The layout as wide as fits, if it can. `cost` is a first guess at its `rough_cost`."""
    recipe = shrinking.scaled_to(layout, data, cost)
    load = _probe(recipe, data, method).load(recipe, _FIRST_TRIAL_SHARE)
    while True:
        wider_or_narrower = shrinking.rough_cost(recipe, data) / load
        tried = recipe
        recipe = shrinking.scaled_to(layout, data, _HEADROOM * wider_or_narrower)
        if recipe != tried:
            load = _probe(recipe, data, method).load(recipe, _FIRST_TRIAL_SHARE)
        if load <= 1:
            return _Candidate(layout, recipe)
        if recipe == tried:
            return None


def _smallest(layouts: list[Recipe], data: Data, method: Method) -> Recipe:
    """The cheapest network of all, or the refusal that says what it needs."""
    narrowest = (shrinking.scaled(shrinking.sparser(layout, data), 0) for layout in layouts)
    recipe = min(narrowest, key=lambda recipe: shrinking.rough_cost(recipe, data))
    cost = _probe(recipe, data, method)
    if cost.load(recipe, _FIRST_TRIAL_SHARE) <= 1:
        return recipe
    budget = recipe.budget
    needs = []
    if budget.microjoules and (least := cost.microjoules / _FIRST_TRIAL_SHARE) > budget.microjoules:
        digits = 1 - int(log10(least) // 1)
        needs.append(f"budget.microjoules={ceil(least * 10**digits) / 10**digits:g}")
    if budget.cores and cost.cores > budget.cores:
        needs.append(f"budget.cores={cost.cores}")
    raise UserError(
        f"No network fits this budget. The least that would do is {' and '.join(needs)}."
    )


def _distance_from_useful(recipe: Recipe) -> float:
    return abs(log(recipe.network.channels[-1] / _USEFUL_WIDTH))


def _probe(recipe: Recipe, data: Data, method: Method) -> Cost:
    """From untrained blocks, whose firing rates gain control holds near those of trained ones."""
    sample = data.train.labelled().subset(max(_PROBED, len(data.classes)), recipe.seed)
    brief = {"learning.updates": 0, "readout.epochs": 1}
    run = _brief_run(recipe, brief, replace(data, train=sample), method)
    result = run.evaluate(sample, trials=1, progress=False)
    cost = Cost.of(run, result)
    if data.format.cochlea and recipe.readout.familiarity:  # whose many counters a brief run lacks
        assert result.meter
        counting = run.circuit.graph.reading(counted_outputs(run.circuit))
        *_, counters = costs_by_layer(counting, run.steps, result.meter.activity)
        cost = cost._replace(microjoules=cost.microjoules + counters.microjoules)
    trials = 1 if recipe.test.on_demand else recipe.test.trials
    return cost._replace(microjoules=trials * cost.microjoules)


def _pilot(recipe: Recipe, data: Data, method: Method) -> float:
    """The cross-entropy of a short training, on training images that it has not seen."""
    labelled = data.train.labelled()
    images = int(np.clip(_PILOT_SHARE * len(labelled), *_PILOT_IMAGES))
    sample = labelled.subset(2 * images, recipe.seed)
    fitted: Split = sample.take(slice(0, None, 2))
    tested: Split = sample.take(slice(1, None, 2))
    brief = {"learning.updates": ceil(2 * _PILOT_SHARE * recipe.learning.updates)}
    run = _brief_run(recipe, brief, replace(data, train=fitted), method)
    return best_cross_entropy(run.evaluate(tested, trials=1, progress=False).scores, tested.labels)


def _brief_run(recipe: Recipe, settings: dict[str, int], data: Data, method: Method) -> Run:
    plain = {"readout.calibrated": False, "readout.familiarity": False, "readout.views": 1}
    recipe = load_recipe(recipe, plain | {"tuning.updates": 0, "test.trials": 1} | settings)
    logger.addFilter(silence := lambda record: False)  # a brief run may well seem to stall
    try:
        return Fitting(recipe, data, method).run()
    finally:
        logger.removeFilter(silence)


def _with_mean_trials(run: Run, all_trials: Result, most: float) -> tuple[Run, float]:
    """Lowers the stopping margin until inputs take at most so many trials, and says how many."""
    stopping = run.circuit.stopping
    assert stopping
    scores = run.circuit.readout.trial_scores(all_trials.sums, all_trials.steps)
    for share in np.linspace(1, 0, 41):
        lowered = replace(stopping, margin=share * stopping.margin)
        used = lowered.trials_needed(scores)
        chance = 3 * used.std() / _INSPECTED**0.5  # how far a sample's mean may lie above
        if used.mean() + chance <= most:
            break
    return replace(run, trained=replace(run.trained, stopping=lowered)), float(used.mean())
