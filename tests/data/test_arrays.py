import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import UNLABELLED, as_images, load_data
from sffl_snn.data.readers import memory

RGB = np.random.default_rng(0).integers(0, 256, (10, 6, 7, 3), np.uint8)
RGB[0] = RGB[0] % 2  # nearly black
PLANES = RGB.transpose(0, 3, 1, 2)
GREY = RGB[..., 0]
Y = np.arange(10) % 2

FORMS = {
    "channels last": RGB,
    "channels first": PLANES,
    "with frames": PLANES[:, None],
    "0 to 1": RGB / 255,
    "half precision": (RGB / 255).astype(np.float16),
    "0 to 255": RGB.astype(np.float32),
    "int64": RGB.astype(np.int64),
    "16 bits": RGB.astype(np.uint16) * 257,
    "8 bits in 16": RGB.astype(np.uint16),
    "opaque alpha": np.concatenate([RGB, np.full((10, 6, 7, 1), 255, np.uint8)], axis=3),
    "tensor": (torch.tensor(PLANES) / 255).requires_grad_(),
    "list of floats": list(RGB.astype(float)),
    "nested lists": RGB.tolist(),
    "Pillow": [Image.fromarray(image) for image in RGB],
    "mixed": [Image.fromarray(RGB[0]), *(RGB[1:5] / 255), *PLANES[5:]],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels_in_training_and_inference(form):
    images = FORMS[form]
    data = load_data((images, Y, images, torch.tensor(Y)))
    assert (data.classes, data.source, data.train.labels.tolist()) == (("0", "1"), "", Y.tolist())
    for found in (data.train.images, data.test.images, as_images(images, data.format)):
        assert found.dtype == np.uint8
        assert np.array_equal(found, PLANES[:, None])
    if form != "8 bits in 16":
        assert np.array_equal(as_images(images[7], data.format), PLANES[7:8, None])


def test_one_dark_image_stays_dark_or_is_refused():
    shape = InputFormat((1, 3, 6, 7))
    for image in (RGB[0], RGB[0] / 255):
        assert np.array_equal(as_images(image, shape)[0, 0], PLANES[0])
    assert as_images(RGB[0].astype(bool), shape).max() == 255
    with pytest.raises(UserError, match="only 0 and 1"):
        as_images(RGB[0].astype(float), shape)


@pytest.mark.parametrize(
    ("array", "count"),
    [(GREY[1], 1), (GREY[:1], 1), (GREY[:3], 3), (GREY[1, ..., None], 1), (GREY[:2, None], 2),
     (GREY[1].ravel(), 1), (GREY.reshape(10, -1), 10), (RGB[1], 1), ([], 0)],
)  # fmt: skip
def test_one_grey_image_or_many(array, count):
    assert as_images(array, InputFormat((1, 1, 6, 7))).shape == (count, 1, 1, 6, 7)


def test_arrays_and_files_shrink_alike(tmp_path):
    photo = np.random.default_rng(1).integers(0, 256, (150, 200, 3), np.uint8)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    data = load_data(([photo, RGB[1], photo], [0, 1, 1]))
    assert data.shape == (1, 3, 55, 74)
    for image in (tmp_path / "photo.png", photo / 255, Image.fromarray(photo)):
        assert np.array_equal(as_images(image, data.format)[0], data.train.images[0])
    assert load_data(data, size=(5, 9)).shape == (1, 3, 5, 9)
    assert load_data(data) is data


def test_many_channels_resize_one_by_one():
    bands = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None, None], (10, 6, 8, 8))
    data = load_data((bands, Y), size=(4, 4))
    assert np.array_equal(data.train.images[0, 0], bands[0, :, :4, :4])


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        ([10, 2, 10, 2], ("2", "10"), [1, 0, 1, 0]),
        (np.array([[7.0], [3], [7], [3]]), ("3", "7"), [1, 0, 1, 0]),
        (np.eye(2)[[1, 0, 1, 0]], ("0", "1"), [1, 0, 1, 0]),
        (pd.Series(["é", "e\u0301", "b", "b"]), ("b", "é"), [1, 1, 0, 0]),
        (np.array([b"x", b"y", b"x", b"y"]), ("x", "y"), [0, 1, 0, 1]),
        (["a", "A", "a", "A"], ("A", "a"), [1, 0, 1, 0]),
        ([-1, 1, -1, 1], ("-1", "1"), [0, 1, 0, 1]),
        ([0, 1, -1, None], ("0", "1"), [0, 1, UNLABELLED, UNLABELLED]),
    ],
)
def test_any_labels(labels, classes, indices):
    data = load_data((GREY[:4], labels, GREY[:1], labels[:1]))
    assert (data.classes, data.train.labels.tolist()) == (classes, indices)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((GREY, Y[:9]), "10 images but 9 labels"),
        ((GREY[:0], Y[:0]), "no images"),
        ((GREY, Y * 0), "1 class.*'0'"),
        ((GREY, np.arange(10)), "one image in each class"),
        ((GREY, np.where(Y, np.nan, 1)), "Label 1 .* is NaN"),
        ((GREY, np.ones((10, 3))), "one-hot"),
        ((np.where(GREY > 200, np.nan, GREY), Y), "NaN"),
        ((GREY, Y, GREY / 128 - 1, Y), "normalisation"),
        ((GREY, Y, GREY / 200, Y), "0 to 1 or 0 to 255"),
        ((GREY, Y, GREY * 4.0, Y), "0 to 1 or 0 to 255"),
        ((GREY, ["cat", "dog", "CAT", "dog", "cat"] * 2), "'CAT' and 'cat'"),
        ((GREY, ["cat", "dog"] * 5, GREY, ["Cat"] * 10), "'Cat', but training spells it 'cat'"),
        (([[1, 2, 3, 4], [1, 2]], [0, 1]), "unequal lengths"),
        ((GREY.astype(complex), Y), "complex"),
        ((GREY.reshape(10, -1), Y), "42 pixel values"),
        ((np.zeros((10, 3, 9, 3)), Y), "first or last"),
        ((np.zeros((10, 70, 8, 8)), Y), "70 channels.*64"),
        ((GREY, Y, GREY, Y + 1), "x_test has classes .*'2'"),
        ((GREY, Y, GREY), "Give a name"),
        ("mnsit", "Did you mean 'mnist'"),
        ("", "no file or folder"),
    ],
)
def test_mistakes_name_their_cause(source, message):
    with pytest.raises(UserError, match=message):
        load_data(source)


@pytest.mark.parametrize("size", [(0, 4), (4, 1025), 32, (4.5, 4)])
def test_size_limit(size):
    with pytest.raises(UserError, match="1 to 1,024"):
        load_data((GREY, Y), size=size)


def test_memory_limit():
    images = np.broadcast_to(np.uint8(0), (200_000, 64, 8, 8))
    with pytest.raises(UserError, match="half of this machine's memory"):
        load_data((images, np.arange(200_000) % 2), size=(1024, 1024))


class Stream(IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": label} for image, label in zip(RGB, Y, strict=True))


@pytest.mark.parametrize("kept_bytes", [0, 2**30])
def test_datasets(monkeypatch, kept_bytes):
    monkeypatch.setattr(memory, "_KEPT_BYTES", kept_bytes)
    dataset = TensorDataset(torch.tensor(PLANES).float(), torch.tensor(Y))
    dataset.classes = ["night", "day"]
    data = load_data((Subset(dataset, range(6)), Subset(dataset, range(6, 10))))
    assert (data.classes, data.test.labels.tolist()) == (("night", "day"), [0, 1, 0, 1])
    assert np.array_equal(data.train.images[:, 0], PLANES[:6])
    for source in (dataset, Stream()):
        assert np.array_equal(load_data(source).test.images, load_data((RGB, Y)).test.images)


def test_each_dataset_names_its_own_labels():
    def named(*classes):
        dataset = TensorDataset(torch.tensor(PLANES), torch.arange(10) % len(classes))
        dataset.classes = list(classes)
        return dataset

    train, test = named("ant", "bee", "cat"), named("bee", "cat")
    for given, expected in [
        (test, ["bee", "cat"] * 5),
        (Subset(test, [1, 2]), ["cat", "bee"]),
        (Subset(ConcatDataset([train, test]), [0, 10, 11]), ["ant", "bee", "cat"]),
        (TensorDataset(*test.tensors), ["ant", "bee"] * 5),
    ]:
        data = load_data((train, given))
        assert [data.classes[label] for label in data.test.labels] == expected


def test_sparse_tensors_are_read_as_dense_ones():
    frames = torch.tensor(np.random.default_rng(0).poisson(0.2, (10, 3, 2, 6, 6)))
    for sparse in (frames.to_sparse(), [each.to_sparse() for each in frames]):
        assert np.array_equal(load_data((sparse, Y, sparse, Y)).train.images, frames)


class Recordings:
    """Like a Tonic data set under ToFrame(time_window=...): int16 counts, of unequal lengths."""

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return np.ones((3 + index % 3, 2, 6, 6), np.int16), index % 2


def test_event_counts_are_padded_and_never_rescaled():
    data = load_data((Recordings(), Recordings()))
    assert data.shape == (5, 2, 6, 6)
    assert data.train.images[0, :, 1, 2, 3].tolist() == [1, 1, 1, 0, 0]
    frames = torch.tensor(Recordings()[0][0]).float()
    assert np.array_equal(as_images(frames, data.format)[0], data.train.images[0])
    assert as_images(frames * 300, data.format).max() == 255
    assert np.array_equal(
        as_images(frames[0], InputFormat((1, 2, 6, 6), "events")), np.ones((1, 1, 2, 6, 6))
    )


def test_resizing_event_frames_keeps_every_event():
    counts = np.random.default_rng(0).poisson(1, (3, 2, 7, 6))
    small = as_images(counts, InputFormat((3, 2, 3, 3), "events"))[0]
    assert np.array_equal(small.sum(axis=(2, 3)), counts.sum(axis=(2, 3)))
    assert small[1, 0, 0, 2] == counts[1, 0, :3, 4:].sum()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.full((3, 2, 6, 6), 0.5), "whole number"),
        (np.ones((4, 2, 6, 6)), "up to 3 frame"),
        ([np.zeros(9, [("x", int), ("y", int), ("t", int), ("p", int)])], "ToFrame"),
        (Image.new("L", (6, 6)), "Give it arrays"),
    ],
)
def test_wrong_event_frames(frames, message):
    with pytest.raises(UserError, match=message):
        as_images(frames, InputFormat((3, 2, 6, 6), "events"))
