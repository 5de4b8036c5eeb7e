"""What the two scores lose when noise correlations are shuffled away."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.graph.outputs import cell_sums, weighted
from sffl_snn.analysis import noise_correlations, shuffle_trials
from sffl_snn.data import Data
from sffl_snn.model.timing import TimeBins
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.seeds import derive
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.measurements import QUIET, UNTRAINED, accuracy_of, noise

TRIALS = 4  # a readout can learn to use variance only if it is fitted on several
SHARED = 0.1  # thresholds, on top of the recipe's noise
SCORES = {"E[Y²]": "square", "E[Y]": "mean"}
_BATCH = 128


def design(recipe: Recipe) -> Design:
    shared = noise(shared=[level + SHARED for level in recipe.noise.shared])
    conditions = [
        Condition(f"{name}, {symbol}", measure, settings | fitted_on_trials(score))
        for name, settings in {"default": {}, "shared noise": shared}.items()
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
    run = run.with_settings(trials=TRIALS)
    seed = run.recipe.seed
    bins = TimeBins.of(run.trained).first_frames
    sums: dict[str, list[np.ndarray]] = {"intact": [], "shuffled": []}
    central_counts: dict[str, list[np.ndarray]] = {"intact": [], "shuffled": []}
    for batch in batches(len(data.test), _BATCH):
        intact = run.counts(data.test.images[batch], seed=seed, bins=bins)
        shuffled = [
            shuffle_trials(counts, derive(seed, "shuffle", batch.start, block))
            for block, counts in enumerate(intact)
        ]
        for test, by_block in {"intact": intact, "shuffled": shuffled}.items():
            sums[test].append(_readout_sums(run, by_block))
            central_counts[test].append(_at_the_centre(by_block[-1]))
    for test in sums:
        values = _readout_measures(run, np.concatenate(sums[test], axis=1), data.test.labels)
        correlations = noise_correlations(np.concatenate(central_counts[test], axis=1))
        if correlations.count():
            values["noise_correlation"] = correlations.mean()
        yield Reading(test, None, values)


def _readout_sums(run: Run, by_block: list[np.ndarray]) -> np.ndarray:
    """[trial, image, class], from each block's counts."""
    results = []
    for output in run.circuit.graph.outputs:
        bins = np.arange(len(output.starts))
        on_grid = cell_sums(by_block[output.layer], output.cells)
        by_window = on_grid.reshape(-1, len(bins), *on_grid.shape[-3:])
        results.append(weighted(output, by_window, bins))
    trials, images = by_block[0].shape[:2]
    return run.trained.readout.sums(results).reshape(trials, images, -1)


def _readout_measures(run: Run, sums: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    readout = run.trained.readout
    scores = readout.trial_scores(sums, run.steps)
    return {
        "accuracy": accuracy_of(scores, labels),
        "single_trial_accuracy": float(np.mean(scores.argmax(axis=-1) == labels)),
        "output_variance": readout.outputs(sums, run.steps).var(axis=0, ddof=1).mean(),
    }


def _at_the_centre(counts: np.ndarray) -> np.ndarray:
    """[trial, image, channel, 1, 1]. The counts of several time bins are added up."""
    height, width = counts.shape[-2:]
    central = counts[..., height // 2, width // 2]
    by_bin = central.reshape(*central.shape[:2], -1, central.shape[-1])
    return by_bin.sum(axis=2)[..., None, None]
