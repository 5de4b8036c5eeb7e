"""Lava's speed in the steady state, and the memory of all its processes."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial

import psutil

from sffl_chip.lava import Lava
from sffl_snn.bench.workload import Figures, Workload

OUR_LAVA = "Lava, our models"
STOCK_LAVA = "Lava, stock"

_STOCK_IMAGES = 1  # it takes seconds for a window
_MOST_IMAGES = 1024
_MOST_NEURONS = 2**25  # over all windows of a call


def measure_lava(workload: Workload, name: str) -> Figures:
    """From encoded images to the readout's sums, once Lava has started."""
    stock = name == STOCK_LAVA
    circuit = workload.circuit
    count = _STOCK_IMAGES if stock else workload.images_within(_MOST_NEURONS, _MOST_IMAGES)
    with closing(Lava(stock)) as lava, ThreadPoolExecutor(1) as thread:
        work = partial(lava.read, circuit.graph, circuit.stimulus(workload.images(count).images))
        # Reading the memory takes time, so that is done during a first call that is not timed.
        first_call = thread.submit(work)
        peak = 0
        while wait([first_call], timeout=0.1).not_done:
            peak = max(peak, _descendants_bytes())
        first_call.result()
        seconds = _WithDescendants(**vars(workload)).time(work)
    return workload.speed(count / seconds) | {"peak_bytes": peak}


class _WithDescendants(Workload):
    """Its processor time includes that of Lava's processes."""

    def clock(self) -> float:
        if not self.cpu_time:
            return time.perf_counter()
        spent = [process.cpu_times() for process in psutil.Process().children(recursive=True)]
        return time.process_time() + sum(times.user + times.system for times in spent)


def _descendants_bytes() -> int:
    """Shared pages count once, where the system can tell."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total
