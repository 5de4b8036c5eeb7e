"""What each block's counts hold: their dimensionality, separability and information."""

from collections.abc import Iterator

import numpy as np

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
_TRIALS, _CLASSES, _ED_IMAGES, _FIT_IMAGES, _TEST_IMAGES, _BATCH = 4, 10, 256, 2000, 1000, 128
_SAMPLES = 20_000


def measure_blocks(run: Run, data: Data) -> Iterator[Reading]:
    """The level is the block's number."""
    seed, repeated = run.recipe.seed, run.with_settings(trials=_TRIALS)
    for block, counts in enumerate(repeated.counts(data.test.subset(_ED_IMAGES).images, seed=seed)):
        group = counts[:, :, : counts.shape[2] // run.recipe.network.groups(block)]  # the first
        projections = block_projections(run.recipe, block)
        terms = ed_terms(group, None if projections is None else projections[0])
        values = {"ed_c": terms.ed_c, "ed_d": terms.ed_d, "ed_ratio": terms.ratio}
        yield Reading("dimensionality", block + 1, values)

    classes = np.unique(data.test.labels)[:_CLASSES]
    train, test = (
        split.take(np.isin(split.labels, classes)).subset(images, seed)
        for split, images in ((data.train, _FIT_IMAGES), (data.test, _TEST_IMAGES))
    )
    enough = np.bincount(test.labels)[classes].min() * _TRIALS > len(classes)
    features = zip(
        _pooled(run.with_settings(trials=1), train), _pooled(repeated, test), strict=True
    )
    for block, (fitted, tested) in enumerate(features, 1):
        probe = linear_probe(fitted, train.labels, tested, test.labels)
        yield Reading("probe", block, {"probe_accuracy": probe.accuracy})
        if enough:
            intact, shuffled = (
                information_breakdown(outputs, test.labels, samples=_SAMPLES, seed=seed)
                for outputs in (probe.outputs, decorrelated(probe.outputs, test.labels, seed))
            )
            for term, bits in zip(TERMS, (*intact, shuffled.correlation), strict=True):
                yield Reading(term, block, {"information": bits})


def decorrelated(outputs: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """A probe's outputs [trial, image, class], each shuffled among the images of a class.

    They are made to sum to a constant again, at the same variance. That tie is the probe's own,
    and it lowers the correlation term even where the neurons are independent.
    """
    rng, shuffled, classes = generator(seed, "within class"), outputs.copy(), outputs.shape[-1]
    for label in np.unique(labels):
        (images,) = np.nonzero(labels == label)
        mean = outputs[:, images].mean(axis=(0, 1))
        orders = rng.permuted(np.tile(images[:, None], classes), axis=0)
        deviations = outputs[:, orders, np.arange(classes)] - mean
        deviations -= deviations.mean(axis=-1, keepdims=True)
        shuffled[:, images] = mean + deviations * np.sqrt(classes / (classes - 1))
    return shuffled


def _pooled(run: Run, split: Split) -> list[np.ndarray]:
    """Each block's counts on the readout's grid."""
    starts = range(0, len(split), _BATCH)
    counts = (run.counts(split.images[at : at + _BATCH], seed=run.recipe.seed) for at in starts)
    grids = [(of_block(run.recipe.readout.grid, b),) * 2 for b in range(len(run.circuit.layers))]
    batches = [list(map(cell_sums, blocks, grids)) for blocks in counts]
    return [np.concatenate(parts, axis=1) for parts in zip(*batches, strict=True)]
