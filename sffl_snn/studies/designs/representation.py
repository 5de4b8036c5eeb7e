"""What each block's counts hold: their dimensionality, separability and information."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.graph.outputs import cell_sums
from sffl_snn.analysis import ed_terms, information_breakdown, linear_probe
from sffl_snn.data import Data, Split
from sffl_snn.learning.projection import block_projections
from sffl_snn.recipes.schema import of_block
from sffl_snn.runs.run import Run
from sffl_snn.seeds import generator
from sffl_snn.studies.design import Reading

TERMS = ("total", "linear", "signal similarity", "correlation", "correlation, shuffled")
# These bound the cost, and leave each class enough responses for a covariance.
_TRIALS = 4
_CLASSES = 10
_ED_IMAGES = 256
_FIT_IMAGES = 2000
_TEST_IMAGES = 1000
_BATCH = 128
_SAMPLES = 20_000  # of the Monte Carlo integrals


def measure_blocks(run: Run, data: Data) -> Iterator[Reading]:
    """The level is the block's number."""
    run = run.with_settings(trials=_TRIALS)
    yield from _dimensionality(run, data.test.subset(_ED_IMAGES))
    yield from _decoding(run, data)


def _dimensionality(run: Run, split: Split) -> Iterator[Reading]:
    """Of each block's first group of channels, behind its first projection."""
    for block, counts in enumerate(run.counts(split.images, seed=run.recipe.seed)):
        group_size = counts.shape[2] // run.recipe.network.groups(block)
        projections = block_projections(run.recipe, block)
        projection = None if projections is None else projections[0]
        terms = ed_terms(counts[:, :, :group_size], projection)
        values = {"ed_c": terms.ed_c, "ed_d": terms.ed_d, "ed_ratio": terms.ratio}
        yield Reading("dimensionality", block + 1, values)


def _decoding(run: Run, data: Data) -> Iterator[Reading]:
    """A probe on each block, and the information in its outputs."""
    seed = run.recipe.seed
    classes = np.unique(data.test.labels)[:_CLASSES]
    train = data.train.take(np.isin(data.train.labels, classes)).subset(_FIT_IMAGES, seed)
    test = data.test.take(np.isin(data.test.labels, classes)).subset(_TEST_IMAGES, seed)
    fewest_responses = np.bincount(test.labels)[classes].min() * _TRIALS
    train_counts = _on_readout_grid(run.with_settings(trials=1), train)
    test_counts = _on_readout_grid(run, test)
    breakdown = partial(information_breakdown, labels=test.labels, samples=_SAMPLES, seed=seed)
    for block in range(len(test_counts)):
        probe = linear_probe(train_counts[block], train.labels, test_counts[block], test.labels)
        yield Reading("probe", block + 1, {"probe_accuracy": probe.accuracy})
        if fewest_responses > len(classes):  # enough for a covariance
            intact = breakdown(probe.outputs)
            shuffled = breakdown(decorrelated(probe.outputs, test.labels, seed))
            for term, bits in zip(TERMS, (*intact, shuffled.correlation), strict=True):
                yield Reading(term, block + 1, {"information": bits})


def decorrelated(outputs: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """A probe's outputs [trial, image, class], each shuffled among the images of a class.

    They are made to sum to a constant again, at the same variance. That tie is the probe's own,
    and it lowers the correlation term even where the neurons are independent.
    """
    rng = generator(seed, "within class")
    shuffled = outputs.copy()
    classes = outputs.shape[-1]
    for label in np.unique(labels):
        (images,) = np.nonzero(labels == label)
        mean = outputs[:, images].mean(axis=(0, 1))
        orders = rng.permuted(np.tile(images[:, None], classes), axis=0)
        deviations = outputs[:, orders, np.arange(classes)] - mean
        deviations -= deviations.mean(axis=-1, keepdims=True)
        shuffled[:, images] = mean + deviations * np.sqrt(classes / (classes - 1))
    return shuffled


def _on_readout_grid(run: Run, split: Split) -> list[np.ndarray]:
    """Each block's counts, summed as the readout takes them: [trial, image, channel, y, x]."""
    by_block: list[list[np.ndarray]] = [[] for _ in run.circuit.layers]
    for batch in batches(len(split), _BATCH):
        for block, counts in enumerate(run.counts(split.images[batch], seed=run.recipe.seed)):
            side = of_block(run.recipe.readout.grid, block)
            by_block[block].append(cell_sums(counts, (side, side)))
    return [np.concatenate(parts, axis=1) for parts in by_block]
