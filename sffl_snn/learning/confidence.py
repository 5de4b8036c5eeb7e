"""Scales the scores, so that their softmax is right as often as it says."""

import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from sffl_chip.circuit import Readout
from sffl_snn.data.splits import stratified_sample
from sffl_snn.learning import ranks
from sffl_snn.learning.stage import Examples
from sffl_snn.learning.supervised import ReadoutStage
from sffl_snn.model.network import Network
from sffl_snn.model.readout import LinearReadout
from sffl_snn.seeds import derive

_MOST_HELD = 1000
_PRIOR_WIDTH = 0.5  # of the logarithm of the factor
_IGNORED = -100  # the label that torch's cross-entropy leaves out


class TwinnedReadoutStage(ReadoutStage):
    """Also fits a twin of the readout, on the same batches but without the held-out images.

    The readout fits its own training images too well for them to show how sure it should be.
    """

    def __init__(
        self, network: Network, examples: Examples, readout: LinearReadout, twin: LinearReadout
    ) -> None:
        super().__init__(network, examples, readout)
        self.twin, self.twin_labels = twin, self.labels.clone()
        self.twin_labels[_held_out(examples, self.recipe.seed)] = _IGNORED
        self.optimiser.add_param_group({"params": twin.parameters()})

    def begin(self) -> None:
        super().begin()
        self.twin.load_state_dict(self.readout.state_dict())

    def batch_loss(self, features: Tensor, chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        loss, metrics = super().batch_loss(features, chosen)
        twins = F.cross_entropy(
            self.twin(features),
            self.twin_labels[chosen],
            reduction="sum",
            label_smoothing=self.settings.label_smoothing,
        )
        return loss + ranks.total(twins) / self.size, metrics


@torch.no_grad()
def calibrated(
    readout: Readout, twin: LinearReadout, network: Network, examples: Examples
) -> Readout:
    """The readout with its scores scaled as the twin's need to be on the held-out images."""
    recipe, trials = network.recipe, network.recipe.test.trials
    held = _held_out(examples, recipe.seed)
    size = -(-recipe.readout.batch * recipe.readout.trials // trials // ranks.world_size())
    scores = torch.empty(len(held), examples.classes)
    for start in range(0, len(held), size):
        inputs = examples.inputs[held[start : start + size]]
        counts = network.counts(inputs, trials=trials, seed=derive(recipe.seed, "held", start))
        scores[start : start + size] = twin(twin.features(counts))
    factor = inverse_temperature(scores, torch.as_tensor(examples.labels[held]))
    factor **= 0.5 if readout.score == "square" else 1
    return replace(readout, scale=readout.scale * factor, bias=readout.bias * factor)


def inverse_temperature(scores: Tensor, labels: Tensor) -> float:
    """The likeliest factor on scores [image, class], given the labels [image].

    A prior around 1 keeps a few images that are all right from giving certainty.
    """

    def loss(log_factor: float) -> float:
        misfit = F.cross_entropy(math.exp(log_factor) * scores.double(), labels, reduction="sum")
        return misfit.item() + (log_factor / _PRIOR_WIDTH) ** 2 / 2

    return math.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x)


def _held_out(examples: Examples, seed: int) -> np.ndarray:
    """The indices of a fifth of the images, up to a limit, with each class in its share."""
    return stratified_sample(examples.labels, min(-(-len(examples) // 5), _MOST_HELD), seed)
