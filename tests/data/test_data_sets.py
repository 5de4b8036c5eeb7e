"""The sample, IDX files, .npz archives and downloads."""

import gzip
import hashlib
import struct
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import filelock
import numpy as np
import pytest
from torchvision import datasets

from sffl_chip.errors import UserError
from sffl_snn.data import load_data

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 5, 6), np.uint8)
LABELS = np.arange(10, dtype=np.uint8) % 2


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, pattern="{}-{}-idx{}-ubyte.gz", pack=gzip.compress):
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 10), ("t10k", 4)):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            (folder / pattern.format(split, kind, array.ndim)).write_bytes(pack(idx(array[:count])))


def assert_is_the_data(data):
    assert np.array_equal(data.train.images[:, 0, 0], IMAGES)
    assert np.array_equal(data.test.images[:, 0, 0], IMAGES[:4])
    assert np.array_equal(data.train.labels, LABELS)


def test_the_sample():
    data = load_data("sample")
    assert (data.shape, data.source) == ((1, 1, 28, 28), "sample")
    assert np.bincount(data.train.labels).tolist() == [600] * 10
    assert np.bincount(data.test.labels).tolist() == [200] * 10
    assert [data.classes[i] for i in data.train.labels[:2]] == ["Ankle boot", "T-shirt/top"]


def test_loading_imports_no_torch():
    code = "import sys, sffl_snn.data as d; d.load_data('sample'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("place", "pattern", "pack"),
    [
        ("", "{}-{}-idx{}-ubyte.gz", gzip.compress),
        ("", "{}-{}-idx{}-ubyte.gz", bytes),
        ("", "{}-{}.idx{}-ubyte", bytes),
        ("MNIST/raw", "emnist-digits-{}-{}-idx{}-ubyte", bytes),
    ],
)
def test_idx_folders(tmp_path, place, pattern, pack):
    write_idx(tmp_path / place, pattern, pack)
    assert_is_the_data(load_data(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx(IMAGES))[:-20], "ended"),
        (idx(IMAGES[:9]), "9 images but 10 labels"),
        (b"<html>", "not an IDX file"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**31, 999, 999), "memory"),
    ],
    ids=range(5),
)
def test_broken_idx_files(tmp_path, content, message):
    write_idx(tmp_path)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(UserError, match=f"train-images.*{message}"):
        load_data(tmp_path)


def test_two_idx_sets_are_both_named(tmp_path):
    for name in ("FashionMNIST", "KMNIST"):
        write_idx(tmp_path / name / "raw")
    with pytest.raises(UserError, match=r"2 data sets: .*FashionMNIST and .*KMNIST"):
        load_data(tmp_path)


def test_npz_with_class_names(tmp_path):
    arrays = {"X_train": IMAGES, "y_train": LABELS, "X_test": IMAGES[:4], "y_test": LABELS[:4]}
    np.savez(tmp_path / "data.npz", classes=["zebra", "ant"], **arrays)
    data = load_data(tmp_path / "data.npz")
    assert_is_the_data(data)
    assert data.classes == ("zebra", "ant")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": IMAGES}, "has the arrays pictures"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES}, "no y_test"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "could run code"),
        ({"x": 3, "y": LABELS}, "single value"),
    ],
)
def test_broken_npz(tmp_path, arrays, message):
    path = tmp_path / "data.npz"
    np.savez(path, **arrays)
    with pytest.raises(UserError, match=f"data.npz.*{message}"):
        load_data(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="truncated"):
        load_data(path)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder on a loopback server, which torchvision takes for Fashion-MNIST's only mirror."""
    folder = tmp_path / "mirror"
    write_idx(folder)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    files = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in folder.iterdir()]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        datasets.FashionMNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"]
    )
    monkeypatch.setattr(datasets.FashionMNIST, "resources", files)
    yield folder
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fault", ["absent", "corrupt"])
def test_a_failed_download_says_so_and_the_next_one_mends_it(tmp_path, mirror, capsys, fault):
    load = partial(load_data, "fashion-mnist", data_dir=tmp_path / "cache")
    file = mirror / "t10k-labels-idx1-ubyte.gz"
    whole = file.read_bytes()
    file.unlink() if fault == "absent" else file.write_bytes(whole[:9])
    with pytest.raises(UserError, match=r"Cannot download fashion-mnist into .*cache"):
        load()
    file.write_bytes(whole)
    assert_is_the_data(load())
    file.unlink()
    assert load().classes == ("T-shirt/top", "Trouser")
    assert capsys.readouterr().out == ""


def test_nobody_else_can_download_into_the_same_files(tmp_path, monkeypatch):
    def download(root, train, download):
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(root / ".mnist.lock").acquire(timeout=0)
        return SimpleNamespace(data=IMAGES, targets=LABELS)

    monkeypatch.setattr(datasets, "MNIST", download)
    assert len(load_data("mnist", data_dir=tmp_path / "new").train) == 10


def test_cifar_keeps_its_class_names(tmp_path, monkeypatch):
    images = np.stack([IMAGES] * 3, axis=3)
    split = SimpleNamespace(
        data=images, targets=LABELS.tolist(), classes=["airplane", "automobile"]
    )
    monkeypatch.setattr(datasets, "CIFAR10", lambda root, train, download: split)
    data = load_data("cifar10", data_dir=tmp_path)
    assert (data.shape, data.classes) == ((1, 3, 5, 6), ("airplane", "automobile"))
