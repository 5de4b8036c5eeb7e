"""A chain of layers learns from a batch. All learn at once, each from its own spikes."""

from collections.abc import Callable, Sequence

import numpy as np

from sffl_chip.circuit import Circuit, Layer
from sffl_chip.circuit.noise import frame_of_step, input_keys, shown_inputs
from sffl_chip.circuit.reference import run_window
from sffl_chip.circuit.stream import Source, step_keys
from sffl_chip.errors import UserError
from sffl_chip.plasticity.homeostasis import Setpoints
from sffl_chip.plasticity.layer import PlasticLayer, Windows
from sffl_chip.plasticity.rule import TRIALS

Recorded = Sequence[tuple[np.ndarray, np.ndarray]]  # each layer's spikes and outputs, as in a Trace
# From layers, encoded inputs, steps and a seed. Any executor will do, as all give the same spikes.
Recorder = Callable[[Sequence[Layer], np.ndarray, int, int], Recorded]

_IMAGES_AT_ONCE = 16


def record_in_numpy(layers: Sequence[Layer], inputs: np.ndarray, steps: int, seed: int) -> Recorded:
    by_step = run_window(layers, inputs, steps=steps, trials=TRIALS, seed=seed)
    return [
        (np.stack([s.membrane.spikes for s in states], 2), np.stack([s.output for s in states], 2))
        for states in zip(*by_step, strict=True)
    ]


def stimulus(
    first: Layer, inputs: np.ndarray, steps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The noise keys [trial, image], and the first layer's input [trial, image, step, ...]."""
    keys = input_keys(first.input, inputs, seed, TRIALS)
    shown = shown_inputs(first, inputs, keys, steps)
    return keys, shown[:, :, frame_of_step(shown.shape[2], steps)]


def run_batch(
    layers: Sequence[Layer], inputs: np.ndarray, steps: int, seed: int, record: Recorder
) -> tuple[np.ndarray, list[Windows]]:
    """The noise keys, and each layer's windows."""
    keys, signal = stimulus(layers[0], inputs, steps, seed)
    windows = []
    for spikes, outputs in record(layers, inputs, steps, seed):
        windows.append(Windows(signal, spikes, outputs))
        signal = outputs
    return keys, windows


def learn_batch(
    chain: Sequence[PlasticLayer],
    inputs: np.ndarray,
    steps: int,
    seed: int,
    record: Recorder = record_in_numpy,
) -> tuple[list[PlasticLayer], list[Windows]]:
    """The chain after one update on encoded inputs, and the windows that it learnt from."""
    for plastic in chain:
        plastic.rule.check_window(steps)
    keys, windows = run_batch([plastic.layer for plastic in chain], inputs, steps, seed, record)
    learnt = [
        plastic.after(windows[index], step_keys(keys[0, 0], index, 1)[Source.ROUNDING, 0])
        for index, plastic in enumerate(chain)
    ]
    return learnt, windows


def mean_activity(
    layers: Sequence[Layer],
    inputs: np.ndarray,
    steps: int,
    seed: int = 0,
    record: Recorder = record_in_numpy,
) -> list[Setpoints]:
    """Each layer's setpoints, from encoded inputs [image, frame, channel, y, x]."""
    if not len(inputs):
        raise UserError("There are no images to measure the setpoints on.")
    totals: list[list[np.ndarray | int]] = [[0, 0] for _ in layers]
    for start in range(0, len(inputs), _IMAGES_AT_ONCE):
        part = inputs[start : start + _IMAGES_AT_ONCE]
        _, windows = run_batch(layers, part, steps, seed, record)
        for total, own in zip(totals, windows, strict=True):
            total[:] = (a + b * len(part) for a, b in zip(total, own.activity(), strict=True))
    return [Setpoints(*(np.asarray(each) // len(inputs) for each in total)) for total in totals]


def measure_setpoints(
    circuit: Circuit, images: np.ndarray, *, seed: int = 0, record: Recorder = record_in_numpy
) -> list[Setpoints]:
    """Each layer's normal activity on familiar uint8 images [image, frame, channel, y, x].

    Take the circuit as it was trained, without a chip's faults, and about 1,000 images.
    """
    return mean_activity(circuit.layers, circuit.encoder(images), circuit.steps, seed, record)
