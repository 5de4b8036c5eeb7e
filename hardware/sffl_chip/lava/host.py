"""Drives a circuit's processes under Lava's runtime, through its external pipes.

The pipes carry one step at a time, so neither input, noise nor spikes pile up. Lava's cost for a
step hardly depends on the arrays' size, so each round runs several windows, one in each lane.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise, repeat
from typing import Any

import numpy as np

from sffl_chip.lava.compat import use_anonymous_memory

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg

from sffl_chip.circuit import Trace
from sffl_chip.lava.processes import Clock, PlasticBlock
from sffl_chip.lava.processes.graph import Outlet, build_graph
from sffl_chip.lava.protocol import Chunk, Job, Lesson, StreamJob, Window

_SLOTS = 2  # in each channel. Lava's 64 would only push the arrays out of the cache.
_MAX_LANES = 32
_NEURONS_AT_ONCE = 2**22  # over all lanes
_SPIKES_AT_ONCE = 2**25  # over all lanes and the steps of a round
_ENDLESS = 2**31 - 1  # steps


class _Driver:
    root: Any  # any process of the graph

    def workers(self) -> list[Any]:
        """The operating system's processes that Lava has started so far."""
        infrastructure = self.root.runtime and self.root.runtime._messaging_infrastructure
        return list(infrastructure.actors) if infrastructure else []

    def _compile(self, in_ports: list[Any], out_ports: list[Any]) -> None:
        use_anonymous_memory()
        for port in in_ports + out_ports:
            port.flag_external_pipe(_SLOTS)
        executable = self.root.compile(
            Loihi2SimCfg(select_tag="fixed_pt"), {"pypy_channel_size": _SLOTS}
        )
        for port in in_ports:
            # A pipe takes its port's type, and a LIF's int16 would wrap noise. A RingBuffer's
            # channel into the same port is int32.
            executable.proc_builders[port.process].py_ports[port.name].d_type = np.int32
        self.root.create_runtime(executable=executable)


class Host(_Driver):
    def __init__(self, job: Job) -> None:
        self.job = job
        circuit, windows = job.circuit, len(job.keys)
        neurons = sum(math.prod(layer.shape) for layer in circuit.layers)
        room = min(_NEURONS_AT_ONCE, _SPIKES_AT_ONCE // circuit.steps) // neurons
        rounds = windows if job.stock else math.ceil(windows / min(max(room, 1), _MAX_LANES))
        self.lanes = math.ceil(windows / rounds)
        keys = job.keys if job.stock else np.resize(job.keys, (rounds, self.lanes))
        self.graph = build_graph(circuit, keys, stock=job.stock)
        self.root = self.graph.input.process
        self.steps = rounds * circuit.steps + self.graph.latency

    def run(
        self, inputs: Iterator[np.ndarray], on_error: Callable[[Exception], None]
    ) -> Iterator[Window]:
        """A `Window` for each of the `inputs` [step, x, y, channel], which another thread feeds."""
        graph, circuit = self.graph, self.job.circuit
        feeds = [(graph.input, self._input_steps(inputs)), *graph.noise]
        recorded = (graph.spikes, graph.outputs) if self.job.record else ([], [])
        outlets = [*graph.taps, *chain(*recorded)]
        self._compile([port for port, _ in feeds], [outlet.port for outlet in outlets])
        started = time.perf_counter()
        self.root.run(RunSteps(self.steps, blocking=False))
        threading.Thread(target=self._feed, args=[feeds, on_error], daemon=True).start()
        for window in islice(self._collect(outlets), len(self.job.keys)):
            arrays: dict[Outlet, np.ndarray] = {
                outlet: np.array(values, outlet.dtype).reshape(-1, *outlet.shape)
                for outlet, values in window.items()
            }
            shares = (arrays[tap].reshape(circuit.steps, -1, *tap.shape) for tap in graph.taps)
            sums = np.sum([circuit.sums_of(parts).sum(0) for parts in shares], axis=0)
            spikes, outputs = (tuple(arrays[outlet] for outlet in group) for group in recorded)
            yield Window(sums, spikes, outputs, time.perf_counter() - started)

    def _input_steps(self, inputs: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Spare lanes, and the steps in which the last round drains, get zeros."""
        circuit, shape = self.job.circuit, self.graph.input.shape
        blank = np.zeros((circuit.steps, *circuit.layers[0].input.shape[::-1]), np.int8)
        windows = chain(islice(inputs, len(self.job.keys)), repeat(blank))
        while True:
            yield from np.stack(list(islice(windows, self.lanes)), axis=1).reshape(-1, *shape)

    def _feed(
        self, feeds: list[tuple[Any, Iterator[np.ndarray]]], on_error: Callable[[Exception], None]
    ) -> None:
        try:
            for _ in range(self.steps):
                for port, values in feeds:
                    port.external_pipe_csp_send_port.send(next(values))
        except Exception as error:
            on_error(error)

    def _collect(self, outlets: list[Outlet]) -> Iterator[dict[Outlet, list[np.ndarray]]]:
        """Each window's steps at each outlet. Shallow layers run rounds ahead of deep ones."""
        steps = self.job.circuit.steps
        rounds: dict[int, dict[Outlet, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
        for now in range(self.steps):
            for outlet in outlets:
                value = outlet.port.external_pipe_csp_recv_port.recv()
                if now >= outlet.delay:
                    by_lane = value[None] if self.job.stock else value
                    rounds[(now - outlet.delay) // steps][outlet].append(by_lane)
            done, rest = divmod(now + 1 - self.graph.latency, steps)
            if done > 0 and rest == 0:
                finished = rounds.pop(done - 1)
                for lane in range(self.lanes):
                    yield {outlet: [step[lane] for step in finished[outlet]] for outlet in outlets}


class StreamHost(_Driver):
    """One window without end, with a lane for each trial. Lava waits for the next chunk."""

    def __init__(self, job: StreamJob) -> None:
        self.job = job
        self.graph = build_graph(replace(job.circuit, steps=_ENDLESS), job.keys[None], stock=False)
        self.root = self.graph.input.process

    def run(
        self, chunks: Iterator[Chunk], on_error: Callable[[Exception], None]
    ) -> Iterator[Trace]:
        """For each chunk, the steps that have by then come out of every outlet."""
        graph, circuit, trials = self.graph, self.job.circuit, len(self.job.keys)
        recorded = (graph.spikes, graph.outputs) if self.job.record else ([], [])
        early: dict[Outlet, list[np.ndarray]] = {each: [] for each in chain(graph.taps, *recorded)}
        self._compile([graph.input], [outlet.port for outlet in early])
        self.root.run(RunSteps(_ENDLESS, blocking=False))
        now = done = 0
        for chunk in chunks:
            for inputs in chunk.inputs:
                graph.input.external_pipe_csp_send_port.send(inputs.reshape(graph.input.shape))
                for outlet, values in early.items():
                    value = outlet.port.external_pipe_csp_recv_port.recv()
                    values += [value] * (now >= outlet.delay)
                now += 1
            steps, ready = max(now - graph.latency, 0) - done, dict[Outlet, np.ndarray]()
            for outlet, values in early.items():
                shape = steps, trials, 1, *outlet.shape
                ready[outlet] = np.array(values[:steps], outlet.dtype).reshape(shape)
                del values[:steps]
            spikes, outputs = (
                tuple(ready[outlet].transpose(1, 2, 0, 5, 4, 3) for outlet in group)
                for group in recorded
            )
            sums = np.sum([circuit.sums_of(ready[tap], done) for tap in graph.taps], axis=0)
            yield Trace(sums, spikes, outputs)
            done += steps


class LearningHost(_Driver):
    """A chain of plastic blocks, with a lane for each window of a batch."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.blocks = [
            PlasticBlock(layer, Clock(lesson.steps, lesson.keys, index), reports=True)
            for index, layer in enumerate(lesson.layers)
        ]
        for before, after in pairwise(self.blocks):
            before.s_out.connect(after.s_in)
        self.root = self.blocks[0]

    def run(
        self, batches: Iterator[np.ndarray], on_error: Callable[[Exception], None]
    ) -> Iterator[list[np.ndarray]]:
        """The blocks' flat states after each of the `batches` [step, window, x, y, channel]."""
        updates, reports = len(self.lesson.keys), [block.state_out for block in self.blocks]
        self._compile([self.root.s_in], reports)
        self.root.run(RunSteps(updates * self.lesson.steps, blocking=False))
        for batch in islice(batches, updates):
            for inputs in batch:
                self.root.s_in.external_pipe_csp_send_port.send(inputs)
            yield [port.external_pipe_csp_recv_port.recv() for port in reports]


HOSTS: dict[type, Any] = {Job: Host, StreamJob: StreamHost, Lesson: LearningHost}
