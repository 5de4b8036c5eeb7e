"""Takes chunks of windows through all layers, each chunk on one thread and within its cache."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import ceil, prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.fused.layer import Carried, Fired, FusedLayer
from sffl_chip.fused.outputs import Gatherer
from sffl_chip.graph import INPUT, Connection, Executor, Graph, Layer, Noise, State, Stimulus
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.graph.hashing import Source, layer_keys

# A call into a kernel has a fixed cost, so windows go through in chunks that fill the cache.
_BITS_A_CHUNK = 2**22  # of the largest layer's spikes
_LARGEST_CHUNK = 256  # windows
_BUFFER_WEIGHT = 4  # a buffered current counts as so many spikes: it is written and read only once
_SPARSE_DISCOUNT = 4  # a sparse layer is so fast that its calls cost more than its cache misses

Activity = dict[int, Fired]  # by the index of a layer


class Fused(Executor):
    """`threads` is asked at each call how many to use."""

    name = "the fused engine"
    computes = FORMAT_3 | RANKS

    def __init__(self, threads: Callable[[], int | None] = os.cpu_count) -> None:
        super().__init__()
        self._threads = threads
        self._fused: WeakKeyDictionary[Layer, dict[int, FusedLayer]] = WeakKeyDictionary()

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        network = _Network(
            layers=[self._fuse(layer, index) for index, layer in enumerate(graph.layers)],
            groups=graph.lockstep_groups(),
            probed={output.layer for output in graph.outputs if output.quantity == "potential"},
        )
        windows = len(stimulus.keys)
        threads = min(self._threads() or 1, windows)
        chunks = state.held if state else None
        if not chunks:
            size = min(network.chunk_size(stimulus.steps), ceil(windows / threads))
            chunks = [
                _ChunkRun(network, part, state is not None) for part in batches(windows, size)
            ]
        first = state.step if state else 0
        keys = _noise_keys(graph, stimulus, first)
        channels = {index: layer.channels for index, layer in enumerate(network.layers)}
        steps = range(first, first + stimulus.steps)
        gatherer = Gatherer(graph, graph.outputs, channels, windows, steps)

        def work(chunk: _ChunkRun) -> None:
            part = chunk.part
            gatherer.add(part, chunk.run(stimulus.part(part), keys[:, part], first))

        if min(threads, len(chunks)) == 1:
            for chunk in chunks:
                work(chunk)
        else:
            with ThreadPoolExecutor(threads) as workers:
                list(workers.map(work, chunks))
        return chunks, gatherer.results()

    def _fuse(self, layer: Layer, index: int) -> FusedLayer:
        by_index = self._fused.setdefault(layer, {})
        if index not in by_index:
            by_index[index] = FusedLayer(layer, index)
        return by_index[index]


def _noise_keys(graph: Graph, stimulus: Stimulus, first: int) -> np.ndarray:
    """uint32 [layer, window, source, step]."""
    layers = len(graph.layers)
    if all(layer.noise == Noise() for layer in graph.layers):  # none will be read
        return np.zeros((layers, len(stimulus.keys), len(Source), stimulus.steps), np.uint32)
    return layer_keys(stimulus.keys, layers, stimulus.steps, first)


class _Network(NamedTuple):
    layers: list[FusedLayer]
    groups: list[range]  # see `Graph.lockstep_groups`
    probed: set[int]  # the layers whose potentials are read

    def chunk_size(self, steps: int) -> int:
        """In windows."""
        if len(self.groups) < len(self.layers):  # a cycle runs a step at a time
            steps = 1
        largest = 0
        for index, layer in enumerate(self.layers):
            only_bits = (layer.fused or layer.sparse) and index not in self.probed
            neurons = layer.channels * prod(layer.shape[1:])
            if not only_bits:
                neurons *= _BUFFER_WEIGHT
            elif layer.sparse:
                neurons //= _SPARSE_DISCOUNT
            largest = max(largest, neurons)
        return min(max(_BITS_A_CHUNK // (steps * largest), 1), _LARGEST_CHUNK)


class _ChunkRun:
    """Some of a call's windows, with what their layers carry from one step to the next."""

    def __init__(self, network: _Network, part: slice, goes_on: bool) -> None:
        self.network = network
        self.part = part
        self.windows = part.stop - part.start
        self.goes_on = goes_on  # in a later call
        self.carried: dict[int, Carried] = {}
        self.last_step: Activity = {}  # of the layers in cycles
        self.held_back: dict[tuple[int, int], np.ndarray] = {}  # by layer and delayed connection

    def run(self, stimulus: Stimulus, keys: np.ndarray, first: int) -> Activity:
        """All layers, from step `first` on. `keys` are [layer, window, source, step]."""
        fired: Activity = {}
        for group in self.network.groups:
            index = group.start
            sources = [connection.source for connection in self.network.layers[index].connections]
            if len(group) > 1 or index in sources:
                fired |= self._run_cycle(group, stimulus, fired, keys, first)
            else:
                fired[index] = self._run_layer(index, stimulus, fired, keys[index], first)
        if not self.goes_on:
            self.carried.clear()
            self.last_step.clear()
            self.held_back.clear()
        return fired

    def _run_cycle(
        self, group: range, stimulus: Stimulus, earlier: Activity, keys: np.ndarray, first: int
    ) -> Activity:
        """Step by step, after the `earlier` layers have run all steps."""
        for index in group:
            if index not in self.carried:
                self.carried[index] = self.network.layers[index].at_rest(self.windows)
                self.last_step[index] = self.network.layers[index].silence(self.windows, 1)
        frames = stimulus.by_step()
        by_step: dict[int, list[Fired]] = {index: [] for index in group}
        for step in range(stimulus.steps):
            now = slice(step, step + 1)
            one_step = Stimulus(frames[:, now], stimulus.keys, 1)
            latest = {
                index: fired._replace(sent=fired.sent[:, :, :, now].copy())
                for index, fired in earlier.items()
            }
            latest |= {index: self.last_step[index] for index in group}
            for index in group:
                step_keys = keys[index, ..., now].copy()
                fired = self._run_layer(index, one_step, latest, step_keys, first + step)
                latest[index] = self.last_step[index] = fired
                by_step[index].append(fired)
        return {index: _joined(steps) for index, steps in by_step.items()}

    def _run_layer(
        self, index: int, stimulus: Stimulus, fired: Activity, keys: np.ndarray, first: int
    ) -> Fired:
        layer = self.network.layers[index]
        sources = [
            self._arriving(index, number, connection, stimulus, fired)
            for number, connection in enumerate(layer.connections)
        ]
        if self.goes_on and index not in self.carried:
            self.carried[index] = layer.at_rest(self.windows)
        potentials = index in self.network.probed
        return layer.run(sources, keys, first == 0, self.carried.get(index), potentials)

    def _arriving(
        self, target: int, number: int, connection: Connection, stimulus: Stimulus, fired: Activity
    ) -> np.ndarray:
        """The signal on a layer's connection of that `number`, after its delay."""
        source = connection.source
        delay = connection.delay
        if source == INPUT:
            signal = stimulus.by_step() if delay else stimulus.frames
        else:
            signal = fired[source].spikes if source == target else fired[source].sent
        if source >= target:  # it has not taken this step yet, so its signal is a step old already
            delay -= 1
        if not delay:
            return signal
        step_axis = 1 if source == INPUT else 3
        line = target, number
        if line not in self.held_back:
            self.held_back[line] = np.zeros_like(signal.take([0] * delay, step_axis))
        queue = np.concatenate([self.held_back[line], signal], step_axis)
        due, self.held_back[line] = np.split(queue, [signal.shape[step_axis]], step_axis)
        return due.copy()


def _joined(steps: list[Fired]) -> Fired:
    return Fired(*(np.concatenate(arrays, axis=3) for arrays in zip(*steps, strict=True)))
