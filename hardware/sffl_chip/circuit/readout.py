"""From a graph's outputs to the scores of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Score = Literal["square", "mean"]  # E[Y²] or E[Y] over trials


@dataclass(frozen=True, eq=False)
class SpikeCounts:
    """Y is the sum of the graph's outputs over a window, which have one value for each class."""

    def sums(self, results: Sequence[np.ndarray]) -> np.ndarray:
        """int64 [window, class] from an executor's results."""
        return np.sum([each.sum(1).reshape(len(each), -1) for each in results], axis=0)

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Y from integer sums, both [trial, image, class]."""
        return sums.astype(np.float64)

    def scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Logits [image, class] from integer sums [trial, image, class]."""
        return self.outputs(sums, steps).mean(axis=0)


@dataclass(frozen=True, eq=False)
class Readout(SpikeCounts):
    """Y = scale · (weighted spikes of a window) / steps + bias, for each class."""

    scale: np.ndarray  # float64 [class]
    bias: np.ndarray  # float64 [class]
    score: Score = "square"
    usual: np.ndarray | None = None  # float64 [bin, class]: a step's mean share of the sums

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        return sums * (self.scale / steps) + self.bias

    def scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        return (self.outputs(sums, steps) ** (2 if self.score == "square" else 1)).mean(axis=0)


class Prediction(NamedTuple):
    label: str
    confidence: float


def predictions(scores: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
    """The highest of each image's scores [image, class], with its softmax."""
    chances = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
    best = zip(scores.argmax(1).tolist(), chances.tolist(), strict=True)
    return [Prediction(classes[index], chance) for index, chance in best]
