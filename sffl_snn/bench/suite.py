"""Which measurements make up the benchmark, and in what order."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from llvmlite.binding import get_host_cpu_name

from sffl_chip.errors import UserError
from sffl_chip.fused.lanes import HAS_AVX512
from sffl_snn.bench import inference, training
from sffl_snn.bench.children import Children
from sffl_snn.bench.converted import NETWORKS, measure_converted
from sffl_snn.bench.inference import ENGINES, FUSED, ONE_THREAD, PEERS, RUNTIMES
from sffl_snn.bench.lava import OUR_LAVA, STOCK_LAVA, measure_lava
from sffl_snn.bench.report import MULTIPLES, describe, describe_network, ratio_lines, ratios
from sffl_snn.bench.training import BPTT, LEARNERS, OUR_RULE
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
_GPU_PARTS = ("inference", "predict", "training", "memory", "scaling")
PARTS = (*_GPU_PARTS, "converted", "lava", "tutorial")
CONTESTANTS = (*ENGINES, *PEERS, *RUNTIMES, OUR_LAVA, STOCK_LAVA)

_ONLY_ON_A_CPU = (ONE_THREAD, *RUNTIMES, OUR_LAVA, STOCK_LAVA)
_ONLY_ONCE = ("memory", "scaling", "converted", "tutorial")  # parts, with the first network
_ONLY_FOR_STILLS = ("training", "memory")
_BRIEFLY = {"images": 512, "learning.updates": 20, "readout.epochs": 1}  # speed needs no more
_PREDICTED_AT_ONCE = {"one picture a call": 1, "1,024 pictures a call": 1024}
_PACKAGES = "torch numba triton snntorch spikingjelly onnxruntime openvino lava-nc".split()  # noqa: SIM905

Measurements = Iterator[tuple[str, Figures]]  # each with its label


class _Trained(NamedTuple):
    """A network to time, and how to train it again."""

    name: str
    path: Path
    recipe: RecipeSource
    data: Any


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
    started = time.perf_counter()
    on_gpu = make_engine("fused", device).device.type == "cuda"
    _check_names("size", sizes, tuple(SIZES))
    parts = _chosen_parts(parts, device, on_gpu)
    contestants = _chosen_contestants(without, on_gpu)
    if run and sizes:
        raise UserError("A run has its own size: give --run or --size, but not both.")
    if cpu_time and on_gpu:
        raise UserError("--cpu-time would leave out the GPU's work.")
    if seconds is None:
        seconds = 0.25 if on_gpu else 1
    report: Figures = {"machine": _machine(device, cpu_time), "networks": {}}
    show(", ".join(f"{key} {value}" for key, value in report["machine"].items()))

    children = Children(device, timeout or (90 if on_gpu else 300), contestants)
    with closing(children), TemporaryDirectory() as folder:
        for trained in _networks(run, sizes, data, Path(folder), device):
            workload = make_workload(trained.path, trained.data, device, seconds)
            workload = replace(workload, cpu_time=cpu_time)
            suite = _Suite(trained, workload, children, contestants, first=not report["networks"])
            report["networks"][trained.name] = suite.run(parts, show)
    return report | {"seconds": time.perf_counter() - started}


def _networks(
    run: str | Path | None, sizes: Sequence[str], data: Any, folder: Path, device: str
) -> Iterator[_Trained]:
    """The saved run, or else each size after a brief training."""
    if run:
        yield _Trained(str(run), Path(run), Path(run) / RECIPE, data)
        return
    for size in dict.fromkeys(sizes or SIZES):
        recipe, changes = SIZES[size]
        source = data or "sample"
        if size == "events" and not (data and set(sizes) == {size}):
            source = filmed_sample()
        settings = {**_BRIEFLY, **changes}
        train(recipe, source, folder / size, settings, device=device, progress=False)
        yield _Trained(size, folder / size, load_recipe(recipe, changes), source)


@dataclass
class _Suite:
    """The measurements of one network. Each of the PARTS is the method of that name."""

    trained: _Trained
    workload: Workload
    children: Children
    contestants: list[str]
    first: bool  # of the networks

    def run(self, parts: Sequence[str], show: Callable[[str], None]) -> Figures:
        results = _network_figures(self.workload)
        show(f"\n{self.trained.name}: {describe_network(results)}")
        for part in filter(self._applies, parts):
            for label, figures in getattr(self, part)():
                results.setdefault(part, {})[label] = figures
                show(describe(part, label, figures))
        results["ratios"] = ratios(results)
        for line in ratio_lines(results["ratios"]):
            show(line)
        return results

    def inference(self) -> Measurements:
        runtimes = RUNTIMES if self.workload.circuit.steps == 1 else ()
        for name in self._among(*ENGINES, *PEERS, *runtimes):
            figures = self._measure(name, inference.choose_setting, name)
            if "setting" in figures:  # apart from the trials, whose peak is the largest batch's
                figures = self._measure(name, inference.measure_inference, name, figures["setting"])
            yield name, figures

    def predict(self) -> Measurements:
        for label, images in _PREDICTED_AT_ONCE.items():
            yield label, self._measure(FUSED, inference.measure_prediction, images)

    def training(self) -> Measurements:
        return self._updates(training.measure_training, list(LEARNERS), training.TRAINING_STEPS)

    def memory(self) -> Measurements:
        return self._updates(training.measure_memory, [OUR_RULE, BPTT], training.MEMORY_STEPS)

    def scaling(self) -> Measurements:
        for label, multiples in MULTIPLES.items():
            yield label, self._measure(FUSED, inference.measure_scaling, *multiples)

    def converted(self) -> Measurements:
        for name in NETWORKS:
            yield name, self._measure(FUSED, measure_converted, name)

    def lava(self) -> Measurements:
        for name in self._among(OUR_LAVA, STOCK_LAVA) if self.first else self._among(OUR_LAVA):
            yield name, self._measure(name, measure_lava, name)

    def tutorial(self) -> Measurements:
        data = self.trained.data or "sample"
        yield "same accuracy", self._measure(FUSED, measure_tutorial, self.trained.recipe, data)

    def _updates(
        self, job: Callable[..., Figures], learners: list[str], windows: Sequence[int]
    ) -> Measurements:
        for steps, learner in product(windows, learners):
            if LEARNERS[learner] in self.contestants:
                figures = self._measure(LEARNERS[learner], job, learner, steps)
                yield training.label(learner, steps), figures

    def _applies(self, part: str) -> bool:
        if part in _ONLY_ONCE and not self.first:
            return False
        return part not in _ONLY_FOR_STILLS or self.workload.circuit.encoder.shape[0] == 1

    def _among(self, *names: str) -> list[str]:
        return [name for name in names if name in self.contestants]

    def _measure(self, contestant: str, job: Callable[..., Figures], *arguments: Any) -> Figures:
        return self.children.measure(contestant, job, self.workload, *arguments)


def _chosen_parts(asked: Sequence[str], device: str, on_gpu: bool) -> list[str]:
    possible = _GPU_PARTS if on_gpu else PARTS
    _check_names(f"part on {device}", asked, possible)
    if asked:
        return [part for part in possible if part in asked]
    return [part for part in possible if part != "tutorial"]


def _chosen_contestants(without: Sequence[str], on_gpu: bool) -> list[str]:
    _check_names("contestant", without, CONTESTANTS)
    left_out = {*without, *_ONLY_ON_A_CPU} if on_gpu else set(without)
    return [name for name in CONTESTANTS if name not in left_out]


def _check_names(kind: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise UserError(f"{name!r} is no {kind}; choose from {', '.join(map(repr, known))}.")


def _machine(device: str, cpu_time: bool) -> Figures:
    machine = {
        "cpu": get_host_cpu_name(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "numba's AVX-512": HAS_AVX512,
        "threads": torch.get_num_threads(),
        "clock": "cpu" if cpu_time else "wall",
    }
    if device != "cpu":
        machine["gpu"] = torch.cuda.get_device_name(device)
    machine["python"] = platform.python_version()
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            machine[package] = version(package)
    return machine


def _network_figures(workload: Workload) -> Figures:
    circuit = workload.circuit
    return {
        "channels": [len(layer.weight) for layer in circuit.layers],
        "steps": circuit.steps,
        "trials": circuit.trials,
        "output_rates": workload.rates.mean(0).tolist(),
        "events_per_image": circuit.trials * workload.events.total,
    }
