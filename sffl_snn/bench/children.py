"""Measurements run in child processes, so that a peak or a crash is one contestant's own."""

import gc
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch

from sffl_chip.errors import UserError
from sffl_snn.bench.workload import Figures

_PRELOADED = ["sffl_snn.bench.suite", "torch._dynamo"]  # torch's optimisers import the second
_GRACE_SECONDS = 0.5  # for a child to end by itself
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024  # the unit of the peak that it reports


class Children:
    """On a CPU each measurement gets a fresh child.

    On a GPU, where a child is slow to start and the peak can be reset, each contestant keeps one,
    and all of them start at once.
    """

    def __init__(self, device: str, timeout: float, contestants: Iterable[str] = ()) -> None:
        self.device = device
        self.timeout = timeout
        self._kept = device != "cpu"
        self._waiting = {name: _Child(device) for name in contestants if self._kept}

    def measure(self, contestant: str, job: Callable[..., Figures], *arguments: Any) -> Figures:
        """The figures of `job(*arguments)` with its `peak_bytes`, or else only a `failure`."""
        child = self._waiting.pop(contestant, None) or _Child(self.device)
        try:
            figures = child.call(job, arguments, self.timeout)
            if self._kept and "failure" not in figures:  # a GPU error spoils the whole process
                self._waiting[contestant] = child
            return figures
        finally:
            if contestant not in self._waiting:
                child.end()

    def close(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].end()


class _Child:
    def __init__(self, device: str) -> None:
        # A spawned process inherits its parent's peak, and a forked one may not get at a GPU.
        context: Any = multiprocessing.get_context("forkserver" if device == "cpu" else "spawn")
        context.set_forkserver_preload(_PRELOADED)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(theirs, device, torch.get_num_threads())
        )
        with theirs:
            self.process.start()

    def call(self, job: Callable[..., Figures], arguments: tuple, timeout: float) -> Figures:
        try:
            self.pipe.send((job, arguments))
            if not self.pipe.poll(timeout):
                return {"failure": f"it did not finish within the --timeout of {timeout:g} s"}
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return {"failure": f"its process ended with code {self.process.exitcode}"}

    def end(self) -> None:
        self.pipe.close()  # tells an idle child to tidy up and leave
        self.process.join(_GRACE_SECONDS)
        self.process.kill()
        self.process.join()


def _serve(pipe: Connection, device: str, threads: int) -> None:
    sys.stdout = sys.stderr  # what a peer prints is no part of the report
    torch.set_num_threads(threads)
    if device != "cpu":  # load the libraries while the parent trains
        torch.cuda.set_device(torch.device(device).index or 0)
        layer = torch.nn.Conv2d(8, 8, 3, device=device)
        layer(torch.zeros(1, 8, 8, 8, device=device)).sum().backward()
        torch.optim.AdamW(layer.parameters()).step()
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            job, arguments = pipe.recv()
            pipe.send(_attempt(job, arguments, device != "cpu"))


def _attempt(job: Callable[..., Figures], arguments: tuple, on_gpu: bool) -> Figures:
    try:
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        figures = job(*arguments)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_BYTES
        if on_gpu:
            peak = torch.cuda.max_memory_allocated()
            gc.collect()
            torch.cuda.empty_cache()  # the other contestants need the room
        return {"peak_bytes": peak} | figures
    except ModuleNotFoundError as error:
        return {"failure": f"{str(error.name).partition('.')[0]} is not installed"}
    except UserError as error:
        return {"failure": str(error)}
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"}
