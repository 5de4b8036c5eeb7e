"""Drives a circuit's processes under Lava's runtime, through its external pipes.

The pipes carry one step at a time, so neither input, noise nor spikes pile up.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from sffl_chip.lava.compat import use_anonymous_memory

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg

from sffl_chip.lava.processes.graph import Outlet, build_graph
from sffl_chip.lava.protocol import Job, Window

_SLOTS = 4  # in each channel. Lava's 64 would only push the arrays out of the cache.


class Host:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.graph = build_graph(job.circuit, job.keys, stock=job.stock)
        self.root = self.graph.input.process
        self.steps = len(job.keys) * job.circuit.steps + self.graph.latency

    def workers(self) -> list[Any]:
        """The operating system's processes that Lava has started so far."""
        infrastructure = self.root.runtime and self.root.runtime._messaging_infrastructure
        return list(infrastructure.actors) if infrastructure else []

    def run(
        self, inputs: Iterator[np.ndarray], on_error: Callable[[Exception], None]
    ) -> Iterator[Window]:
        """A `Window` for each of the `inputs` [step, x, y, channel], which another thread feeds."""
        graph, job = self.graph, self.job
        recorded = (graph.spikes, graph.outputs) if job.record else ([], [])
        outlets = [*graph.taps, *chain(*recorded)]
        shown = chain.from_iterable(islice(inputs, len(job.keys)))
        feeds = [(graph.input, chain(shown, repeat(np.zeros(graph.input.shape)))), *graph.noise]
        self._compile([port for port, _ in feeds], [outlet.port for outlet in outlets])
        started = time.perf_counter()
        self.root.run(RunSteps(self.steps, blocking=False))
        threading.Thread(target=self._feed, args=[feeds, on_error], daemon=True).start()
        for window in self._collect(outlets):
            sums = sum(np.sum(window[tap], axis=0, dtype=np.int64) for tap in graph.taps)
            spikes, outputs = (
                tuple(np.array(window[outlet], bool) for outlet in group) for group in recorded
            )
            yield Window(np.asarray(sums), spikes, outputs, time.perf_counter() - started)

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

    def _feed(
        self, feeds: list[tuple[Any, Iterator[np.ndarray]]], on_error: Callable[[Exception], None]
    ) -> None:
        try:
            for _ in range(self.steps):
                for port, values in feeds:
                    port.external_pipe_csp_send_port.send(next(values))
        except Exception as error:
            on_error(error)

    def _collect(self, outlets: Iterable[Outlet]) -> Iterator[dict[Outlet, list[np.ndarray]]]:
        """Each window's steps at each outlet. Shallow layers run windows ahead of deep ones."""
        steps = self.job.circuit.steps
        windows: dict[int, dict[Outlet, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
        for now in range(self.steps):
            for outlet in outlets:
                value = outlet.port.external_pipe_csp_recv_port.recv()
                if now >= outlet.delay:
                    windows[(now - outlet.delay) // steps][outlet].append(value)
            done, rest = divmod(now + 1 - self.graph.latency, steps)
            if done > 0 and rest == 0:
                yield windows.pop(done - 1)
