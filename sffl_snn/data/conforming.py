"""Images in any form to uint8 [image, frame, channel, y, x]: one way for training and inference."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from sffl_chip.batching import batches, batches_within
from sffl_chip.errors import UserError
from sffl_chip.inputs.files import as_array
from sffl_chip.inputs.format import STANDARD_SPANS, InputFormat, Span, to_bytes
from sffl_chip.inputs.pictures import Picture, fit_picture, read_pictures
from sffl_chip.inputs.recordings import Recordings, read_recordings
from sffl_chip.progress import progress_bar
from sffl_snn.data.layout import standard_axes
from sffl_snn.data.limits import check_shape
from sffl_snn.data.parts import Images, are_pictures, stacks

MISTIMED_SHARE = 0.1  # of a data set's recordings, up to which they are read as silence
_VALUES_AT_ONCE = 2**22  # as floats, they take some tens of megabytes
_FILES_AT_ONCE = 512  # between two updates of the progress bar
_DECODED_AT_ONCE = 8  # a Dataset decodes its pictures as it is read, and they may be large


def conform(
    images: Images, input_format: InputFormat, name: str, mistimed_share: float = 0
) -> np.ndarray:
    """Bring pictures or recordings to a network's format: uint8 [image, frame, channel, y, x]."""
    if len(images) == 0:
        return np.empty((0, *input_format.shape), np.uint8)
    if input_format.kind == "events":
        recordings = Recordings(images, name, input_format.cochlea)
        return conform_recordings(recordings, input_format, mistimed_share)
    blocks: Iterable[np.ndarray]
    if are_loaded(images, input_format):
        blocks = [np.asarray(images)]
    elif are_pictures(images):
        blocks = _decoded_blocks(images, input_format)
    else:
        blocks = _array_blocks(images, input_format, name)
    return _joined(blocks, len(images), input_format, name)


def conform_recordings(
    recordings: Recordings, input_format: InputFormat, mistimed_share: float
) -> np.ndarray:
    """`conform` for recordings, some of which may have been read already."""
    blocks: Iterable[np.ndarray]
    if are_loaded(recordings.given, input_format):
        blocks = [np.asarray(recordings.given)]
    else:
        most_mistimed = round(mistimed_share * len(recordings))
        blocks = (image[None] for image in read_recordings(recordings, input_format, most_mistimed))
    return _joined(blocks, len(recordings), input_format, recordings.source)


def conform_loaded(
    images: np.ndarray,
    span: Span | None,
    input_format: InputFormat,
    name: str,
    mistimed_share: float = 0,
) -> np.ndarray:
    """`conform` for a `Split`'s bytes, which were read by `span`, perhaps for another network."""
    both_standard = span in STANDARD_SPANS and input_format.span in (None, *STANDARD_SPANS)
    if span is not None and span != input_format.span and not both_standard:
        images = _values_of_bytes(span, input_format)[images]
    # Loading has put time first and merged the frames.
    time_axis = None if input_format.time_axis is None else 1
    return conform(
        images, replace(input_format, time_axis=time_axis, merged=1), name, mistimed_share
    )


def _values_of_bytes(span: Span, input_format: InputFormat) -> np.ndarray:
    """[256]: the value that each byte stood for, in the type that such values come in."""
    black, white = span
    values = np.linspace(black, white, 256)
    if input_format.kind == "events" or (black >= 0 and 255 < white <= 65535):
        return np.rint(values).clip(max=65535).astype(np.uint16)
    return values.astype(np.float32)


def are_loaded(images: Images, input_format: InputFormat) -> bool:
    """Whether they are one array that has the network's type and shape already."""
    is_bytes = isinstance(images, np.ndarray) and images.dtype == np.uint8
    return is_bytes and np.shape(images)[1:] == input_format.shape


def sampled_values(images: Images) -> dict[np.dtype, np.ndarray]:
    """For each type of number among the arrays: the values of some images, and the extremes."""
    samples: dict[np.dtype, list[np.ndarray]] = defaultdict(list)
    extremes: dict[np.dtype, list[Any]] = defaultdict(list)
    for index, stack in enumerate(stacks(images)):
        if stack.dtype.kind not in "buif" or stack.size == 0:
            continue  # `standard_axes` refuses it
        # Every `step`th image is sampled, whether they come in one stack or each in its own.
        step = math.ceil(len(images) * stack[0].size / _VALUES_AT_ONCE)
        if index % step == 0 or stack.dtype not in samples:
            samples[stack.dtype].append(stack[::step].ravel())
        extremes[stack.dtype] += [stack.min(), stack.max()]
    return {
        dtype: np.concatenate([*samples[dtype], [np.min(ends), np.max(ends)]])
        for dtype, ends in extremes.items()
    }


def _joined(
    blocks: Iterable[np.ndarray], count: int, input_format: InputFormat, name: str
) -> np.ndarray:
    """One array of `count` images, filled as the blocks are made."""
    check_shape(name, count, input_format.shape)
    images = np.empty((count, *input_format.shape), np.uint8)
    done = 0
    with progress_bar(total=count, desc="Reading", unit="image", delay=2) as bar:
        for block in blocks:
            images[done : done + len(block)] = block
            done += len(block)
            bar.update(len(block))
    return images


def _decoded_blocks(pictures: Images, input_format: InputFormat) -> Iterator[np.ndarray]:
    size = _FILES_AT_ONCE if isinstance(pictures, list) else _DECODED_AT_ONCE
    for batch in batches(len(pictures), size):
        indices = range(batch.start, batch.stop)
        yield read_pictures([pictures[index] for index in indices], input_format)


def _array_blocks(images: Images, input_format: InputFormat, name: str) -> Iterator[np.ndarray]:
    """From one array, or from a list of arrays that may have files among them."""
    spans = _spans(images, input_format, name)

    def blocks_of(stack: np.ndarray) -> Iterator[np.ndarray]:
        span = spans.get(stack.dtype)
        stack = standard_axes(stack, input_format.shape[2:], name)
        assert span is not None  # or `standard_axes` would have refused the type
        for batch in batches_within(len(stack), stack[0].size, _VALUES_AT_ONCE):
            yield _fitted(to_bytes(stack[batch], span), input_format, name)

    if isinstance(images, np.ndarray):
        yield from blocks_of(images)
        return
    for image in images:
        if isinstance(image, Picture):
            yield read_pictures([image], input_format)
        else:
            yield from blocks_of(as_array(image)[None])


def _spans(images: Images, input_format: InputFormat, name: str) -> dict[np.dtype, Span]:
    """One span for all images of a type, so that a dark one among them stays dark."""
    alone = len(images) == 1
    spans = {}
    for dtype, values in sampled_values(images).items():
        spans[dtype] = input_format.span_of(values, name, alone=alone)
        is_guessed = spans[dtype] != input_format.span and dtype not in (np.uint8, np.bool_)
        if alone and is_guessed and values.max() == 1 and np.isin(values, (0, 1)).all():
            raise UserError(
                f"{name} is one image of only 0 and 1: black and white on a scale to 1, or nearly "
                "black on a scale to 255. Give it as bool for the first, or uint8 for the second."
            )
    return spans


def _fitted(block: np.ndarray, input_format: InputFormat, name: str) -> np.ndarray:
    """Bytes [image, frame, channel, y, x] in the network's size and colours."""
    if block.shape[1:] == input_format.shape:
        return block
    frames, channels, height, width = input_format.shape
    _, given_frames, given_channels, given_height, given_width = block.shape
    if given_frames == frames == 1 and given_channels in (1, 3, 4) and channels in (1, 3):
        pixels = block[:, 0, 0] if given_channels == 1 else np.moveaxis(block[:, 0], 1, -1)
        pictures = [fit_picture(Image.fromarray(image), input_format) for image in pixels]
        return np.stack(pictures)[:, None]
    if (given_frames, given_channels) != (frames, channels):
        raise UserError(
            f"{name} has images of {given_frames} frame(s) and {given_channels} channel(s), where "
            f"{frames} frame(s) and {channels} channel(s) are needed."
        )
    # Other images are resized one channel at a time, each as a grey picture.
    greys = block.reshape(-1, 1, 1, given_height, given_width)
    grey_format = replace(input_format, shape=(1, 1, height, width), framing=None)
    return _fitted(greys, grey_format, name).reshape(-1, *input_format.shape)
