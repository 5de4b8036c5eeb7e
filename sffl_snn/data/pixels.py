"""Images in any form to uint8 [image, frame, channel, y, x]: one way for training and inference."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from sffl_chip.errors import UserError
from sffl_chip.images import (
    ImageShape,
    Picture,
    fit_picture,
    read_images,
    to_bytes,
    upright_size,
    white_level,
)
from sffl_chip.progress import progress_bar
from sffl_snn.data.events import are_events, fit_events
from sffl_snn.data.layout import Size, standard_axes
from sffl_snn.data.limits import check_shape
from sffl_snn.data.parts import Images, as_array

_VALUES_AT_ONCE = 2**22
_FILES_AT_ONCE = 512
_FILES_MEASURED = 31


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


def natural_shape(images: Images, size: Size | None, name: str) -> ImageShape:
    """The most frames and channels, and the median size. Pictures count as colour."""
    shapes: list[tuple[int, ...]] = []
    if are_pictures(images):
        measured = range(0, len(images), math.ceil(len(images) / _FILES_MEASURED))
        shapes += [(1, 3, *upright_size(images[index])) for index in measured]
    else:
        for stack in _stacks(images):
            frames, channels, *sides = standard_axes(stack, size, name).shape[1:]
            shapes.append((frames, 3 if channels == 4 == stack.ndim else channels, *sides))
    frames, channels, *_ = np.max(shapes, axis=0).tolist()
    *_, height, width = sorted(shapes, key=lambda s: (s[2] / s[3], s[2]))[len(shapes) // 2]
    return frames, channels, height, width


def conform(images: Images, shape: ImageShape, name: str) -> np.ndarray:
    """uint8 [image, frame, channel, y, x] of the given shape."""
    check_shape(name, len(images), shape)
    result, done = np.empty((len(images), *shape), np.uint8), 0
    with progress_bar(total=len(images), desc="Reading", unit="image", delay=2) as bar:
        for block in _converted(images, shape, name):
            result[done : done + len(block)] = block
            done += len(block)
            bar.update(len(block))
    return result


def _converted(images: Images, shape: ImageShape, name: str) -> Iterator[np.ndarray]:
    if are_pictures(images):
        step = _FILES_AT_ONCE if isinstance(images, list) else 1  # a Dataset decodes as it is read
        for start in range(0, len(images), step):
            indices = range(start, min(start + step, len(images)))
            yield read_images([images[index] for index in indices], shape)
        return
    whites = {} if are_events(shape) else _white_levels(images, name)
    for item in [images] if isinstance(images, np.ndarray) else images:
        if isinstance(item, Picture):
            yield read_images([item], shape)
            continue
        stack = as_array(item) if item is images else as_array(item)[None]
        stack = standard_axes(stack, shape[2:], name)
        for block in np.array_split(stack, min(len(stack), 1 + stack.size // _VALUES_AT_ONCE)):
            if are_events(shape):
                yield fit_events(block, shape, name)
            else:
                yield _fit_stills(to_bytes(block, whites[block.dtype]), shape, name)


def _stacks(images: Images) -> Iterator[np.ndarray]:
    """The arrays among `images`, each as [image, ...]."""
    if isinstance(images, np.ndarray):
        yield images
    else:
        yield from (as_array(image)[None] for image in images if not isinstance(image, Picture))


def _white_levels(images: Images, name: str) -> dict[np.dtype, int]:
    """One level for all images of a type, so that a dark one among them stays dark."""
    extremes: dict[np.dtype, list[float]] = {}
    alone = len(images) == 1
    for stack in _stacks(images):
        if stack.dtype.kind not in "buif" or stack.size == 0:
            continue  # `standard_axes` refuses it
        extremes.setdefault(stack.dtype, []).extend((float(stack.min()), float(stack.max())))
        numbers = stack.dtype not in (np.bool_, np.uint8)
        if alone and numbers and stack.max() == 1 and np.isin(stack, (0, 1)).all():
            raise UserError(
                f"{name} is one image of only 0 and 1: black and white on a scale to 1, or nearly "
                "black on a scale to 255. Give it as bool for the first, or uint8 for the second."
            )
    return {
        dtype: white_level(dtype, np.min(values), np.max(values), name, alone=alone)
        for dtype, values in extremes.items()
    }


def _fit_stills(block: np.ndarray, shape: ImageShape, name: str) -> np.ndarray:
    if block.shape[1:] == shape:
        return block
    frames, channels = block.shape[1:3]
    if frames == 1 and channels in (1, 3, 4) and shape[1] in (1, 3):
        pixels = block[:, 0, 0] if channels == 1 else np.moveaxis(block[:, 0], 1, -1)
        return np.stack([fit_picture(Image.fromarray(image), shape) for image in pixels])[:, None]
    if (frames, channels) != shape[:2]:
        raise UserError(
            f"{name} has images of {frames} frame(s) and {channels} channel(s), where "
            f"{shape[0]} frame and {shape[1]} channel(s) are needed."
        )
    bands = block.reshape(-1, 1, 1, *block.shape[3:])
    return _fit_stills(bands, (1, 1, *shape[2:]), name).reshape(-1, *shape)
