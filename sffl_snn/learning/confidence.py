"""Scales the scores, so that their softmax is right as often as it says."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from sffl_snn.data.splits import stratified_sample
from sffl_snn.learning.stage import Examples
from sffl_snn.learning.supervised import IGNORED, ReadoutStage
from sffl_snn.model.network import Network
from sffl_snn.model.readout import LinearReadout, Rounded
from sffl_snn.seeds import derive

_MOST_HELD = 1000
_SPARE_SHARE = 0.025  # of a class's images: the readout hardly misses so few
_PRIOR_WIDTH = 0.5  # of the logarithm of the factor


class CalibratedReadoutStage(ReadoutStage):
    """Also finds how sure the readout should be, on images that its `judge` does not learn from.

    The judge is the readout itself if it can spare those images. Otherwise it is a twin, which
    learns from the same batches.
    """

    def __init__(
        self, network: Network, examples: Examples, readout: LinearReadout, judge: LinearReadout
    ) -> None:
        super().__init__(network, examples, readout)
        self.judge, self.held = judge, _held_out(examples, self.recipe.seed)
        self.judge_labels = self.labels.clone()
        self.judge_labels[self.held] = IGNORED
        if judge is not readout:
            self.optimiser.add_param_group({"params": judge.parameters()})

    def begin(self) -> None:
        super().begin()
        self.judge.load_state_dict(self.readout.state_dict())

    def batch_loss(self, features: Tensor, chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        judges, metrics = self.misfit(self.judge(features), self.judge_labels[chosen])
        if self.judge is self.readout:
            return judges, metrics
        loss, metrics = super().batch_loss(features, chosen)
        return loss + judges, metrics

    @torch.no_grad()
    def rounded(self) -> Rounded:
        """With its scores scaled as the judge's need to be on the held-out images."""
        if not len(self.held):
            return super().rounded()
        trials, seed = self.recipe.test.trials, derive(self.recipe.seed, "held")
        parts = np.array_split(self.held, -(-len(self.held) * trials // self.size))
        encoder = self.examples.encoder.with_looks(self.recipe.test.looks)
        inputs = (encoder.by_trial(self.examples.images[p], trials) for p in parts if len(p))
        features = (self.features(part, trials, seed) for part in inputs)
        scores = torch.cat([self.judge(part) for part in features])
        factor = inverse_temperature(scores, self.labels[self.held])
        outputs, readout = super().rounded()
        factor **= 0.5 if readout.score == "square" else 1
        return outputs, replace(readout, scale=readout.scale * factor, bias=readout.bias * factor)


def make_judge(readout: LinearReadout, examples: Examples, seed: int) -> LinearReadout:
    labels, classes = examples.labels, examples.classes
    held = np.bincount(labels[_held_out(examples, seed)], minlength=classes)
    spare = np.all(held <= _SPARE_SHARE * np.bincount(labels, minlength=classes))
    return readout if spare else deepcopy(readout)


def inverse_temperature(scores: Tensor, labels: Tensor) -> float:
    """The likeliest factor on scores [image, class], given the labels [image].

    A prior around 1 keeps a few images that are all right from giving certainty.
    """

    def loss(log_factor: float) -> float:
        misfit = F.cross_entropy(math.exp(log_factor) * scores.double(), labels, reduction="sum")
        return misfit.item() + (log_factor / _PRIOR_WIDTH) ** 2 / 2

    return math.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x)


def _held_out(examples: Examples, seed: int) -> np.ndarray:
    """The indices of a fifth of the images, up to a limit, with each class in its share.

    A class's only image stays in, since a judge that never saw the class says nothing about it.
    """
    labels = examples.labels
    held = stratified_sample(labels, min(-(-len(labels) // 5), _MOST_HELD), seed)
    return held[np.bincount(labels)[labels[held]] > 1]
