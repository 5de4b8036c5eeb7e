"""A chain of layers learns from a batch. All learn at once, each from its own spikes."""

from collections.abc import Callable, Sequence

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.circuit import Circuit, classify
from sffl_chip.circuit.trace import every_spike
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, Layer, Reference, present
from sffl_chip.graph.features import BEYOND_A_CHAIN, FORMAT_3, check_features
from sffl_chip.graph.hashing import Source, step_keys
from sffl_chip.plasticity.homeostasis import Setpoints, weighted_mean
from sffl_chip.plasticity.layer import PlasticLayer, Windows
from sffl_chip.plasticity.rule import TRIALS

_IMAGES_AT_ONCE = 16  # whose every spike is held while setpoints are measured


def check_chain(graph: Graph) -> None:
    """Refuse a graph in which any layer takes more than the layer before it, undelayed."""
    check_features(graph, FORMAT_3 - BEYOND_A_CHAIN, "plasticity")


def run_batch(
    layers: Sequence[Layer], inputs: np.ndarray, steps: int, seed: int, executor: Executor | None
) -> tuple[np.ndarray, list[Windows]]:
    """The first window's noise key, and each layer's windows. Any executor gives the same."""
    graph = Graph.chain(layers)
    graph = graph.reading(every_spike(graph))
    stimulus = present(graph, inputs, steps, trials=TRIALS, seed=seed)
    results = [stimulus.by_step(), *(executor or Reference()).read(graph, stimulus)]
    shown, *signals = (result.reshape(TRIALS, -1, *result.shape[1:]) for result in results)
    spikes = signals[: len(layers)]
    sent = signals[len(layers) :]
    return stimulus.keys[0], list(map(Windows, [shown, *sent], spikes, sent))


def learn_batch(
    chain: Sequence[PlasticLayer],
    inputs: np.ndarray,
    steps: int,
    seed: int,
    executor: Executor | None = None,
    corrected: Callable[[int, Setpoints], Setpoints] = lambda layer, activity: activity,
) -> tuple[list[PlasticLayer], list[Windows]]:
    """The chain after one update on encoded inputs, and the windows that it learnt from.

    `corrected` may change each layer's activity, before homeostasis sees it.
    """
    for plastic in chain:
        plastic.rule.check_window(steps)
    key, windows = run_batch([plastic.layer for plastic in chain], inputs, steps, seed, executor)
    learnt = []
    for index, plastic in enumerate(chain):
        rounding_key = step_keys(key, index, 1)[Source.ROUNDING, 0]
        activity = corrected(index, windows[index].activity())
        learnt.append(plastic.after(windows[index], rounding_key, activity))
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
    for batch in batches(inputs.shape[-5], _IMAGES_AT_ONCE):
        _, by_layer = run_batch(layers, inputs[..., batch, :, :, :, :], steps, seed, executor)
        latest = [windows.activity() for windows in by_layer]
        sizes = batch.start, batch.stop - batch.start  # the images so far, and these
        means = [weighted_mean(pair, sizes) for pair in zip(means or latest, latest, strict=True)]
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
    inputs = circuit.encoder(images)
    predicted = predicted_classes(circuit, images, seed, executor)
    classes, sizes = np.unique(predicted, return_counts=True)
    by_class = [
        mean_activity(circuit.layers, inputs[predicted == label], circuit.steps, seed, executor)
        for label in classes
    ]
    setpoints = []
    for means in zip(*by_class, strict=True):  # of one layer
        overall = weighted_mean(means, sizes.tolist())
        setpoints.append(overall._replace(by_class=dict(zip(classes.tolist(), means, strict=True))))
    return setpoints


def predicted_classes(
    circuit: Circuit, images: np.ndarray, seed: int, executor: Executor | None
) -> np.ndarray:
    """The class that the circuit gives each image in one trial."""
    result = classify(circuit.with_trials(1), images, executor or Reference(), seed=seed)
    return result.scores.argmax(axis=1)
