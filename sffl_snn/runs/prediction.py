"""Classes with confidences. For a few images, NumPy is done before torch would have started."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.circuit import Circuit, load_circuit
from sffl_chip.circuit.file import unpack
from sffl_chip.circuit.reference import execute
from sffl_chip.errors import reading
from sffl_snn.data import as_images
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.runs import folder
from sffl_snn.runs.conditions import under_test

# NumPy's work, in multiplications of a matrix product.
_TWO_SECONDS, _A_NEURONS_STEP, _A_READOUT_WEIGHT = 6e10, 400, 200


class Prediction(NamedTuple):
    label: str
    confidence: float


def predictions(scores: np.ndarray, classes: Sequence[str]) -> list[Prediction]:
    """The highest of each image's scores [image, class], with its softmax."""
    chances = 1 / np.exp(scores - scores.max(1, keepdims=True)).sum(1)
    best = zip(scores.argmax(1).tolist(), chances.tolist(), strict=True)
    return [Prediction(classes[index], chance) for index, chance in best]


def numpy_predictor(
    source: Path, images: int, trials: int | None
) -> Callable[..., list[Prediction]] | None:
    """`predict` of the run or circuit file at `source`, without torch and with the same results.

    There is none if the fused engine would be done sooner with so many images, or if the run has
    no spikes or is to warn of its noise.
    """
    circuit = _circuit(source.expanduser(), {} if trials is None else {"test.trials": trials})
    if circuit is None or images * _work(circuit) > _TWO_SECONDS:
        return None

    def predict(given: Any, *, seed: int) -> list[Prediction]:
        sums = execute(circuit, as_images(given, circuit.encoder.format), seed=seed).sums
        return predictions(circuit.readout.scores(sums, circuit.steps), circuit.classes)

    return predict


def _circuit(source: Path, settings: dict[str, int]) -> Circuit | None:
    with reading(source):
        is_file = source.is_file()
    if is_file:
        circuit = load_circuit(source)
        test = load_recipe(Recipe(), {"test.trials": circuit.trials} | settings).test
        return replace(circuit, trials=test.trials)
    header, arrays = folder.read(source)
    recipe = load_recipe(folder.recipe_of(header), settings)
    if recipe.network.blocks != "spiking" or folder.fitted_noise(header) != recipe.test_noise:
        return None
    trained = unpack(header["circuit"], arrays)
    return under_test(trained, recipe.test, recipe.test_noise, recipe.input.levels)


def _work(circuit: Circuit) -> float:
    layers = circuit.layers
    step = sum(
        prod(each.current_shape) * (each.weight[0].size + _A_NEURONS_STEP) for each in layers
    )
    taps = sum(
        len(tap.weight) * prod(layers[tap.layer].output_shape) for tap in circuit.readout.taps
    )
    return circuit.trials * (circuit.steps * step + _A_READOUT_WEIGHT * taps)
