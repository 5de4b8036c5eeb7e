"""A chain of layers learns from a batch. All learn at once, each from its own spikes."""

from collections.abc import Callable, Sequence

import numpy as np

from sffl_chip.circuit import Circuit, classify
from sffl_chip.circuit.trace import every_spike
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, Layer, Reference, present
from sffl_chip.graph.features import FORMAT_3, check_features
from sffl_chip.graph.hashing import Source, step_keys
from sffl_chip.plasticity.homeostasis import Setpoints, pooled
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
    graph = Graph.chain(layers)
    graph = graph.reading(every_spike(graph))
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
    judged: Callable[[int, Setpoints], Setpoints] = lambda layer, activity: activity,
) -> tuple[list[PlasticLayer], list[Windows]]:
    """The chain after one update on encoded inputs, and the windows that it learnt from.

    `judged` may correct each layer's activity, before homeostasis sees it.
    """
    for plastic in chain:
        plastic.rule.check_window(steps)
    key, windows = run_batch([plastic.layer for plastic in chain], inputs, steps, seed, executor)
    learnt = []
    for index, (plastic, own) in enumerate(zip(chain, windows, strict=True)):
        rounding = step_keys(key, index, 1)[Source.ROUNDING, 0]
        learnt.append(plastic.after(own, rounding, judged(index, own.activity())))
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
    means: list[Setpoints] = []
    for start in range(0, inputs.shape[-5], _IMAGES_AT_ONCE):
        part = inputs[..., start : start + _IMAGES_AT_ONCE, :, :, :, :]
        now = [own.activity() for own in run_batch(layers, part, steps, seed, executor)[1]]
        means = [
            pooled(pair, (start, part.shape[-5])) for pair in zip(means or now, now, strict=True)
        ]
    return means


def measure_setpoints(
    circuit: Circuit, images: np.ndarray, *, seed: int = 0, executor: Executor | None = None
) -> list[Setpoints]:
    """Each layer's normal activity on familiar uint8 images [image, frame, channel, y, x].

    Take the circuit as it was trained, without a chip's faults, and about 1,000 images.
    """
    check_chain(circuit.graph)
    if not len(images):
        raise UserError("There are no images to measure the setpoints on.")
    inputs, taken = circuit.encoder(images), taken_for(circuit, images, seed, executor)
    classes, sizes = (each.tolist() for each in np.unique(taken, return_counts=True))
    by_class = [
        mean_activity(circuit.layers, inputs[taken == each], circuit.steps, seed, executor)
        for each in classes
    ]
    return [
        pooled(layer, sizes)._replace(by_class=dict(zip(classes, layer, strict=True)))
        for layer in zip(*by_class, strict=True)
    ]


def taken_for(
    circuit: Circuit, images: np.ndarray, seed: int, executor: Executor | None
) -> np.ndarray:
    """The class that the circuit gives each image in one trial."""
    result = classify(circuit.with_trials(1), images, executor or Reference(), seed=seed)
    return result.scores.argmax(axis=1)
