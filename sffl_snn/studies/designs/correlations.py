"""What the two scores lose when noise correlations are shuffled away."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sffl_chip.graph.outputs import cell_sums, weighted
from sffl_snn.analysis import noise_correlations, shuffle_trials
from sffl_snn.data import Data
from sffl_snn.model.timing import TimeBins
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.seeds import derive
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import QUIET, UNTRAINED, accuracy_of, noise, scores_of

TRIALS = 4  # a readout can learn to use variance only if it is fitted on several
SHARED = 0.1  # thresholds, on top of the recipe's noise
SCORES = {"E[Y²]": "square", "E[Y]": "mean"}
_BATCH = 128


def design(recipe: Recipe) -> Design:
    shared = noise(shared=[level + SHARED for level in recipe.noise.shared])
    conditions = [
        Condition(f"{name}, {symbol}", measure, blocks | fitted_on_trials(score))
        for name, blocks in (("default", {}), ("shared noise", shared))
        for symbol, score in SCORES.items()
    ]
    conditions += [
        Condition("untrained, E[Y²]", measure, UNTRAINED | fitted_on_trials("square")),
        Condition("no noise", measure, QUIET),
    ]
    dots = partial(Panel, series="test")
    lost = partial(Panel, where={"test": "shuffled"}, against="intact")
    panels = [
        dots(f"{TRIALS} trials", "accuracy"),
        lost(f"{TRIALS} trials, shuffled", "accuracy"),
        dots("One trial", "single_trial_accuracy"),
        lost("One trial, shuffled", "single_trial_accuracy"),
        dots("Noise in the readout's outputs", "output_variance"),
        dots("Between the last block's channels", "noise_correlation"),
    ]
    caption = (
        "Each neuron's counts are shuffled across trials before the readout. E[Y] over all trials "
        "cannot change, which checks the shuffle; E[Y²] changes through the variance of Y."
    )
    return Design(
        "What do E[Y²] and E[Y] lose without correlations between neurons?",
        conditions,
        [Chart("", caption, panels)],
        [{"test": "intact"}, {"condition": "no noise"}],
        headline=("accuracy", "single_trial_accuracy"),
    )


def fitted_on_trials(score: str) -> dict[str, object]:
    return {"readout.score": score, "readout.trials": TRIALS, "test.trials": TRIALS}


def measure(run: Run, data: Data) -> Iterator[Reading]:
    run, seed, readout = run.with_settings(trials=TRIALS), run.recipe.seed, run.trained.readout
    bins = TimeBins.of(run.trained).first_frames
    sums: dict[str, list[np.ndarray]] = {"intact": [], "shuffled": []}
    centres: dict[str, list[np.ndarray]] = {"intact": [], "shuffled": []}
    for start in range(0, len(data.test), _BATCH):
        intact = run.counts(data.test.images[start : start + _BATCH], seed=seed, bins=bins)
        shuffled = [
            shuffle_trials(counts, derive(seed, "shuffle", start, block))
            for block, counts in enumerate(intact)
        ]
        for test, blocks in zip(sums, (intact, shuffled), strict=True):
            sums[test].append(_sums(run, blocks))
            y, x = (side // 2 for side in blocks[-1].shape[-2:])
            centres[test].append(blocks[-1][..., [y], :][..., [x]])
    for test in sums:
        outputs = readout.outputs(np.concatenate(sums[test], axis=1), run.steps)
        scores = scores_of(run, outputs)
        values = {
            "accuracy": accuracy_of(scores, data.test.labels),
            "single_trial_accuracy": accuracy_of(scores[None], data.test.labels),
            "output_variance": outputs.var(axis=0, ddof=1).mean(),
        }
        if (pairs := noise_correlations(np.concatenate(centres[test], axis=1))).count():
            values["noise_correlation"] = pairs.mean()
        yield Reading(test, None, values)


def _sums(run: Run, blocks: list[np.ndarray]) -> np.ndarray:
    """The readout's sums [trial, image, class] from each block's counts."""
    results = []
    for output in run.circuit.graph.outputs:
        cells, bins = cell_sums(blocks[output.layer], output.cells), np.arange(len(output.starts))
        results.append(weighted(output, cells.reshape(-1, len(bins), *cells.shape[-3:]), bins))
    return run.trained.readout.sums(results).reshape(*blocks[0].shape[:2], -1)
