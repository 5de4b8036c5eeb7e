"""Phase 2: the readout learns from the labels, on frozen blocks."""

from copy import deepcopy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.batching import IN_MEMORY, batches_within
from sffl_chip.graph import present
from sffl_snn.data.splits import stratified_sample
from sffl_snn.learning import ranks
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.cache import FeatureCache
from sffl_snn.learning.stage import Stage, remaining_surplus
from sffl_snn.model.network import Network
from sffl_snn.model.products import BYTE_LIMIT, blank
from sffl_snn.model.readout import LinearReadout
from sffl_snn.seeds import derive, generator, seeded_torch

IGNORED = -100  # the label that torch's cross-entropy leaves out

_STANDARDISING_IMAGES = 2048
_FEWEST_BATCHES = 16  # in an epoch, so that few images still give enough updates
_WARM_UP = 0.02  # the share of the updates in which the rate rises to its peak
_PRUNINGS = 16  # at most, since each sorts all weights
_MOST_HELD_OUT = 1000
_SPARE_SHARE = 0.025  # of a class's images: the readout hardly misses so few


class ReadoutStage(Stage):
    """Fits the readout under the noise that it will be tested with.

    The epochs cycle through `views` copies of the training set, each with its own noise and
    augmentation. A copy that will be needed again is cached, so the blocks run once for each.

    To be calibrated, some examples are `held_out` from the `blind` readout. That is the readout
    itself if it can spare them, and otherwise a copy that learns from the same batches.
    """

    name = "readout"

    def __init__(self, network: Network, examples: Examples, readout: LinearReadout) -> None:
        super().__init__(network, examples)
        self.settings = self.recipe.readout
        self.readout = readout
        self.held_out = np.empty(0, np.int64)
        if self.settings.calibrated:
            self.held_out = held_out_indices(examples.labels, self.recipe.seed)
        self.blind = readout if can_spare(examples.labels, self.held_out) else deepcopy(readout)
        self.blind_labels = self.labels.clone()
        self.blind_labels[self.held_out] = IGNORED
        self.class_weights = class_weights(self.labels, examples.classes)

        most = max(-(-len(examples) // _FEWEST_BATCHES), 2, ranks.world_size())
        self.size = min(self.settings.batch, most)
        self.batches = -(-len(examples) // self.size)
        self.length = self.settings.epochs * self.batches
        self.optimiser = torch.optim.AdamW(
            [{"params": readout.parameters()} for readout in self._readouts],
            self.settings.rate,
            weight_decay=self.settings.weight_decay / self.batches,  # a prior yields to more images
            fused=True,
        )
        self._cache = FeatureCache(network.engine.device)
        self._cached_indices: dict[int, np.ndarray] = {}
        self._executor = network.executor(self.recipe.test_noise)

    def begin(self) -> None:
        numbers = range(min(self.batches, -(-_STANDARDISING_IMAGES // self.size)))
        sample = [self._batch(number, keep=True)[0].flatten(0, 1) for number in numbers]
        self.readout.shaping.fit(sample, ranks.total)
        self.blind.load_state_dict(self.readout.state_dict())

    def close(self) -> None:
        self._cache.close()

    def schedule(self, number: float) -> float:
        return super().schedule(number) * min(1, (number + 1) / (_WARM_UP * self.length))

    def prune(self, updates_done: int) -> None:
        def remaining(updates: int) -> float:
            return remaining_surplus(updates * _PRUNINGS // self.length / _PRUNINGS)

        if remaining(updates_done) < remaining(updates_done - 1):
            for readout in self._readouts:
                readout.prune(remaining(updates_done))

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        settings = self.settings
        epoch, place = divmod(number, self.batches)
        order = generator(self.recipe.seed, "readout order", epoch).permutation(self.batches)
        view = epoch % settings.views
        needed_again = epoch + settings.views < settings.epochs
        features, indices = self._batch(view * self.batches + int(order[place]), needed_again)
        if settings.dropout:
            with seeded_torch(self.recipe.seed, "readout dropout", number, ranks.rank()):
                mean = self.readout.shaping.mean
                features = F.dropout(features - mean, settings.dropout) + mean
        weighting = self.class_weights, settings.label_smoothing
        loss, metrics = cross_entropy(self.blind(features), self.blind_labels[indices], *weighting)
        if self.blind is self.readout:
            return loss, metrics
        own_loss, metrics = cross_entropy(self.readout(features), self.labels[indices], *weighting)
        return own_loss + loss, metrics

    @torch.no_grad()
    def features(self, inputs: np.ndarray, trials: int, seed: int) -> Tensor:
        """[trial, image, feature] of encoded inputs, in bytes where those hold them."""
        steps = self.network.steps
        graph = self.network.graph(self.recipe.test_noise)
        graph = graph.reading(self.readout.count_outputs(steps))
        sizes = self.readout.shaping.sizes
        features = blank((trials, len(inputs), sum(sizes)), torch.int8, self._executor.device)
        room = IN_MEMORY // 4 if features.is_cpu else 8 * IN_MEMORY
        for images in batches_within(len(inputs), trials * sum(sizes), room):
            stimulus = present(graph, inputs[images], steps, trials=trials, seed=seed)
            results = self._executor.tensors(graph, stimulus)
            parts = [counts.unflatten(0, (trials, -1)).movedim(-3, -1) for counts in results]
            if any(part.is_floating_point() or part.amax() > BYTE_LIMIT for part in parts):
                features = features.float()
            for place, part in zip(features[:, images].split(sizes, 2), parts, strict=True):
                place.view(part.shape).copy_(part)
        return features

    @property
    def _readouts(self) -> list[LinearReadout]:
        return [self.readout] if self.blind is self.readout else [self.readout, self.blind]

    def _batch(self, number: int, keep: bool) -> tuple[Tensor, np.ndarray]:
        """Features, and the examples' indices. The first view is of the images as they are."""
        if number in self._cache:
            return self._cache[number], self._cached_indices[number]
        draw = self.examples.plain if number < self.batches else self.examples.view
        batch = self.own_share(draw(self.name, number, self.size))
        seed = derive(self.recipe.seed, self.name, "noise", number)
        features = self.features(batch.inputs, self.settings.trials, seed)
        if keep:
            self._cache[number] = features
            self._cached_indices[number] = batch.indices
        return features, batch.indices


def held_out_indices(labels: np.ndarray, seed: int) -> np.ndarray:
    """A fifth of the images, up to a limit, with each class in its share.

    A class's only image stays in, since a readout that never saw the class says nothing about it.
    """
    held = stratified_sample(labels, min(-(-len(labels) // 5), _MOST_HELD_OUT), seed)
    return held[np.bincount(labels)[labels[held]] > 1]


def can_spare(labels: np.ndarray, held_out: np.ndarray) -> bool:
    sizes = np.bincount(labels)
    return bool(np.all(np.bincount(labels[held_out], minlength=len(sizes)) <= _SPARE_SHARE * sizes))


def class_weights(labels: Tensor, classes: int) -> Tensor:
    """The weights under which every class counts the same. Their mean over the images is 1."""
    sizes = torch.bincount(labels, minlength=classes)
    return len(labels) / (sizes.count_nonzero() * sizes.clamp(min=1))


def cross_entropy(
    scores: Tensor, labels: Tensor, class_weights: Tensor, smoothing: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """The mean over all ranks' images, and the metrics to report."""
    losses = F.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)
    losses = losses * class_weights[labels.clamp(min=0)]
    parts = torch.stack([losses, scores.argmax(1) == labels, labels != IGNORED])
    loss, correct, images = ranks.total(parts.sum(1))
    images = images.clamp(min=1)
    return loss / images, {"loss": loss / images, "accuracy": correct / images}
