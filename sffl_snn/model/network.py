"""A stack of blocks, and how it turns encoded images into noisy counts."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sffl_chip.circuit import Layer
from sffl_chip.circuit.network import Shape, pooled_size
from sffl_chip.circuit.noise import presented_inputs
from sffl_chip.circuit.stream import window_keys
from sffl_snn.engine import Engine
from sffl_snn.model.blocks import (
    Block,
    NeuronBlock,
    RateBlock,
    ReluBlock,
    SpikingBlock,
)
from sffl_snn.model.gradients import with_rate_gradient
from sffl_snn.model.levels import NoiseLevels, noise_levels
from sffl_snn.model.quantise import quantise
from sffl_snn.recipes.schema import NoiseSettings, Recipe, of_block
from sffl_snn.seeds import seeded_torch


class Network(nn.Module, ABC):
    def __init__(self, recipe: Recipe, shape: Shape, engine: Engine) -> None:
        super().__init__()
        self.recipe, self.engine, self.steps = recipe, engine, recipe.network.steps
        self.shapes = [shape]  # of each block's input, and of the last one's output
        self.blocks: Any = nn.ModuleList()
        with seeded_torch(recipe.seed, "weights"):
            for index, channels in enumerate(recipe.network.channels):
                inputs, height, width = self.shapes[-1]
                self.blocks.append(self._make_block(index, inputs, channels))
                pool = of_block(recipe.network.pool, index)
                self.shapes.append((channels, pooled_size(height, pool), pooled_size(width, pool)))
        self.to(engine.device).eval()

    @abstractmethod
    def counts(
        self, inputs: np.ndarray, *, trials: int, seed: int, learners: range | None = None
    ) -> list[Tensor]:
        """Each block's counts [trial, image, channel, y, x] for encoded images.

        With `learners`, the pass ends after those blocks. They update their statistics, and
        their counts carry gradients to them and to no other block.
        """

    def layers(self) -> tuple[Layer, ...]:
        """The blocks as a Circuit's integer layers, if they are spiking."""
        return ()

    def noise(self, block: int, settings: NoiseSettings | None = None) -> NoiseLevels:
        return noise_levels(settings or self.recipe.noise, block, self.recipe.input.levels)

    def _make_block(self, index: int, inputs: int, channels: int) -> Block:
        settings = self.recipe.network

        def chosen(*names: str) -> dict[str, Any]:
            return {name: of_block(getattr(settings, name), index) for name in names}

        if settings.blocks == "relu":
            last = index == len(settings.channels) - 1
            shape = chosen("kernel", "pool", "separable")
            return ReluBlock(inputs, channels, mean_pooling=last, **shape)
        noise = self.noise(index)
        return (SpikingBlock if settings.blocks == "spiking" else RateBlock)(
            inputs,
            channels,
            steps=settings.steps,
            phase=noise.phase,
            membrane=noise.membrane,
            **chosen("kernel", "pool", "separable", "gain", "offset", "leak"),
        )

    def _shown(self, inputs: np.ndarray, trials: int, seed: int) -> Tensor:
        """The first block's mean input in each window, [trial, image, channel, y, x]."""
        windows = window_keys(inputs, seed, trials)
        shown = presented_inputs(self.noise(0).rounded(0), inputs, windows, self.steps)
        return torch.tensor(shown, device=self.engine.device).float().mean(2)


class SpikingNetwork(Network):
    """Forward, the real spikes of its rounded layers; backward, a smooth rate response."""

    def __init__(self, recipe: Recipe, shape: Shape, engine: Engine) -> None:
        super().__init__(recipe, shape, engine)
        self._rounded: dict[int, Layer] = {}  # a frozen block is rounded once

    def layers(self) -> tuple[Layer, ...]:
        return tuple(map(self.layer, range(len(self.blocks))))

    def layer(self, index: int) -> Layer:
        if index not in self._rounded:
            layer = quantise(self.blocks[index], self.shapes[index][1:], graded=index == 0)
            self._rounded[index] = replace(layer, noise=self.noise(index).rounded(layer.threshold))
        return self._rounded[index]

    def counts(
        self, inputs: np.ndarray, *, trials: int, seed: int, learners: range | None = None
    ) -> list[Tensor]:
        depth = learners.stop if learners else len(self.blocks)
        layers = [self.layer(index) for index in range(depth)]
        counts = self.engine.run(layers, inputs, steps=self.steps, trials=trials, seed=seed).counts
        for index in learners or ():
            if index == 0:
                rates = self._shown(inputs, trials, seed).mean(0)
            else:
                rates = counts[index - 1].float().mean(0) / self.steps
            block: NeuronBlock = self.blocks[index].train()
            drive = block.drive(rates, pooled=True)
            counts[index] = with_rate_gradient(counts[index], drive, self.steps)
            block.eval()
            del self._rounded[index]
        return counts


class RateNetwork(Network):
    """Rate or ReLU blocks, whose output times the window length stands for a count."""

    def counts(
        self, inputs: np.ndarray, *, trials: int, seed: int, learners: range | None = None
    ) -> list[Tensor]:
        signal, counts = self._shown(inputs, trials, seed).flatten(0, 1), []
        with seeded_torch(seed, "counts"):
            for index, block in enumerate(self.blocks[: learners.stop if learners else None]):
                learning = index in (learners or ())
                with torch.set_grad_enabled(learning and torch.is_grad_enabled()):
                    signal = block.train(learning)(signal)
                block.eval()
                counts.append(signal.unflatten(0, (trials, -1)) * self.steps)
        return counts


def make_network(recipe: Recipe, shape: Shape, engine: Engine) -> Network:
    kind = SpikingNetwork if recipe.network.blocks == "spiking" else RateNetwork
    return kind(recipe, shape, engine)
