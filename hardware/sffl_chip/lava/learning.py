"""A chain of plastic layers learns inside Lava, in a supervised child process."""

from collections.abc import Callable, Generator, Sequence
from itertools import chain

import numpy as np

from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Lesson
from sffl_chip.lava.supervisor import supervised
from sffl_chip.plasticity.chain import stimulus
from sffl_chip.plasticity.layer import PlasticLayer

Batch = tuple[np.ndarray, int]  # encoded inputs [image, frame, channel, y, x], and the noise's seed


def learn_in_lava(
    layers: Sequence[PlasticLayer], steps: int, batch: Callable[[int], Batch], updates: range
) -> Generator[list[PlasticLayer], None, None]:
    """The layers after each update, as `learn_batch` gives them. Close it to end Lava early.

    `batch` maps an update's number to its batch, and is called twice for each.
    """
    require_lava()

    def by_lane(update: int) -> list[np.ndarray]:
        inputs, seed = batch(update)
        parts = stimulus(layers[0].first, inputs, steps, seed)
        return [part.swapaxes(0, 1).reshape(-1, *part.shape[2:]) for part in parts]

    lesson = Lesson(tuple(layers), steps, np.array([by_lane(update)[0] for update in updates]))
    rounds = (by_lane(update)[1].transpose(1, 0, 4, 3, 2) for update in updates)
    with supervised(chain([lesson], rounds)) as receive:
        for _ in updates:
            yield [layer.with_state(flat) for layer, flat in zip(layers, receive(), strict=True)]
