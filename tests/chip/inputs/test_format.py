"""What training decides about the input, and that every later use keeps to it."""

import numpy as np
import pytest
from PIL import Image

import sffl_snn
from sffl_chip.circuit import PixelEncoder, load_circuit
from sffl_chip.errors import UserError
from sffl_chip.images import read_images
from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import as_images, load_data, load_test
from tiny import tiny_data, train_tiny

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (40, 12, 12), np.uint8), np.arange(40) % 2
X[1] //= 16  # a dim image
SCALES = {
    "10 bits": X.astype(np.uint16) * 4,
    "12 bits": X.astype(np.uint16) * 16,
    "14 bits": X.astype(np.uint16) * 64,
    "thermal": X.astype(np.uint16) * 2 + 29_000,
    "signed": X.astype(np.int16) * 8 - 1000,
    "decibels": X / 255 * 80 - 80,
    "standardised": (X - X.mean()) / X.std(),
    "over its deviation": X / X.std(),
    "microvolts": X * 1e-7,
}


def loaded(images, **options):
    labels = Y[: len(images)]
    return load_data((images, labels, images, labels), **options)


@pytest.mark.parametrize("scale", SCALES)
def test_any_scale_keeps_its_levels_alone_and_in_company(scale):
    data = loaded(SCALES[scale])
    assert np.array_equal(data.train.images[:, 0, 0], X)
    assert np.array_equal(as_images(SCALES[scale][1], data.format)[0, 0, 0], X[1])


@pytest.mark.parametrize("scale", ["10 bits", "14 bits", "signed", "decibels"])
def test_files_get_one_scale_too(tmp_path, scale):
    values = SCALES[scale]
    paths = [tmp_path / f"{n}.tif" for n in range(len(X))]
    for path, image in zip(paths, values, strict=True):
        Image.fromarray(image.astype(np.int32) if scale == "signed" else image).save(path)
    data = loaded(paths)
    assert np.array_equal(data.train.images[:, 0, 0], X)
    assert np.array_equal(read_images([paths[1]], data.format)[0, 0, 0], X[1])


def test_one_bright_pixel_changes_no_other():
    test = X.astype(np.uint16)
    test[0, 0, 0] = 256
    data = load_data((X.astype(np.uint16), Y, test, Y))
    assert np.array_equal(data.test.images[:, 0, 0], test.clip(max=255))
    stuck = X.astype(np.uint16) * 4
    stuck[0, 0, 0] = 65535
    assert len(np.unique(loaded(stuck).train.images)) > 60


def test_dim_bytes_as_floats_stay_as_dim_as_their_files():
    assert np.array_equal(loaded(X // 8 / 255).train.images[:, 0, 0], X // 8)


@pytest.mark.parametrize("trained", [X, X / 255, X * 1.0, X.astype(np.uint16) * 257])
@pytest.mark.parametrize("given", [X, X / 255, X.astype(np.uint16) * 257])
def test_a_network_of_ordinary_pictures_takes_every_usual_scale(trained, given):
    assert np.array_equal(as_images(given, loaded(trained).format)[:, 0, 0], X)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (SCALES["12 bits"], X / 255, "trained on values from 0 to 4080"),
        (SCALES["10 bits"], SCALES["14 bits"], "trained on values from 0 to 1020"),
        (SCALES["decibels"], X / 255, "trained on values from -80 to 0"),
        (X, SCALES["12 bits"], "uses fewer bits"),
        (X / 255, SCALES["over its deviation"], "normalisation"),
    ],
    ids=range(5),
)
def test_another_scale_is_refused(trained, given, message):
    with pytest.raises(UserError, match=message):
        as_images(given, loaded(trained).format)


def test_data_that_was_loaded_apart_comes_to_the_networks_scale():
    data, dim = loaded(SCALES["12 bits"]), loaded(SCALES["12 bits"] // 2)
    for images in (
        as_images(dim.test, data.format),
        load_test(dim, data.format, data.classes).images,
        load_test(dim.test, data.format, data.classes).images,
    ):
        assert abs(images[:, 0, 0] - X / 2).max() <= 0.5
    assert load_data(data, size=(6, 6)).span == data.span


def test_the_run_and_the_circuit_keep_the_scale(tmp_path):
    train = tiny_data().train
    deep = train.images.astype(np.uint16) * 16
    train_tiny(out=tmp_path / "run", data=(deep, train.labels)).export(tmp_path / "circuit")
    run = sffl_snn.load(tmp_path / "run")
    assert run.predict(deep // 16) == run.predict(np.rint(train.images / 16).astype(np.uint8))
    assert load_circuit(tmp_path / "circuit").encoder.format == run.trained.encoder.format
    assert run.trained.encoder.format.span == (0, 4080)


def test_two_channels_are_what_the_user_says():
    two = np.stack([X, X[::-1]], axis=1) // 64
    with pytest.raises(UserError, match="--kind images or --kind events"):
        loaded(two)
    pictures, events = loaded(two, size=(6, 6), kind="images"), loaded(two[:, None], size=(6, 6))
    assert pictures.train.images.mean() == pytest.approx(two.mean(), abs=0.2)
    assert events.train.images.sum() == two.sum()
    assert loaded(two, kind="images").checksum() != loaded(two[:, None]).checksum()
    assert loaded(two / 3).format.kind == "images"  # no count is a fraction
    assert train_tiny(data=(two, Y), kind="images").trained.encoder.format.kind == "images"


def test_a_fourth_channel_survives(tmp_path):
    white = np.stack([np.full_like(X, 255)] * 3 + [X], axis=-1)
    data = loaded(white)
    assert np.array_equal(data.train.images[:, 0], np.moveaxis(white, -1, 1))
    small = loaded(np.stack([X, X, X, X // 8], axis=-1), size=(6, 6))
    picture = Image.fromarray(np.stack([X[0]] * 3 + [X[0] // 8], axis=-1))
    assert np.array_equal(as_images(picture, small.format)[0], small.train.images[0])


@pytest.mark.parametrize(
    ("shape", "kind", "colour"),
    [((3,), None, True), ((4,), None, True), ((2,), "images", False), ((4, 3), "events", False)],
)
def test_only_pictures_have_colour(shape, kind, colour):
    images = np.random.default_rng(0).integers(0, 9, (10, *shape, 6, 6), np.uint8)
    axis = 1 if kind == "events" else None
    assert loaded(images, kind=kind, time_axis=axis).traits()["colour"] == colour


def test_documented_axes_are_kept():
    frames = np.random.default_rng(0).poisson(1, (10, 25, 39, 1, 1))
    assert np.array_equal(loaded(frames, kind="events").train.images, frames)
    with pytest.raises(UserError, match="moveaxis"):
        loaded(np.zeros((10, 4, 8, 8, 2)), kind="images")


@pytest.mark.parametrize("shape", [(3, 1, 70), (4, 2, 64), (8, 1, 70)])
def test_a_line_sensor_keeps_its_time(shape):
    frames = np.random.default_rng(0).poisson(1, (10, *shape)).astype(np.int16)
    with pytest.raises(UserError, match=r"pictures or counts of events.*--kind"):
        loaded(frames)
    data = loaded(frames, time_axis=1)
    assert np.array_equal(data.train.images[:, :, :, 0], frames)
    for given, count in (frames, 10), (frames[0], 1), (data.train.images[0], 1):
        assert np.array_equal(as_images(given, data.format), data.train.images[:count])


def test_large_counts_are_scaled_and_no_event_vanishes():
    counts = np.random.default_rng(0).choice([0, 1, 300, 600, 1020], (10, 3, 2, 6, 6))
    assert np.array_equal(loaded(counts).train.images, np.ceil(counts / 4))
    with pytest.raises(UserError, match="pictures or counts of events"):
        loaded(counts[:, :, :1])


@pytest.mark.parametrize(("weight", "scale"), [(1, 1.0), (2, 0.5)])
def test_an_encoder_may_only_clip(weight, scale):
    kernel = np.full((1, 1, 1, 1), weight, np.int16)
    encoder = PixelEncoder(
        InputFormat((1, 1, 12, 12)), np.zeros(1, np.uint8), kernel, scale, limit=100
    )
    inputs = encoder(X[:, None, None])
    assert inputs.dtype == np.int8 and np.array_equal(inputs[:, 0, 0], X.clip(max=100))
