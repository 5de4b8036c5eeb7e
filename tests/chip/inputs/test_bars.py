import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from sffl_chip.images import read_images
from sffl_chip.inputs.bars import Framing
from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import as_images, load_data

rng = np.random.default_rng(0)
PHOTO = Image.fromarray(rng.integers(60, 200, (8, 8), np.uint8)).resize((64, 64))
OBJECT = ImageOps.expand(PHOTO, 16, "black")  # on a background of its own, as a digit is


def read(picture, framing):
    return read_images([picture], InputFormat((1, 1, 12, 12), framing=framing))[0].astype(int)


@pytest.mark.parametrize("picture", [PHOTO, OBJECT], ids=["photo", "object"])
@pytest.mark.parametrize(
    "change",
    [
        lambda picture: ImageOps.expand(picture, 9, "white"),
        lambda picture: ImageOps.expand(picture, (20, 0), "black"),
        lambda picture: ImageOps.expand(picture, (0, 20), "black"),
        lambda picture: ImageOps.expand(picture, (0, 13), "white"),
    ],
    ids=["margin", "pillarbox", "letterbox", "white letterbox"],
)
def test_a_picture_in_bars_reads_as_it_does_without(picture, change):
    framing = Framing.of([picture], 1.0)
    assert np.array_equal(read(change(picture), framing), read(picture, None))


def test_bars_are_found_after_jpeg():
    ImageOps.expand(PHOTO, 16, "white").save(file := io.BytesIO(), "JPEG", quality=75)
    assert abs(read(Image.open(file), Framing(1.0)) - read(PHOTO, None)).mean() < 4


def test_a_background_like_that_of_training_stays():
    assert np.array_equal(read(OBJECT, Framing.of([OBJECT], 1.0)), read(OBJECT, None))


@pytest.mark.parametrize("picture", [Image.new("L", (40, 30), 7), ImageOps.expand(PHOTO, 200)])
def test_blank_pictures_and_small_objects_are_not_cut(picture):
    assert np.array_equal(read(picture, Framing(1.0)), read(picture, None))


def test_shapes_on_backgrounds_of_any_grey_keep_their_sizes():
    sizes = np.tile([4, 14], 30)
    pictures = np.repeat(rng.integers(0, 150, 60, np.uint8), 48 * 48).reshape(60, 48, 48)
    for picture, size in zip(pictures, sizes, strict=True):
        picture[24 - size : 24 + size, 24 - size : 24 + size] = 255
    data = load_data((pictures, sizes), size=(24, 24))
    bright = (as_images(pictures, data.format) > 200).sum((1, 2, 3, 4))
    assert np.array_equal(bright, sizes**2)


def test_the_framing_is_stored():
    stored = InputFormat((1, 1, 4, 4), framing=Framing(1.5, 0, 10))
    assert InputFormat.unpack(stored.pack() | {"framing": [1.5, 0, 10]}) == stored


def test_a_coloured_background_stays():
    pictures = np.zeros((20, 48, 48, 3), np.uint8) + np.array([0, 255, 0], np.uint8)
    pictures[:, 12:36, 12:36] = 255
    data = load_data((pictures, np.arange(20) % 2), size=(24, 24))
    assert (data.train.images[:, 0, 0] > 200).sum((1, 2)).tolist() == [144] * len(data.train)


def test_a_picture_without_bars_is_only_stretched():
    tall = PHOTO.resize((8, 10))
    assert np.array_equal(read(tall, Framing(1.0)), read(tall, None))
