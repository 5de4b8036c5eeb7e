"""The stages that use labels: phase 2, and the backpropagation baseline."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_snn.learning import ranks
from sffl_snn.learning.cache import FeatureCache
from sffl_snn.learning.stage import Examples, Stage
from sffl_snn.model.network import Network, SpikingNetwork
from sffl_snn.model.products import blank
from sffl_snn.model.readout import LinearReadout, Rounded
from sffl_snn.seeds import derive, generator, seeded_torch

_STANDARDISING_IMAGES = 2048
_FEWEST_BATCHES = 16
_VALUES_AT_ONCE = 2**22  # of the blocks' counts, on a CPU
IGNORED = -100  # the label that torch's cross-entropy leaves out


class ReadoutStage(Stage):
    """Phase 2: fits the readout on frozen blocks, under the noise that it will be tested with.

    The epochs cycle through `views` copies of the training set, each with its own noise and
    augmentation. A copy that will be needed again is cached, so the blocks run once for each.
    """

    name = "readout"

    def __init__(self, network: Network, examples: Examples, readout: LinearReadout) -> None:
        super().__init__(network, examples)
        self.readout, self.settings = readout, self.recipe.readout
        # Few images get smaller batches, or the epochs would hold too few updates.
        most = max(-(-len(examples) // _FEWEST_BATCHES), 2, ranks.world_size())
        self.size = min(self.settings.batch, most)
        self.batches = -(-len(examples) // self.size)
        self.length = self.settings.epochs * self.batches
        decay = self.settings.weight_decay / self.batches  # as a prior, it yields to more images
        self.optimiser = torch.optim.AdamW(
            readout.parameters(), self.settings.rate, weight_decay=decay, fused=True
        )
        self.cache, self.chosen = FeatureCache(network.engine.device), dict[int, Tensor]()
        self.class_weights = _class_weights(self.labels, examples.classes)

    def begin(self) -> None:
        numbers = range(min(self.batches, -(-_STANDARDISING_IMAGES // self.size)))
        sample = [self._features(number, keep=True)[0].flatten(0, 1) for number in numbers]
        self.readout.shaping.fit(sample, ranks.total)

    def end(self) -> None:
        self.cache.close()

    def rounded(self) -> Rounded:
        return self.readout.quantise(self.network.steps)

    def schedule(self, number: float) -> float:
        return super().schedule(number) * min(1, (number + 1) / (0.02 * self.length))

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        settings, (epoch, place) = self.settings, divmod(number, self.batches)
        order = generator(self.recipe.seed, "readout order", epoch).permutation(self.batches)
        batch = epoch % settings.views * self.batches + int(order[place])
        features, chosen = self._features(batch, keep=epoch + settings.views < settings.epochs)
        if settings.dropout:
            with seeded_torch(self.recipe.seed, "readout dropout", number, ranks.rank()):
                mean = self.readout.shaping.mean
                features = F.dropout(features - mean, settings.dropout) + mean
        return self.batch_loss(features, chosen)

    def batch_loss(self, features: Tensor, chosen: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """For the features [trial, image, feature] of the examples at indices `chosen`."""
        return self.misfit(self.readout(features), self.labels[chosen])

    def misfit(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return _classification(scores, labels, self.class_weights, self.settings.label_smoothing)

    @torch.no_grad()
    def features(self, inputs: np.ndarray, trials: int, seed: int) -> Tensor:
        """[trial, image, feature], in bytes where those hold them."""
        network, readout, images = self.network, self.readout, inputs.shape[-5]
        device, sizes = network.engine.device, readout.shaping.sizes
        features = blank((trials, images, sum(sizes)), torch.uint8, device)
        held = sizes if isinstance(network, SpikingNetwork) else map(math.prod, network.shapes)
        size = max(_VALUES_AT_ONCE * (1 if features.is_cpu else 32) // (trials * sum(held)), 8)
        for start in range(0, images, size):
            some = slice(start, start + size)
            parts = network.cell_counts(inputs[..., some, :, :, :, :], readout.grids, trials, seed)
            if any(part.is_floating_point() or part.amax() > 255 for part in parts):
                features = features.float()
            for place, part in zip(features[:, some].split(sizes, 2), parts, strict=True):
                place.view(part.shape).copy_(part)
        return features

    def _features(self, batch: int, keep: bool) -> tuple[Tensor, Tensor]:
        if batch in self.cache:
            return self.cache[batch], self.chosen[batch]
        # The first view is of the images as they are.
        inputs, chosen = self.draw(self.name, batch, self.size, batch >= self.batches)
        seed = derive(self.recipe.seed, self.name, "noise", batch)
        features = self.features(inputs, self.settings.trials, seed)
        if keep:
            self.cache[batch], self.chosen[batch] = features, chosen
        return features, chosen


class BackpropStage(Stage):
    """The baseline: all blocks learn from the labels, through the same surrogate gradients."""

    name = "backprop"

    def __init__(self, network: Network, examples: Examples, readout: LinearReadout) -> None:
        super().__init__(network, examples)
        self.readout, learning = readout, self.recipe.learning
        self.learners = range(len(network.blocks))
        self.length = learning.updates * learning.rounds * len(self.learners)
        groups = [
            *self.rate_groups(self.learners),
            {"params": readout.parameters(), "lr": self.recipe.readout.rate},
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=learning.weight_decay)

    def begin(self) -> None:
        self._calibrate_all()
        ReadoutStage(self.network, self.examples, self.readout).begin()

    def end(self) -> None:
        self._calibrate_all()
        for parameter in self.readout.parameters():  # phase 2 starts as it does for any blocks
            parameter.detach().zero_()

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        learning = self.recipe.learning
        counts, chosen = self.batch(
            self.name, number, learning.batch, learning.trials, self.learners
        )
        scores = self.readout(self.readout.features(counts))
        weights = _class_weights(self.labels, self.examples.classes)
        return _classification(scores, self.labels[chosen], weights)

    def _calibrate_all(self) -> None:
        for index in self.learners:
            self.calibrate(index)


def _class_weights(labels: Tensor, classes: int) -> Tensor:
    """The weights under which every class counts the same. Their mean over the images is 1."""
    sizes = torch.bincount(labels, minlength=classes)
    return len(labels) / (sizes.count_nonzero() * sizes.clamp(min=1))


def _classification(
    scores: Tensor, labels: Tensor, class_weights: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, dict[str, Tensor]]:
    losses = F.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)
    losses = losses * class_weights[labels.clamp(min=0)]
    parts = torch.stack([losses, scores.argmax(1) == labels, labels != IGNORED])
    loss, correct, images = ranks.total(parts.sum(1))
    images = images.clamp(min=1)
    return loss / images, {"loss": loss / images, "accuracy": correct / images}
