"""Drives a network under Lava's runtime, one step at a time, through its external pipes."""

import logging
from math import ceil
from typing import Any

import numpy as np

from sffl_chip.lava.compat import prepare_child

# isort: split
from lava.magma.core.process.process import ProcessServer
from lava.magma.core.process.variable import VarServer
from lava.magma.core.run_conditions import RunContinuous
from lava.magma.core.run_configs import Loihi2SimCfg

from sffl_chip.graph import Stimulus
from sffl_chip.lava.fast import fast_harness, plastic_harness
from sffl_chip.lava.harness import Outlet, Tick
from sffl_chip.lava.protocol import Job, LearningJob
from sffl_chip.lava.stock import StockHarness

_SLOTS = 2  # in each channel. Lava's 64 would only push the arrays out of the cache.

prepare_child()


class Host:
    """Lava runs without end, and waits at the inlets for the next call."""

    def __init__(self, job: Job | LearningJob) -> None:
        if isinstance(job, LearningJob):
            self.harness = plastic_harness(job)
        elif job.stock:
            self.harness = StockHarness(job.graph, job.steps)
        else:
            self.harness = fast_harness(job)
        self.root = ProcessServer().processes[0]  # Lava runs all processes through any one
        self.steps_done = 0
        self.in_ports = [port for inlet in self.harness.inlets for port in inlet.ports]
        read_ports = [port for outlet in self.harness.outlets for port in outlet.ports]
        self.out_ports = list(dict.fromkeys(read_ports))  # outlets may share a port

    def start(self) -> None:
        """Compile the network, and fork its workers."""
        for port in self.in_ports + self.out_ports:
            port.flag_external_pipe(_SLOTS)
        config = Loihi2SimCfg(select_tag="fixed_pt")
        executable = self.root.compile(config, {"pypy_channel_size": _SLOTS})
        for port in self.in_ports:
            # A pipe takes its port's type, so a LIF's would wrap noise and a Dense's would lose
            # graded input. A channel from another process into the same port is int32.
            pipe = executable.proc_builders[port.process].py_ports[port.name]
            if pipe.d_type in (bool, np.int16):
                pipe.d_type = np.int32
        self.root.create_runtime(executable=executable)
        self.root.run(RunContinuous())

    def run(self, stimulus: Stimulus, first: int) -> list[np.ndarray]:
        """Each outlet's result. The lanes take round after round of windows, without a gap."""
        harness = self.harness
        windows = len(stimulus.keys)
        # Spare lanes of the last round repeat other windows.
        by_round = np.resize(np.arange(windows), (ceil(windows / harness.lanes), harness.lanes))
        rounds = [stimulus.part(lanes) for lanes in by_round]
        duration = len(rounds) * stimulus.steps
        latency = max((outlet.lag for outlet in harness.outlets), default=0)
        wait = -self.steps_done % harness.period  # until a window may begin
        readers = [_Reader(outlet, stimulus.steps, duration, first) for outlet in harness.outlets]
        for now in range(-wait, duration + latency):
            self._feed(rounds, first, now)
            if (now + 1) % harness.interval == 0:
                sent = {port: port.external_pipe_csp_recv_port.recv() for port in self.out_ports}
                for reader in readers:
                    reader.add(sent, now)
            self.steps_done += 1
        return [np.concatenate(reader.results)[:windows] for reader in readers]

    def _feed(self, rounds: list[Stimulus], first: int, now: int) -> None:
        """Every inlet needs a value at every step. Those from outside the rounds go unused."""
        for inlet in self.harness.inlets:
            number, offset = divmod(now - inlet.lag, rounds[0].steps)
            values = inlet.value(Tick.of(rounds[number % len(rounds)], first, offset))
            by_copy = values.reshape(-1, *inlet.ports[0].shape)
            for port, value in zip(inlet.ports, by_copy, strict=True):
                port.external_pipe_csp_send_port.send(value)

    def workers(self) -> list[Any]:
        """The operating system's processes that Lava has started so far."""
        infrastructure = self.root.runtime and self.root.runtime._messaging_infrastructure
        return list(infrastructure.actors) if infrastructure else []

    def release(self) -> None:
        """Once the workers have been killed: end this side's threads, and make Lava forget."""
        self.root.runtime._is_started = False
        self.root.runtime.join()
        for port in self.in_ports:
            port.external_pipe_csp_send_port.join()
        for port in self.out_ports:
            port.external_pipe_csp_recv_port.join()
        ProcessServer().reset_server()
        VarServer().reset_server()
        logging.getLogger().handlers.clear()  # Lava adds one for each process


class _Reader:
    """Collects what an outlet sends during a call, and keeps only each round's result."""

    def __init__(self, outlet: Outlet, steps: int, duration: int, first: int) -> None:
        self.outlet = outlet
        self.steps = steps  # of a round
        self.duration = duration  # of all rounds
        self.first = first
        self.received: list[list[np.ndarray]] = []  # [step, copy], in this round
        self.results: list[np.ndarray] = []

    def add(self, sent: dict[Any, np.ndarray], now: int) -> None:
        step = now - self.outlet.lag
        if not 0 <= step < self.duration:
            return
        self.received.append([sent[port] for port in self.outlet.ports])
        if (step + 1) % self.steps == 0:
            self.results.append(self.outlet.result(np.array(self.received), self.first))
            self.received.clear()
