"""Arrays, tensors and torch Datasets."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import as_array
from sffl_chip.inputs.pictures import Picture
from sffl_chip.progress import progress_bar
from sffl_snn.data.limits import check_memory
from sffl_snn.data.parts import NO_LABEL, Part, Parts, class_name, label_names
from sffl_snn.data.pixels import as_collection

_KEPT_BYTES = 2**30  # a Dataset that is larger as it comes is read again, one image at a time


def read_memory(source: Any) -> Parts:
    given = source if isinstance(source, tuple | list) else ()
    if len(given) == 2 and all(map(is_dataset, given)):
        train, test = map(_dataset_part, ("The training Dataset", "The test Dataset"), given)
        named = _named(train, given[0])
        if named.train is not train:  # a test Dataset without names shares the training one's
            test = _named(test, given[1], default=named.order).train
        return replace(named, test=test, sensor_size=_sensor_size(given[0]))
    if is_dataset(source):
        named = _named(_dataset_part("The Dataset", source), source)
        return replace(named, sensor_size=_sensor_size(source))
    if len(given) == 2 and all(isinstance(pair, tuple) and len(pair) == 2 for pair in given):
        given = (*given[0], *given[1])  # as Keras returns them
    if len(given) == 2:
        return Parts(array_part("The array x", *given))
    if len(given) == 4:
        return Parts(
            array_part("The array x_train", *given[:2]), array_part("The array x_test", *given[2:])
        )
    raise UserError(
        f"Cannot take data from this {type(source).__name__}. Give a name, a path, (x, y), "
        "(x_train, y_train, x_test, y_test), a Dataset or a (train, test) pair of Datasets."
    )


def array_part(name: str, images: Any, labels: Any) -> Part:
    images = as_collection(images, name)
    if isinstance(images, np.ndarray) and images.ndim == 0:
        raise UserError(f"{name} is a single value, not a stack of images.")
    return Part(name, images, label_names(labels, name))


class _DatasetImages(Sequence):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return _image_and_label(self.dataset[index])[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


def _dataset_part(name: str, dataset: Any) -> Part:
    indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    items = (dataset[index] for index in range(len(dataset))) if indexed else dataset
    images, labels, size = [], [], 0
    for item in progress_bar(items, desc="Scanning", unit="image", delay=2):
        image, label = _image_and_label(item)
        labels.append(label)
        if size <= _KEPT_BYTES or not indexed:
            images.append(image)
            size += as_array(getattr(image, "samples", image)).nbytes
        if size > _KEPT_BYTES and not indexed:
            check_memory(name, size)
    kept = len(images) == len(labels)
    return Part(name, images if kept else _DatasetImages(dataset), label_names(labels, name))


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, dict):
        if "image" not in item:
            raise UserError(f"The Dataset's items have the keys {list(item)}, but no 'image'.")
        return item["image"], item.get("label")
    image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
    return image, label


def is_dataset(source: Any) -> bool:
    """Tonic's data sets do not derive from torch's, so go by what they can do."""
    if isinstance(source, tuple | list | dict | str | Picture) or hasattr(source, "__array__"):
        return False
    return hasattr(source, "__getitem__")


def _named(part: Part, dataset: Any, default: Sequence[str] = ()) -> Parts:
    """With each label named by the Dataset that numbered it, if they are all such numbers."""
    sources = [_source(dataset, index) for index in range(len(part.labels))]
    names = {
        key: dict(enumerate(map(class_name, _classes(source) or default)))
        for key, source in {id(source): source for source in sources}.items()
    }
    order = tuple(dict.fromkeys(name for each in names.values() for name in each.values()))
    labels = []
    for label, source in zip(part.labels, sources, strict=True):
        name = names[id(source)].get(int(label)) if label.isdecimal() else None
        if name is None and label not in (NO_LABEL, "-1"):
            return Parts(part, order=order)
        labels.append(name or label)
    return Parts(replace(part, labels=labels), order=order)


def _source(dataset: Any, index: int) -> Any:
    """The Dataset that an item comes from, inside any Subset, ConcatDataset or cache."""
    if hasattr(dataset, "classes") or getattr(dataset, "target_transform", None) is not None:
        return dataset
    if hasattr(dataset, "cumulative_sizes"):
        member = bisect_right(dataset.cumulative_sizes, index)
        return _source(dataset.datasets[member], index - [0, *dataset.cumulative_sizes][member])
    if hasattr(dataset, "dataset"):
        inner = int(dataset.indices[index]) if hasattr(dataset, "indices") else index
        return _source(dataset.dataset, inner)
    return dataset


def _sensor_size(dataset: Any) -> tuple[int, int, int] | None:
    """Tonic's data sets state it, but a transform may have moved the events."""
    source = _source(dataset, 0)
    moved = any(getattr(each, "transform", None) is not None for each in (dataset, source))
    return None if moved else getattr(source, "sensor_size", None)


def _classes(dataset: Any) -> list[Any]:
    """torchvision and Tonic name their classes, but a transform may have renumbered them."""
    renumbered = getattr(dataset, "target_transform", None) is not None
    return [] if renumbered else list(getattr(dataset, "classes", ()))
