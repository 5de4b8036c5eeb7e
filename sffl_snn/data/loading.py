"""From any source to checked splits, and later input to the format that training chose."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import load_recording
from sffl_chip.inputs.format import InputFormat, Kind, TimeUnit
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.sound import Sound
from sffl_snn.data.classes import find_classes, label_indices
from sffl_snn.data.conforming import MISTIMED_SHARE, are_loaded, conform, conform_loaded
from sffl_snn.data.events import holds_recordings, is_one_recording, load_recordings
from sffl_snn.data.layout import Size, is_one_image
from sffl_snn.data.limits import check_size
from sffl_snn.data.parts import NO_LABEL, Part, Parts, are_pictures, as_collection, log
from sffl_snn.data.pictures import load_pictures
from sffl_snn.data.readers import read_source, source_name
from sffl_snn.data.readers.memory import is_dataset, read_memory
from sffl_snn.data.readers.named import DATA_DIR
from sffl_snn.data.splits import UNLABELLED, Data, Split, held_out, held_out_with_copies
from sffl_snn.recipes.schema import InputSettings

_LOADED = "The data"  # what messages call a `Data` or a `Split`
_INPUT = "The input"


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
    """Load training and test images from a name, a path, arrays or Datasets: see docs/data.md.

    Named data sets are kept under `data_dir`. The other arguments are the `input` settings of a
    recipe. `size` is the (height, width) to resize to. `kind` is "images" or "events", for arrays
    that could be either. `label_pattern`, such as "{label}_*", finds labels in the names of files.

    The rest is for recordings (docs/events.md). Raw events come from a sensor of `sensor_size`,
    (width, height, polarities), and are counted in frames of `time_window`, in the `time_unit` of
    their timestamps. Frames have their time on `time_axis` of a batch, and each `time_window` of
    them merge. `ordered` says whether neighbouring inputs are alike, and so may be convolved.
    """
    if size is not None:
        check_size(size)
    try:
        settings = InputSettings(
            size=size,
            kind=kind,
            label_pattern=label_pattern,
            sensor_size=sensor_size,
            time_window=time_window,
            time_unit=time_unit,
            time_axis=time_axis,
            ordered=ordered,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].replace("Input", "it")
        raise UserError(f"{fault['loc'][0]} cannot be {fault['input']!r}: {reason}.") from error
    if isinstance(source, Data):
        return _load_again(source, settings)
    parts = read_source(source, data_dir, settings)
    return _load_parts(parts, settings, source_name(source))


def _load_parts(parts: Parts, settings: InputSettings, source: str) -> Data:
    # The labels come first, so that a mistake in them shows before any image is decoded.
    classes = find_classes(parts)
    labels = [label_indices(parts.train, classes)]
    if parts.test:
        labels.append(_test_labels(parts.test, classes))

    load = load_recordings if holds_recordings(parts.train, settings) else load_pictures
    input_format, images = load(parts, settings)
    input_format = replace(input_format, label_pattern=settings.label_pattern)

    train = Split(images[0], labels[0], classes, input_format.span)
    if parts.test:
        test = Split(images[1], labels[1], classes, input_format.span)
    else:
        train, test = _hold_out(train, parts.train.name)
    return Data(train, test.labelled(), classes, source, input_format)


def _hold_out(everything: Split, name: str) -> tuple[Split, Split]:
    """The training and the test split of data that came without a test split."""
    held = held_out_with_copies(everything)
    if not held.any():
        raise UserError(
            f"{name} has one image in each class, which leaves none to test on. A class needs "
            "at least 2."
        )
    log.warning(
        "%s has no test split: holding out %d of its %d images (seeded, stratified).",
        name,
        held.sum(),
        len(held),
    )
    return everything.take(~held), everything.take(held)


def _load_again(data: Data, settings: InputSettings) -> Data:
    """Loaded data for a recipe. Only its size and its kind can still change."""
    before = data.format
    _check_agrees(settings, before)
    kind = settings.kind or before.kind
    if settings.size in (None, data.shape[2:]) and kind == before.kind:
        return data

    parts = Parts(
        _part_of(data.train, data.classes), _part_of(data.test, data.classes), data.classes
    )
    as_arrays = InputSettings(
        size=settings.size, kind=kind, label_pattern=settings.label_pattern, time_axis=1
    )
    again = _load_parts(parts, as_arrays, data.source)
    span = before.span or again.span
    if before.span and again.span:  # counts that were scaled down, and are again as they shrink
        span = 0, before.span[1] * again.span[1] / 255
    after = replace(before if kind == before.kind else again.format, shape=again.shape, span=span)
    train = replace(again.train, span=span)
    test = replace(again.test, span=span)
    return replace(again, train=train, test=test, read_as=after)


def _check_agrees(settings: InputSettings, loaded_as: InputFormat) -> None:
    """Refuse the settings that data can no longer follow once it is in frames."""
    in_effect: dict[str, Any] = {
        "sensor_size": loaded_as.sensor and loaded_as.sensor[::-1],
        "time_window": loaded_as.time_window or loaded_as.merged,
        "time_unit": loaded_as.time_unit,
        "time_axis": loaded_as.time_axis,
        "ordered": loaded_as.shape[2:] != (1, 1),
    }
    for key, value in in_effect.items():
        if getattr(settings, key) not in (None, value):
            raise UserError(f"The data was loaded with another {key}. Give it to load_data.")


def _part_of(split: Split, classes: Sequence[str]) -> Part:
    """A split as a reader would return it, with its labels by name."""
    labels = [NO_LABEL if label == UNLABELLED else classes[label] for label in split.labels]
    return Part(_LOADED, split.images, labels)


def _test_labels(part: Part, classes: Sequence[str]) -> np.ndarray:
    labels = label_indices(part, classes)
    if (labels == UNLABELLED).all():
        raise UserError(f"{part.name} has no labelled images to test on.")
    return labels


def load_test(
    source: Any,
    taken: InputFormat,
    classes: Sequence[str],
    *,
    data_dir: str | Path = DATA_DIR,
    trained_on: str = "",
    seen: np.ndarray | None = None,
) -> Split:
    """Load the test images for a network that takes `taken` (`Data.format`), with its `classes`.

    If a source without a test split holds the network's training images, `seen` (`Data.seen()`),
    the test images are those that `load_data` held out. Otherwise they are all that it has not
    seen. `trained_on` (`Data.source`) spares decoding the training images of that source.
    """
    classes = tuple(classes)
    if isinstance(source, Data | Split):
        return _test_of_loaded(source, taken, classes)
    settings = InputSettings(
        kind=taken.kind, label_pattern=taken.label_pattern, time_axis=taken.time_axis
    )
    parts = read_source(source, data_dir, settings)
    candidates = _Candidates(parts.test or parts.train, taken, classes)
    is_training_source = bool(trained_on) and source_name(source) == trained_on
    if seen is None:
        seen = np.empty(0, np.int64)
    if parts.test or not (is_training_source or len(seen)):
        return candidates.load(candidates.labels != UNLABELLED)
    return _test_apart_from(seen, candidates, is_training_source)


def _test_of_loaded(
    source: Data | Split, input_format: InputFormat, classes: tuple[str, ...]
) -> Split:
    """The test images of loaded data, brought to the network's format and classes."""
    if isinstance(source, Data):
        _check_frames_match(source.format, input_format)
        test = source.test
    elif source.classes in (None, classes) and source.span in (None, input_format.span):
        return source.labelled()
    else:
        test = source
    labels = _test_labels(_part_of(test, source.classes or classes), classes)
    images = conform_loaded(test.images, source.span, input_format, _LOADED, MISTIMED_SHARE)
    return Split(images, labels, classes, input_format.span).labelled()


def _check_frames_match(loaded_as: InputFormat, input_format: InputFormat) -> None:
    given = loaded_as.time_window
    needed = input_format.time_window
    if given and needed and not 0.9 < given / needed < 1.1:
        raise UserError(
            f"The data was loaded in frames of {given:g}, but the network's last {needed:g}. Give "
            "the recordings themselves, or load them with that time_window."
        )


class _Candidates:
    """Images that a network may be tested on. Their labels are known before they are decoded."""

    def __init__(self, part: Part, input_format: InputFormat, classes: tuple[str, ...]) -> None:
        self.name = part.name
        self.labels = _test_labels(part, classes)
        self._images = part.images
        self._format = input_format
        self._classes = classes

    def load(self, chosen: np.ndarray) -> Split:
        """Those that `chosen`, bool [image], marks. Other files are not even read."""
        if isinstance(self._images, list) and are_pictures(self._images):
            files = [self._images[index] for index in np.flatnonzero(chosen)]
            images = conform(files, self._format, self.name, MISTIMED_SHARE)
        else:
            images = conform(self._images, self._format, self.name, MISTIMED_SHARE)[chosen]
        return Split(images, self.labels[chosen], self._classes, self._format.span)


def _test_apart_from(seen: np.ndarray, candidates: _Candidates, is_training_source: bool) -> Split:
    """The test images of a source without a test split, which may hold the training images."""
    # If the training source had no copies of images, its labels alone say which were held out.
    by_labels = held_out(candidates.labels)
    had_no_copies = len(seen) in (0, np.count_nonzero(~by_labels))
    if is_training_source and had_no_copies and by_labels.any():
        test = candidates.load(by_labels)
        if not np.isin(test.fingerprints(), seen).any():
            return test
    everything = candidates.load(np.ones(len(candidates.labels), bool))
    return _unseen(everything, seen, candidates.name)


def _unseen(everything: Split, seen: np.ndarray, name: str) -> Split:
    """The images that were held out, if these are the training data; or else all the new ones."""
    fingerprints = everything.fingerprints()
    trained = np.isin(fingerprints, seen)
    if np.isin(seen, fingerprints).all():
        # Runs of format 1 held out by the labels alone.
        for held in held_out_with_copies(everything), held_out(everything.labels):
            if held.any() and not trained[held].any():
                return everything.take(held).labelled()

    test = everything.labelled()
    trained = trained[everything.labels != UNLABELLED]
    if trained.all():
        log.warning("%s: the network trained on all these images, so this is no test.", name)
        return test
    if trained.any():
        log.warning("%s: leaving out %d images that the network trained on.", name, trained.sum())
    return test.take(~trained)


def as_images(images: Any, taken: InputFormat) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] from one or many paths, Pillow images, sounds or arrays.

    `taken` is `Data.format` or `Encoder.format`. A `Split` or a Dataset gives its images, whatever
    its labels.
    """
    if isinstance(images, Split):
        return conform_loaded(images.images, images.span, taken, _INPUT)
    if is_dataset(images):
        return conform(read_memory(images).train.images, taken, _INPUT)
    if isinstance(images, Picture | Sound):
        return conform([images], taken, _INPUT)
    if taken.kind == "events" and hasattr(images, "columns"):  # a DataFrame
        images = load_recording(images)
    images = as_collection(images, _INPUT)
    if isinstance(images, np.ndarray) and not are_loaded(images, taken):
        images = _as_stack(images, taken)
    return conform(images, taken, _INPUT)


def _as_stack(array: np.ndarray, input_format: InputFormat) -> np.ndarray:
    """[image, ...] from an array that is one image or many."""
    has_time = input_format.shape[0] * input_format.merged > 1 or bool(array.dtype.names)
    if input_format.kind == "events" and has_time:
        is_one = is_one_recording(array, input_format)
    else:
        is_one = is_one_image(array, input_format.shape)
    if is_one:
        return array[None]
    if input_format.time_axis == 0 and array.ndim > 2:
        return array.swapaxes(0, 1)
    return array
