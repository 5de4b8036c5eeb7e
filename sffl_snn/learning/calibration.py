"""Tells a trained circuit when to stop its trials, and how sure to be of its answers."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from sffl_chip.circuit import Circuit, Readout, execute
from sffl_chip.circuit.stopping import Stopping, mean_of_first
from sffl_chip.graph import Executor

MARGIN_IMAGES = 256  # are enough to show how much trials differ
_PRIOR_WIDTH = 0.5  # of the logarithm of the factor on the scores
_MARGIN = 1.5  # in standard deviations of a lead: few inputs then change class in later trials


def calibrated(
    circuit: Circuit, blind: Circuit, images: np.ndarray, labels: np.ndarray, executor: Executor
) -> Circuit:
    """With a stopping margin, and with scores whose softmax is right as often as it says.

    `blind` is the circuit under its test settings, with a readout that has not learnt from these
    images. Without `labels`, the scores are left as they are.
    """
    scores = scores_by_trial(blind, images, executor)
    margin = stopping_margin(scores)
    scores = scores[: blind.trials]
    used = np.full(len(images), blind.trials)
    if blind.stopping:
        used = replace(blind.stopping, margin=margin).trials_needed(scores)
    factor = inverse_temperature(mean_of_first(scores, used), labels) if len(labels) else 1.0
    readout = _scaled(circuit.readout, factor)  # type: ignore[arg-type]
    return replace(circuit, readout=readout, stopping=Stopping(margin * factor))


def stopping_margin(scores: np.ndarray) -> float:
    """From scores [trial, input, class], and in their unit."""
    return _MARGIN * lead_spread(scores)


def lead_spread(scores: np.ndarray) -> float:
    """How much the lead of an input's best class over its second varies between trials.

    It is a standard deviation, from scores [trial, input, class].
    """
    two_best = scores.mean(axis=0).argsort(axis=1)[None, :, -2:]
    pairs = np.take_along_axis(scores, two_best, axis=2)
    leads = pairs[..., -1] - pairs[..., 0]
    return float(np.sqrt(leads.var(axis=0, ddof=1).mean()))


def inverse_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """The likeliest factor on scores [image, class], given the labels [image].

    A prior around 1 keeps a few images that are all right from giving certainty.
    """

    def loss(log_factor: float) -> float:
        prior = (log_factor / _PRIOR_WIDTH) ** 2 / 2
        return prior + len(labels) * _cross_entropy(math.exp(log_factor) * scores, labels)

    return math.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x)


def best_cross_entropy(scores: np.ndarray, labels: np.ndarray) -> float:
    """Once the scores are calibrated. It tells networks apart with fewer images than accuracy."""
    return _cross_entropy(inverse_temperature(scores, labels) * scores, labels)


def scores_by_trial(circuit: Circuit, images: np.ndarray, executor: Executor) -> np.ndarray:
    """[trial, image, class], of at least two trials."""
    sums = execute(circuit, images, trials=max(circuit.trials, 2), executor=executor).sums
    return circuit.readout.trial_scores(sums, circuit.steps)


def _cross_entropy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(-log_softmax(scores, axis=1)[np.arange(len(labels)), labels].mean())


def _scaled(readout: Readout, factor: float) -> Readout:
    """With scores that are `factor` times as large."""
    if readout.score == "square":
        factor **= 0.5
    return replace(readout, scale=readout.scale * factor, bias=readout.bias * factor)
