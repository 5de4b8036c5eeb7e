"""The encoder's fit, and the batches."""

import numpy as np
import pytest

from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import load_data
from sffl_snn.learning.batches import augment, draw_batch
from sffl_snn.learning.encoding import fit_encoder
from sffl_snn.recipes.schema import InputSettings
from tiny import tiny_data, train_tiny

EVENTS, STILLS = (200, 4, 2, 12, 12), (200, 1, 1, 24, 24)


def marks(shape, density, values):
    rng = np.random.default_rng(0)
    return (rng.choice(values, shape) * (rng.random(shape) < density)).astype(np.uint8)


def levels_of(values, images, levels=8):
    taken = InputFormat(images.shape[1:], "events" if images.shape == EVENTS else "images")
    inputs = fit_encoder(images, InputSettings(levels=levels), taken)(images)
    return np.array([inputs[images == value][0] for value in values], int)


@pytest.mark.parametrize("levels", [8, 12])
@pytest.mark.parametrize("density", [0.002, 0.03, 0.3])
def test_marks_of_different_sizes_stay_apart_however_rare(density, levels):
    images = marks(STILLS, density, [60, 120, 240])
    assert np.diff(levels_of([0, 60, 120, 240], images, levels)).min() >= 3


@pytest.mark.parametrize("density", [0.002, 0.03, 0.3])
def test_events_enter_as_they_are_however_rare(density):
    assert levels_of(range(5), marks(EVENTS, density, [1, 2, 3, 4])).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("levels", [8, 12])
@pytest.mark.parametrize("density", [0.0003, 0.002, 0.01])
def test_strong_marks_on_a_noisy_background_stay_apart_and_leave_it_its_levels(density, levels):
    images = marks(STILLS, density, [120, 180, 240])
    noise = np.random.default_rng(1).normal(20, 3, STILLS).round().astype(np.uint8)
    images = np.where(images, images, noise)
    assert np.diff(levels_of([14, 20, 26, 120, 180, 240], images, levels)).min() >= 2


def test_ordinary_pictures_are_encoded_in_proportion():
    for settings in (InputSettings(), InputSettings(whitening_size=9, whitening_floor=1e-4)):
        assert fit_encoder(tiny_data().train.images, settings).tail == 1


def test_dark_marks_on_a_white_ground_stay_apart():
    images = 255 - marks(STILLS, 0.01, [60, 120, 240])
    assert np.diff(levels_of([15, 135, 195, 255], images)).min() >= 3


@pytest.mark.parametrize("density", [0.003, 0.03])
@pytest.mark.parametrize("hot", [1, 4])
def test_hot_pixels_do_not_hide_single_events(hot, density):
    images = marks(EVENTS, density, [1, 1, 2])
    images[..., 0, :hot] = 255
    assert levels_of([0, 1, 2, 255], images).tolist() == [0, 1, 2, 2]


def test_a_busy_patch_on_a_faint_ground_is_no_hot_pixel():
    images = marks(EVENTS, 0.3, [1])
    images[::2, ..., 3:7, 3:7], images[1::2, ..., 3:7, 3:7] = 40, 70
    assert levels_of([0, 1, 40, 70], images).tolist() == [0, 1, 5, 8]


@pytest.mark.parametrize(("shape", "value"), [(EVENTS, 0), (STILLS, 0), (STILLS, 9)])
def test_blank_images_encode_as_zeros(shape, value):
    assert levels_of([value], np.full(shape, value, np.uint8)) == 0


def test_a_class_that_lies_in_the_size_of_rare_events_is_learnt():
    labels = np.arange(200) % 2
    images = marks(EVENTS, 0.03, [1]) * np.uint8(2 + 2 * labels)[:, None, None, None, None]
    run = train_tiny({"input.levels": 12}, data=load_data((images, labels)))
    assert run.evaluate(progress=False).accuracy > 0.8


def test_whitening_decorrelates_neighbouring_pixels():
    images = tiny_data().train.images

    def neighbours(settings):
        inputs = fit_encoder(images, settings)(images).astype(float)
        assert inputs.std() == pytest.approx(8, rel=0.1)
        return np.corrcoef(inputs[..., 1:].ravel(), inputs[..., :-1].ravel())[0, 1]

    assert neighbours(InputSettings()) > 0.8
    assert abs(neighbours(InputSettings(whitening_size=9, whitening_floor=1e-4))) < 0.15


def test_contrast_control_evens_out_each_image_alone():
    images = np.random.default_rng(0).normal(128, 30, (50, 1, 3, 16, 16)).astype(np.uint8)
    pale = (images[:1] // 2 + 64).astype(np.uint8)
    for share, kept in [(0, 0.5), (0.5, 2 / 3), (0.9, 10 / 11)]:
        encoder = fit_encoder(images, InputSettings(contrast_control=share))
        assert encoder(pale).std() / encoder(images[:1]).std() == pytest.approx(kept, rel=0.03)
        assert encoder(images).std() == pytest.approx(8, rel=0.03)
        assert np.array_equal(encoder(images)[7], encoder(images[7:8])[0])


@pytest.mark.parametrize(("shift", "flip", "places"), [(0, 0, 1), (0, 1, 2), (2, 0, 8), (2, 1, 8)])
def test_looks_are_a_pixel_apart_and_mirrored_only_if_asked(shift, flip, places):
    images = np.zeros((1, 1, 1, 9, 9), np.uint8)
    images[..., 4, 2] = 255
    encoder = fit_encoder(images, InputSettings(shift=shift, flip=flip))
    looks = encoder.look(encoder(images), range(8))
    y, x = np.argwhere(looks > 0)[:, 4:].T
    assert np.array_equal(looks[0], encoder(images)) and len(set(zip(y, x, strict=True))) == places
    assert abs(y - 4).max() == abs(np.minimum(x, 8 - x) - 2).max() == min(shift, 1)
    assert (x > 4).mean() == flip / 2


def test_augmentation_shifts_and_flips():
    inputs = np.zeros((500, 1, 1, 9, 9), np.int8)
    inputs[..., 4, 2] = 1
    flips = np.arange(500) % 2 == 0
    moved = augment(inputs, InputSettings(shift=1, flip=True), np.random.default_rng(0), flips)
    places = {tuple(place) for place in np.argwhere(moved)[:, 3:].tolist()}
    assert places == {(y, x) for y in (3, 4, 5) for x in (1, 2, 3, 5, 6, 7)}
    assert np.array_equal(np.argwhere(moved)[:, 4] > 4, flips)


def test_two_passes_in_a_row_show_each_image_both_ways():
    for first in (0, 10, 20):
        batches = [draw_batch(100, 10, number, 0, "any") for number in range(first, first + 20)]
        chosen, flips = map(np.concatenate, zip(*batches, strict=True))
        assert sorted(chosen[flips]) == sorted(chosen[~flips]) == list(range(100))
        assert 30 < flips[:100].sum() < 70
