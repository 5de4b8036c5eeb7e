"""Drives a network under Lava's runtime, one step at a time, through its external pipes."""

import logging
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
from sffl_chip.lava.harness import Tick
from sffl_chip.lava.protocol import Job, Lesson
from sffl_chip.lava.stock import StockHarness

_SLOTS = 2  # in each channel. Lava's 64 would only push the arrays out of the cache.

prepare_child()


class Host:
    """Lava runs without end, and waits at the inlets for the next call."""

    def __init__(self, job: Job | Lesson) -> None:
        if isinstance(job, Lesson):
            self.harness = plastic_harness(job)
        else:
            self.harness = StockHarness(job.graph, job.steps) if job.stock else fast_harness(job)
        self.root, self.steps_done = ProcessServer().processes[0], 0
        self.in_ports = [port for inlet in self.harness.inlets for port in inlet.ports]
        self.out_ports = [*{port: 0 for outlet in self.harness.outlets for port in outlet.ports}]

    def start(self) -> None:
        for port in self.in_ports + self.out_ports:
            port.flag_external_pipe(_SLOTS)
        config = Loihi2SimCfg(select_tag="fixed_pt")
        executable = self.root.compile(config, {"pypy_channel_size": _SLOTS})
        for port in self.in_ports:
            # A pipe takes its port's type, so a LIF's would wrap noise and a Dense's would lose
            # graded input. A channel from another process into the same port is int32.
            pipe = executable.proc_builders[port.process].py_ports[port.name]
            pipe.d_type = np.int32 if pipe.d_type in (bool, np.int16) else pipe.d_type
        self.root.create_runtime(executable=executable)
        self.root.run(RunContinuous())

    def run(self, stimulus: Stimulus, first: int) -> list[np.ndarray]:
        """Round after round of windows, without a gap. Spare lanes repeat other windows."""
        harness, windows, steps = self.harness, len(stimulus.keys), stimulus.steps
        rounds = -(-windows // harness.lanes)
        order = np.resize(np.arange(windows), (rounds, harness.lanes))
        parts, span = [stimulus.part(lanes) for lanes in order], rounds * steps
        latency = max((outlet.lag for outlet in harness.outlets), default=0)
        received: list[list[Any]] = [[] for _ in harness.outlets]
        results: list[list[np.ndarray]] = [[] for _ in harness.outlets]
        for now in range(-(-self.steps_done % harness.period), span + latency):
            for ports, value, lag in harness.inlets:
                number, offset = divmod((now - lag) % span, steps)  # what wraps round is unused
                values = value(Tick.of(parts[number], first, offset))
                for port, own in zip(ports, values.reshape(-1, *ports[0].shape), strict=True):
                    port.external_pipe_csp_send_port.send(own)
            due = self.out_ports if (now + 1) % harness.interval == 0 else []
            sent = {port: port.external_pipe_csp_recv_port.recv() for port in due}
            for outlet, seen, done in zip(harness.outlets, received, results, strict=True):
                last = (now - outlet.lag + 1) % steps == 0
                if sent and 0 <= now - outlet.lag < span:
                    seen.append([sent[port] for port in outlet.ports])
                if last and seen:
                    done.append(outlet.result(np.array(seen), first))
                    seen.clear()
            self.steps_done += 1
        return [np.concatenate(each)[:windows] for each in results]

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
