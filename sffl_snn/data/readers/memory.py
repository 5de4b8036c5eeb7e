"""Arrays, tensors and torch Datasets."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import as_array
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.sound import Sound
from sffl_chip.progress import progress_bar
from sffl_snn.data.limits import check_memory
from sffl_snn.data.parts import (
    MINUS_ONE,
    NO_LABEL,
    Part,
    Parts,
    as_collection,
    class_name,
    label_names,
)

_KEPT_BYTES = 2**30  # a Dataset that is larger as it comes is read again, one image at a time


def read_memory(source: Any) -> Parts:
    """From (x, y), (x_train, y_train, x_test, y_test), a Dataset or a pair of Datasets."""
    if is_dataset(source):
        return _read_dataset("The Dataset", source)
    given = source if isinstance(source, tuple | list) else ()
    if len(given) == 2 and all(map(is_dataset, given)):
        return _read_datasets(*given)
    if len(given) == 2 and all(isinstance(pair, tuple) and len(pair) == 2 for pair in given):
        given = (*given[0], *given[1])  # as Keras returns them
    if len(given) == 2:
        return Parts(array_part("The array x", *given))
    if len(given) == 4:
        train = array_part("The array x_train", *given[:2])
        return Parts(train, array_part("The array x_test", *given[2:]))
    raise UserError(
        f"Cannot take data from this {type(source).__name__}. Give a name, a path, (x, y), "
        "(x_train, y_train, x_test, y_test), a Dataset or a (train, test) pair of Datasets."
    )


def is_dataset(source: Any) -> bool:
    """Tonic's data sets do not derive from torch's, so go by what they can do."""
    if isinstance(source, tuple | list | dict | str | Picture) or hasattr(source, "__array__"):
        return False
    return hasattr(source, "__getitem__")


def array_part(name: str, images: Any, labels: Any) -> Part:
    images = as_collection(images, name)
    if isinstance(images, np.ndarray) and images.ndim == 0:
        raise UserError(f"{name} is a single value, not a stack of images.")
    return Part(name, images, label_names(labels, name))


def _read_dataset(name: str, dataset: Any) -> Parts:
    part = _dataset_part(name, dataset)
    classes = _DatasetClasses(dataset, len(part.labels))
    return Parts(classes.applied_to(part) or part, None, classes.order, _sensor_size(dataset))


def _read_datasets(train_set: Any, test_set: Any) -> Parts:
    train = _dataset_part("The training Dataset", train_set)
    test = _dataset_part("The test Dataset", test_set)
    classes = _DatasetClasses(train_set, len(train.labels))
    if named := classes.applied_to(train):
        train = named
        test = _DatasetClasses(test_set, len(test.labels), classes.order).applied_to(test) or test
    return Parts(train, test, classes.order, _sensor_size(train_set))


class _DatasetImages(Sequence):
    """The images of a Dataset that is too large to keep, read from it whenever they are needed."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return _image_and_label(self.dataset[index])[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


def _dataset_part(name: str, dataset: Any) -> Part:
    """Go through a Dataset for its labels. Its images are kept, if they fit or come only once."""
    is_indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    items = (dataset[index] for index in range(len(dataset))) if is_indexed else dataset
    images = []
    labels = []
    kept_bytes = 0
    for item in progress_bar(items, desc="Scanning", unit="image", delay=2):
        image, label = _image_and_label(item)
        labels.append(label)
        if kept_bytes <= _KEPT_BYTES or not is_indexed:
            images.append(image)
            kept_bytes += as_array(image.samples if isinstance(image, Sound) else image).nbytes
        if kept_bytes > _KEPT_BYTES and not is_indexed:
            check_memory(name, kept_bytes)
    all_are_kept = len(images) == len(labels)
    return Part(
        name, images if all_are_kept else _DatasetImages(dataset), label_names(labels, name)
    )


def _image_and_label(item: Any) -> tuple[Any, Any]:
    """The label is None if the item has none."""
    if isinstance(item, dict):
        if "image" not in item:
            raise UserError(f"The Dataset's items have the keys {list(item)}, but no 'image'.")
        return item["image"], item.get("label")
    if not isinstance(item, tuple | list):
        return item, None
    return item[0], item[1] if len(item) > 1 else None


class _DatasetClasses:
    """The names of a Dataset's numbered classes.

    Its items may come from several Datasets, which each number the classes in their own way. One
    that has no names uses the `default` ones.
    """

    def __init__(self, dataset: Any, length: int, default: Sequence[str] = ()) -> None:
        by_origin: dict[int, list[str]] = {}
        self._names_for_item = []
        for index in range(length):
            origin = _origin(dataset, index)
            if id(origin) not in by_origin:
                by_origin[id(origin)] = list(map(class_name, _classes(origin) or default))
            self._names_for_item.append(by_origin[id(origin)])
        self.order = tuple(dict.fromkeys(chain(*by_origin.values())))

    def applied_to(self, part: Part) -> Part | None:
        """The part with names for labels, or None unless they are all numbers of named classes."""
        labels = []
        for label, names in zip(part.labels, self._names_for_item, strict=True):
            if label in (NO_LABEL, MINUS_ONE):
                labels.append(label)
            elif label.isdecimal() and int(label) < len(names):
                labels.append(names[int(label)] or label)
            else:
                return None
        return replace(part, labels=labels)


def _origin(dataset: Any, index: int) -> Any:
    """The Dataset that an item comes from, inside any Subset, ConcatDataset or cache."""
    if hasattr(dataset, "classes") or getattr(dataset, "target_transform", None) is not None:
        return dataset
    if hasattr(dataset, "cumulative_sizes"):
        member = bisect_right(dataset.cumulative_sizes, index)
        start = dataset.cumulative_sizes[member - 1] if member else 0
        return _origin(dataset.datasets[member], index - start)
    if hasattr(dataset, "dataset"):
        inner_index = int(dataset.indices[index]) if hasattr(dataset, "indices") else index
        return _origin(dataset.dataset, inner_index)
    return dataset


def _sensor_size(dataset: Any) -> tuple[int, int, int] | None:
    """Tonic's data sets state it, but a transform may have moved the events."""
    origin = _origin(dataset, 0)
    if any(getattr(layer, "transform", None) is not None for layer in (dataset, origin)):
        return None
    return getattr(origin, "sensor_size", None)


def _classes(dataset: Any) -> list[Any]:
    """torchvision and Tonic name their classes, but a transform may have renumbered them."""
    renumbered = getattr(dataset, "target_transform", None) is not None
    return [] if renumbered else list(getattr(dataset, "classes", ()))
