"""Decides once, from the training images, what a network takes: its `InputFormat`."""

from typing import get_args

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.events import is_raw, is_recording_file, load_recording, not_counts
from sffl_chip.images import Picture, deep_pixels, upright_size
from sffl_chip.input_format import USUAL_SPANS, ImageShape, InputFormat, Kind, Span, finite_extremes
from sffl_snn.data.events import Reading, choose_event_format
from sffl_snn.data.layout import Size, could_be_a_line_sensor, standard_axes
from sffl_snn.data.limits import check_shape, working_size
from sffl_snn.data.parts import Images, Part, Parts, log, spread
from sffl_snn.data.pixels import are_pictures, sampled_values, stacks

_FILES_MEASURED = 31
_IMAGES_SAMPLED = 512
_VALUES_OF_AN_IMAGE = 2**13
_HEADROOM = 3  # outliers may stretch the span by so many times the range of the other values


def choose_format(
    parts: Parts, size: Size | None, kind: Kind | None, reading: Reading
) -> InputFormat:
    if kind not in (None, *get_args(Kind)):
        raise UserError(f"The kind of data is {kind!r}; it must be 'images' or 'events'.")
    train, first = parts.train, parts.train.images[0]
    in_file = is_recording_file(first)
    raw = is_raw(load_recording(first) if in_file else first)
    if kind == "events" or (kind is None and (raw or reading != Reading())):
        if isinstance(first, Picture) and not in_file:
            raise UserError(f"{train.name} has image files, which hold no events. Give arrays.")
        return choose_event_format(parts, size, reading)
    if in_file:
        raise UserError(
            f"{train.name} has .npy files, which can only be recordings. If they count events, "
            "say so with --kind events (kind= in Python). Put images in one .npz file."
        )
    values = list(sampled_values(train.images).values())
    if kind is None and _evident_kind(train, values, size) == "events":
        taken = choose_event_format(parts, size, reading)
        if taken.span and taken.shape[1] != 2:
            raise _which_kind(train.name, "frames with large values: a video, or counts of events")
        return taken
    shape = _working_shape(parts, size)
    deep = [each for each in values if each.dtype not in (np.uint8, np.bool_)]
    deep += _values_of_files(train.images)
    return InputFormat(shape, "images", _fit_span(deep, train.name) if deep else None)


def _evident_kind(part: Part, values: list[np.ndarray], size: Size | None) -> Kind:
    """Whole numbers in several frames, or in a frame of two polarities, count events."""
    if any(not_counts(each).size for each in values if each.dtype.kind in "if"):
        return "images"
    for stack in stacks(part.images):
        axes = stack.shape[1:]
        if could_be_a_line_sensor(stack):
            raise _which_kind(part.name, f"shape {axes}: [channel, y, x], or [time, polarity, x]")
        frames, channels = standard_axes(stack, size, part.name).shape[1:3]
        if channels == 2 and stack.ndim < 5:
            raise _which_kind(part.name, "two channels: of a picture, or of events by polarity")
        if channels == 2 or (frames > 1 and channels != 3):
            return "events"
    return "images"


def _which_kind(name: str, what: str) -> UserError:
    return UserError(
        f"{name} has images of {what}. Say which with --kind images or --kind events "
        "(kind= in Python)."
    )


def _working_shape(parts: Parts, size: Size | None) -> ImageShape:
    name = parts.train.name
    frames, channels, height, width = _natural_shape(parts.train, size)
    if parts.test and frames > 1:  # the longest recording may be a test one
        frames = max(frames, _natural_shape(parts.test, size)[0])
    shape = frames, channels, *(size or working_size(height, width))
    check_shape(name, sum(len(part.labels) for part in (parts.train, parts.test) if part), shape)
    if size is None and shape[2:] != (height, width):
        log.warning(
            "%s: images of %d×%d shrink to %d×%d. Give a size to choose another.",
            *(name, height, width, *shape[2:]),
        )
    return shape


def _natural_shape(part: Part, size: Size | None) -> ImageShape:
    """The most frames and channels, and the median size. Pictures count as colour."""
    shapes: list[tuple[int, ...]]
    if are_pictures(part.images):
        shapes = [(1, 3, *upright_size(each)) for each in spread(part.images, _FILES_MEASURED)]
    else:
        shapes = [standard_axes(stack, size, part.name).shape[1:] for stack in stacks(part.images)]
    frames, channels, *_ = np.max(shapes, axis=0).tolist()
    if channels == 4 and any(shape[1] != 4 for shape in shapes):  # among others, it is alpha
        channels = 3
    *_, height, width = sorted(shapes, key=lambda s: (s[2] / s[3], s[2]))[len(shapes) // 2]
    return frames, channels, height, width


def _values_of_files(images: Images) -> list[np.ndarray]:
    rng, values = np.random.default_rng(0), []
    for image in [] if isinstance(images, np.ndarray) else spread(images, _IMAGES_SAMPLED):
        if isinstance(image, Picture) and (pixels := deep_pixels(image)) is not None:
            some = rng.choice(pixels.ravel(), min(pixels.size, _VALUES_OF_AN_IMAGE), replace=False)
            values.append(np.append(some, (pixels.min(), pixels.max())))
    return values


def _fit_span(samples: list[np.ndarray], name: str) -> Span:
    """The values' own range, or a usual span if that loses little: it agrees with 8-bit files."""
    values = np.concatenate(samples, dtype=np.float64)
    low, high = finite_extremes(values, name)
    first, last = np.quantile(values, (0.001, 0.999)).tolist()
    if room := _HEADROOM * (last - first):  # or one stuck pixel would flatten all the others
        low, high = max(low, first - room), min(high, last + room)
    for span in USUAL_SPANS:
        white = span[1]
        if -0.05 * white <= low and high <= 1.05 * white:
            levels = values * (255 / white)
            were_bytes = abs(levels - np.rint(levels)).max() < 0.1 and levels.max() > 0.9
            if were_bytes or high - low >= white / 3 or high == low:
                return span
    return low, high if high > low else low + 1
