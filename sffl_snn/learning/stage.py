"""Training is a list of stages, each a run of updates under one optimiser."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_chip.graph.stimulus import delayed
from sffl_snn.learning import clips, ranks
from sffl_snn.learning.batches import Batch, Examples
from sffl_snn.model.network import Network
from sffl_snn.recipes.schema import of_block
from sffl_snn.seeds import derive

Metrics = dict[str, float]

# Enough to measure a block's statistics, whichever is reached first.
_MEASURED_IMAGES = 256
_MEASURED_PIXELS = 2**20
_BATCHES_MEASURED_AT_ONCE = 4  # without gradients, they take about the memory of one update
# Synapses are pruned between these shares of a stage's updates: first they show their worth, and
# at the end the rest have time to adapt.
_PRUNING_STARTS = 0.15
_PRUNING_ENDS = 0.65
_LEAD_IN = 4  # steps that charge the membranes before a clip is counted; 1 after a random phase


def remaining_surplus(done: float) -> float:
    """The share of the synapses to be pruned that is left, once this share of the updates is done.

    It falls along a cubic: fast while many are idle, and slowly once each counts.
    """
    progress = (done - _PRUNING_STARTS) / (_PRUNING_ENDS - _PRUNING_STARTS)
    return (1 - min(max(progress, 0), 1)) ** 3


class Stage:
    """An update depends only on the weights, the optimiser's state and the update's number."""

    name: str
    length: int  # in updates
    optimiser: torch.optim.Optimizer

    def __init__(self, network: Network, examples: Examples) -> None:
        self.network = network
        self.examples = examples
        self.recipe = network.recipe

    @cached_property
    def labels(self) -> Tensor:
        """Of all the examples, on the network's device."""
        return torch.as_tensor(self.examples.labels.copy(), device=self.network.engine.device)

    def begin(self) -> None:
        """Before the first update."""

    def end(self) -> None:
        """After the last update."""

    def close(self) -> None:
        """When the updates stop, for whatever reason."""

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint needs besides the weights."""
        return {
            f"optimiser/{parameter}/{name}": tensor.cpu().numpy()
            for parameter, tensors in self.optimiser.state_dict()["state"].items()
            for name, tensor in tensors.items()
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """In place of `begin`, from a checkpoint's arrays."""
        saved = self.optimiser.state_dict()
        for key, array in arrays.items():
            if key.startswith("optimiser/"):
                _, parameter, name = key.split("/")
                saved["state"].setdefault(int(parameter), {})[name] = torch.tensor(array)
        self.optimiser.load_state_dict(saved)

    def diagnose(self, history: Sequence[Mapping[str, Any]]) -> str | None:
        """What went wrong, if anything, from the metrics of all updates so far."""
        return None

    def update(self, number: int) -> Metrics:
        groups = self.optimiser.param_groups
        for group in groups:
            group["lr"] = group.setdefault("peak", group["lr"]) * self.schedule(number)
        loss, metrics = self.loss(number)
        self.optimiser.zero_grad()
        loss.backward()
        ranks.average_gradients(parameter for group in groups for parameter in group["params"])
        self.optimiser.step()
        values = torch.stack(list(metrics.values())).tolist()
        if not all(map(math.isfinite, values)):
            raise UserError(f"Training diverged at '{self.name}'. Lower its rate or weight decay.")
        self.prune(number + 1)
        return dict(zip(metrics, values, strict=True))

    def schedule(self, number: float) -> float:
        """The share of the peak learning rate at an update."""
        return (1 + math.cos(math.pi * number / self.length)) / 2

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss over all ranks' images, and what to report. `update` descends it."""
        raise NotImplementedError

    def prune(self, updates_done: int) -> None:
        """After each update: cut the synapses that are due."""

    def block_parameters(self, learners: range, share: float = 1.0) -> list[dict[str, Any]]:
        """These blocks' weights with a `share` of their peak rates, for an optimiser."""
        learning = self.recipe.learning
        shares = {"spatial.weight": share, "pointwise.weight": share * learning.pointwise_share}
        return [
            {"params": [weight], "lr": of_block(learning.rate, index) * shares[name]}
            for index in learners
            for name, weight in self.network.blocks[index].named_parameters()
        ]

    def own_share(self, batch: Batch) -> Batch:
        """This rank's images."""
        images = ranks.share(np.arange(len(batch.indices)))
        return Batch(batch.inputs.take(images, axis=-5), batch.indices[images])

    def block_counts(self, batch: Batch, index: int, trials: int, steps: int, seed: int) -> Tensor:
        """A block's counts [trial, image, channel, y, x] in so many steps, with its gradient.

        A video or a recording is longer than that, so clips of it are shown. Several clips of one
        recording are stacked along y.
        """
        network = self.network
        frames = batch.inputs.reshape(-1, *batch.inputs.shape[-5:])
        draws = np.random.default_rng(seed).random(len(self.examples))[batch.indices]
        lead_in = 0
        if network.takes_events:
            lead_in = 1 if network.phased(index) else _LEAD_IN
            frames = delayed(network.input, frames).repeat(network.steps // frames.shape[2], axis=2)
            count = clips.clips_a_recording(network.shapes[index][1:], network.steps)
            frames = clips.cut(frames, clips.busy_ends(frames, count, draws), lead_in + steps)
        elif frames.shape[2] > steps:
            frames = clips.cut(frames, clips.any_ends(frames, steps, draws), steps)
        *_, counts = network.counts(
            frames,
            trials=trials,
            seed=seed,
            learners=range(index, index + 1),
            steps=lead_in + steps,
            starts=(lead_in,),
        )
        by_clip = counts.unflatten(1, (len(batch.indices), -1))
        return by_clip.movedim(2, 3).flatten(3, 4)

    @torch.no_grad()
    def measure_statistics(self, index: int) -> None:
        """Measure a block's normalisation and gain afresh, from a few batches."""
        block = self.network.blocks[index]
        learning = self.recipe.learning
        trials = 1 if learning.per_trial else learning.trials
        steps = 1 if self.network.takes_events else self.network.steps
        pixels = math.prod(self.network.input.shape[1:])
        images = min(_MEASURED_IMAGES, max(_MEASURED_PIXELS // pixels, 64))
        size = min(_BATCHES_MEASURED_AT_ONCE * learning.batch, max(images, learning.batch))
        usual_momentum = block.momentum
        for number in range(-(-images // size)):
            block.momentum = 1 / (number + 1)  # a plain mean
            batch = self.own_share(self.examples.plain("calibration", number, size))
            seed = derive(self.recipe.seed, "calibration", "noise", number)
            self.block_counts(batch, index, trials, steps, seed)
        block.momentum = usual_momentum
