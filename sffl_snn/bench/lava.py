"""Lava's speed in the steady state, and the memory of all its processes."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial

import psutil

from sffl_chip.lava import Lava
from sffl_snn.bench.workload import Figures, Workload

OUR_LAVA, STOCK_LAVA = "Lava, our models", "Lava, stock"
_STOCK_IMAGES = 4


def measure_lava(workload: Workload, name: str) -> Figures:
    """From encoded images to the readout's sums, once Lava has started."""
    stock, circuit = name == STOCK_LAVA, workload.circuit
    count = _STOCK_IMAGES if stock else workload.images_within(2**25, 1024)
    with closing(Lava(stock)) as lava, ThreadPoolExecutor(1) as thread:
        work = partial(lava.read, circuit.graph, circuit.stimulus(workload.images(count).images))
        start, peak = thread.submit(work), 0
        while wait([start], timeout=0.1).not_done:  # reading the memory takes time
            peak = max(peak, _descendants_bytes())
        start.result()
        seconds = _WithDescendants(**vars(workload)).time(work)
    return workload.speed(count / seconds) | {"peak_bytes": peak}


class _WithDescendants(Workload):
    def clock(self) -> float:
        if not self.cpu_time:
            return time.perf_counter()
        descendants = psutil.Process().children(recursive=True)
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in descendants)


def _descendants_bytes() -> int:
    """Shared pages count once, where the system can tell."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total
