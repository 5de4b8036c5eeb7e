"""A chain of plastic layers learns inside Lava, in a supervised child process."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import numpy as np

from sffl_chip.graph import Graph, present
from sffl_chip.lava.protocol import Call, LearningJob
from sffl_chip.lava.supervisor import Child
from sffl_chip.plasticity.layer import PlasticLayer
from sffl_chip.plasticity.rule import TRIALS

Batch = tuple[np.ndarray, int]  # encoded inputs [image, frame, channel, y, x], and the noise's seed


def learn_in_lava(
    layers: Sequence[PlasticLayer], steps: int, batch: Callable[[int], Batch], updates: range
) -> Generator[list[PlasticLayer], None, None]:
    """The layers after each update, as `learn_batch` gives them. Close it to end Lava early.

    `batch` maps an update's number to its batch.
    """
    graph = Graph.chain([layer.initial for layer in layers])
    with closing(Child()) as child:
        child.ask(LearningJob(tuple(layers), steps))
        for inputs, seed in map(batch, updates):
            stimulus = present(graph, inputs, steps, trials=TRIALS, seed=seed)
            # A plastic process takes each image's trials in a row.
            by_image = np.arange(len(stimulus.keys)).reshape(TRIALS, -1).T.ravel()
            states = child.ask(Call(stimulus.part(by_image)))
            yield [layer.with_state(flat) for layer, (flat,) in zip(layers, states, strict=True)]
