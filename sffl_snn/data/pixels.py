"""Images in any form to uint8 [image, frame, channel, y, x]: one way for training and inference."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import as_array
from sffl_chip.inputs.format import USUAL_SPANS, InputFormat, Span, to_bytes
from sffl_chip.inputs.pictures import Picture, fit_picture, read_pictures
from sffl_chip.inputs.recordings import Recordings, read_recordings
from sffl_chip.progress import progress_bar
from sffl_snn.data.layout import standard_axes
from sffl_snn.data.limits import check_shape
from sffl_snn.data.parts import Images

MISTIMED_SHARE = 0.1  # of a data set's recordings, which are then read as silence
_VALUES_AT_ONCE = 2**22
_FILES_AT_ONCE = 512
_DECODED_AT_ONCE = 8  # a Dataset decodes its pictures as it is read


def as_collection(images: Any, name: str) -> Images:
    """Arrays, tensors and nested lists of numbers become one array; other lists stay lists."""
    if not isinstance(images, list | tuple):
        array = as_array(images)
        return list(array) if array.ndim == 1 and array.dtype.kind in "OU" else array
    if not all(isinstance(image, list | tuple | int | float) for image in images):
        return list(images)
    try:
        return np.array(images) if images else []
    except ValueError as error:
        raise UserError(f"{name} has rows of unequal lengths.") from error


def are_pictures(images: Images) -> bool:
    """Whether all are files or Pillow images. A Dataset is judged by its first."""
    return all(
        isinstance(i, Picture) for i in (images if isinstance(images, list) else [images[0]])
    )


def are_loaded(images: Images, taken: InputFormat) -> bool:
    is_bytes = isinstance(images, np.ndarray) and images.dtype == np.uint8
    return is_bytes and np.shape(images)[1:] == taken.shape


def conform(images: Images, taken: InputFormat, name: str, misfits: float = 0) -> np.ndarray:
    """uint8 [image, frame, channel, y, x]. The share `misfits` of recordings may be mistimed."""
    if taken.kind == "events":
        return conform_recordings(Recordings(images, name, taken.cochlea), taken, misfits)
    return _collected(_converted(images, taken, name), len(images), taken, name)


def conform_recordings(recordings: Recordings, taken: InputFormat, misfits: float) -> np.ndarray:
    if are_loaded(recordings.given, taken):
        blocks = iter([np.asarray(recordings.given)])
    else:
        read = read_recordings(recordings, taken, round(misfits * len(recordings)))
        blocks = (frames[None] for frames in read)
    return _collected(blocks, len(recordings), taken, recordings.source)


def _collected(
    blocks: Iterator[np.ndarray], count: int, taken: InputFormat, name: str
) -> np.ndarray:
    check_shape(name, count, taken.shape)
    result, done = np.empty((count, *taken.shape), np.uint8), 0
    with progress_bar(total=count, desc="Reading", unit="image", delay=2) as bar:
        for block in blocks:
            result[done : done + len(block)] = block
            done += len(block)
            bar.update(len(block))
    return result


def as_loaded(images: np.ndarray, span: Span | None, taken: InputFormat) -> np.ndarray:
    """Bytes that were read by `span`, back as the values they stand for if `taken` has another."""
    both_usual = span in USUAL_SPANS and taken.span in (None, *USUAL_SPANS)
    if span is None or span == taken.span or both_usual:
        return images
    values = np.linspace(*span, 256)
    if taken.kind == "events" or (span[0] >= 0 and 255 < span[1] <= 65535):
        return np.rint(values).clip(max=65535).astype(np.uint16)[images]
    return values.astype(np.float32)[images]


def stacks(images: Images) -> Iterator[np.ndarray]:
    """The arrays among `images`, each as [image, ...]."""
    if isinstance(images, np.ndarray):
        yield images
    elif not are_pictures(images):
        yield from (as_array(image)[None] for image in images if not isinstance(image, Picture))


def sampled_values(images: Images) -> dict[np.dtype, np.ndarray]:
    """For each type of number among the arrays: the values of some images, and the extremes."""
    samples: dict[np.dtype, list[np.ndarray]] = {}
    extremes: dict[np.dtype, list[Any]] = {}
    for index, stack in enumerate(stacks(images)):
        if stack.dtype.kind not in "buif" or stack.size == 0:
            continue  # `standard_axes` refuses it
        step = math.ceil(len(images) * stack[0].size / _VALUES_AT_ONCE)
        if index % step == 0 or stack.dtype not in samples:
            samples.setdefault(stack.dtype, []).append(stack[::step].ravel())
        extremes.setdefault(stack.dtype, []).extend((stack.min(), stack.max()))
    return {
        dtype: np.concatenate([*samples[dtype], [np.min(ends), np.max(ends)]])
        for dtype, ends in extremes.items()
    }


def _converted(images: Images, taken: InputFormat, name: str) -> Iterator[np.ndarray]:
    if are_loaded(images, taken):
        yield np.asarray(images)
        return
    if are_pictures(images):
        step = _FILES_AT_ONCE if isinstance(images, list) else _DECODED_AT_ONCE
        for start in range(0, len(images), step):
            indices = range(start, min(start + step, len(images)))
            yield read_pictures([images[index] for index in indices], taken)
        return
    spans = _spans(images, taken, name)
    for item in [images] if isinstance(images, np.ndarray) else images:
        if isinstance(item, Picture):
            yield read_pictures([item], taken)
            continue
        stack = as_array(item) if item is images else as_array(item)[None]
        dtype = stack.dtype
        stack = standard_axes(stack, taken.shape[2:], name)
        for block in np.array_split(stack, min(len(stack), 1 + stack.size // _VALUES_AT_ONCE)):
            yield _fit_pictures(to_bytes(block, spans[dtype]), taken, name)


def _spans(images: Images, taken: InputFormat, name: str) -> dict[np.dtype, Span]:
    """One for all images of a type, so that a dark one among them stays dark."""
    spans, alone = {}, len(images) == 1
    for dtype, values in sampled_values(images).items():
        spans[dtype] = taken.span_of(values, name, alone=alone)
        presumed = spans[dtype] != taken.span and dtype not in (np.uint8, np.bool_)
        if alone and presumed and values.max() == 1 and np.isin(values, (0, 1)).all():
            raise UserError(
                f"{name} is one image of only 0 and 1: black and white on a scale to 1, or nearly "
                "black on a scale to 255. Give it as bool for the first, or uint8 for the second."
            )
    return spans


def _fit_pictures(block: np.ndarray, taken: InputFormat, name: str) -> np.ndarray:
    shape = taken.shape
    if block.shape[1:] == shape:
        return block
    frames, channels = block.shape[1:3]
    if frames == shape[0] == 1 and channels in (1, 3, 4) and shape[1] in (1, 3):
        pixels = block[:, 0, 0] if channels == 1 else np.moveaxis(block[:, 0], 1, -1)
        return np.stack([fit_picture(Image.fromarray(image), taken) for image in pixels])[:, None]
    if (frames, channels) != shape[:2]:
        raise UserError(
            f"{name} has images of {frames} frame(s) and {channels} channel(s), where "
            f"{shape[0]} frame(s) and {shape[1]} channel(s) are needed."
        )
    bands = block.reshape(-1, 1, 1, *block.shape[3:])
    return _fit_pictures(bands, replace(taken, shape=(1, 1, *shape[2:])), name).reshape(-1, *shape)
