"""From any source to checked splits."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.errors import UserError, reading
from sffl_chip.inputs.files import load_recording
from sffl_chip.inputs.format import InputFormat, Kind, Span, TimeUnit
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.sound import Sound
from sffl_snn.data.classes import find_classes, label_indices
from sffl_snn.data.events import is_one_recording
from sffl_snn.data.layout import Size, is_one_image
from sffl_snn.data.limits import check_size
from sffl_snn.data.named import DATA_DIR, NAMES, read_named
from sffl_snn.data.parts import NO_LABEL, Part, Parts, log
from sffl_snn.data.pixels import (
    MISTIMED_SHARE,
    are_loaded,
    are_pictures,
    as_collection,
    as_loaded,
    conform,
)
from sffl_snn.data.readers import read_path
from sffl_snn.data.readers.memory import is_dataset, read_memory
from sffl_snn.data.splits import UNLABELLED, Data, Split, held_out, held_out_with_copies
from sffl_snn.data.stated import Stated
from sffl_snn.data.survey import load_parts


def load_data(
    source: Any,
    *,
    data_dir: str | Path = DATA_DIR,
    size: Size | None = None,
    kind: Kind | None = None,
    label_pattern: str | None = None,
    sensor_size: tuple[int, int, int] | None = None,
    time_window: float | None = None,
    time_unit: TimeUnit | None = None,
    time_axis: int | None = None,
    ordered: bool | None = None,
) -> Data:
    """Training and test images from a name, a path, arrays or Datasets: see docs/data.md.

    `size` is the (height, width) to resize to. `kind` is "images" or "events", for arrays that
    could be either. `label_pattern`, such as "{label}_*", finds the labels in the names of files.
    Named data sets are kept under `data_dir`.

    The rest is for recordings (docs/events.md). Raw events come from a sensor of `sensor_size`,
    (width, height, polarities), and are counted in frames of `time_window`, in the `time_unit` of
    their timestamps. Frames have their time on `time_axis` of a batch, and each `time_window` of
    them merge. `ordered` says whether neighbouring inputs are alike, and so may be convolved.
    """
    stated = Stated(kind, label_pattern, sensor_size, time_window, time_unit, time_axis, ordered)
    if size is not None:
        check_size(size)
        size = int(size[0]), int(size[1])
    if isinstance(source, Data):
        kind = kind or source.format.kind
        stated.check_same(source.format)
        stated = Stated(kind, time_axis=1)
        if size in (None, source.shape[2:]) and kind == source.format.kind:
            return source
    parts = _read(source, data_dir, stated)
    classes = find_classes(parts)
    labels = label_indices(parts.train, classes)
    test_labels = _test_labels(parts.test, classes) if parts.test else labels

    taken, images = load_parts(parts, size, stated)
    taken = replace(taken, label_pattern=label_pattern)
    span = _joined(source.span, taken.span) if isinstance(source, Data) else taken.span
    train = Split(images[0], labels, classes, span)
    if parts.test:
        test = Split(images[1], test_labels, classes, span)
    else:
        held = _hold_out(train, parts.train.name)
        train, test = train.take(~held), train.take(held)
    if isinstance(source, Data) and source.format.kind == taken.kind:
        taken = replace(source.format, shape=taken.shape)
    return Data(train, test.labelled(), classes, source_name(source), replace(taken, span=span))


def load_test(
    source: Any,
    taken: InputFormat,
    classes: Sequence[str],
    *,
    data_dir: str | Path = DATA_DIR,
    trained_on: str = "",
    seen: np.ndarray | None = None,
) -> Split:
    """The test images for a network that takes `taken` (`Data.format`), with its `classes`.

    If a source without a test split holds the network's training images, `seen` (`Data.seen()`),
    the test images are those that `load_data` held out. Otherwise they are all that it has not
    seen. `trained_on` (`Data.source`) spares decoding the training images of that source.
    """
    classes = tuple(classes)
    if isinstance(source, Split):
        if source.classes in (None, classes) and source.span in (None, taken.span):
            return source.labelled()
        read_as = replace(taken, span=source.span)
        source = Data(source, source, source.classes or classes, read_as=read_as)
    stated = Stated(taken.kind, taken.label_pattern, time_axis=taken.time_axis)
    parts = _read(source, data_dir, stated)
    part = parts.test or parts.train
    if isinstance(source, Data):
        _check_frames_match(source.format, taken)
        part = replace(part, images=as_loaded(source.test.images, source.span, taken))
        taken = _once_loaded(taken)
    labels = _test_labels(part, classes)

    def split_of(chosen: np.ndarray) -> Split:
        if isinstance(part.images, list) and are_pictures(part.images):  # decode only those
            files = [part.images[i] for i in np.flatnonzero(chosen)]
            images = conform(files, taken, part.name, MISTIMED_SHARE)
        else:
            images = conform(part.images, taken, part.name, MISTIMED_SHARE)[chosen]
        return Split(images, labels[chosen], classes, taken.span)

    seen = np.empty(0, np.int64) if seen is None else seen
    known = bool(trained_on) and source_name(source) == trained_on
    if parts.test or not (known or len(seen)):
        return split_of(labels != UNLABELLED)
    plain = held_out(labels)
    if known and plain.any() and len(seen) in (0, np.count_nonzero(~plain)):  # so it had no copies
        test = split_of(plain)
        if not np.isin(test.fingerprints(), seen).any():
            return test
    everything = split_of(np.ones(len(labels), bool))
    prints = everything.fingerprints()
    trained = np.isin(prints, seen)
    if np.isin(seen, prints).all():
        for held in (held_out_with_copies(everything), plain):  # format 1 held out the second
            if held.any() and not trained[held].any():
                return everything.take(held).labelled()
    return _unseen(everything.labelled(), trained[labels != UNLABELLED], part.name)


def as_images(images: Any, taken: InputFormat) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from one or many paths, Pillow images, sounds or arrays.

    `taken` is `Data.format` or `Encoder.format`. A `Split` or a Dataset gives its images, whatever
    its labels.
    """
    name = "The input"
    if isinstance(images, Split):
        images, taken = as_loaded(images.images, images.span, taken), _once_loaded(taken)
    elif is_dataset(images):
        return conform(read_memory(images).train.images, taken, name)
    elif taken.kind == "events" and hasattr(images, "columns"):
        images = load_recording(images)
    images = [images] if isinstance(images, Picture | Sound) else as_collection(images, name)
    if isinstance(images, np.ndarray) and not are_loaded(images, taken):
        timed = taken.kind == "events" and (taken.shape[0] * taken.merged > 1 or images.dtype.names)
        if is_one_recording(images, taken) if timed else is_one_image(images, taken.shape):
            images = images[None]
        elif taken.time_axis == 0 and images.ndim > 2:
            images = images.swapaxes(0, 1)
    if len(images) == 0:
        return np.empty((0, *taken.shape), np.uint8)
    return conform(images, taken, name)


def source_name(source: Any) -> str:
    """The name or absolute path by which a source is found again; "" for data in memory."""
    if isinstance(source, Data):
        return source.source
    if isinstance(source, str) and source in NAMES:
        return source
    if isinstance(source, str | os.PathLike):
        return str(Path(source).expanduser().resolve())
    return ""


def _read(source: Any, data_dir: str | Path, stated: Stated) -> Parts:
    if isinstance(source, Data):
        names = (*source.classes, NO_LABEL)  # UNLABELLED indexes the last
        train, test = (
            Part("The data", split.images, [names[label] for label in split.labels])
            for split in (source.train, source.test)
        )
        return Parts(train, test, source.classes)
    with reading(source if isinstance(source, str | os.PathLike) else "the data"):
        parts = _read_source(source, data_dir, stated)
    axis = stated.time_axis
    parts = replace(
        parts, train=parts.train.by_image(axis), test=parts.test and parts.test.by_image(axis)
    )
    if parts.test and set(parts.test.labels) == {NO_LABEL}:
        log.warning("%s has no labels, and is not used.", parts.test.name)
        return replace(parts, test=None)
    return parts


def _read_source(source: Any, data_dir: str | Path, stated: Stated) -> Parts:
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
    return read_path(Path(name), stated)


def _once_loaded(taken: InputFormat) -> InputFormat:
    """For frames that were loaded before, and so are in order and merged."""
    return replace(taken, time_axis=taken.time_axis and 1, merged=1)


def _check_frames_match(given: InputFormat, taken: InputFormat) -> None:
    theirs, ours = given.time_window, taken.time_window
    if theirs and ours and not 0.9 < theirs / ours < 1.1:
        raise UserError(
            f"The data was loaded in frames of {theirs:g}, but the network's last {ours:g}. Give "
            "the recordings themselves, or load them with that time_window."
        )


def _joined(first: Span | None, second: Span | None) -> Span | None:
    """The span of values that became bytes twice, as counts do when their frames shrink again."""
    return (0, first[1] * second[1] / 255) if first and second else first or second


def _test_labels(part: Part, classes: Sequence[str]) -> np.ndarray:
    labels = label_indices(part, classes)
    if (labels == UNLABELLED).all():
        raise UserError(f"{part.name} has no labelled images to test on.")
    return labels


def _unseen(test: Split, trained: np.ndarray, name: str) -> Split:
    if trained.all():
        log.warning("%s: the network trained on all these images, so this is no test.", name)
        return test
    if trained.any():
        log.warning("%s: leaving out %d images that the network trained on.", name, trained.sum())
    return test.take(~trained)


def _hold_out(split: Split, name: str) -> np.ndarray:
    held = held_out_with_copies(split)
    if not held.any():
        raise UserError(
            f"{name} has one image in each class, which leaves none to test on. A class needs "
            "at least 2."
        )
    log.warning(
        "%s has no test split: holding out %d of its %d images (seeded, stratified).",
        *(name, held.sum(), len(held)),
    )
    return held
