"""Which measurements make up the benchmark, and in what order."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name

from sffl_chip.errors import UserError
from sffl_snn.bench.children import Children
from sffl_snn.bench.converted import NETWORKS, measure_converted
from sffl_snn.bench.inference import (
    ENGINES,
    FUSED,
    ONE_THREAD,
    PEERS,
    choose_setting,
    measure_inference,
    measure_scaling,
)
from sffl_snn.bench.lava import OUR_LAVA, STOCK_LAVA, measure_lava
from sffl_snn.bench.report import MULTIPLES, describe, describe_network, ratio_lines, ratios
from sffl_snn.bench.training import BPTT, LEARNERS, OUR_RULE, measure_training, measure_window
from sffl_snn.bench.tutorial import measure_tutorial
from sffl_snn.bench.workload import Figures, Workload, filmed_sample, make_workload
from sffl_snn.engine import make_engine
from sffl_snn.recipes import RecipeSource, Settings, load_recipe
from sffl_snn.runs.folder import RECIPE
from sffl_snn.runs.training import train

SIZES: dict[str, tuple[str, Settings]] = {  # a recipe, and changes to it
    "quick": ("quick", {}),
    "paper": ("quick", {"network.channels": [96, 384, 1536], "network.pool": 2}),
    "events": ("events", {}),
}
PARTS = ("inference", "training", "memory", "scaling", "converted", "lava", "tutorial")
CONTESTANTS = (*ENGINES, *PEERS, OUR_LAVA, STOCK_LAVA)

_BRIEFLY = {"images": 512, "learning.updates": 20, "readout.epochs": 1}
_FOR_STILLS = ("training", "memory")
_WINDOW_MULTIPLES = (1, 4, 16)


def bench(
    sizes: Sequence[str] = (),
    parts: Sequence[str] = (),
    *,
    run: str | Path | None = None,
    data: Any = None,
    without: Sequence[str] = (),
    device: str = "cpu",
    seconds: float | None = None,
    timeout: float | None = None,
    cpu_time: bool = False,
    show: Callable[[str], None] = print,
) -> Figures:
    """Measure `parts` on networks of `sizes`, by default all of them, or on a saved `run`.

    The part "tutorial" runs only if named. It, memory, scaling, converted networks and stock Lava
    are measured with the first network only. `cpu_time` counts the time of all threads in place
    of the wall clock's, which suits one thread on a busy machine.
    `without` names contestants to leave out, and `show` gets each line as soon as it is known.
    The size "events" takes `data` only if it is the one size; otherwise it films the sample.
    """
    started, on_gpu = time.perf_counter(), make_engine("fused", device).device.type == "cuda"
    possible = PARTS[:4] if on_gpu else PARTS
    _check_names("size", sizes, tuple(SIZES))
    _check_names(f"part on {device}", parts, possible)
    _check_names("contestant", without, CONTESTANTS)
    if run and sizes:
        raise UserError("A run has its own size: give --run or --size, but not both.")
    if cpu_time and on_gpu:
        raise UserError("--cpu-time would leave out the GPU's work.")
    parts = parts or [part for part in possible if part != "tutorial"]
    left_out = {*without, *([ONE_THREAD, OUR_LAVA, STOCK_LAVA] if on_gpu else [])}
    names = [name for name in CONTESTANTS if name not in left_out]
    seconds = (0.25 if on_gpu else 1) if seconds is None else seconds
    report: Figures = {"machine": _machine(device, cpu_time), "networks": {}}
    show(", ".join(f"{key} {value}" for key, value in report["machine"].items()))

    children = Children(device, timeout or (90 if on_gpu else 300), names)
    with closing(children), TemporaryDirectory() as folder:
        for size in [str(run)] if run else dict.fromkeys(sizes or SIZES):
            path = Path(run) if run else Path(folder, size)
            source = data
            recipe: RecipeSource = path / RECIPE
            if not run:
                (name, changes), source = SIZES[size], data or "sample"
                if size == "events" and not (data and set(sizes) == {size}):
                    source = filmed_sample()
                recipe = load_recipe(name, changes)
                train(name, source, path, {**_BRIEFLY, **changes}, device=device, progress=False)
            workload = replace(make_workload(path, source, device, seconds), cpu_time=cpu_time)
            lesson = recipe, source or "sample"
            first, results = not report["networks"], _network(workload)
            show(f"\n{size}: {describe_network(results)}")
            for part in (part for part in possible if part in parts):
                for label, figures in _measure(part, workload, children, names, first, lesson):
                    results.setdefault(part, {})[label] = figures
                    show(describe(part, label, figures))
            results["ratios"] = ratios(results)
            for line in ratio_lines(results["ratios"]):
                show(line)
            report["networks"][size] = results
    return report | {"seconds": time.perf_counter() - started}


def _measure(
    part: str,
    workload: Workload,
    children: Children,
    names: list[str],
    first: bool,
    lesson: tuple[RecipeSource, Any],
) -> Iterator[tuple[str, Figures]]:
    def among(*wanted: str) -> list[str]:
        return [name for name in wanted if name in names]

    def measure(name: str, job: Callable[..., Figures], *arguments: Any) -> Figures:
        return children.measure(name, job, workload, *arguments)

    if part in _FOR_STILLS and workload.circuit.encoder.shape[0] > 1:
        return
    if part == "inference":
        for name in among(*ENGINES, *PEERS):
            figures = measure(name, choose_setting, name)
            if "setting" in figures:  # apart from the trials, whose peak is the largest batch's
                figures = measure(name, measure_inference, name, figures["setting"])
            yield name, figures
    elif part == "training":
        for learner, name in LEARNERS.items():
            if name in names:
                yield learner, measure(name, measure_training, learner)
    elif part == "memory" and first:
        for learner, times in product((OUR_RULE, BPTT), _WINDOW_MULTIPLES):
            name, steps = LEARNERS[learner], workload.circuit.steps * times
            if name in names:
                yield f"{learner}, {steps} steps", measure(name, measure_window, learner, steps)
    elif part == "scaling" and first:
        for label, multiples in MULTIPLES.items():
            yield label, measure(FUSED, measure_scaling, *multiples)
    elif part == "converted" and first:
        for name in NETWORKS:
            yield name, measure(FUSED, measure_converted, name)
    elif part == "tutorial" and first:
        yield "same accuracy", measure(FUSED, measure_tutorial, *lesson)
    elif part == "lava":
        for name in among(OUR_LAVA, STOCK_LAVA) if first else among(OUR_LAVA):
            yield name, measure(name, measure_lava, name)


def _check_names(kind: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise UserError(f"{name!r} is no {kind}; choose from {', '.join(map(repr, known))}.")


def _machine(device: str, cpu_time: bool) -> Figures:
    machine = {
        "cpu": get_host_cpu_name(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "clock": "cpu" if cpu_time else "wall",
    }
    if device != "cpu":
        machine["gpu"] = torch.cuda.get_device_name(device)
    machine["python"] = platform.python_version()
    for package in ("torch", "numba", "triton", "snntorch", "spikingjelly", "lava-nc"):
        with suppress(PackageNotFoundError):
            machine[package] = version(package)
    return machine


def _network(workload: Workload) -> Figures:
    circuit = workload.circuit
    return {
        "channels": [len(layer.weight) for layer in circuit.layers],
        "steps": circuit.steps,
        "trials": circuit.trials,
        "output_rates": workload.rates.mean(0).tolist(),
        "events_per_image": circuit.trials * workload.events.total,
    }
