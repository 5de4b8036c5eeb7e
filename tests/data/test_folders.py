import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from sffl_chip.errors import UserError
from sffl_snn.data import UNLABELLED, as_images, load_data, load_test


def save(root, *names, colour=100, size=(6, 4)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour if isinstance(colour, str) else (colour,) * 3).save(
            root / name
        )


def test_a_folder_as_people_keep_it(tmp_path, caplog):
    save(tmp_path, "Train/cafe\u0301/1.PNG", "Train/cafe\u0301/more/ñ.bmp", colour=10)
    save(tmp_path, "Train/dog/a.tiff", colour=20, size=(30, 20))
    save(tmp_path, "Train/dog/.ipynb_checkpoints/a.png", "Train/.hidden/a.png", "__MACOSX/x/a.png")
    save(tmp_path, "unlabeled/a.png", colour=30)
    save(tmp_path, "val/caf\u00e9/a.webp", "val/dog/b.JPG")
    for name in ("._1.PNG", "Thumbs.db", "notes.txt"):
        (tmp_path / "Train/dog" / name).write_text("no image")
    (tmp_path / "Train/dog/loop").symlink_to(tmp_path / "Train")
    data = load_data(tmp_path)
    assert (data.classes, data.shape, data.source) == (("café", "dog"), (1, 1, 4, 6), str(tmp_path))
    assert data.train.labels.tolist() == [0, 0, 1, UNLABELLED]
    assert data.train.images[:, 0, 0, 0, 0].tolist() == [10, 10, 20, 30]
    assert data.test.labels.tolist() == [0, 1]
    assert "Skipped 1 file" in caplog.text


def test_a_class_may_be_called_train(tmp_path):
    save(tmp_path, "train/1.png", "train/2.png", "bus/1.png", "bus/2.png")
    assert load_data(tmp_path).classes == ("bus", "train")


def test_large_photos_shrink_and_one_in_colour_makes_all_colour(tmp_path, caplog):
    save(tmp_path, "a/1.jpg", "a/2.jpg", "b/1.jpg", size=(1600, 900))
    save(tmp_path, "b/2.png", colour="red", size=(300, 500))
    data = load_data(tmp_path)
    assert data.shape == (1, 3, 48, 85)
    assert "900×1600 shrink to 48×85" in caplog.text
    assert np.array_equal(load_data(ImageFolder(tmp_path)).train.images, data.train.images)
    assert as_images(str(tmp_path / "b/2.png"), data.shape)[0, 0, :, 9, 9].tolist() == [255, 0, 0]
    assert load_data(tmp_path, size=(8, 9)).shape == (1, 3, 8, 9)


def test_testing_decodes_no_training_image(tmp_path):
    for level in range(10):
        save(tmp_path, f"{level % 2}/{level}.png", colour=level)
    data = load_data(tmp_path)
    for level in data.train.images[:, 0, 0, 0, 0]:
        (tmp_path / f"{level % 2}/{level}.png").write_text("broken")
    test = load_test(tmp_path, data.shape, data.classes, trained_on=data.source)
    assert np.array_equal(test.images, data.test.images)


@pytest.mark.parametrize(
    ("images", "others", "message"),
    [
        (["a/1.png", "a/2.png"], ["b/notes.txt"], "class folder .*b has no images"),
        (["a/1.png", "a/2.png"], [], "1 class"),
        (["1.png", "2.png"], [], "no class folders"),
        (["train/a/1.png", "train/b/1.png", "test/1.png"], [], "test has no class folders"),
        (["train/1.png", "test/1.png"], [], "train has no class folders"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], [], "test has classes .*'c'"),
        (["a/1.png", "b/1.png"], ["b/2.png"], "2.png is damaged"),
        (["a/1.png", "b/1.png"], ["b/2.HEIC"], "2.HEIC .* format"),
    ],
)
def test_broken_folders(tmp_path, images, others, message):
    save(tmp_path, *images)
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("no image")
    with pytest.raises(UserError, match=message):
        load_data(tmp_path)


def test_blank_images_are_refused(tmp_path):
    save(tmp_path, "a/1.png", "a/2.png", "b/1.png", colour="white")
    with pytest.raises(UserError, match="only white"):
        load_data(tmp_path)
