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
    assert "900×1600 shrinks to 48×85" in caplog.text
    assert np.array_equal(load_data(ImageFolder(tmp_path)).train.images, data.train.images)
    assert as_images(str(tmp_path / "b/2.png"), data.format)[0, 0, :, 9, 9].tolist() == [255, 0, 0]
    assert load_data(tmp_path, size=(8, 9)).shape == (1, 3, 8, 9)


def test_testing_decodes_no_training_image(tmp_path):
    for level in range(10):
        save(tmp_path, f"{level % 2}/{level}.png", colour=level)
    data = load_data(tmp_path)
    for level in data.train.images[:, 0, 0, 0, 0]:
        (tmp_path / f"{level % 2}/{level}.png").write_text("broken")
    test = load_test(tmp_path, data.format, data.classes, trained_on=data.source)
    assert np.array_equal(test.images, data.test.images)


@pytest.mark.parametrize(
    ("images", "others", "message"),
    [
        (["a/1.png", "a/2.png"], ["b/notes.txt"], "class folder .*b has no images"),
        (["a/1.png", "a/2.png"], [], "1 class"),
        (["1.png", "2.png"], [], "no class folders"),
        (["training_set/1.png", "test_set/1.png"], [], "training_set has no class folders"),
        (["A/cat/1.png", "A/dog/1.png", "B/cat/1.png"], [], "A and B hold .* same names.*cat"),
        ([f"fold{n}/{c}/1.png" for n in range(5) for c in "ab"], [], "fold0 and .* same names"),
        (["train1/a/1.png", "train2/a/1.png", "test/a/1.png"], [], "train1 and train2"),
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


def shades(root, *names):
    """Each image's shade is its place among the names."""
    for shade, name in enumerate(names):
        save(root, name, colour=shade)


def content(split):
    return {
        int(image.max()): split.classes[n]
        for image, n in zip(split.images, split.labels, strict=True)
    }


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("TrainData", "ValData"),
        ("trainset", "test"),
    ],
)
def test_split_folders_are_known_by_a_word_in_their_names(tmp_path, train, test):
    shades(tmp_path, f"{train}/cat/1.png", f"{train}/dog/1.png", f"{test}/dog/1.png")
    data = load_data(tmp_path)
    assert (content(data.train), content(data.test)) == ({0: "cat", 1: "dog"}, {2: "dog"})


@pytest.mark.parametrize(
    ("root", "folders"),
    [
        ("", ["cat/images", "dog/images"]),
        ("", ["train_station/a", "train_station/b", "zoo/c", "zoo/d"]),
        ("train", ["cat/in", "cat/out", "dog/in", "dog/out"]),
    ],
)
def test_class_folders_may_have_subfolders(tmp_path, root, folders):
    shades(tmp_path / root, *(f"{folder}/{n}.png" for folder in folders for n in range(2)))
    assert set(load_data(tmp_path).classes) == {folder.split("/")[0] for folder in folders}


def test_a_test_image_folder_may_lack_a_class(tmp_path):
    shades(tmp_path, "train/ant/1.png", "train/bee/1.png", "test/bee/1.png")
    data = load_data((ImageFolder(tmp_path / "train"), ImageFolder(tmp_path / "test")))
    assert content(data.test) == {2: "bee"}


TRAIN = ["train/cat/a.png", "train/cat/b.png", "train/dog/c.png", "train/dog/d.png"]
FLAT = ["1.png", "2.png", "3.png", "4.png"]
TABLE = "id,label\n1,cat\n2,cat\n3,dog\n4,dog\n"
LAYOUTS = {  # images, other files, and the test split if there is one
    "unlabelled test": ([*TRAIN, "test/e.png"], {}, None),
    "unlabelled test, and val": ([*TRAIN, "val/dog/e.png", "test/test/f.png"], {}, {4: "dog"}),
    "Tiny-ImageNet": (
        [name[:10] + "images/" + name[10:] for name in TRAIN]
        + ["val/images/val_0.png", "val/images/val_1.png", "test/images/test_0.png"],
        {
            "val/val_annotations.txt": "val_0.png\tdog\t0\t3\t9\nval_1.png\tcat\t1\t2\t8\n",
            "train/cat/cat_boxes.txt": "a.png\t0\t1\t9\t9\n",
            "wnids.txt": "cat\ndog\n",
            "words.txt": "cat\tsmall, furry\ndog\tloud\n",
        },
        {4: "dog", 5: "cat"},
    ),
    "flat": (FLAT, {"labels.csv": TABLE, "README.txt": "My pets.\nOf 2024, mostly"}, None),
    "no header": (FLAT, {"x.tsv": "1.png\tcat\n2.PNG\tcat\n3.png\tdog\n4.png\tdog"}, None),
    "paths, and an index": (
        [f"images/{name}" for name in FLAT],
        {
            "pets.csv": ",breed,file\n1,dog,images\\4.png\n2,dog,images\\3.png\n"
            "3,cat,images\\2.png\n4,cat,images\\1.png"
        },
        None,
    ),
    "a competition": (
        [*(f"train/{name}" for name in FLAT), "test/1.png", "test/5.png"],
        {"labels.csv": TABLE, "sampleSubmission.csv": "id,label\n1,cat\n5,cat\n"},
        None,
    ),
    "a table for each split": (
        [*FLAT, "5.png", "6.png"],
        {"train.csv": TABLE, "test.csv": "id,label\n5,dog\n6,cat\n"},
        {4: "dog", 5: "cat"},
    ),
    "one table for both splits": (
        [*(f"train/{name}" for name in FLAT), "test/5.png"],
        {"labels.csv": TABLE + "5,dog\n"},
        {4: "dog"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_sets_as_they_are_distributed(tmp_path, layout):
    images, files, test = LAYOUTS[layout]
    shades(tmp_path, *images)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    data = load_data(tmp_path)
    expected = {0: "cat", 1: "cat", 2: "dog", 3: "dog"}
    if test:
        assert (content(data.train), content(data.test)) == (expected, test)
    else:
        assert content(data.train) | content(data.test) == expected and len(data.test) == 2


def test_an_unlabelled_folder_joins_the_files_that_a_table_labels(tmp_path, caplog):
    shades(tmp_path, *(f"train/{name}" for name in FLAT), "unlabelled/9.png")
    (tmp_path / "labels.csv").write_text("# My pets\n" + TABLE)
    train = load_data(tmp_path).train
    assert train.images[train.labels == UNLABELLED].max() == 4
    assert "Skipped" not in caplog.text


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([TABLE + "4,cat\n"], "line 6, labels 4.png as 'cat', but an earlier line as 'dog'"),
        (["id,breed,age\n1,cat,3\n2,dog,3\n3,dog,3\n"], "'breed', 'age'.*Name one 'label'"),
        ([TABLE, TABLE], "0.csv and .*1.csv each label"),
    ],
)
def test_unclear_tables_of_labels(tmp_path, tables, message):
    shades(tmp_path, *FLAT)
    for number, text in enumerate(tables):
        (tmp_path / f"{number}.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        load_data(tmp_path)
