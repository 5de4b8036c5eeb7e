"""Training is a list of stages, each a run of updates under one optimiser."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Encoder
from sffl_chip.errors import UserError
from sffl_snn.learning import ranks
from sffl_snn.learning.preparation import augment, draw_batch, pixel_spread
from sffl_snn.learning.sensor import (
    with_camera_changes,
    with_event_changes,
    with_event_noise,
    with_pixel_noise,
)
from sffl_snn.model.events import EventNetwork
from sffl_snn.model.network import Network
from sffl_snn.recipes.schema import of_block
from sffl_snn.seeds import derive, generator

Metrics = dict[str, float]

_CALIBRATION_IMAGES, _CALIBRATION_PIXELS = 256, 2**20  # whichever is reached first


@dataclass(frozen=True, eq=False)
class Examples:
    images: np.ndarray  # uint8 [image, frame, channel, y, x]
    labels: np.ndarray  # [image]
    classes: int
    encoder: Encoder

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def spread(self) -> float:
        return pixel_spread(self.images)


class Stage:
    """An update depends only on the weights, the optimiser's state and the update's number."""

    name: str
    length: int
    optimiser: torch.optim.Optimizer

    def __init__(self, network: Network, examples: Examples) -> None:
        self.network, self.examples, self.recipe = network, examples, network.recipe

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
        for group in self.optimiser.param_groups:
            group["lr"] = group.setdefault("peak", group["lr"]) * self.schedule(number)
        loss, metrics = self.loss(number)
        self.optimiser.zero_grad()
        loss.backward()
        ranks.average_gradients(p for group in self.optimiser.param_groups for p in group["params"])
        self.optimiser.step()
        values = torch.stack(list(metrics.values())).tolist()
        if not all(map(math.isfinite, values)):
            raise UserError(f"Training diverged at '{self.name}'. Lower its rate or weight decay.")
        return dict(zip(metrics, values, strict=True))

    def schedule(self, number: float) -> float:
        return (1 + math.cos(math.pi * number / self.length)) / 2

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss over all ranks' images, and what to report. `update` descends it."""
        raise NotImplementedError

    def rate_groups(self, learners: range) -> list[dict[str, Any]]:
        """These blocks' weights with their peak rates, for an optimiser."""
        learning = self.recipe.learning
        shares = {"spatial.weight": 1.0, "pointwise.weight": learning.pointwise_share}
        return [
            {"params": [weight], "lr": of_block(learning.rate, index) * shares[name]}
            for index in learners
            for name, weight in self.network.blocks[index].named_parameters()
        ]

    def draw(
        self, purpose: str, number: int, size: int, augmented: bool = True, trials: int = 0
    ) -> tuple[np.ndarray, Tensor]:
        """This rank's encoded inputs and example indices for a batch, with fresh augmentation.

        That includes a camera's changes, or else the sensor's noise for so many `trials`. Where
        this makes the trials differ, the inputs are [trial, image, ...].
        """
        seed, examples, settings = self.recipe.seed, self.examples, self.recipe.input
        chosen, flips = draw_batch(len(examples), size, number, seed, purpose)
        readings = [examples.images[chosen]]
        if augmented:
            readings = self._sensed(readings[0], trials, generator(seed, purpose, "sensor", number))
        inputs = []
        for encoded in map(examples.encoder, readings):
            rng = generator(seed, purpose, "augment", number)  # the same for all trials
            shown = augment(encoded, settings, rng, flips) if augmented else encoded
            inputs.append(ranks.share(shown))
        indices = torch.as_tensor(ranks.share(chosen), device=self.network.engine.device)
        return inputs[0] if len(inputs) == 1 else np.stack(inputs), indices

    def _sensed(
        self, images: np.ndarray, trials: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The images as the sensor gives them in each trial, or once for all."""
        examples, noise, camera = self.examples, self.recipe.noise, self.recipe.input.camera
        level, pictures = noise.scale * noise.sensor, examples.encoder.format.kind == "images"
        readings = range(1 if noise.sensor_shared else trials)
        if trials and level and pictures:
            return [with_pixel_noise(images, level * examples.spread, rng) for _ in readings]
        if trials and level:
            return [with_event_noise(images, level, rng) for _ in readings]
        if not trials and camera and pictures:
            return [with_camera_changes(images, camera, examples.spread, rng)]
        if not trials and camera:
            return [with_event_changes(images, camera, rng)]
        return [images]

    def batch(
        self,
        purpose: str,
        number: int,
        size: int,
        trials: int,
        learners: range,
        augmented: bool = True,
        steps: int | None = None,
    ) -> tuple[list[Tensor], Tensor]:
        """The counts of such a batch up to the `learners`, under fresh noise."""
        inputs, chosen = self.draw(purpose, number, size, augmented, trials)
        seed = derive(self.recipe.seed, purpose, "noise", number)
        video = not isinstance(self.network, EventNetwork)  # which chooses its own steps
        if video and steps and (spare := inputs.shape[-4] - steps) > 0:  # show a random run
            first = np.random.default_rng(seed).integers(spare + 1, size=len(self.examples))
            frames = first[chosen.cpu(), None] + np.arange(steps)
            inputs = inputs[..., np.arange(len(frames))[:, None], frames, :, :, :]
        counts = self.network.counts(
            inputs, trials=trials, seed=seed, learners=learners, steps=steps
        )
        return counts, chosen

    @torch.no_grad()
    def calibrate(self, index: int) -> None:
        """Measure a block's normalisation and gain afresh, from a few batches."""
        block, learning = self.network.blocks[index], self.recipe.learning
        momentum, trials = block.momentum, 1 if learning.per_trial else learning.trials
        pixels = math.prod(self.network.shapes[0][1:])
        images = min(_CALIBRATION_IMAGES, max(_CALIBRATION_PIXELS // pixels, 64))
        for number in range(-(-images // learning.batch)):
            block.momentum = 1 / (number + 1)
            learner = range(index, index + 1)
            self.batch("calibration", number, learning.batch, trials, learner, False)
        block.momentum = momentum
