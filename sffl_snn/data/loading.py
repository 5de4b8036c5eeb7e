"""From any source to checked splits."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.images import ImageShape, Picture
from sffl_snn.data.classes import find_classes, label_indices
from sffl_snn.data.layout import Size, is_one_image
from sffl_snn.data.limits import check_shape, check_size, working_size
from sffl_snn.data.named import DATA_DIR, NAMES, read_named
from sffl_snn.data.parts import NO_LABEL, Part, Parts, log
from sffl_snn.data.pixels import are_pictures, as_collection, conform, natural_shape
from sffl_snn.data.readers import read_path
from sffl_snn.data.readers.memory import is_dataset, read_memory
from sffl_snn.data.splits import UNLABELLED, Data, Split, held_out


def load_data(source: Any, *, data_dir: str | Path = DATA_DIR, size: Size | None = None) -> Data:
    """Training and test images from a name, a path, arrays or Datasets: see docs/data.md.

    `size` is the (height, width) to resize to. Named data sets are kept under `data_dir`.
    """
    if size is not None:
        check_size(size)
        size = int(size[0]), int(size[1])
    if isinstance(source, Data) and size in (None, source.shape[2:]):
        return source
    parts = _read(source, data_dir)
    classes = find_classes(parts)
    labels = label_indices(parts.train, classes)
    test_labels = _test_labels(parts.test, classes) if parts.test else labels

    shape = _working_shape(parts, size)
    images = conform(parts.train.images, shape, parts.train.name)
    if are_pictures(parts.train.images):
        _check_not_blank(images, parts.train.name)
        if _are_grey(images):
            images, shape = images[:, :, :1].copy(), (1, 1, *shape[2:])
    train = Split(images, labels, classes)
    if parts.test:
        test = Split(
            conform(parts.test.images, shape, parts.test.name), test_labels, classes
        ).labelled()
    else:
        held = _hold_out(parts.train, labels)
        train, test = train.take(~held), train.take(held)
    return Data(train, test, classes, source_name(source))


def load_test(
    source: Any,
    shape: ImageShape,
    classes: Sequence[str],
    *,
    data_dir: str | Path = DATA_DIR,
    trained_on: str = "",
    seen: np.ndarray | None = None,
) -> Split:
    """The test images for a trained network, in its `shape` and with its `classes`.

    A source without a test split is all test images, unless the network trained on it: then those
    that `load_data` held out are. It is known by its name, `trained_on` (`Data.source`), or by its
    images, `seen` (`Data.seen()`). If it has changed since, every unseen image is a test image.
    """
    if isinstance(source, Split):
        if source.classes in (None, tuple(classes)):
            return source.labelled()
        source = Data(source, source, source.classes or ())
    parts = _read(source, data_dir)
    part = parts.test or parts.train
    labels = _test_labels(part, classes)
    known = bool(trained_on) and source_name(source) == trained_on
    if parts.test is None and known:
        labels[~_hold_out(part, labels)] = UNLABELLED
    if isinstance(part.images, list) and are_pictures(part.images):  # decode no more than needed
        chosen = np.flatnonzero(labels != UNLABELLED)
        test = Split(conform([part.images[i] for i in chosen], shape, part.name), labels[chosen])
    else:
        test = Split(conform(part.images, shape, part.name), labels).labelled()
    test = replace(test, classes=tuple(classes))
    if parts.test or seen is None or not len(seen):
        return test
    if not known:
        held = held_out(labels)[labels != UNLABELLED]
        if _was_held_out(test, held, seen):
            return test.take(held)
    return _unseen(test, seen, part.name)


def as_images(images: Any, shape: ImageShape) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from one or many paths, Pillow images or arrays.

    A `Split` or a Dataset gives its images, whatever its labels.
    """
    name = "The input"
    if isinstance(images, Split):
        images = images.images
    elif is_dataset(images):
        return conform(read_memory(images).train.images, shape, name)
    images = [images] if isinstance(images, Picture) else as_collection(images, name)
    if isinstance(images, np.ndarray) and is_one_image(images, shape):
        images = images[None]
    if len(images) == 0:
        return np.empty((0, *shape), np.uint8)
    return conform(images, shape, name)


def source_name(source: Any) -> str:
    """The name or absolute path by which a source is found again; "" for data in memory."""
    if isinstance(source, Data):
        return source.source
    if isinstance(source, str) and source in NAMES:
        return source
    if isinstance(source, str | os.PathLike):
        return str(Path(source).expanduser().resolve())
    return ""


def _read(source: Any, data_dir: str | Path) -> Parts:
    if isinstance(source, Data):
        names = (*source.classes, NO_LABEL)  # UNLABELLED indexes the last
        train, test = (
            Part("The data", split.images, [names[label] for label in split.labels])
            for split in (source.train, source.test)
        )
        return Parts(train, test, source.classes)
    name = source_name(source)
    if not name:
        return read_memory(source)
    if name in NAMES:
        return read_named(name, Path(data_dir).expanduser())
    if source == "" or not Path(name).exists():
        near = difflib.get_close_matches(str(source).lower(), NAMES, n=1)
        raise UserError(
            f"There is no file or folder {str(source)!r}, and no data set of that name. "
            + (f"Did you mean {near[0]!r}?" if near else f"The names are {', '.join(NAMES)}.")
        )
    return read_path(Path(name))


def _working_shape(parts: Parts, size: Size | None) -> ImageShape:
    name = parts.train.name
    frames, channels, height, width = natural_shape(parts.train.images, size, name)
    if parts.test and frames > 1:  # the longest recording may be a test one
        frames = max(frames, natural_shape(parts.test.images, size, parts.test.name)[0])
    shape = frames, channels, *(size or working_size(height, width))
    check_shape(name, sum(len(part.labels) for part in (parts.train, parts.test) if part), shape)
    if size is None and shape[2:] != (height, width):
        log.warning(
            "%s: images of %d×%d shrink to %d×%d. Give a size to choose another.",
            *(name, height, width, *shape[2:]),
        )
    return shape


def _check_not_blank(images: np.ndarray, name: str) -> None:
    if images.min() == 255:
        raise UserError(
            f"{name} has only white images. Transparent pixels count as white, so give white "
            "drawings a dark ground."
        )


def _are_grey(images: np.ndarray) -> bool:
    return all(np.array_equal(images[:, :, 0], images[:, :, channel]) for channel in (1, 2))


def _test_labels(part: Part, classes: Sequence[str]) -> np.ndarray:
    labels = label_indices(part, classes)
    if (labels == UNLABELLED).all():
        raise UserError(f"{part.name} has no labelled images to test on.")
    return labels


def _was_held_out(everything: Split, held: np.ndarray, seen: np.ndarray) -> bool:
    """Whether all training images are in this source, and none among those that it holds out."""
    prints = everything.fingerprints()
    return bool(
        held.any() and np.isin(seen, prints).all() and not np.isin(prints[held], seen).any()
    )


def _unseen(test: Split, seen: np.ndarray, name: str) -> Split:
    trained = np.isin(test.fingerprints(), seen)
    if trained.all():
        log.warning("%s: the network trained on all these images, so this is no test.", name)
        return test
    if trained.any():
        log.warning("%s: leaving out %d images that the network trained on.", name, trained.sum())
    return test.take(~trained)


def _hold_out(part: Part, labels: np.ndarray) -> np.ndarray:
    held = held_out(labels)
    if not held.any():
        raise UserError(
            f"{part.name} has one image in each class, which leaves none to test on. A class needs "
            "at least 2."
        )
    log.warning(
        "%s has no test split: holding out %d of its %d images (seeded, stratified).",
        *(part.name, held.sum(), len(held)),
    )
    return held
