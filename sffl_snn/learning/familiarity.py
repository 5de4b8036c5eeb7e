"""Learns what the training inputs' spikes are like, so that unfamiliar inputs can be told."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sffl_chip.batching import batches_within
from sffl_chip.circuit import Circuit
from sffl_chip.circuit.familiarity import Familiarity, spike_counts
from sffl_chip.graph import Executor, Output
from sffl_snn.learning.batches import Examples

_WINDOWS = 3000  # of training inputs, at most
_FEWEST_EXAMPLES = 12  # from fewer, nothing can be said about what is usual
_LIMIT_SHARE = 1 / 3  # of the examples: they set the limit, and the others the distance
_AXES = 32
_VARIANCE_FLOOR = 0.1  # of the features' mean variance, so that silent channels do not dominate
_FAMILIAR_SHARE = 0.995  # of inputs like the training inputs


def familiar_views(examples: Examples) -> list[np.ndarray]:
    """Some examples as they are, and the same as the readout saw them. Both count as familiar."""
    size = min(len(examples), _WINDOWS // 2)
    return [draw("familiarity", 0, size).inputs for draw in (examples.plain, examples.view)]


def fit_familiarity(
    circuit: Circuit, views: Sequence[np.ndarray], executor: Executor
) -> Familiarity | None:
    """Each of the `views` shows the same encoded examples, [input, frame, channel, y, x]."""
    size = len(views[0])
    if size < _FEWEST_EXAMPLES:
        return None
    outputs = (Output(len(circuit.layers) - 1, grid=(1, 1)),)
    rates = np.stack([_rates(circuit, outputs, inputs, executor) for inputs in views], 1)
    held_out, fitted = np.split(rates, [round(_LIMIT_SHARE * size)])
    familiarity = _mahalanobis(outputs, np.sqrt(np.concatenate(fitted)))
    distances = familiarity.distances(np.concatenate(held_out))
    return replace(familiarity, limit=_upper_limit(distances))


def _rates(
    circuit: Circuit, outputs: tuple[Output, ...], encoded: np.ndarray, executor: Executor
) -> np.ndarray:
    """Spikes a step in the first trial, [input, feature]."""
    graph = circuit.graph.reading(outputs)
    counts = [
        spike_counts(executor.read(graph, circuit.windows(encoded[batch], range(1), seed=0)))
        for batch in batches_within(len(encoded), 8 * encoded[0].size)
    ]
    return np.concatenate(counts) / circuit.steps


def _mahalanobis(outputs: tuple[Output, ...], features: np.ndarray) -> Familiarity:
    mean = features.mean(axis=0)
    variances = features.var(axis=0)
    scale = 1 / np.sqrt(variances + _VARIANCE_FLOOR * variances.mean() + 1e-9)
    standard = (features - mean) * scale
    count = min(_AXES, len(features) // 8, features.shape[1] // 2)
    _, sizes, axes = randomized_svd(standard, max(count, 1), random_state=0)
    strong = sizes**2 / len(features)
    rest = standard.var(axis=0).sum() - strong.sum()
    weak = max(rest / max(features.shape[1] - len(strong), 1), 1e-3)
    return Familiarity(outputs, mean, scale / np.sqrt(weak), axes.T, strong / weak + 1, limit=1.0)


def _upper_limit(distances: np.ndarray) -> float:
    """A few distances say little about their tail, so the limit then lies further out."""
    margin = 1 + 2 / np.sqrt(len(distances))
    return float(np.quantile(distances, _FAMILIAR_SHARE) * margin) or 1.0
