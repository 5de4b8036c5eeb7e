"""A stack of blocks with float weights: how it is rounded to a graph, and how it counts spikes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sffl_chip.batching import IN_MEMORY, batches_within
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graded, Graph, Layer, Output, Spikes, State, Stimulus
from sffl_chip.graph.features import FORMAT_3
from sffl_chip.graph.hashing import Source, neuron_table, step_keys, window_keys
from sffl_chip.graph.parts import Shape, Signal
from sffl_chip.graph.stimulus import frame_of_step, with_input_noise
from sffl_snn.engine import Engine
from sffl_snn.engine.draws import as_bits, draw
from sffl_snn.engine.tensors import cell_sums
from sffl_snn.model.blocks import Block, RateBlock, ReluBlock, SpikingBlock, draw_sources
from sffl_snn.model.count_table import WINDOWS, CountTable
from sffl_snn.model.geometry import block_geometries
from sffl_snn.model.levels import NoiseLevels, noise_levels
from sffl_snn.model.quantise import quantise
from sffl_snn.recipes.schema import NoiseSettings, Recipe, of_block
from sffl_snn.seeds import seeded_torch


class Network(nn.Module, ABC):
    """A recipe's blocks on an `input` signal. Wherever `noise` is None, it is that of training."""

    def __init__(self, recipe: Recipe, signal: Signal, engine: Engine) -> None:
        super().__init__()
        self.recipe = recipe
        self.input = signal
        self.engine = engine
        self.steps = recipe.network.steps
        self.geometries = block_geometries(recipe.network, signal.shape, self.takes_events)
        with seeded_torch(recipe.seed, "weights"):
            self.blocks: Any = nn.ModuleList(map(self._make_block, range(len(self.geometries))))
        if self.takes_events:
            # With a lower floor, one event of a quiet input would outweigh many of a busy one.
            self.blocks[0].floor = 1.0  # type: ignore[assignment]
            if of_block(recipe.network.synapses, 0) != "all":
                # If a neuron's few inputs are silent, its gain must not round other weights to 0.
                self.blocks[0].least_power = 0.05  # type: ignore[assignment]
        self._rounded: dict[int, dict[NoiseLevels, Layer]] = {}  # a frozen block is rounded once
        self.to(engine.device).eval()

    @property
    def takes_events(self) -> bool:
        return isinstance(self.input, Events)

    @property
    def shapes(self) -> list[Shape]:
        """Of the input, and of each block's output."""
        return [self.input.shape, *(geometry.output for geometry in self.geometries)]

    def counts(
        self,
        frames: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range = range(0),
        steps: int | None = None,
        starts: Sequence[int] = (0,),
    ) -> list[Tensor]:
        """Each block's counts [trial, image, channel, y, x] under the training noise.

        `frames` are int8 [image, frame, channel, y, x] as the first synapses see them, or
        [trial, image, ...] if each trial has its own. The window has so many `steps`. Counting
        begins at step `starts[0]`, and several `starts` give [trial, image, bin, channel, y, x].

        With `learners`, the pass ends after those blocks. They update their statistics, and their
        counts carry gradients to them and to no other block.
        """
        steps = steps or self.steps
        keys = window_keys(frames, seed, trials)
        input_noise = self.noise(0).rounded(0, self.input.limit)
        shown = with_input_noise(input_noise, frames, keys, steps, self.input.limit)
        stimulus = Stimulus(shown.reshape(-1, *shown.shape[2:]), keys.ravel(), steps)
        counts = self._binned_counts(stimulus, trials, tuple(starts), learners)
        for index in learners:  # their statistics have moved
            self._rounded.pop(index, None)
        return [block.squeeze(2) for block in counts]

    @abstractmethod
    def executor(self, noise: NoiseSettings) -> Engine:
        """What runs the `graph` that has this noise."""

    def graph(self, noise: NoiseSettings | None = None, depth: int | None = None) -> Graph:
        """Of all blocks, or of the first so many, without outputs."""
        layers = (self.layer(index, noise) for index in range(depth or len(self.blocks)))
        return Graph(self.input, tuple(layers))

    def layers(self) -> tuple[Layer, ...]:
        return self.graph().layers

    def layer(self, index: int, noise: NoiseSettings | None = None) -> Layer:
        """One block in integers."""
        rounded = self._rounded.setdefault(index, {})
        levels = self.noise(index, noise)
        if levels not in rounded:
            signal = Spikes(self.shapes[index]) if index else self.input
            layer = quantise(self.blocks[index].folded(signal), source=index - 1)
            rounded[levels] = replace(layer, noise=levels.rounded(layer.threshold, signal.limit))
        return rounded[levels]

    def noise(self, block: int, noise: NoiseSettings | None = None) -> NoiseLevels:
        return noise_levels(noise or self.recipe.noise, block, self.recipe.input.levels)

    def phased(self, block: int) -> bool:
        """Whether all blocks up to this start at a random phase: one step then samples its rate."""
        return all(self.noise(index).phase == 1 for index in range(block + 1))

    def prune(self, index: int, remaining: float = 0.0) -> None:
        """Cut a block's weakest synapses: all that the recipe has no room for but this share."""
        wanted = of_block(self.recipe.network.synapses, index)
        geometry = self.geometries[index]
        if wanted != "all" and remaining < 1:
            surplus = max(geometry.kernel_weights - wanted, 0)
            self.blocks[index].prune(wanted + round(remaining * surplus), geometry.input[1:])
            self._rounded.pop(index, None)

    def set_drive(self, index: int, gain: float, offset: float) -> None:
        """Change the RMS and the mean at which gain control holds a block's drive."""
        self.blocks[index].gain = gain
        self.blocks[index].offset = offset
        self._rounded.pop(index, None)

    def unfold(self, index: int, weight: Tensor, centre: Tensor) -> None:
        """Give a block the kernel, in thresholds, and the mean input that it learnt elsewhere."""
        self.blocks[index].unfold(weight, centre)
        self._rounded.pop(index, None)

    @abstractmethod
    def _binned_counts(
        self, stimulus: Stimulus, trials: int, starts: tuple[int, ...], learners: range
    ) -> list[Tensor]:
        """As `counts`, and always [trial, image, bin, channel, y, x]."""

    def _make_block(self, index: int) -> Block:
        settings = self.recipe.network
        geometry = self.geometries[index]
        channels = geometry.input[0], geometry.channels
        wiring: dict[str, Any] = {
            "kernel": geometry.kernel,
            "stride": geometry.stride,
            "padding": geometry.padding,
            "pool": geometry.pool,
            "separable": of_block(settings.separable, index),
            "sources": draw_sources(geometry.input[0], settings.groups(index), geometry.fan_in),
        }
        if settings.blocks == "relu":
            return ReluBlock(*channels, mean_pooling=index == len(self.geometries) - 1, **wiring)
        kind = SpikingBlock if settings.blocks == "spiking" else RateBlock
        block = kind(
            *channels,
            gain=of_block(settings.gain, index),
            offset=of_block(settings.offset, index),
            leak=of_block(settings.leak, index),
            phase=self.noise(index).phase,
            membrane=self.noise(index).membrane,
            steps=settings.steps,
            **wiring,
        )
        block.gain_gradient = of_block(self.recipe.learning.gain_gradient, index)
        return block


class SpikingNetwork(Network):
    """Forward, the real spikes of its rounded layers; backward, a smooth rate response."""

    def executor(self, noise: NoiseSettings) -> Engine:
        return self.engine

    def _binned_counts(
        self, stimulus: Stimulus, trials: int, starts: tuple[int, ...], learners: range
    ) -> list[Tensor]:
        graph = self.graph(depth=learners.stop)
        from_rest = tuple(sorted({0, *starts}))
        graph = graph.reading(Output(index, starts=from_rest) for index in range(len(graph.layers)))
        results = self.engine.tensors(graph, stimulus)
        counts = [result[:, -len(starts) :].unflatten(0, (trials, -1)) for result in results]
        bin_steps = torch.tensor(np.diff(starts, append=stimulus.steps), device=self.engine.device)
        for index in learners:
            if index:
                rates = counts[index - 1] / bin_steps[:, None, None, None]
            else:
                rates = _mean_input(stimulus, starts, self.engine.device).unflatten(0, (trials, -1))
            if not self.recipe.learning.per_trial:
                rates = rates.mean(0, keepdim=True)
            block: SpikingBlock = self.blocks[index].train()
            counts[index] = block.with_gradient(counts[index], rates, bin_steps)
            block.eval()
        return counts


class RateNetwork(Network):
    """Rate or ReLU blocks, whose output times the window's length stands for a count.

    They ignore time, and see the mean of an input's frames.
    """

    def executor(self, noise: NoiseSettings) -> Engine:
        return _RateEngine(self, noise)

    def float_counts(
        self, stimulus: Stimulus, noise: NoiseSettings | None = None, learners: range = range(0)
    ) -> list[Tensor]:
        """Each block's, [window, 1, channel, y, x]."""
        signal = torch.tensor(stimulus.frames, device=self.engine.device).float().mean(1)
        counts = []
        for index, block in enumerate(self.blocks[: learners.stop or None]):
            with torch.set_grad_enabled(index in learners and torch.is_grad_enabled()):
                block.train(index in learners)
                if isinstance(block, RateBlock):
                    levels = self.noise(index, noise)
                    table = CountTable(
                        stimulus.steps, 1 - block.leak, levels.phase, levels.membrane
                    )
                    signal = block(signal, table, self._draws(stimulus.keys, index))
                else:
                    signal = block(signal)
            block.eval()
            counts.append(signal[:, None] * stimulus.steps)
        return counts

    def _binned_counts(
        self, stimulus: Stimulus, trials: int, starts: tuple[int, ...], learners: range
    ) -> list[Tensor]:
        counts = self.float_counts(stimulus, learners=learners)
        return [block.unflatten(0, (trials, -1)) for block in counts]

    def _draws(self, windows: np.ndarray, block: int) -> Tensor:
        """[window, channel, y, x] from the circuits' noise stream, so no batch affects them."""
        keys = as_bits(step_keys(windows, block, 1)[:, Source.PHASE, 0])
        table = as_bits(neuron_table(self.geometries[block].neurons))
        return draw(table.to(self.engine.device), keys.to(self.engine.device), WINDOWS)


class _RateEngine(Engine):
    """Gives a graph's outputs from the float blocks that the graph was rounded from."""

    name = "the float blocks"
    computes = FORMAT_3
    counts_spikes = False

    def __init__(self, network: RateNetwork, noise: NoiseSettings) -> None:
        super().__init__()
        self._network = network
        self._noise = noise

    @property
    def device(self) -> torch.device:
        return self._network.engine.device

    def tensors(self, graph: Graph, stimulus: Stimulus) -> list[Tensor]:
        if any(len(output.starts) > 1 for output in graph.outputs):
            raise UserError("Rate and ReLU blocks ignore time, so they have no time bins.")
        floats = 4 * sum(prod(geometry.neurons) for geometry in self._network.geometries)
        room = IN_MEMORY * (1 if self.device.type == "cpu" else 32)
        parts = []
        for windows in batches_within(len(stimulus.keys), floats, room):
            counts = self._network.float_counts(stimulus.part(windows), self._noise)
            parts.append([_read(output, counts[output.layer]) for output in graph.outputs])
        return [torch.cat(part) for part in zip(*parts, strict=True)]

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        return None, [result.cpu().numpy() for result in self.tensors(graph, stimulus)]


def make_network(recipe: Recipe, signal: Signal | Shape, engine: Engine) -> Network:
    """A shape stands for graded input."""
    kind = SpikingNetwork if recipe.network.blocks == "spiking" else RateNetwork
    return kind(recipe, Graded(signal) if isinstance(signal, tuple) else signal, engine)


def _mean_input(stimulus: Stimulus, starts: tuple[int, ...], device: torch.device) -> Tensor:
    """In each time bin: float32 [window, bin, channel, y, x]."""
    frames = torch.tensor(stimulus.frames, device=device).float()
    shown = frame_of_step(frames.shape[1], stimulus.steps)
    shares = [
        np.bincount(in_bin, minlength=frames.shape[1]) / len(in_bin)
        for in_bin in np.split(shown, starts)[1:]
    ]
    return torch.einsum("bf,wfcyx->wbcyx", frames.new_tensor(np.array(shares)), frames)


def _read(output: Output, counts: Tensor) -> Tensor:
    """An output of float counts [window, 1, channel, y, x]."""
    if output.cells:
        counts = cell_sums(counts, output.cells).movedim(-1, 2)
    if output.weight is None:
        return counts
    weight = torch.tensor(output.weight, device=counts.device)
    return torch.tensordot(counts.double(), weight.double(), ([2, 3, 4], [1, 2, 3]))
