"""From what a user gives to the batches that a circuit's encoder takes."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit, Encoder
from sffl_chip.errors import reading
from sffl_chip.inputs.files import as_array
from sffl_snn.data import Split, as_images, load_test
from sffl_snn.data.classes import label_indices
from sffl_snn.data.parts import Part, Parts, class_name
from sffl_snn.data.readers.memory import is_dataset


def read_inputs(inputs: Any, encoder: Encoder) -> np.ndarray:
    """[input, frame, ...] from files, pictures, recordings, arrays, a Dataset or a `Split`."""
    if _holds_values(inputs):
        return inputs.images
    values = encoder.values_of(inputs)
    return as_images(inputs, encoder.format) if values is None else values


def read_test(data: Any, circuit: Circuit, data_dir: str | Path, trained_on: str = "") -> Split:
    """The labelled test inputs of `data`. `trained_on` is the source of the training data."""
    circuit.readout.check_classes()
    if _holds_values(data):
        return data
    if circuit.readout.returns_tensors and (split := _labelled_values(data, circuit)):
        return split
    return load_test(
        data,
        circuit.encoder.format,
        circuit.classes,
        data_dir=data_dir,
        trained_on=trained_on,
        seen=circuit.seen,
    )


def first_images(split: Split, limit: int | None) -> Split:
    """All of a split, or a fixed sample of `limit` images with each class in its share."""
    return split if limit is None or limit >= len(split) else split.subset(limit)


def _holds_values(inputs: Any) -> bool:
    """A `Split` of floats holds a converted model's inputs, which are a batch already."""
    return isinstance(inputs, Split) and inputs.images.dtype != np.uint8


def _labelled_values(data: Any, circuit: Circuit) -> Split | None:
    """From arrays, an .npz file or a Dataset, if those are in a converted model's own units."""
    inputs, labels = _inputs_and_labels(data)
    values = circuit.encoder.values_of(inputs)
    if values is None:
        return None
    if labels is None:
        labels = [as_array(inputs[index][1]) for index in range(len(inputs))]
    names = [class_name(label) for label in as_array(labels).ravel().tolist()]
    part = Part("The data", values, names).by_image(None)
    if not set(names) <= set(circuit.classes):  # then the labels number the classes
        part = Parts(part).named(circuit.classes).train
    return Split(values, label_indices(part, circuit.classes), circuit.classes).labelled()


def _inputs_and_labels(data: Any) -> tuple[Any, Any]:
    """The test part of `data`. A Dataset holds its own labels."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix == ".npz":
        with reading(data), np.load(Path(data).expanduser()) as file:
            suffix = "_test" if "x_test" in file else ""
            if f"y{suffix}" in file:
                return file.get(f"x{suffix}"), file[f"y{suffix}"]
    if isinstance(data, tuple | list) and len(data) in (2, 4) and hasattr(data[-2], "ndim"):
        return data[-2], data[-1]
    return data if is_dataset(data) else None, None
