"""Trials on demand: an input gets another noisy trial only while its class is in doubt."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Stopping:
    """Stop after trial k of n once the best mean score leads by doubt · margin · √(1/k − 1/n).

    The root is in proportion to what the other trials could still change that lead by.
    """

    margin: float  # in scores; training sets it by how much the trials of one input differ
    doubt: float = 1.0  # more takes more trials, and 0 always stops after the first

    def is_settled(self, scores: np.ndarray, most_trials: int) -> np.ndarray:
        """bool [input], from the scores [trial, input, class] of the trials so far."""
        undecided_share = np.sqrt(1 / len(scores) - 1 / most_trials)
        return lead(scores.mean(axis=0)) >= self.doubt * self.margin * undecided_share

    def trials_needed(self, scores: np.ndarray) -> np.ndarray:
        """After how many trials each input stops, from all their scores [trial, input, class]."""
        most = len(scores)
        settled = [self.is_settled(scores[:done], most) for done in range(1, most + 1)]
        return np.argmax(settled, axis=0) + 1


def lead(scores: np.ndarray) -> np.ndarray:
    """How far the best of scores [..., class] is ahead of the second."""
    ranked = np.sort(scores, axis=-1)
    return ranked[..., -1] - ranked[..., -2:][..., 0]


def mean_of_first(scores: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """[input, class]: the mean of scores [trial, input, class] over each input's first `trials`."""
    taken = np.arange(len(scores))[:, None] < trials
    return scores.mean(axis=0, where=taken[..., None])
