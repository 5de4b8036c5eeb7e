"""Takes chunks of windows through all layers, each chunk on one thread and within its cache."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sffl_chip.fused.layer import Carried, Fired, FusedLayer
from sffl_chip.fused.outputs import Gatherer
from sffl_chip.graph import INPUT, Executor, Graph, Layer, Noise, State, Stimulus
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.graph.hashing import Source, step_keys

# A call into a kernel has a fixed cost, so windows go through in chunks that fill the cache.
_BYTES_A_CHUNK, _LARGEST_CHUNK = 2**19, 256


class Fused(Executor):
    name = "the fused engine"
    computes = FORMAT_3 | RANKS

    def __init__(self, threads: Callable[[], int | None] = os.cpu_count) -> None:
        super().__init__()
        self._threads = threads
        self._planned: WeakKeyDictionary[Layer, dict[int, FusedLayer]] = WeakKeyDictionary()

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        layers = [self._plan(layer, index) for index, layer in enumerate(graph.layers)]
        windows, first, stages = (
            len(stimulus.keys),
            state.step if state else 0,
            graph.lockstep_groups(),
        )
        channels = {index: layer.channels for index, layer in enumerate(layers)}
        steps = range(first, first + stimulus.steps)
        gatherer = Gatherer(graph, graph.outputs, channels, windows, steps)
        probed = {each.layer for each in graph.outputs if each.quantity == "potential"}
        threads = min(self._threads() or 1, windows)
        if state and state.held:
            chunks = state.held
        else:
            size = min(_chunk_size(layers, stages, stimulus.steps, probed), -(-windows // threads))
            parts = (slice(start, min(start + size, windows)) for start in range(0, windows, size))
            chunks = [_Windows(part, layers, stages, probed, bool(state)) for part in parts]
        keys = [
            np.zeros((windows, len(Source), stimulus.steps), np.uint32)
            if layer.noise == Noise()
            else step_keys(stimulus.keys, index, stimulus.steps, first)
            for index, layer in enumerate(layers)
        ]

        def work(chunk: _Windows) -> None:
            fired = chunk.run(stimulus.part(chunk.part), [each[chunk.part] for each in keys], first)
            gatherer.add(chunk.part, fired)

        if min(threads, len(chunks)) == 1:
            list(map(work, chunks))
        else:
            with ThreadPoolExecutor(threads) as workers:
                list(workers.map(work, chunks))
        return chunks, gatherer.results()

    def _plan(self, layer: Layer, index: int) -> FusedLayer:
        plans = self._planned.setdefault(layer, {})
        if index not in plans:
            plans[index] = FusedLayer(layer, index)
        return plans[index]


class _Windows:
    """A chunk, with what its layers carry from one step to the next."""

    def __init__(
        self, part: slice, layers: list[FusedLayer], stages: list[range], probed: set, kept: bool
    ) -> None:
        self.part, self.layers, self.stages, self.probed = part, layers, stages, probed
        self.windows, self.kept = part.stop - part.start, kept
        self.carried: dict[int, Carried] = {}
        self.latest: dict[int, Fired] = {}  # of the layers in cycles
        self.lines: dict[tuple[int, int], np.ndarray] = {}  # what each delay holds back

    def run(self, stimulus: Stimulus, keys: list[np.ndarray], first: int) -> dict[int, Fired]:
        fired: dict[int, Fired] = {}
        for stage in self.stages:
            layer = self.layers[stage.start]
            if len(stage) == 1 and all(each.source < stage.start for each in layer.connections):
                fired[stage.start] = self._layer(stage.start, stimulus, fired, keys, first)
            else:
                fired |= self._cycle(stage, stimulus, fired, keys, first)
        if not self.kept:
            self.carried, self.latest, self.lines = {}, {}, {}
        return fired

    def _cycle(
        self, stage: range, stimulus: Stimulus, fired: dict, keys: list[np.ndarray], first: int
    ) -> dict[int, Fired]:
        """Step by step. A connection backwards takes the step before, and delays it less."""
        frames, history = stimulus.by_step(), []
        for index in stage:
            if index not in self.carried:
                self.carried[index] = self.layers[index].at_rest(self.windows)
                self.latest[index] = self.layers[index].silence(self.windows, 1)
        for step in range(stimulus.steps):
            now = slice(step, step + 1)
            seen = {
                index: each._replace(sent=each.sent[:, :, :, now].copy())
                for index, each in fired.items()
            }
            seen |= {index: self.latest[index] for index in stage}
            own_keys = [each[..., now].copy() for each in keys]
            one = Stimulus(frames[:, now], stimulus.keys, 1)
            for index in stage:
                seen[index] = self.latest[index] = self._layer(
                    index, one, seen, own_keys, first + step
                )
            history.append(seen)
        return {
            index: Fired(
                *(
                    np.concatenate(each, 3)
                    for each in zip(*(h[index] for h in history), strict=True)
                )
            )
            for index in stage
        }

    def _layer(
        self, index: int, stimulus: Stimulus, fired: dict, keys: list[np.ndarray], first: int
    ) -> Fired:
        layer, sources = self.layers[index], []
        for number, connection in enumerate(layer.connections):
            source, delay = connection.source, connection.delay
            if source == INPUT:
                signal, axis = stimulus.by_step() if delay else stimulus.frames, 1
            else:
                signal, axis = fired[source].spikes if source == index else fired[source].sent, 3
            if delay := delay - (source >= index):
                signal = self._delayed((index, number), signal, axis, delay)
            sources.append(signal)
        if self.kept and index not in self.carried:
            self.carried[index] = layer.at_rest(self.windows)
        carried = self.carried.get(index)
        return layer.run(sources, keys[index], first == 0, carried, index in self.probed)

    def _delayed(
        self, line: tuple[int, int], signal: np.ndarray, axis: int, delay: int
    ) -> np.ndarray:
        if line not in self.lines:
            self.lines[line] = np.zeros_like(signal.take([0] * delay, axis))
        joined = np.concatenate([self.lines[line], signal], axis)
        signal, self.lines[line] = np.split(joined, [signal.shape[axis]], axis)
        return signal.copy()


def _chunk_size(layers: list[FusedLayer], stages: list[range], steps: int, probed: set) -> int:
    if len(stages) < len(layers):  # a cycle makes many small calls
        steps = 1
    sizes = (
        layer.channels
        * prod(layer.shape[1:])
        * (1 if (layer.fused or layer.sparse) and index not in probed else 4)
        for index, layer in enumerate(layers)
    )
    return min(max(8 * _BYTES_A_CHUNK // (steps * max(sizes)), 1), _LARGEST_CHUNK)
