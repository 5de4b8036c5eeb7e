"""Calibration, and which signal flags errors and foreign images."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import entr, softmax

from sffl_snn.analysis import expected_calibration_error, reliability_curve
from sffl_snn.data import Data, Split
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Design, Panel, Reading
from sffl_snn.studies.measurements import accuracy_of, controls, evaluate, scores_of

TRIALS = 8
_BINS, _LEAST_IN_BIN = 10, 10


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
    own, other = (
        scores_of(run, evaluate(run, split, TRIALS).outputs)
        for split in (data.test, Split(foreign, np.zeros(len(foreign), int)))
    )
    for test, scores in (("1 trial", own[:1]), (f"{TRIALS} trials", own)):
        error = expected_calibration_error(softmax(scores.mean(axis=0), axis=-1), labels)
        values = {"accuracy": accuracy_of(scores, labels), "calibration_error": error}
        yield Reading(test, None, values)
    curve = reliability_curve(softmax(own.mean(axis=0), axis=-1), labels, _BINS)
    for confidence, correct, images in zip(*curve, strict=True):
        if images >= _LEAST_IN_BIN:
            values = {"confidence": confidence, "share_correct": correct}
            yield Reading("reliability", np.ceil(confidence * _BINS).item() / _BINS, values)

    both = np.concatenate([own, other], axis=1)
    is_foreign = np.arange(both.shape[1]) >= len(labels)
    for name, doubt in doubts(both).items():
        # A signal is judged on the errors of the prediction that it comes with.
        wrong = own[: 1 if name.endswith("1 trial") else None].mean(0).argmax(-1) != labels
        values = {"auroc_foreign": roc_auc_score(is_foreign, doubt)}
        if 0 < wrong.sum() < len(wrong):
            values["auroc_errors"] = roc_auc_score(wrong, doubt[~is_foreign])
        yield Reading(name, None, values)


def doubts(scores: np.ndarray) -> dict[str, np.ndarray]:
    """Signals [image] that rise with doubt, from each trial's scores [trial, image, class]."""
    chances = softmax(scores, axis=-1)
    votes = scores.argmax(axis=-1)[..., None] == np.arange(scores.shape[-1])
    entropy = entr(chances.mean(axis=0)).sum(axis=-1)
    information = entropy - entr(chances).sum(axis=-1).mean(axis=0)
    return {
        "margin": -_margin(scores.mean(axis=0)),
        "margin, 1 trial": -_margin(scores[0]),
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


def _margin(scores: np.ndarray) -> np.ndarray:
    ranked = np.sort(scores, axis=-1)
    return ranked[:, -1] - ranked[:, -2]
