"""Decoders turn a graph's outputs into answers.

This file has those that score classes. `returns.py` has that of converted models.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sffl_chip.graph import Output

Score = Literal["square", "mean"]  # E[Y²] or E[Y] over trials


class Prediction(NamedTuple):
    label: str
    confidence: float


@dataclass(frozen=True, eq=False)
class Decoder:
    """The plainest one: a class's output Y is the sum of its spikes over a window.

    Every decoder goes from an executor's results to `sums`, from those to `outputs`, and from
    those to each trial's `scores`, which are logits.
    """

    returns_tensors: ClassVar[bool] = False  # whether it can stand in for a converted model

    def sums(self, results: Sequence[np.ndarray]) -> np.ndarray:
        """[window, class], from the results for the graph's outputs. They add up over time."""
        return np.sum([result.sum(1).reshape(len(result), -1) for result in results], axis=0)

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Y, float64, from the sums of windows of so many steps. Both are [..., class]."""
        return sums.astype(np.float64)

    def trial_scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Each window's scores. An input's scores are their mean over its trials."""
        return self.outputs(sums, steps)

    def scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """[input, class] from the sums of all trials, [trial, input, class]."""
        return self.trial_scores(sums, steps).mean(axis=0)

    def running_scores(
        self, sums: np.ndarray, bins: Output, elapsed: int, steps: int
    ) -> np.ndarray:
        """The `trial_scores` of a stream after `elapsed` steps. `bins` has the time bins.

        Past the end of the window of so many `steps`, the sums are scaled back to its length.
        """
        return self.trial_scores(sums * (steps / max(elapsed, steps)), steps)

    def answering(self, outputs: tuple[Output, ...]) -> tuple[Output, ...]:
        """Those of the graph's outputs that its answers come from."""
        return outputs

    def check_classes(self) -> None:
        """Refuse if it cannot score classes."""

    def check_labels(self, scores: np.ndarray, labels: np.ndarray) -> None:
        """Refuse if the labels [input] show that scores [input, class] are read wrongly."""

    def tally(self, windows: int, classes: int) -> "Tally":
        """For a new stream."""
        return Tally(self, np.zeros((windows, classes), np.int64))


@dataclass
class Tally:
    """Collects a stream's outputs."""

    decoder: Decoder
    sums: np.ndarray  # [window, class], over all steps so far

    def add(self, results: Sequence[np.ndarray], steps: int) -> None:
        """An executor's results for the next steps."""
        self.sums = self.sums + self.decoder.sums(results)

    def tensors(self, like: Any) -> Any:
        """What a converted model returns for the latest steps, if the decoder `returns_tensors`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Readout(Decoder):
    """Y = scale · (weighted spikes of a window) / steps + bias, for each class."""

    scale: np.ndarray  # float64 [class]
    bias: np.ndarray  # float64 [class]
    score: Score = "square"
    usual: np.ndarray | None = None  # float64 [bin, class]: a step's mean share of the sums

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        return sums * (self.scale / steps) + self.bias

    def trial_scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        outputs = self.outputs(sums, steps)
        return outputs**2 if self.score == "square" else outputs

    def running_scores(
        self, sums: np.ndarray, bins: Output, elapsed: int, steps: int
    ) -> np.ndarray:
        """The steps that are still to come count as they did on average in training."""
        if self.usual is None:
            return super().running_scores(sums, bins, elapsed, steps)
        share = steps / max(elapsed, steps)
        missing_steps = bins.bin_steps(0, steps) - share * bins.bin_steps(0, elapsed)
        return self.trial_scores(sums * share + missing_steps @ self.usual, steps)


def largest_softmax(scores: np.ndarray) -> np.ndarray:
    """The probability that scores [input, class] give to each input's best class."""
    return 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
