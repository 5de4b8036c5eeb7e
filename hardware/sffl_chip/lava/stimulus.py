"""For your own Lava program: images become windows of graded input, each with a noise key."""

from collections.abc import Iterator

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.graph.stimulus import input_keys, present


def noise_keys(circuit: Circuit, images: np.ndarray, seed: int = 0, trials: int = 1) -> np.ndarray:
    """uint32 [image, trial] for uint8 images [image, frame, channel, y, x]."""
    by_image = (_looks(circuit, image, trials) for image in images)
    return np.array([input_keys(circuit.graph, looks, seed, trials)[:, 0] for looks in by_image])


def input_windows(circuit: Circuit, images: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
    """int8 [step, x, y, channel] for each trial of each image, input noise included."""
    for image, trial_keys in zip(images, np.asarray(keys), strict=True):
        inputs = _looks(circuit, image, len(trial_keys))
        stimulus = present(circuit.graph, inputs, circuit.steps, keys=trial_keys[:, None])
        yield from stimulus.by_step().swapaxes(2, 4)


def _looks(circuit: Circuit, image: np.ndarray, trials: int) -> np.ndarray:
    """What each trial sees of one image."""
    return circuit.encoder.look(circuit.encoder(image[None]), range(trials))
