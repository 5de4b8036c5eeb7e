"""A test on the Lava executor, which ends Lava when it is done."""

from contextlib import closing

import numpy as np

from sffl_chip.circuit import Circuit, Result, check_ranges, classify
from sffl_chip.circuit.running import Expected
from sffl_chip.lava.executor import Lava


def simulate(
    circuit: Circuit,
    images: np.ndarray,
    *,
    seed: int = 0,
    trials: int | None = None,
    stock: bool = False,
    expected: Expected | None = None,
    progress: bool = True,
) -> Result:
    """Classify uint8 `images` [image, frame, channel, y, x] in Lava, in a supervised process.

    `trials` gives each image exactly so many. `stock` uses only Lava's own processes and process
    models. `expected` maps a batch of the images to a recorded trace with the same seed and
    trials, to compare with every layer.
    """
    circuit = circuit.with_trials(trials)
    check_ranges(circuit)
    with closing(Lava(stock)) as lava:
        return classify(circuit, images, lava, seed=seed, expected=expected, progress=progress)
