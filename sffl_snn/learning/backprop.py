"""The blocks learn from the labels: as a baseline, or as tuning after they have learnt alone."""

import torch
from torch import Tensor

from sffl_chip.graph.stimulus import delayed
from sffl_snn.learning.batches import Batch, Examples
from sffl_snn.learning.readout import ReadoutStage, class_weights, cross_entropy
from sffl_snn.learning.stage import Stage, remaining_surplus
from sffl_snn.model.network import Network
from sffl_snn.model.readout import LinearReadout
from sffl_snn.seeds import derive


class BackpropStage(Stage):
    """The baseline: all blocks learn end to end, through the same surrogate gradients."""

    name = "backprop"

    def __init__(self, network: Network, examples: Examples, readout: LinearReadout) -> None:
        super().__init__(network, examples)
        self.readout = readout
        self.learners = range(len(network.blocks))
        self.length = self._updates()
        self.class_weights = class_weights(self.labels, examples.classes)
        groups = [
            *self.block_parameters(self.learners),
            {"params": readout.parameters(), "lr": self.recipe.readout.rate},
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=self.recipe.learning.weight_decay)

    def begin(self) -> None:
        self._measure_all()
        standardising = ReadoutStage(self.network, self.examples, self.readout)
        standardising.begin()
        standardising.close()

    def end(self) -> None:
        for index in self.learners:
            self.network.prune(index)
        self._measure_all()
        for parameter in self.readout.parameters():  # phase 2 starts as it does for any blocks
            parameter.detach().zero_()

    def prune(self, updates_done: int) -> None:
        for index in self.learners:
            self.network.prune(index, remaining_surplus(updates_done / self.length))

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        network = self.network
        batch, trials = self._batch(number)
        batch = self.own_share(batch)
        counts = network.counts(
            delayed(network.input, batch.inputs),
            trials=trials,
            seed=derive(self.recipe.seed, self.name, "noise", number),
            learners=self.learners,
            starts=self.readout.bins.first_steps(network.steps),
        )
        scores = self.readout(self.readout.features(counts))
        return cross_entropy(scores, self.labels[batch.indices], self.class_weights, 0.0)

    def _updates(self) -> int:
        """As many as all blocks get under a local rule."""
        learning = self.recipe.learning
        return learning.updates * learning.rounds * len(self.learners)

    def _batch(self, number: int) -> tuple[Batch, int]:
        """With the number of its trials."""
        learning = self.recipe.learning
        batch = self.examples.trials(self.name, number, learning.batch, learning.trials)
        return batch, learning.trials

    def _measure_all(self) -> None:
        for index in self.learners:
            self.measure_statistics(index)


class TuningStage(BackpropStage):
    """Blocks that have learnt without labels go on with them, and stay as sparse."""

    name = "tuning"

    def prune(self, updates_done: int) -> None:
        for index in self.learners:
            self.network.prune(index)

    def _updates(self) -> int:
        return self.recipe.tuning.updates

    def _batch(self, number: int) -> tuple[Batch, int]:
        return self.examples.view(self.name, number, self.recipe.tuning.batch), 1
