"""A converted circuit, which can be called as its model was, and tested if it scores classes."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.calling import ModelStream, call, converted_parts
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError, reading
from sffl_chip.graph import Executor
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.inputs.files import as_array
from sffl_snn.data import DATA_DIR, Split, as_images
from sffl_snn.data.classes import label_indices
from sffl_snn.data.parts import Part, Parts, class_name
from sffl_snn.data.readers.memory import is_dataset
from sffl_snn.engine import ExecutorName, make_executor
from sffl_snn.inference.deployed import Deployed
from sffl_snn.inference.evaluation import Evaluation
from sffl_snn.recipes.schema import TestSettings


class Converted(Deployed):
    """Arrays are taken in the shape and units of the examples. Pictures need `pixels`."""

    @cached_property
    def circuit(self) -> Circuit:
        circuit, encoder, own = super().circuit, self.trained.encoder, self.trained.steps
        assert isinstance(encoder, ValueEncoder)
        if circuit.steps != own and not encoder.any_length:
            raise UserError(
                f"The model's outputs hold only for its own {own} steps. "
                f"For {circuit.steps}, change the model and convert it again."
            )
        encoder.check_length(circuit.steps)
        return circuit

    def __call__(self, inputs: Any, *, seed: int = 0) -> Any:
        """What the model returns for a batch, in one trial: tensors for a tensor, else arrays."""
        return call(self.circuit, inputs, self.executor, seed=seed)

    def stream(self, *, engine: ExecutorName | None = None, seed: int = 0) -> ModelStream:  # type: ignore[override]
        """Open a `ModelStream`, to feed a batch of inputs in chunks of steps."""
        executor = make_executor(engine) if engine else self.executor
        return ModelStream(self.circuit, executor, seed=seed)

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        converted_parts(self.trained)[1].scored_tensor  # noqa: B018
        if isinstance(data, Split) and data.images.dtype != np.uint8:
            return data
        inputs, labels = _pair(data, converted_parts(self.trained)[0].batch_axis)
        if (values := self._arranged(inputs)) is None:
            return super().test_images(data, data_dir)
        names = [*map(class_name, as_array(labels).ravel().tolist())]
        part = Part("The data", values, names).by_image(None)
        part = part if set(names) <= set(self.classes) else Parts(part).named(self.classes).train
        return Split(values, label_indices(part, self.classes), self.classes).labelled()

    def evaluate(self, data: Any = None, *, data_dir: Any = DATA_DIR, **options: Any) -> Evaluation:
        split = self.test_images(data, data_dir)
        result = Deployed.evaluate(self.for_inputs(split.images), split, **options)
        classes, outputs = int(split.labels.max()) + 1, len(self.classes)
        if outputs >= 2 * classes > 2 and np.mean(result.scores.argmax(1) >= classes) > 0.5:
            raise UserError(
                f"The model has {outputs} outputs, and most answers lie past the data's {classes} "
                "classes. For a population code, convert with classes=, one name for each class."
            )
        return result

    def predict(self, images: Any, *, seed: int = 0) -> Any:
        split = self._unlabelled(images)
        return Deployed.predict(self.for_inputs(split.images), split, seed=seed)

    def for_inputs(self, values: np.ndarray) -> "Converted":
        """With a window as long as these inputs [input, frame, ...]."""
        encoder, frames = converted_parts(self.trained)[0], values.shape[1]
        if frames == encoder.frames:
            return self
        if frames > MAX_STEPS:
            raise UserError(
                f"The inputs have {frames} steps; the limit is {MAX_STEPS}. For more, call the "
                "circuit as you would the model."
            )
        trained: Circuit = replace(self.trained, encoder=replace(encoder, frames=frames))
        return replace(self, trained=trained.with_steps(frames))

    def _gather(self, images: Any, *arguments: Any) -> list[np.ndarray]:  # type: ignore[override]
        split = self._unlabelled(images)
        return Deployed._gather(self.for_inputs(split.images), split, *arguments)

    def _unlabelled(self, images: Any) -> Split:
        """A `Split` of floats marks inputs that have been arranged."""
        return Split(values := self._inputs(images), np.zeros(len(values), int))

    def _inputs(self, images: Any) -> np.ndarray:
        if isinstance(images, Split) and images.images.dtype != np.uint8:
            return images.images
        values = self._arranged(images)
        return as_images(images, self.trained.encoder.format) if values is None else values

    def _arranged(self, inputs: Any) -> np.ndarray | None:
        """float32 [input, frame, *features], or None for pictures."""
        encoder = converted_parts(self.trained)[0]
        if isinstance(inputs, list) and inputs and str(inputs[0]).endswith(".npy"):
            inputs = encoder.read(inputs)
        if (isinstance(inputs, list | tuple) and inputs) or is_dataset(inputs):
            return _stacked(inputs, encoder)
        if not _are_values(inputs, encoder):
            return None
        inputs = as_array(inputs)
        if inputs.ndim == len(encoder.features) + (encoder.time_axis is not None):  # a single one
            inputs = np.expand_dims(inputs, encoder.batch_axis)
        return encoder.arranged(inputs).astype(np.float32, copy=False)


def deployed(circuit: Circuit, executor: Executor) -> Deployed:
    kind = Converted if isinstance(circuit.encoder, ValueEncoder) else Deployed
    return kind(circuit, executor, TestSettings(trials=circuit.trials))


def _are_values(inputs: Any, encoder: ValueEncoder) -> bool:
    """Whether this is an array in the model's own units, and not pictures."""
    if not hasattr(inputs, "ndim"):
        return False
    return encoder.pixels is None or as_array(inputs).dtype != np.uint8


def _stacked(items: Any, encoder: ValueEncoder) -> np.ndarray | None:
    """As `Converted._arranged`, for a list or Dataset of inputs, which may come with labels."""

    def one(index: int) -> Any:
        return item[0] if isinstance(item := items[index], tuple | list) else item

    if not _are_values(one(0), encoder):
        return None
    inputs = [as_array(one(index)) for index in range(len(items))]
    if len({each.shape for each in inputs}) > 1:
        raise UserError("The inputs differ in shape. Give those of each length on their own.")
    return encoder.arranged(np.stack(inputs, encoder.batch_axis)).astype(np.float32, copy=False)


def _pair(data: Any, batch_axis: int) -> tuple[Any, Any]:
    """The test inputs and labels of arrays, of an .npz file or of a Dataset; or else None."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix == ".npz":
        with reading(data), np.load(Path(data).expanduser()) as file:
            keys = ("x_test", "y_test") if "x_test" in file else ("x", "y")
            return file.get(keys[0]), file.get(keys[1])
    if isinstance(data, tuple | list) and len(data) in (2, 4) and hasattr(data[-2], "ndim"):
        return data[-2], data[-1]
    if is_dataset(data) and hasattr(data[0][0], "ndim"):
        inputs, labels = zip(*(map(as_array, data[n][:2]) for n in range(len(data))), strict=True)
        return np.stack(inputs, batch_axis), np.stack(labels)
    return None, None
