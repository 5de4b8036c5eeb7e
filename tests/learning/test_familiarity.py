"""Pictures of nothing, or of something else, get a low confidence."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.ndimage import gaussian_filter

import sffl_snn
from sffl_chip.circuit.familiarity import Familiarity

SMALL = {"learning.updates": 30, "network.channels": [32, 256]}


def drawn_digits(count, seed):
    """White on black, with their labels."""
    rng, font = np.random.default_rng(seed), ImageFont.load_default(80)
    pictures = []
    for label in np.arange(count) % 10:
        picture = Image.new("L", (112, 112))
        place, width = tuple(56 + rng.integers(-6, 7, 2)), int(rng.integers(1, 4))
        ImageDraw.Draw(picture).text(place, str(label), 255, font, "mm", stroke_width=width)
        pictures.append(np.asarray(picture.rotate(rng.uniform(-15, 15)).resize((28, 28))))
    return np.stack(pictures), np.arange(count) % 10


@cache
def digit_run():
    return sffl_snn.train("quick", drawn_digits(600, 0), None, SMALL, progress=False)


def confidences(pictures):
    return np.array([confidence for _, confidence in digit_run().predict(pictures)])


def test_the_distance_is_mahalanobis():
    axis = np.array([[0.6], [0.8]])
    familiarity = Familiarity((), np.ones(2), np.full(2, 2.0), axis, np.array([4.0]), limit=5)
    covariance = (np.eye(2) + 3 * axis @ axis.T) / 4
    offset = np.array([2.0, -1.0])
    expected = np.sqrt(offset @ np.linalg.inv(covariance) @ offset)
    assert familiarity.distances((1 + offset[None]) ** 2) == pytest.approx(expected)


def test_new_digits_keep_their_confidence():
    assert np.mean(confidences(drawn_digits(200, 1)[0]) < 0.5) <= 0.03


@pytest.mark.parametrize("kind", ["blank", "covered lens", "noise", "clothes", "inverted"])
def test_anything_else_gets_a_low_one(kind):
    rng = np.random.default_rng(0)
    pictures = {
        "blank": np.linspace(0, 255, 50)[:, None, None] * np.ones((28, 28)),
        "covered lens": rng.normal(8, 3, (50, 28, 28)).clip(0),
        "noise": rng.uniform(0, 255, (50, 28, 28)),
        "clothes": sffl_snn.load_data("sample").test.images[:50],
        "inverted": 255 - drawn_digits(50, 1)[0],
    }[kind]
    assert np.mean(confidences(pictures.astype(np.uint8)) > 0.5) <= 0.1


def test_featureless_pictures_get_a_low_one_however_far_out_the_limit_lies():
    """A few noisy views can push it past the distance of a silent network."""
    run = sffl_snn.train("quick", "sample", None, SMALL | {"images": 600}, progress=False)
    lenient = replace(run.trained.familiarity, limit=1e6)
    run = replace(run, trained=replace(run.trained, familiarity=lenient))
    blanks = np.linspace(0, 255, 20)[:, None, None] * np.ones((28, 28))
    noise = np.random.default_rng(0).uniform(0, 255, (20, 28, 28))
    predictions = run.predict(np.concatenate([blanks, noise]).astype(np.uint8))
    assert max(confidence for _, confidence in predictions) < 0.1


def textures(count, skew):
    """With a `skew`, their dark spots are sharper than their bright ones."""
    waves = gaussian_filter(np.random.default_rng(0).normal(size=(count, 28, 28)), 1.5, axes=(1, 2))
    return (128 + 200 * waves - skew * waves**2).clip(0, 255).astype(np.uint8)


def test_a_few_pictures_that_are_like_their_negatives_reject_few_new_ones():
    pictures, rejected = textures(240, skew=0), []
    for seed in range(4):
        data = pictures[:40], np.arange(40) % 2
        run = sffl_snn.train("quick", data, None, SMALL | {"seed": seed}, progress=False)
        rejected += [confidence < 0.25 for _, confidence in run.predict(pictures[40:])]
    assert np.mean(rejected) < 0.04


def test_the_negative_of_a_texture_gets_a_low_one_at_a_usual_distance():
    pictures = textures(700, skew=150)
    run = sffl_snn.train("quick", (pictures[:600], np.arange(600) % 2), None, SMALL, progress=False)
    by_distance = replace(run.trained.familiarity, weights=None)
    without = replace(run, trained=replace(run.trained, familiarity=by_distance))

    def kept(pictures):
        both = [[confidence for _, confidence in each.predict(pictures)] for each in (run, without)]
        return np.mean(both[0]) / np.mean(both[1]), np.mean(both[1])

    assert kept(pictures[600:])[0] > 0.95
    share, confidence_by_distance = kept(255 - pictures[600:])
    assert share < 0.3 and confidence_by_distance > 0.3


@pytest.mark.parametrize(
    "change",
    [
        lambda large: ImageOps.expand(large, 22, "white"),
        lambda large: ImageOps.pad(large, (398, 224)),
    ],
    ids=["margin", "letterbox"],
)
def test_bars_cost_no_accuracy(change):
    pictures, labels = drawn_digits(40, 1)
    changed = [change(Image.fromarray(picture).resize((224, 224))) for picture in pictures]
    found = [int(label) for label, _ in digit_run().predict(changed)]
    assert np.mean(found == labels) > 0.9
