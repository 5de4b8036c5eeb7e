"""Runs a circuit's images through Lava, and compares its spikes with another executor's."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from sffl_chip.circuit import Circuit, Trace, check_ranges, execute
from sffl_chip.circuit.verify import Difference, Verification
from sffl_chip.errors import UserError
from sffl_chip.lava.executor import Lava
from sffl_chip.progress import progress_bar

_NEURONS_IN_A_CALL = 2**24  # over its windows; when verifying, over their steps too
_IMAGES_IN_A_STOCK_CALL = 4


@dataclass(frozen=True, eq=False)
class Simulation:
    """The last four are `Verification`'s, and None if nothing was verified."""

    sums: np.ndarray  # int64 [trial, image, class]
    scores: np.ndarray  # float64 [image, class]
    seconds: float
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
    circuit = circuit if trials is None else replace(circuit, trials=trials)
    check_ranges(circuit)
    if not len(images):
        raise UserError("There are no images to simulate.")
    neurons = circuit.trials * sum(math.prod(layer.shape) for layer in circuit.layers)
    held = max(neurons * (circuit.steps if expected else 1), circuit.trials * images[0].size)
    size = min(max(_NEURONS_IN_A_CALL // held, 1), _IMAGES_IN_A_STOCK_CALL if stock else 2**12)
    parts, verification = [], Verification()
    with (
        closing(Lava(stock)) as lava,
        progress_bar(total=len(images), desc="Lava", unit="image", shown=progress) as bar,
    ):
        for start in range(0, len(images), size):
            chunk = images[start : start + size]
            found = execute(circuit, chunk, seed=seed, record=bool(expected), executor=lava)
            parts.append(found.sums)
            if expected:
                verification.add(found, expected(chunk), start)
            bar.update(len(chunk))
    sums = np.concatenate(parts, axis=1)
    scores, seconds = circuit.readout.scores(sums, circuit.steps), time.perf_counter() - started
    return Simulation(sums, scores, seconds, **(vars(verification) if expected else {}))
