"""What every reader returns: images as they came, with labels by name."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import as_array
from sffl_chip.inputs.pictures import Picture

log = logging.getLogger("sffl_snn")

Images = np.ndarray | Sequence[Any]  # one array [image, ...], or paths, Pillow images and arrays
NO_LABEL = ""
MINUS_ONE = "-1"  # marks an image without a label too, unless it turns out to be a class

_WHOLE_FLOAT = re.compile(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d\d)")  # such as 3.0 or 3.000e+00


@dataclass(frozen=True, eq=False)
class Part:
    """One split of a source, before its images are decoded or its classes numbered."""

    name: str  # for messages
    images: Images
    labels: list[str]  # class names, or NO_LABEL

    def by_image(self, time_axis: int | None) -> "Part":
        """With the images along the first axis, checked to be as many as the labels."""
        images = self.images
        if time_axis == 0 and isinstance(images, np.ndarray) and images.ndim > 2:
            images = images.swapaxes(0, 1)
        if len(images) != len(self.labels):
            raise UserError(
                f"{self.name} has {len(images):,} images but {len(self.labels):,} labels."
            )
        if not self.labels:
            raise UserError(f"{self.name} has no images.")
        return replace(self, images=images)


@dataclass(frozen=True, eq=False)
class Parts:
    """All that a source holds."""

    train: Part  # all the images, if the source has no test split
    test: Part | None = None
    order: tuple[str, ...] = ()  # of the classes, if the source gives one
    sensor_size: tuple[int, int, int] | None = None  # likewise: Tonic's (width, height, polarities)

    @property
    def splits(self) -> list[Part]:
        return [self.train, self.test] if self.test else [self.train]

    def __len__(self) -> int:
        """The number of images."""
        return sum(len(part.labels) for part in self.splits)

    def named(self, names: Sequence[Any]) -> "Parts":
        """With the classes `names`. If the labels are all indices into them, they become names."""
        order = tuple(map(class_name, names))
        by_number = {str(number): name for number, name in enumerate(order)}
        if not set(self.train.labels) <= {*by_number, NO_LABEL, MINUS_ONE}:
            return replace(self, order=order)

        def rename(part: Part) -> Part:
            return replace(part, labels=[by_number.get(label, label) for label in part.labels])

        return Parts(rename(self.train), rename(self.test) if self.test else None, order)


def as_collection(images: Any, name: str) -> Images:
    """Arrays, tensors and nested lists of numbers become one array; other lists stay lists."""
    if not isinstance(images, list | tuple):
        array = as_array(images)
        holds_objects_or_paths = array.ndim == 1 and array.dtype.kind in "OU"
        return list(array) if holds_objects_or_paths else array
    if not images or not all(isinstance(image, list | tuple | int | float) for image in images):
        return list(images)
    try:
        return np.array(images)
    except ValueError as error:
        raise UserError(f"{name} has rows of unequal lengths.") from error


def are_pictures(images: Images) -> bool:
    """Whether all are files or Pillow images. A Dataset is taken to be like its first."""
    if isinstance(images, list):
        return all(isinstance(image, Picture) for image in images)
    return isinstance(images[0], Picture)


def stacks(images: Images) -> Iterator[np.ndarray]:
    """The arrays among `images`, each as [image, ...]."""
    if isinstance(images, np.ndarray):
        yield images
    elif not are_pictures(images):
        yield from (as_array(image)[None] for image in images if not isinstance(image, Picture))


def spread(items: Images, count: int) -> Iterator[Any]:
    """At most `count` of the items, evenly spaced."""
    step = math.ceil(len(items) / count)
    return (items[index] for index in range(0, len(items), step))


def class_name(label: Any) -> str:
    """One spelling for 1, 1.0 and "1", and for an accent however the system composed it."""
    if label is None:
        return NO_LABEL
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = unicodedata.normalize("NFC", text).strip("\0").strip()
    if _WHOLE_FLOAT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def label_names(labels: Any, name: str) -> list[str]:
    """Class names from numbers or text [image] or [image, 1], or one-hot rows [image, class]."""
    if isinstance(labels, list | tuple):
        labels = [as_array(label) if hasattr(label, "detach") else label for label in labels]
    try:
        array = as_array(labels)
    except ValueError as error:
        raise UserError(
            f"The labels of {name} differ in shape; give one for each image."
        ) from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif _is_one_hot(array):
        array = array.argmax(axis=1)
    if array.ndim != 1:
        raise UserError(
            f"The labels of {name} have shape {array.shape}; give one label, or one one-hot row, "
            "for each image."
        )
    names = [class_name(label) for label in array]
    for number, label in enumerate(names):
        if label in ("nan", "<NA>"):
            raise UserError(f"Label {number} of {name} is NaN. Mark a missing label as -1.")
    return names


def _is_one_hot(array: np.ndarray) -> bool:
    if array.ndim != 2 or not np.isin(array, (0, 1)).all():
        return False
    return bool((array.sum(axis=1) == 1).all())
