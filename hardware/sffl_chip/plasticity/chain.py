"""A chain of layers learns from a batch. All learn at once, each from its own spikes."""

from collections.abc import Sequence

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.trace import recorded
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, Layer, Reference, present
from sffl_chip.graph.features import FORMAT_3, check_features
from sffl_chip.graph.hashing import Source, step_keys
from sffl_chip.plasticity.homeostasis import Setpoints
from sffl_chip.plasticity.layer import PlasticLayer, Windows
from sffl_chip.plasticity.rule import TRIALS

_IMAGES_AT_ONCE = 16
_WIRING = {"connections[]", "connection.source", "connection.delay", "recurrence", "cycle"}


def check_chain(graph: Graph) -> None:
    check_features(graph, FORMAT_3 - _WIRING, "plasticity")


def run_batch(
    layers: Sequence[Layer], inputs: np.ndarray, steps: int, seed: int, executor: Executor | None
) -> tuple[np.ndarray, list[Windows]]:
    """The first window's noise key, and each layer's windows. Any executor gives the same."""
    graph = recorded(Graph.chain(layers))
    stimulus = present(graph, inputs, steps, trials=TRIALS, seed=seed)
    results = [stimulus.by_step(), *(executor or Reference()).read(graph, stimulus)]
    shown, *signals = (each.reshape(TRIALS, -1, *each.shape[1:]) for each in results)
    spikes, sent = signals[: len(layers)], signals[len(layers) :]
    return stimulus.keys[0], list(map(Windows, [shown, *sent], spikes, sent))


def learn_batch(
    chain: Sequence[PlasticLayer],
    inputs: np.ndarray,
    steps: int,
    seed: int,
    executor: Executor | None = None,
) -> tuple[list[PlasticLayer], list[Windows]]:
    """The chain after one update on encoded inputs, and the windows that it learnt from."""
    for plastic in chain:
        plastic.rule.check_window(steps)
    key, windows = run_batch([plastic.layer for plastic in chain], inputs, steps, seed, executor)
    learnt = [
        plastic.after(windows[index], step_keys(key, index, 1)[Source.ROUNDING, 0])
        for index, plastic in enumerate(chain)
    ]
    return learnt, windows


def mean_activity(
    layers: Sequence[Layer],
    inputs: np.ndarray,
    steps: int,
    seed: int = 0,
    executor: Executor | None = None,
) -> list[Setpoints]:
    """Each layer's setpoints, from encoded inputs [image, frame, channel, y, x]."""
    if not len(inputs):
        raise UserError("There are no images to measure the setpoints on.")
    totals: list[list[np.ndarray | int]] = [[0, 0] for _ in layers]
    images = inputs.shape[-5]
    for start in range(0, images, _IMAGES_AT_ONCE):
        part = inputs[..., start : start + _IMAGES_AT_ONCE, :, :, :, :]
        _, windows = run_batch(layers, part, steps, seed, executor)
        for total, own in zip(totals, windows, strict=True):
            total[:] = (a + b * part.shape[-5] for a, b in zip(total, own.activity(), strict=True))
    return [Setpoints(*(np.asarray(each) // images for each in total)) for total in totals]


def measure_setpoints(
    circuit: Circuit, images: np.ndarray, *, seed: int = 0, executor: Executor | None = None
) -> list[Setpoints]:
    """Each layer's normal activity on familiar uint8 images [image, frame, channel, y, x].

    Take the circuit as it was trained, without a chip's faults, and about 1,000 images.
    """
    check_chain(circuit.graph)
    return mean_activity(circuit.layers, circuit.encoder(images), circuit.steps, seed, executor)
