"""The host's share of a circuit: images become windows of graded input, each with a noise key."""

from collections.abc import Iterator

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.noise import frame_of_step, input_keys, shown_inputs

_PIXELS_AT_ONCE = 2**18


def noise_keys(circuit: Circuit, images: np.ndarray, seed: int = 0, trials: int = 1) -> np.ndarray:
    """uint32 [image, trial] for uint8 images [image, frame, channel, y, x]."""
    taken = circuit.layers[0].input
    chunks = [input_keys(taken, inputs, seed, trials).T for inputs in _encoded(circuit, images)]
    return np.concatenate(chunks)


def input_windows(circuit: Circuit, images: np.ndarray, keys: np.ndarray) -> Iterator[np.ndarray]:
    """int8 [step, x, y, channel] for each trial of each image, input noise included."""
    first, steps = circuit.layers[0], circuit.steps
    encoded = (image for inputs in _encoded(circuit, images) for image in inputs)
    for image, trial_keys in zip(encoded, keys, strict=True):
        for key in trial_keys:
            frames = shown_inputs(first, image[None], key.reshape(1, 1), steps)[0, 0]
            yield frames[frame_of_step(len(frames), steps)].swapaxes(1, 3)


def _encoded(circuit: Circuit, images: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, _PIXELS_AT_ONCE // int(np.prod(circuit.encoder.shape)))
    for start in range(0, len(images), size):
        yield circuit.encoder(images[start : start + size])
