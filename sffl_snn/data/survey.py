"""Decides once, from the training images, what a network takes: its `InputFormat`."""

from dataclasses import replace

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.events import is_raw
from sffl_chip.inputs.files import check_format_is_read, is_recording_file, load_recording
from sffl_chip.inputs.format import USUAL_SPANS, ImageShape, InputFormat, Span, finite_extremes
from sffl_chip.inputs.frames import not_counts
from sffl_chip.inputs.pictures import Picture, deep_pixels, upright_size
from sffl_chip.inputs.sound import Sound
from sffl_snn.data.events import load_recordings
from sffl_snn.data.layout import Size, standard_axes
from sffl_snn.data.limits import check_shape, working_size
from sffl_snn.data.parts import Images, Part, Parts, spread
from sffl_snn.data.pixels import are_pictures, conform, sampled_values, stacks
from sffl_snn.data.stated import Stated

_FILES_MEASURED = 31
_IMAGES_SAMPLED = 512
_VALUES_OF_AN_IMAGE = 2**13
_HEADROOM = 3  # outliers may stretch the span by so many times the range of the other values


def load_parts(
    parts: Parts, size: Size | None, stated: Stated
) -> tuple[InputFormat, list[np.ndarray]]:
    train, first = parts.train, parts.train.images[0]
    check_format_is_read(first)
    picture = isinstance(first, Picture) and not is_recording_file(first)
    values = [] if stated.kind == "events" else list(sampled_values(train.images).values())
    if stated.kind == "events" or (
        not (stated.kind or picture) and _are_events(train, values, stated)
    ):
        if picture:
            raise UserError(f"{train.name} has image files, which hold no events. Give arrays.")
        return load_recordings(parts, size, stated)
    if is_recording_file(first):
        raise UserError(
            f"{train.name} has files that can only be recordings. If they count events, say so "
            "with --kind events (kind= in Python). Put images in one .npz file."
        )
    frames, channels, height, width = _natural_shape(train, size)
    shape = frames, channels, *(size or working_size(train.name, height, width))
    check_shape(train.name, len(parts), shape)
    deep = [each for each in values if each.dtype not in (np.uint8, np.bool_)]
    deep += _values_of_files(train.images)
    taken = InputFormat(shape, "images", _fit_span(deep, train.name) if deep else None)
    images = _without_idle_channels(conform(train.images, taken, train.name), train)
    taken = replace(taken, shape=(frames, images.shape[2], *shape[2:]))
    return taken, [images, *(conform(test.images, taken, test.name) for test in parts.splits[1:])]


def _are_events(part: Part, values: list[np.ndarray], stated: Stated) -> bool:
    """Raw events and sound are, and so are whole numbers in frames of two polarities."""
    first = load_recording(part.images[0])
    if isinstance(first, Sound) or is_raw(first) or stated != Stated(None, stated.label_pattern):
        return True
    if not values or any(not_counts(each).size for each in values if each.dtype.kind in "if"):
        return False
    axes = first.shape
    if len(axes) == 4 and axes[1] == 2:
        return True
    video = len(axes) == 4 and axes[0] > 1 and axes[1] != 3
    if video or (len(axes) == 3 and (2 in axes or axes[0] > axes[1] == 1)):
        raise UserError(
            f"{part.name} has whole numbers of shape {axes}, which could be pictures or counts of "
            "events. Say which with --kind images or --kind events (kind= in Python)."
        )
    return False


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


def _without_idle_channels(images: np.ndarray, part: Part) -> np.ndarray:
    """Drops an alpha channel that is opaque everywhere, and the colours of grey files."""
    if images.shape[1:3] == (1, 4) and images[:, :, 3].min() == 255:
        return images[:, :, :3].copy()
    if not are_pictures(part.images):
        return images
    if images.min() == 255:
        raise UserError(f"{part.name} has only white images.")
    grey = all(np.array_equal(images[:, :, 0], images[:, :, channel]) for channel in (1, 2))
    return images[:, :, :1].copy() if grey else images
