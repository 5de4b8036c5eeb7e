"""A spiking network on events: its blocks learn from single steps, and its counts keep time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.whole import first_steps
from sffl_chip.graph import Events, Graph, present
from sffl_chip.graph.hashing import window_keys
from sffl_chip.graph.parts import Pair
from sffl_chip.graph.stimulus import delayed, with_input_noise
from sffl_snn.engine import Engine
from sffl_snn.model.network import SpikingNetwork
from sffl_snn.recipes.schema import NoiseSettings, Recipe

_PLACES = 256  # a block with fewer positions learns from several steps of each recording
_LEAD_IN = 4  # steps that charge the membranes before one is learnt from; 1 after a random phase


@dataclass(frozen=True)
class Timing:
    input: Events
    frames: int
    bins: tuple[int, ...]  # of the readout

    @classmethod
    def of(cls, circuit: Circuit) -> "Timing | None":
        taken, frames = circuit.graph.input, circuit.encoder.shape[0]
        bins = tuple(start * frames // circuit.steps for start in circuit.graph.outputs[0].starts)
        return cls(taken, frames, bins) if isinstance(taken, Events) else None


class EventNetwork(SpikingNetwork):
    """Its counts are [trial, image, bin, channel, y, x] where the readout has several time bins."""

    def __init__(self, recipe: Recipe, timing: Timing, engine: Engine) -> None:
        super().__init__(recipe, timing.input.shape, engine)
        self.input, self.timing, self.bins = timing.input, timing, timing.bins
        # With a lower floor, one event of a quiet input would outweigh many of a busy one.
        self.blocks[0].floor = 1.0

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
        """Under a local rule, the counts are those of a few runs of `steps`, stacked along y."""
        timing, depth = self.timing, learners.stop if learners else len(self.blocks)
        graph = self.graph(depth, noise)
        keys = window_keys(inputs, seed, trials)  # of all frames, so that no two share their noise
        if not learners:
            return self._run(graph, inputs, keys, self.steps, timing.bins)
        repeats = self.steps // timing.frames
        by_trial = inputs.reshape(-1, *inputs.shape[-5:])  # or one for all trials
        seen = delayed(timing.input, by_trial).repeat(repeats, 2)
        graph = replace(graph, input=replace(timing.input, delays=(0,)))  # `seen` has the copies
        if self.recipe.learning.rule == "backprop":
            lengths = (np.diff(timing.bins, append=timing.frames) * repeats).tolist()
            by_bin = (
                each.split(lengths, 2) for each in self._learn(graph, seen, keys, 0, learners)
            )
            return [torch.stack([part.sum(2) for part in each], 2).squeeze(2) for each in by_bin]
        lead_in = 1 if self.phased(learners.start) else _LEAD_IN
        clips = self._clips(seen, keys[0], learners.start, lead_in + (steps or 1))
        readings, images, count, *shape = clips.shape
        keys = (keys[..., None] + np.arange(count, dtype=np.uint32)).reshape(trials, -1)
        spikes = self._learn(graph, clips.reshape(readings, -1, *shape), keys, lead_in, learners)
        by_clip = (each.sum(2).unflatten(1, (images, count)) for each in spikes)
        return [each.movedim(2, 3).flatten(3, 4) for each in by_clip]

    def _kernel(self, index: int) -> Pair:
        """A row of bands is convolved along its length, and unordered neurons are dense."""
        (rows, columns), (_, height, width) = super()._kernel(index), self.shapes[index]
        return (rows if height > 1 else 1), (columns if width > 1 else 1)

    def _clips(self, seen: np.ndarray, keys: np.ndarray, block: int, length: int) -> np.ndarray:
        """[trial, image, clip, step, ...]. A step ends one in proportion to its events."""
        images, steps = seen.shape[1:3]
        count = min(-(-_PLACES // math.prod(self.shapes[block][1:])), steps)
        mass = np.cumsum(seen.sum((0, 3, 4, 5)) + 1e-6, axis=1)
        draws = (np.arange(count) + keys[:, None] / 2**32) / count * mass[:, -1:]
        ends = (mass[:, None, :-1] < draws[..., None]).sum(2)
        chosen = ends[..., None] + np.arange(1 - length, 1)
        clips = seen[:, np.arange(images)[:, None, None], chosen.clip(min=0)]
        clips[:, chosen < 0] = 0
        return clips

    def _learn(
        self, graph: Graph, seen: np.ndarray, keys: np.ndarray, first: int, learners: range
    ) -> list[Tensor]:
        """Spikes [trial, image, step, ...] from step `first` on. The learners' have gradients."""
        steps, noise = seen.shape[2], graph.layers[0].noise
        counts = self._run(graph, seen, keys, steps, sorted({0, *range(first, steps)}))
        spikes = [
            each.reshape(*keys.shape, -1, *each.shape[-3:])[:, :, first - steps :]
            for each in counts
        ]
        for index in learners:
            if index == 0:
                windows = keys if noise.quantum or noise.dropout else keys[: len(seen)]
                shown = with_input_noise(noise, seen, windows, steps, self.input.limit)
                inputs = torch.tensor(shown[:, :, first:], device=self.engine.device).float()
            else:
                inputs = spikes[index - 1].detach().float()
            if not self.recipe.learning.per_trial:
                inputs = inputs.mean(0, keepdim=True)
            block = self.blocks[index].train()
            learnt = block(inputs.flatten(1, 2), spikes[index].flatten(1, 2), 1)
            spikes[index] = learnt.unflatten(1, inputs.shape[1:3])
            block.eval()
            del self._rounded[index]
        return spikes

    def _run(
        self,
        graph: Graph,
        inputs: np.ndarray,
        keys: np.ndarray,
        steps: int,
        bins: Sequence[int],
    ) -> list[Tensor]:
        starts = first_steps(bins, inputs.shape[-4], steps)
        graph = graph.reading(replace(each, starts=starts) for each in graph.outputs)
        results = self.engine.tensors(graph, present(graph, inputs, steps, keys=keys))
        return [each.unflatten(0, keys.shape).squeeze(2) for each in results]
