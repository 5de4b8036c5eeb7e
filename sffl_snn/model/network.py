"""A stack of blocks, and how it turns encoded images into noisy counts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sffl_chip.circuit.whole import first_steps
from sffl_chip.graph import Graded, Graph, Layer, Output, Spikes, present
from sffl_chip.graph.hashing import Source, neuron_table, step_keys, window_keys
from sffl_chip.graph.layers import pooled_size
from sffl_chip.graph.parts import Pair, Shape, Signal
from sffl_chip.graph.stimulus import with_input_noise
from sffl_snn.engine import Engine
from sffl_snn.engine.draws import as_bits, draw
from sffl_snn.engine.tensors import cell_sums
from sffl_snn.model.blocks import Block, RateBlock, ReluBlock, SpikingBlock, draw_sources
from sffl_snn.model.count_table import WINDOWS, CountTable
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
        self,
        inputs: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range | None = None,
        steps: int | None = None,
        noise: NoiseSettings | None = None,
    ) -> list[Tensor]:
        """Each block's counts [trial, image, channel, y, x] for encoded images, or each trial's.

        With `learners`, the pass ends after those blocks. They update their statistics, and
        their counts carry gradients to them and to no other block. `steps` and `noise` replace
        the recipe's.
        """

    def cell_counts(
        self, inputs: np.ndarray, grids: Mapping[int, Pair], trials: int, seed: int
    ) -> list[Tensor]:
        """Those blocks' counts under test noise, [trial, image, ..., cell y, cell x, channel]."""
        counts = self.counts(inputs, trials=trials, seed=seed, noise=self.recipe.test_noise)
        return [cell_sums(counts[block], grid) for block, grid in grids.items()]

    def noise(self, block: int, settings: NoiseSettings | None = None) -> NoiseLevels:
        return noise_levels(settings or self.recipe.noise, block, self.recipe.input.levels)

    def phased(self, block: int) -> bool:
        """Whether all blocks up to this start at a random phase: one step then samples its rate."""
        return all(self.noise(index).phase == 1 for index in range(block + 1))

    def _make_block(self, index: int, inputs: int, channels: int) -> Block:
        settings = self.recipe.network

        def chosen(*names: str) -> dict[str, Any]:
            return {name: of_block(getattr(settings, name), index) for name in names}

        fan_in = of_block(settings.fan_in, index)
        sources = draw_sources(
            inputs, settings.groups(index), inputs if fan_in == "all" else fan_in
        )
        if settings.blocks == "relu":
            last = index == len(settings.channels) - 1
            shape = chosen("kernel", "pool", "separable")
            return ReluBlock(inputs, channels, mean_pooling=last, sources=sources, **shape)
        noise = self.noise(index)
        block = (SpikingBlock if settings.blocks == "spiking" else RateBlock)(
            inputs,
            channels,
            steps=settings.steps,
            phase=noise.phase,
            membrane=noise.membrane,
            kernel=self._kernel(index),
            sources=sources,
            **chosen("pool", "separable", "gain", "offset", "leak"),
        )
        block.gain_gradient = of_block(self.recipe.learning.gain_gradient, index)
        return block

    def _kernel(self, index: int) -> Pair:
        side = of_block(self.recipe.network.kernel, index)
        return side, side

    def _shown(
        self, inputs: np.ndarray, windows: np.ndarray, steps: int, noise: NoiseSettings | None
    ) -> Tensor:
        """The first block's mean input in each window, [trial, image, channel, y, x].

        It has one trial if all are the same.
        """
        levels = self.noise(0, noise).rounded(0)
        differ = levels.quantum or levels.dropout or inputs.ndim == 6
        keys = windows if differ else windows[:1]
        shown = with_input_noise(levels, inputs, keys, steps, Graded.limit)
        return torch.tensor(shown, device=self.engine.device).float().mean(2)


class SpikingNetwork(Network):
    """Forward, the real spikes of its rounded layers; backward, a smooth rate response."""

    def __init__(self, recipe: Recipe, shape: Shape, engine: Engine) -> None:
        super().__init__(recipe, shape, engine)
        self.input: Signal = Graded(shape)
        self.bins: tuple[int, ...] = (0,)  # the first frame of each of the readout's time bins
        self._rounded: dict[int, dict[NoiseLevels, Layer]] = {}  # a frozen block is rounded once

    def layers(self) -> tuple[Layer, ...]:
        return tuple(map(self.layer, range(len(self.blocks))))

    def graph(self, depth: int, noise: NoiseSettings | None = None) -> Graph:
        """Of so many blocks, with each one's counts as its outputs."""
        layers = tuple(self.layer(index, noise) for index in range(depth))
        return Graph(self.input, layers, tuple(map(Output, range(depth))))

    def layer(self, index: int, noise: NoiseSettings | None = None) -> Layer:
        rounded, levels = self._rounded.setdefault(index, {}), self.noise(index, noise)
        if levels not in rounded:
            taken = Spikes(self.shapes[index]) if index else self.input
            layer = quantise(self.blocks[index].folded(taken), source=index - 1)
            rounded[levels] = replace(layer, noise=levels.rounded(layer.threshold, taken.limit))
        return rounded[levels]

    def unfold(self, index: int, weight: Tensor, centre: Tensor) -> None:
        """Give a block the kernel, in thresholds, and the mean input that it learnt elsewhere."""
        self.blocks[index].unfold(weight, centre)
        self._rounded.pop(index, None)

    def counts(
        self,
        inputs: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range | None = None,
        steps: int | None = None,
        noise: NoiseSettings | None = None,
    ) -> list[Tensor]:
        steps, depth = steps or self.steps, learners.stop if learners else len(self.blocks)
        graph, keys = self.graph(depth, noise), window_keys(inputs, seed, trials)
        results = self.engine.tensors(graph, present(graph, inputs, steps, keys=keys))
        counts = [each[:, 0].unflatten(0, keys.shape) for each in results]
        for index in learners or ():
            if index == 0:
                rates = self._shown(inputs, keys, steps, noise)
            else:
                rates = counts[index - 1] / steps
            if not self.recipe.learning.per_trial:
                rates = rates.mean(0, keepdim=True)
            block: SpikingBlock = self.blocks[index].train()
            counts[index] = block(rates, counts[index], steps)
            block.eval()
            del self._rounded[index]
        return counts

    def cell_counts(
        self, inputs: np.ndarray, grids: Mapping[int, Pair], trials: int, seed: int
    ) -> list[Tensor]:
        starts = first_steps(self.bins, inputs.shape[-4], self.steps)
        outputs = (Output(block, starts=starts, grid=grid) for block, grid in grids.items())
        graph = self.graph(len(self.blocks), self.recipe.test_noise).reading(outputs)
        stimulus = present(graph, inputs, self.steps, trials=trials, seed=seed)
        results = self.engine.tensors(graph, stimulus)
        return [each.unflatten(0, (trials, -1)).movedim(-3, -1) for each in results]


class RateNetwork(Network):
    """Rate or ReLU blocks, whose output times the window length stands for a count."""

    def counts(
        self,
        inputs: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range | None = None,
        steps: int | None = None,
        noise: NoiseSettings | None = None,
    ) -> list[Tensor]:
        steps, windows, counts = steps or self.steps, window_keys(inputs, seed, trials), []
        signal = self._shown(inputs, windows, steps, noise).expand(trials, -1, -1, -1, -1)
        signal = signal.flatten(0, 1)
        for index, block in enumerate(self.blocks[: learners.stop if learners else None]):
            learning = index in (learners or ())
            with torch.set_grad_enabled(learning and torch.is_grad_enabled()):
                block.train(learning)
                if isinstance(block, RateBlock):
                    levels, neurons = self.noise(index, noise), (block.channels, *signal.shape[2:])
                    table = CountTable(steps, 1 - block.leak, levels.phase, levels.membrane)
                    signal = block(signal, table, _draws(windows, index, neurons, signal.device))
                else:
                    signal = block(signal)
            block.eval()
            counts.append(signal.unflatten(0, (trials, -1)) * steps)
        return counts


def _draws(windows: np.ndarray, block: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """[window, *shape] from the circuits' noise stream, so that no batch affects them."""
    keys = as_bits(step_keys(windows.ravel(), block, 1)[:, Source.PHASE, 0])
    table = as_bits(neuron_table(shape))
    return draw(table.to(device), keys.to(device), WINDOWS)


def make_network(recipe: Recipe, shape: Shape, engine: Engine) -> Network:
    kind = SpikingNetwork if recipe.network.blocks == "spiking" else RateNetwork
    return kind(recipe, shape, engine)
