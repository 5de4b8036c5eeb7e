"""Learns what the training inputs' spikes are like, so that unfamiliar inputs can be told."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from sffl_chip.batching import batches_within
from sffl_chip.circuit import Circuit
from sffl_chip.circuit.familiarity import Familiarity, spike_counts
from sffl_chip.graph import Executor, Output
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.made_up import featureless_pictures, other_sounds, stray_events
from sffl_snn.seeds import generator

_WINDOWS = 3000  # of training inputs, at most
_FEWEST_EXAMPLES = 12  # from fewer, nothing can be said about what is usual
_LIMIT_SHARE = 1 / 3  # of the examples: they set the limit, and the others the distance
_AXES = 32
_VARIANCE_FLOOR = 0.1  # of the features' mean variance, so that silent channels do not dominate
_FAMILIAR_RECORDINGS = 0.995  # the share of the views that stay within the limit
_FAMILIAR_PICTURES = 0.985  # fewer, since their noisiest views are as far off as other pictures
_BAND_CELLS = 8  # along a cochlea's bands, where other sounds differ from the classes
_INVERSE_PENALTY = 5  # of the logistic regression, on features of mean length 1
_STRAY_WINDOWS = 200
_NEGATIVES_A_FEATURELESS_PICTURE = 5
_CAUTION = 0.3  # its boundary moves by this share of the way to the median example,
_ACCEPTED_SHARE = 0.99  # but it accepts so many of the examples,
_ACCEPTED_WORDS = 0.975  # or fewer, where a microphone hears much else
_USUAL_LOGIT = 10  # of the median example, so that its confidence is left as it is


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
    outputs = counted_outputs(circuit)
    rates = np.stack([_rates(circuit, outputs, inputs, executor) for inputs in views], 1)
    held_out, fitted = np.split(rates, [round(_LIMIT_SHARE * size)])
    familiarity = _mahalanobis(outputs, np.sqrt(np.concatenate(fitted)))
    distances = familiarity.distances(np.concatenate(held_out))
    are_pictures = circuit.encoder.format.kind == "images"
    share = _FAMILIAR_PICTURES if are_pictures else _FAMILIAR_RECORDINGS
    familiarity = replace(familiarity, limit=_upper_limit(distances, share))

    others = _rates(circuit, outputs, _made_up(circuit, views[0]), executor)
    accepted = _ACCEPTED_WORDS if circuit.encoder.format.cochlea else _ACCEPTED_SHARE
    weights, bias = _boundary(np.concatenate(fitted), held_out[:, 0], others, accepted)
    return replace(familiarity, weights=weights, bias=bias)


def _made_up(circuit: Circuit, encoded: np.ndarray) -> np.ndarray:
    """Inputs that are none of the classes, although their distance may be a usual one."""
    rng = generator(0, "made up")
    input_format = circuit.encoder.format
    if input_format.kind == "images":
        negatives = -encoded  # a photograph's negative has much the same edges
        count = len(encoded) // _NEGATIVES_A_FEATURELESS_PICTURE
        featureless = circuit.encoder(featureless_pictures(count, input_format.shape, rng))
        return np.concatenate([negatives, featureless])
    if input_format.cochlea:  # sounds differ in many ways, so more are needed
        return other_sounds(encoded[rng.integers(len(encoded), size=_WINDOWS)], rng)
    return stray_events(encoded[:_STRAY_WINDOWS], rng)


def counted_outputs(circuit: Circuit) -> tuple[Output, ...]:
    """Each channel of the last layer. For sound, those of all layers in a few ranges of bands."""
    if not circuit.encoder.format.cochlea:
        return (Output(len(circuit.layers) - 1, grid=(1, 1)),)
    return tuple(
        Output(index, grid=(1, min(layer.output_shape[2], _BAND_CELLS)))
        for index, layer in enumerate(circuit.layers)
    )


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


def _upper_limit(distances: np.ndarray, share: float) -> float:
    """That this share of new distances stays within. From a few, it lies further out."""
    margin = 1 + 2 / np.sqrt(len(distances))
    return float(np.quantile(distances, share) * margin) or 1.0


def _boundary(
    fitted: np.ndarray, held_out: np.ndarray, others: np.ndarray, accepted: float
) -> tuple[np.ndarray, float]:
    """The weights and the bias that tell examples from others. All are rates, [input, feature]."""
    features = np.sqrt(np.concatenate([fitted, others]), dtype=np.float32)
    is_example = np.arange(len(features)) < len(fitted)
    mean = features.mean(axis=0)
    variances = features.var(axis=0)
    scale = 1 / np.sqrt((variances + variances.mean() + 1e-9) * len(mean) / 2)
    regression = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", tol=1e-3)
    regression.fit((features - mean) * scale, is_example)
    weights = (regression.coef_[0] * scale).astype(np.float64)

    scores = np.sqrt(held_out) @ weights
    usual = np.median(scores)
    even_odds = mean @ weights - regression.intercept_[0]
    boundary = even_odds + _CAUTION * (usual - even_odds)
    boundary = min(boundary, usual - _upper_limit(usual - scores, accepted))
    steepness = _USUAL_LOGIT / max(usual - boundary, 1e-9)
    return steepness * weights, float(-steepness * boundary)
