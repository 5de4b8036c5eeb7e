"""Whether an input is like the training inputs at all, judged from the spikes that it causes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sffl_chip.graph import Output

_STEEPNESS = 16  # the familiarity falls from 0.9 to 0.1 as the distance grows by a third


@dataclass(frozen=True, eq=False)
class Familiarity:
    """1 for an input like those of training, and 0 for one unlike them. It scales the confidence.

    A feature is the square root of one channel's spikes a step, in one cell of a coarse grid. An
    input's distance is the Mahalanobis distance of its features from the training inputs'. Only
    their strongest `axes` are told apart, and all other directions share the variance 1.

    With `weights`, it is also multiplied by a logistic function of the features, which has learnt
    to tell the training inputs from made-up ones.
    """

    outputs: tuple[Output, ...]  # the spike counts that it reads
    mean: np.ndarray  # float64 [feature], of those roots
    scale: np.ndarray  # float64 [feature]
    axes: np.ndarray  # float64 [feature, axis], orthonormal
    variances: np.ndarray  # float64 [axis]
    limit: float  # the distance at which the familiarity is a half
    weights: np.ndarray | None = None  # float64 [feature]
    bias: float = 0.0

    def __call__(
        self, results: Sequence[np.ndarray], steps: int, missing_steps: int = 0
    ) -> np.ndarray:
        """[window], from an executor's results for the `outputs` over so many steps.

        The steps that a stream's window still lacks count as usual ones.
        """
        counts = spike_counts(results) + self.mean**2 * missing_steps
        rates = counts / (steps + missing_steps)
        nearness = 1 / (1 + (self.distances(rates) / self.limit) ** _STEEPNESS)
        if self.weights is None:
            return nearness
        logits = np.sqrt(rates) @ self.weights + self.bias
        return nearness * (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without overflow

    def distances(self, rates: np.ndarray) -> np.ndarray:
        """[window] from the spikes a step, [window, feature]."""
        offsets = (np.sqrt(rates) - self.mean) * self.scale
        along_axes = np.square(offsets @ self.axes)
        elsewhere = np.square(offsets).sum(axis=1) - along_axes.sum(axis=1)
        return np.sqrt(along_axes @ (1 / self.variances) + elsewhere.clip(min=0))


def spike_counts(results: Sequence[np.ndarray]) -> np.ndarray:
    """[window, feature] from an executor's results for the `outputs` of a `Familiarity`."""
    return np.concatenate([result.reshape(len(result), -1) for result in results], axis=1)
