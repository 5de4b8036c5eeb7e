import logging

import numpy as np
import pytest

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat
from sffl_snn.data import UNLABELLED, Data, Split, load_data, load_test
from sffl_snn.data.splits import held_out


def numbered(*sizes, unlabelled=0):
    """Each image holds its own index."""
    labels = np.repeat([*range(len(sizes)), UNLABELLED], [*sizes, unlabelled])
    return Split(np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1, 1), labels)


def numbers(split):
    return split.images.ravel().tolist()


@pytest.mark.parametrize("seed", range(20))
def test_a_subset_keeps_each_class_in_its_share(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 50, 5)
    split, count = numbered(*sizes), int(rng.integers(5, sizes.sum()))
    subset = split.subset(count, seed)
    counts = np.bincount(subset.labels, minlength=5)
    assert len(set(numbers(subset))) == count
    assert counts.min() >= 1
    assert np.abs(counts - sizes * count / sizes.sum()).max() < 2.5
    assert np.array_equal(subset.labels, split.labels[numbers(subset)])


def test_a_subset_is_shuffled_by_its_seed():
    data = Data(numbered(50, 50), numbered(10, 10), ("a", "b"))
    first, again, other = (data.subset(train=40, seed=seed) for seed in (1, 1, 2))
    assert numbers(first.train) == numbers(again.train) != numbers(other.train)
    assert numbers(first.test) != sorted(numbers(first.test)) == list(range(20))
    assert len(data.subset(train=1000).train) == 100
    with pytest.raises(UserError, match="at least 1"):
        data.subset(test=0)


def test_validation_images_are_labelled_and_leave_training():
    data = Data(numbered(60, 30, unlabelled=40), numbered(1, 1), ("a", "b"))
    tuning = data.validation(30)
    assert np.bincount(tuning.test.labels).tolist() == [20, 10]
    assert sorted(numbers(tuning.train) + numbers(tuning.test)) == list(range(130))
    assert len(tuning.train.labelled()) == 60
    with pytest.raises(UserError, match="1 to 88"):
        data.validation(89)


def test_a_fifth_of_each_class_is_held_out_and_one_always_trains():
    labels = numbered(50, 10, 2, 1, unlabelled=9).labels
    assert np.bincount(labels[held_out(labels)], minlength=4).tolist() == [10, 2, 1, 0]


def test_the_hold_out_is_the_one_that_saved_runs_rely_on():
    assert np.flatnonzero(held_out(np.arange(20) % 2)).tolist() == [2, 3, 11, 18]


@pytest.fixture
def unsplit(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (60, 6, 6), np.uint8)
    np.savez(tmp_path / "all.npz", x=images[:40], y=np.arange(40) % 2)
    return tmp_path / "all.npz", images


def test_only_the_training_source_is_held_out_again(unsplit, caplog):
    path, _ = unsplit
    with caplog.at_level(logging.WARNING, "sffl_snn"):
        data = load_data(path)
    assert "holding out 8 of its 40" in caplog.text
    again = load_test(str(path), data.format, data.classes, trained_on=data.source)
    assert np.array_equal(again.images, data.test.images)
    assert len(load_test(path, data.format, data.classes, trained_on="sample")) == 40


def test_training_images_stay_out_of_the_test_when_the_source_moves_or_grows(unsplit):
    path, images = unsplit
    data = load_data(path)

    def test_split(source):
        return load_test(
            source, data.format, data.classes, trained_on=data.source, seen=data.seen()
        )

    assert np.array_equal(test_split(path.rename(path.with_stem("moved"))).images, data.test.images)
    np.savez(path, x=images[::-1], y=np.arange(60) % 2)
    trained = {image.tobytes() for image in data.train.images}
    assert [image.tobytes() in trained for image in test_split(path).images].count(True) == 0
    assert len(test_split((data.train.images, data.train.labels))) == 32


@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_on_one_side(tmp_path, seed):
    rng = np.random.default_rng(seed)
    which = rng.integers(40, size=150)
    images = rng.integers(0, 256, (40, 4, 4), np.uint8)[which]
    labels = np.where(rng.random(150) < 0.1, UNLABELLED, which % 2)
    np.savez(tmp_path / "all.npz", x=images, y=labels)
    data = load_data(tmp_path / "all.npz")
    for each in (data, data.validation(10)):
        train, test = ({image.tobytes() for image in s.images} for s in (each.train, each.test))
        assert not train & test and 6 <= len(test) <= 10
    assert len(data.train.labelled()) + len(data.test) == np.count_nonzero(labels != UNLABELLED)
    for name in (data.source, ""):
        again = load_test(data.source, data.format, data.classes, trained_on=name, seen=data.seen())
        assert np.array_equal(again.images, data.test.images)


def test_test_labels_map_by_name():
    images = np.zeros((3, 4, 4), np.uint8)
    test = load_test(
        (images, ["dog", "ant", "dog"]), InputFormat((1, 3, 2, 2)), ("dog", "cat", "ant")
    )
    assert test.labels.tolist() == [0, 2, 0]
    assert test.images.shape == (3, 1, 3, 2, 2)
    with pytest.raises(UserError, match="not in the training data: 'ant'"):
        load_test((images, ["dog", "ant", "dog"]), InputFormat((1, 1, 4, 4)), ("dog", "cat"))
