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

log = logging.getLogger("sffl_snn")

Images = np.ndarray | Sequence[Any]  # one array [image, ...], or paths, Pillow images and arrays
NO_LABEL = ""

_FLOAT = re.compile(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d\d)")  # as programs write whole numbers


@dataclass(frozen=True, eq=False)
class Part:
    name: str  # for messages
    images: Images
    labels: list[str]  # class names, or NO_LABEL

    def by_image(self, time_axis: int | None) -> "Part":
        """With the images along the first axis, checked to be as many as the labels."""
        if time_axis == 0 and isinstance(self.images, np.ndarray) and self.images.ndim > 2:
            return replace(self, images=self.images.swapaxes(0, 1)).by_image(None)
        if len(self.images) != len(self.labels):
            raise UserError(
                f"{self.name} has {len(self.images):,} images but {len(self.labels):,} labels."
            )
        if not self.labels:
            raise UserError(f"{self.name} has no images.")
        return self


@dataclass(frozen=True, eq=False)
class Parts:
    train: Part  # all the images, if the source has no test split
    test: Part | None = None
    order: tuple[str, ...] = ()  # of the classes, if the source gives one
    sensor_size: tuple[int, int, int] | None = None  # likewise: Tonic's (width, height, polarities)

    @property
    def splits(self) -> list[Part]:
        return [self.train, self.test] if self.test else [self.train]

    def __len__(self) -> int:
        return sum(len(part.labels) for part in self.splits)

    def named(self, names: Sequence[Any]) -> "Parts":
        """With labels that number `names` replaced by those names."""
        order = tuple(map(class_name, names))
        by_number = {str(number): name for number, name in enumerate(order)}
        if set(self.train.labels) - {NO_LABEL, "-1"} - by_number.keys():
            return replace(self, order=order)

        def rename(part: Part) -> Part:
            return replace(part, labels=[by_number.get(label, label) for label in part.labels])

        return Parts(rename(self.train), self.test and rename(self.test), order)


def spread(images: Images, count: int) -> Iterator[Any]:
    """At most so many images, from all over."""
    return (images[index] for index in range(0, len(images), math.ceil(len(images) / count)))


def class_name(label: Any) -> str:
    """One spelling for 1, 1.0 and "1", and for an accent however the system composed it."""
    if label is None:
        return NO_LABEL
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = unicodedata.normalize("NFC", text).strip("\0").strip()
    return str(int(float(text))) if _FLOAT.fullmatch(text) and float(text).is_integer() else text


def label_names(labels: Any, name: str) -> list[str]:
    """From numbers or text [image] or [image, 1], or from one-hot rows [image, class]."""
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
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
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
