"""Streams images through Lava, and compares its spikes with another executor's."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sffl_chip.circuit import Circuit, Trace, check_ranges, check_stock
from sffl_chip.circuit.verify import Difference, Verification
from sffl_chip.errors import UserError
from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Job, Window
from sffl_chip.lava.stimulus import input_windows, noise_keys
from sffl_chip.lava.supervisor import supervised
from sffl_chip.progress import progress_bar

_CHUNK_BYTES = 2**24  # of neurons' spikes, held at once for comparison


@dataclass(frozen=True, eq=False)
class Simulation:
    """The last four are `Verification`'s, and None if nothing was verified."""

    sums: np.ndarray  # int64 [trial, image, class]
    scores: np.ndarray  # float64 [image, class]
    seconds: float
    stepping_seconds: float  # without starting the interpreter and compiling the processes
    spikes_compared: int | None = None
    spikes_differing: int | None = None
    scores_differing: int | None = None
    first_difference: Difference | None = None


def simulate(
    circuit: Circuit,
    images: np.ndarray,
    *,
    seed: int = 0,
    trials: int | None = None,
    stock: bool = False,
    expected: Callable[[np.ndarray], Trace] | None = None,
    progress: bool = True,
) -> Simulation:
    """Run uint8 `images` [image, frame, channel, y, x] in Lava, in a supervised child process.

    `stock` uses only Lava's own processes and process models. `expected` maps a chunk of the
    images to a recorded trace with the same seed and trials, to compare with every layer.
    """
    started = time.perf_counter()
    trials = circuit.trials if trials is None else trials
    check_ranges(replace(circuit, trials=trials))
    if stock:
        check_stock(circuit)
    if not len(images):
        raise UserError("There are no images to simulate.")
    require_lava()

    keys = noise_keys(circuit, images, seed, trials)
    job = Job(circuit, keys.ravel(), stock, record=expected is not None)
    neurons = sum(math.prod(layer.shape) for layer in circuit.layers)
    size = max(1, _CHUNK_BYTES // (trials * circuit.steps * neurons))
    sums = np.empty((trials, len(images), len(circuit.classes)), np.int64)
    verification = Verification()
    with (
        supervised(chain([job], input_windows(circuit, images, keys))) as receive,
        progress_bar(total=len(images), desc="Lava", unit="image", shown=progress) as bar,
    ):
        for start in range(0, len(images), size):
            chunk = images[start : start + size]
            windows: list[Window] = []
            for _ in chunk:
                windows += [receive() for _ in range(trials)]
                bar.update()
            found = _as_trace(windows, trials)
            sums[:, start : start + size] = found.sums
            if expected is not None:
                verification.add(found, expected(chunk), start)
    return Simulation(
        sums,
        circuit.readout.scores(sums, circuit.steps),
        time.perf_counter() - started,
        windows[-1].seconds,
        **(vars(verification) if job.record else {}),
    )


def _as_trace(windows: Sequence[Window], trials: int) -> Trace:
    def by_trial(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(arrays).reshape(-1, trials, *arrays[0].shape).swapaxes(0, 1)

    def by_layer(records: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
        layers = zip(*records, strict=True)
        return tuple(by_trial([spikes.swapaxes(1, 3) for spikes in layer]) for layer in layers)

    return Trace(
        by_trial([window.sums for window in windows]),
        by_layer([window.spikes for window in windows]),
        by_layer([window.outputs for window in windows]),
    )
