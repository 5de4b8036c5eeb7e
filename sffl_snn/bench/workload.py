"""What every contestant is given, and how it is timed."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from sffl_chip.budget import SynapticEvents, synaptic_events
from sffl_chip.circuit import Circuit
from sffl_snn.data import Data, Split, load_data
from sffl_snn.data.sensors import event_camera
from sffl_snn.inference.inputs import first_images
from sffl_snn.runs.loading import load

Figures = dict[str, Any]

_IMAGES = 128  # different ones, which a larger batch repeats
_CONTRAST = 0.1  # the event camera's threshold, which gives about as many events as N-MNIST has
# The batches to choose from: from one that fits the cache to one that hides every call's cost.
_NEURONS_IN_A_BATCH = {"cpu": (2**19, 2**21, 2**23, 2**25), "cuda": (2**25, 2**27)}
_FEWEST_CALLS = 3  # for a median
_PATIENCE = 6  # times the allotted time, after which fewer calls will do
_BATCH_LIMIT = 4096


@dataclass(frozen=True, eq=False)
class Workload:
    """A trained network with its inputs, and a stopwatch. It is sent to each child process."""

    run: Path
    circuit: Circuit
    pool: Split  # of images, which a large batch repeats
    rates: np.ndarray  # [image, layer]: our output spikes for each neuron and step
    events: SynapticEvents  # in a mean window
    device: str
    seconds: float  # to spend on one median
    cpu_time: bool = False  # whether the processor's time is counted, and not the wall clock's

    def clock(self) -> float:
        return time.process_time() if self.cpu_time else time.perf_counter()

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def neurons(self) -> int:
        return sum(layer.neurons.bias.size for layer in self.circuit.layers)

    @property
    def batches(self) -> list[int]:
        """The sizes that contestants choose from, in ascending order."""
        rooms = _NEURONS_IN_A_BATCH[torch.device(self.device).type]
        return sorted({self.images_within(room, _BATCH_LIMIT) for room in rooms})

    def images_within(self, neurons: int, limit: int) -> int:
        """The most images, as a power of two, whose trials have at most so many neurons."""
        images = neurons / (self.neurons * self.circuit.trials)
        return 2 ** int(math.log2(min(max(images, 1), limit)))

    def images(self, count: int) -> Split:
        return self.pool.take(np.arange(count) % len(self.pool))

    def speed(self, images_per_second: float) -> Figures:
        """Of inference."""
        return {
            "images_per_second": images_per_second,
            "events_per_second": images_per_second * self.circuit.trials * self.events.total,
        }

    def time(self, work: Callable[[], object], share: float = 1) -> float:
        """The median seconds of `work`, after one call to warm up.

        Calls go on for a `share` of `seconds`. There are at least three, unless fewer already
        take six times that long.
        """
        self._time_once(work)
        allotted = share * self.seconds
        times = [self._time_once(work)]
        while sum(times) < allotted * (_PATIENCE if len(times) < _FEWEST_CALLS else 1):
            times.append(self._time_once(work))
        return median(times)

    def _time_once(self, work: Callable[[], object]) -> float:
        started = self.clock()
        work()
        if self.on_gpu:  # the next call then starts on an idle device, too
            torch.cuda.synchronize()
        return self.clock() - started


def make_workload(path: Path, data: Any, device: str, seconds: float) -> Workload:
    """Runs a saved network on some of its test images, to learn how much it fires."""
    run = load(path, device=device)
    # Trials on demand are run one at a time, so that is what the contestants race on.
    circuit = run.circuit.with_trials(1) if run.circuit.stopping else run.circuit
    pool = first_images(run.test_images(data), _IMAGES)
    meter = run.evaluate(pool, progress=False).meter
    assert meter is not None
    events = synaptic_events(circuit, meter.activity)
    one_trial = run.with_settings(trials=1).counts(pool.images)
    rates = firing_rates([torch.from_numpy(counts) for counts in one_trial], circuit.steps)
    return Workload(path, circuit, pool, rates, events, device, seconds)


def filmed_sample() -> Data:
    """Recordings of N-MNIST's shape: 34×34 pixels, three saccades and about 4,200 events."""
    pictures = load_data("sample").subset(2 * _IMAGES, _IMAGES)
    parts = []
    for split in (pictures.train, pictures.test):
        framed = np.pad(split.images[:, 0, 0], [(0, 0), (3, 3), (3, 3)])
        parts += [[event_camera(image, contrast=_CONTRAST) for image in framed], split.labels]
    return load_data(parts, sensor_size=(34, 34, 2))


def firing_rates(counts: list[torch.Tensor], steps: int) -> np.ndarray:
    """[image, layer] from each layer's counts [trial, image, channel, y, x]."""
    means = [layer.float().mean((0, 2, 3, 4)) for layer in counts]
    return torch.stack(means, 1).cpu().numpy().astype(float) / steps
