"""Loads a data set of pictures: chooses their size, channels and scale, and converts them."""

from dataclasses import replace

import numpy as np
from PIL import Image

from sffl_chip.errors import UserError
from sffl_chip.inputs.bars import Framing
from sffl_chip.inputs.files import is_recording_file
from sffl_chip.inputs.format import STANDARD_SPANS, ImageShape, InputFormat, Span, finite_extremes
from sffl_chip.inputs.pictures import Picture, deep_pixels, upright_size
from sffl_snn.data.conforming import conform, sampled_values
from sffl_snn.data.layout import Size, median_by_proportions, standard_axes
from sffl_snn.data.limits import check_shape, working_size
from sffl_snn.data.parts import Images, Part, Parts, are_pictures, spread, stacks
from sffl_snn.recipes.schema import InputSettings

_FILES_MEASURED = 31  # enough for a median size
_FILES_FRAMED = 200  # enough to tell whether bars are common
_FILES_SAMPLED = 512  # for the scale of their values
_VALUES_OF_A_FILE = 2**13
_HEADROOM = 3  # outliers may stretch the span by so many times the range of the other values
_OVERSHOOT = 0.05  # of a standard span, as resizing or filtering leaves it


def load_pictures(parts: Parts, settings: InputSettings) -> tuple[InputFormat, list[np.ndarray]]:
    """The format that the training pictures call for, and the images of each split."""
    train = parts.train
    if is_recording_file(train.images[0]):
        raise UserError(
            f"{train.name} has files that can only be recordings. If they count events, say so "
            "with --kind events (kind= in Python). Put images in one .npz file."
        )
    frames, channels, height, width = _typical_shape(train, settings.size)
    size = settings.size or working_size(train.name, height, width)
    check_shape(train.name, len(parts), (frames, channels, *size))
    input_format = InputFormat((frames, channels, *size), "images", _choose_span(train))
    input_format = replace(input_format, framing=_framing(train, input_format, width / height))

    images = [_without_idle_channels(conform(train.images, input_format, train.name), train)]
    input_format = replace(input_format, shape=(frames, images[0].shape[2], *size))
    if parts.test:
        images.append(conform(parts.test.images, input_format, parts.test.name))
    return input_format, images


def _typical_shape(part: Part, size: Size | None) -> ImageShape:
    """The most frames and channels, and the median size. Files count as colour."""
    shapes: list[tuple[int, ...]]
    if are_pictures(part.images):
        shapes = [(1, 3, *upright_size(file)) for file in spread(part.images, _FILES_MEASURED)]
    else:
        shapes = [standard_axes(stack, size, part.name).shape[1:] for stack in stacks(part.images)]
    frames, channels, _, _ = np.max(shapes, axis=0).tolist()
    if channels == 4 and any(shape[1] != 4 for shape in shapes):  # among others, it is alpha
        channels = 3
    _, _, height, width = median_by_proportions(shapes)
    return frames, channels, height, width


def _framing(part: Part, input_format: InputFormat, proportions: float) -> Framing | None:
    """Only grey or colour stills have one: a video's or a sensor's channels are no picture."""
    frames, channels, _, _ = input_format.shape
    if frames > 1 or channels == 2 or channels > 4:
        return None
    some = list(spread(part.images, _FILES_FRAMED))
    is_array = isinstance(part.images, np.ndarray)
    sample = conform(np.stack(some) if is_array else some, input_format, part.name)
    pixels = sample[:, 0, 0] if channels == 1 else np.moveaxis(sample[:, 0, :3], 1, -1)
    return Framing.of(map(Image.fromarray, pixels), proportions)


def _without_idle_channels(images: np.ndarray, part: Part) -> np.ndarray:
    """Drop an alpha channel that is opaque everywhere, and the colours of grey files."""
    if images.shape[1:3] == (1, 4) and images[:, :, 3].min() == 255:
        return images[:, :, :3].copy()
    if not are_pictures(part.images):
        return images
    if images.min() == 255:
        raise UserError(f"{part.name} has only white images.")
    are_grey = all(np.array_equal(images[:, :, 0], images[:, :, channel]) for channel in (1, 2))
    return images[:, :, :1].copy() if are_grey else images


def _choose_span(part: Part) -> Span | None:
    """The values' own range, or a standard span if that loses little. Bytes need none."""
    of_arrays = sampled_values(part.images)
    samples = [of_arrays[dtype] for dtype in of_arrays if dtype not in (np.uint8, np.bool_)]
    samples += _sampled_deep_files(part.images)
    if not samples:
        return None
    values = np.concatenate(samples, dtype=np.float64)
    low, high = _range_without_outliers(values, part.name)
    for span in STANDARD_SPANS:
        if _suits(span[1], values, low, high):
            return span
    return (low, high) if high > low else (low, low + 1)


def _sampled_deep_files(images: Images) -> list[np.ndarray]:
    """Some values, and the extremes, of some of the files that have more than 8 bits."""
    if isinstance(images, np.ndarray):
        return []
    rng = np.random.default_rng(0)
    samples = []
    for image in spread(images, _FILES_SAMPLED):
        pixels = deep_pixels(image) if isinstance(image, Picture) else None
        if pixels is not None:
            sample = rng.choice(pixels.ravel(), min(pixels.size, _VALUES_OF_A_FILE), replace=False)
            samples.append(np.append(sample, (pixels.min(), pixels.max())))
    return samples


def _range_without_outliers(values: np.ndarray, name: str) -> tuple[float, float]:
    """With them, one stuck pixel would flatten all the others."""
    low, high = finite_extremes(values, name)
    bulk_low, bulk_high = np.quantile(values, (0.001, 0.999)).tolist()
    room = _HEADROOM * (bulk_high - bulk_low)
    if room == 0:
        return low, high
    return max(low, bulk_low - room), min(high, bulk_high + room)


def _suits(white: float, values: np.ndarray, low: float, high: float) -> bool:
    """Whether the standard span up to `white` holds the values, and keeps their detail."""
    if low < -_OVERSHOOT * white or high > (1 + _OVERSHOOT) * white:
        return False
    levels = values * (255 / white)
    were_bytes = abs(levels - np.rint(levels)).max() < 0.1 and levels.max() > 0.9
    return were_bytes or high - low >= white / 3 or high == low
