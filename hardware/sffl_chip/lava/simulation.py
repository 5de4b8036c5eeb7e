"""A circuit on a Lava of its own, which ends when the work is done."""

from contextlib import closing

import numpy as np

from sffl_chip.circuit import Circuit, Result, Stream, check_ranges, classify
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


class LavaStream(Stream):
    """A `Stream` whose Lava processes live until `finish` or `close`."""

    def __init__(self, circuit: Circuit, *, seed: int = 0, record: bool = False) -> None:
        super().__init__(circuit, Lava(), seed=seed, record=record)
