"""Lava's speed in the steady state, and the memory of all its processes."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
from scipy.stats import theilslopes

from sffl_chip.lava import simulate
from sffl_snn.bench.workload import Figures, Workload

OUR_LAVA, STOCK_LAVA = "Lava, our models", "Lava, stock"


def measure_lava(workload: Workload, name: str) -> Figures:
    """The median slope of time against images, which leaves out starting and draining."""
    stock = name == STOCK_LAVA
    unit = 1 if stock else workload.images_within(2**24, 128)

    def seconds(count: int) -> float:
        images, before = workload.images(count).images, _descendants_seconds()
        result = simulate(workload.circuit, images, stock=stock, progress=False)
        return _descendants_seconds() - before if workload.cpu_time else result.stepping_seconds

    with ThreadPoolExecutor(1) as thread:  # memory is read during the warm-up, as that takes time
        warm_up, peak = thread.submit(seconds, unit), 0
        while wait([warm_up], timeout=0.1).not_done:
            peak = max(peak, _descendants_bytes())
        warm_up.result()
    counts = [unit, 2 * unit, 3 * unit]
    slope = float(theilslopes([seconds(count) for count in counts], counts).slope)
    if slope <= 0:
        return {"failure": "its time did not grow with the images, so the machine is too busy"}
    return workload.speed(1 / slope) | {"peak_bytes": peak}


def _descendants_seconds() -> float:
    """The processor time of those that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def _descendants_bytes() -> int:
    """Shared pages count once, where the system can tell."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total
