"""Calibration, and which signal flags errors and foreign images."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import entr, softmax

from sffl_chip.circuit.stopping import lead
from sffl_snn.analysis import expected_calibration_error, reliability_curve
from sffl_snn.data import Data, Split
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Design, Panel, Reading
from sffl_snn.studies.measurements import accuracy_of, controls, evaluate, trial_scores, trials_name

TRIALS = 8
_BINS = 10  # of the reliability curve
_LEAST_IN_BIN = 10  # images


def design(recipe: Recipe, foreign: np.ndarray | None = None) -> Design:
    """`foreign` is uint8 [image, frame, channel, y, x]."""
    flags = partial(Panel, x="test", series="condition")
    default = partial(Panel, x="test", where={"condition": "default"}, against="margin")
    panels = [
        flags("Flagging errors", "auroc_errors"),
        default("The default's signals", "auroc_errors"),
        flags("Flagging foreign images", "auroc_foreign"),
        default("The default's signals", "auroc_foreign"),
        Panel("Calibration", "calibration_error", series="test"),
        Panel(f"Reliability, {TRIALS} trials", "share_correct", "confidence", "condition"),
    ]
    origin = "the test images in 4×4 tiles, rearranged" if foreign is None else "from other data"
    caption = (
        f"Signals come from {TRIALS} trials unless named otherwise; an AUROC of 0.5 is chance. The "
        f"foreign images are {origin}."
    )
    return Design(
        "Does disagreement between trials flag errors and foreign images better than the margin?",
        controls(partial(measure, foreign=foreign)),
        [Chart("", caption, panels)],
        [{"test": "margin"}, {"condition": "no noise"}],
        headline=("auroc_errors", "auroc_foreign", "calibration_error", "accuracy"),
    )


def measure(run: Run, data: Data, foreign: np.ndarray | None) -> Iterator[Reading]:
    from sklearn.metrics import roc_auc_score  # slow to import

    labels = data.test.labels
    foreign = scrambled(data.test.images) if foreign is None else foreign
    foreign_split = Split(foreign, np.zeros(len(foreign), int))
    results = [evaluate(run, split, TRIALS) for split in (data.test, foreign_split)]
    scores = trial_scores(results[0])
    yield from _calibration(scores, labels)

    signals = doubts(np.concatenate([trial_scores(result) for result in results], axis=1))
    signals["confidence"] = -np.concatenate([result.confidences for result in results])
    is_foreign = np.arange(len(labels) + len(foreign)) >= len(labels)
    for name, doubt in signals.items():
        # A signal is judged on the errors of the prediction that it comes with.
        trials = 1 if name == "margin, 1 trial" else TRIALS
        is_wrong = scores[:trials].mean(axis=0).argmax(axis=-1) != labels
        values = {"auroc_foreign": roc_auc_score(is_foreign, doubt)}
        if is_wrong.any() and not is_wrong.all():
            values["auroc_errors"] = roc_auc_score(is_wrong, doubt[~is_foreign])
        yield Reading(name, None, values)


def _calibration(scores: np.ndarray, labels: np.ndarray) -> Iterator[Reading]:
    """Of one trial and of all, from scores [trial, image, class]; then the reliability of all."""
    for trials in (1, TRIALS):
        probabilities = softmax(scores[:trials].mean(axis=0), axis=-1)
        values = {
            "accuracy": accuracy_of(scores[:trials], labels),
            "calibration_error": expected_calibration_error(probabilities, labels),
        }
        yield Reading(trials_name(trials), None, values)
    curve = reliability_curve(probabilities, labels, _BINS)
    for confidence, share_correct, images in zip(*curve, strict=True):
        if images >= _LEAST_IN_BIN:
            upper_edge = math.ceil(confidence * _BINS) / _BINS
            values = {"confidence": confidence, "share_correct": share_correct}
            yield Reading("reliability", upper_edge, values)


def doubts(scores: np.ndarray) -> dict[str, np.ndarray]:
    """Signals [image] that rise with doubt, from each trial's scores [trial, image, class]."""
    probabilities = softmax(scores, axis=-1)
    votes = scores.argmax(axis=-1)[..., None] == np.arange(scores.shape[-1])
    entropy = entr(probabilities.mean(axis=0)).sum(axis=-1)
    information = entropy - entr(probabilities).sum(axis=-1).mean(axis=0)
    return {
        "margin": -lead(scores.mean(axis=0)),
        "margin, 1 trial": -lead(scores[0]),
        "entropy": entropy,
        "split votes": 1 - votes.mean(axis=0).max(axis=-1),
        # Rounded, or the float error of identical trials would rank the images.
        "mutual information": information.round(12),
    }


def scrambled(images: np.ndarray) -> np.ndarray:
    """Each image cut into 4×4 tiles, of which no two stay neighbours."""
    for axis in (-2, -1):
        strips = np.array_split(images, 4, axis)
        images = np.concatenate([strips[index] for index in (2, 0, 3, 1)], axis)
    return images
