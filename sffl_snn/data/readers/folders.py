"""Folders of images or recordings, labelled by class folders, a table or their names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import check_format_is_read, is_recording_file
from sffl_chip.inputs.format import Kind
from sffl_snn.data.parts import NO_LABEL, Part, Parts, class_name, log
from sffl_snn.data.readers.files import entries, files_under, is_image, subfolders
from sffl_snn.data.readers.labels import Labels, labels_by_name, labels_from_table
from sffl_snn.data.readers.table import is_table

_SPLIT_WORDS = {  # a test folder is preferred to a validation folder
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "val": ("val", "valid", "validation"),
}
_UNLABELLED = ("unlabelled", "unlabeled")
_NO_CLASS = ("images", "unknown", *_UNLABELLED)  # as the only folder in a split
_ABOUT_THE_DATA = re.compile("label(s|$)|readme|licen[cs]e", re.IGNORECASE)  # names of text files
_MOST_SPLITS = 4  # more folders than that are likelier classes


def read_folder(root: Path, kind: Kind | None, label_pattern: str | None) -> Parts:
    """The files of a data set's folder, by split and with their labels: see docs/data.md."""
    data_set = _DataSet(root, _samples(root, kind), label_pattern)
    folders = subfolders(root)
    unlabelled = [folder for folder in folders if folder.name.lower() in _UNLABELLED]
    splits = _split_folders(root, [folder for folder in folders if folder not in unlabelled])
    if not splits:
        return _read_unsplit(data_set)

    train_folder, *test_folders = splits
    train = data_set.part(train_folder, _split_of(train_folder), unlabelled=unlabelled)
    if train is None:
        _refuse_unlabelled(train_folder)
    used = {train_folder, *unlabelled}
    test = None
    for folder in test_folders:  # the first that has labels
        test = data_set.part(folder, _split_of(folder), training=train)
        if test:
            used.add(folder)
            break
    for unused in sorted(set(folders) - used):
        log.warning("%s is not used.", unused)
    return Parts(train, test)


def _read_unsplit(data_set: "_DataSet") -> Parts:
    """Without folders for the splits, only tables such as train.csv and test.csv can make some."""
    root = data_set.root
    if not data_set.label_pattern:
        _check_are_classes(root)
    train = data_set.part(root, "train") or data_set.part(root, "test")
    if train is None:
        _refuse_unlabelled(root)
    if data_set.label_pattern or _class_folders(root):
        return Parts(train)
    test = data_set.part(root, "test", training=train) or data_set.part(root, "val", training=train)
    return Parts(train, test)


def _refuse_unlabelled(folder: Path) -> NoReturn:
    raise UserError(
        f"{folder} has no class folders. Put each class's files in a folder with its name, add a "
        "table of file names and labels, or set input.label_pattern, as to '{label}_*'."
    )


def _samples(root: Path, kind: Kind | None) -> set[Path]:
    """The files of that kind, or else of the commoner one. Others are previews or notes."""
    files = list(files_under(root))
    images = set(filter(is_image, files))
    recordings = set(filter(is_recording_file, files))
    texts = set(filter(is_table, recordings))
    event_lists = {path for path in texts if not _ABOUT_THE_DATA.search(path.stem)}
    recordings = max(recordings - texts, event_lists, key=len)
    if not recordings and (kind == "events" or not images):
        for path in files:
            check_format_is_read(path)
    if images and recordings and kind:
        return images if kind == "images" else recordings
    return max(images, recordings, key=len)


def _split_of(path: Path) -> str | None:
    """The split that a word in its name gives, as in training_set, seg_test or trainLabels.csv."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path.name)}
    words |= {re.sub(r"(data)?(set)?$", "", word) for word in words}
    return next((split for split in _SPLIT_WORDS if words.intersection(_SPLIT_WORDS[split])), None)


def _is_plainly_a_split(folder: Path) -> bool:
    """Whether its whole name is a word such as `train`."""
    return any(folder.name.lower() in words for words in _SPLIT_WORDS.values())


def _split_folders(root: Path, folders: list[Path]) -> list[Path]:
    """The training folder and then those to test on; none if the folders are classes."""
    plain = list(filter(_is_plainly_a_split, folders))
    splits = list(filter(_split_of, folders))
    found = set(map(_split_of, splits))
    only_training_among_others = len(found) == 1 and len(folders) > 1
    if len(folders) > _MOST_SPLITS or "train" not in found or only_training_among_others:
        # Beside other classes, a folder "train" of images holds the vehicle.
        splits = plain if any(map(subfolders, plain)) else []
    order: list[str | None] = [*_SPLIT_WORDS]
    splits.sort(key=lambda folder: (order.index(_split_of(folder)), folder not in plain))
    trains = [folder for folder in splits if _split_of(folder) == "train"]
    if len(trains) > 1 and trains[0] not in plain:
        raise UserError(
            f"{root} has the training folders {trains[0].name} and {trains[1].name}. Name the one "
            "to use train."
        )
    return [folder for folder in splits if folder not in trains[1:]]


def _check_are_classes(root: Path) -> None:
    """Folders that hold folders of the same names may be splits, whatever they are called."""
    if _is_plainly_a_split(root):
        return
    outer = subfolders(root)
    inner = [path for folder in outer for path in _class_folders(folder) if not _split_of(path)]
    uses = Counter(path.name.lower() for path in inner)
    shared = [name for name, count in uses.most_common() if count > 1]
    if (
        not shared or len(uses) == 1
    ):  # one name everywhere, such as cat/raw and dog/raw, is no class
        return
    few_enough_for_splits = len(outer) <= max(_MOST_SPLITS, len(shared))
    if few_enough_for_splits or uses[shared[0]] > len(outer) / 2:
        names = " and ".join(folder.name for folder in outer[:_MOST_SPLITS])
        raise UserError(
            f"In {root}, the folders {names} hold folders of the same names, such as {shared[0]}. "
            "If those are the classes, rename the outer folders train and test. If the outer ones "
            "are, move them into a folder train."
        )


def _class_folders(folder: Path) -> list[Path]:
    """Its subfolders, below any single one that is no class: archives unpack as name/name/."""
    inside = subfolders(folder)
    if len(inside) == 1 and inside[0].name.lower() in (folder.name.lower(), *_NO_CLASS):
        return _class_folders(inside[0])
    return inside


@dataclass(frozen=True)
class _DataSet:
    """Labels the files under `root`."""

    root: Path
    samples: set[Path]  # its images, or else its recordings
    label_pattern: str | None

    def part(
        self,
        folder: Path,
        split: str | None,
        *,
        unlabelled: Sequence[Path] = (),
        training: Part | None = None,
    ) -> Part | None:
        """A split's files, unless nothing labels them.

        The training split also gets the files of the `unlabelled` folders. For a test split,
        `training` is the training split.
        """
        classes = _class_folders(folder)
        labels: Labels = {}
        if self.label_pattern:
            labels = labels_by_name(self.label_pattern, self._samples_under(folder))
        elif len(classes) < 2:
            labels = self._labels_from_a_table(folder, split, training)
        if labels:
            labels |= {
                path: NO_LABEL for extra in unlabelled for path in self._samples_under(extra)
            }
        elif classes:
            labels = self._labels_by_folder(folder, [*classes, *unlabelled])
        if not any(labels.values()):
            return None
        return Part(str(folder), list(labels), list(labels.values()))

    def _samples_under(self, folder: Path) -> list[Path]:
        return [path for path in files_under(folder) if path in self.samples]

    def _labels_from_a_table(
        self, folder: Path, split: str | None, training: Part | None
    ) -> Labels:
        """From the one table, in the folder or beside it, that names this split's files."""
        files = self._samples_under(folder)
        training_files = training.images if training else ()
        labels = self._the_tables_labels(folder, split, files, training_files)
        if training and set(labels) == set(training_files):  # the table served for training
            return {}
        if not training and 0 < len(labels) < len(files):
            log.warning("%s: %d image(s) are not in its table.", folder, len(files) - len(labels))
        return {path: labels[path] for path in files if path in labels}

    def _the_tables_labels(
        self, folder: Path, split: str | None, files: list[Path], training_files: Iterable[Path]
    ) -> Labels:
        # A table for all splits cannot tell a test file from a training file of the same name.
        names_are_new = {path.name for path in training_files}.isdisjoint(
            path.name for path in files
        )
        found = {}
        for table in self._tables_near(folder):
            is_inside = table.parent == folder and folder != self.root
            is_for_all = _split_of(table) is None and names_are_new
            if is_inside or _split_of(table) == split or is_for_all:
                labels = labels_from_table(table, files)
                if any(labels.values()):
                    found[table] = labels
        if len(found) > 1:
            raise UserError(
                f"{' and '.join(map(str, found))} each label the images in {folder}. Keep one."
            )
        return next(iter(found.values()), {})

    def _tables_near(self, folder: Path) -> list[Path]:
        """But not a competition's sample submission, whose labels mean nothing."""
        tables = filter(is_table, dict.fromkeys(entries(folder) + entries(self.root)))
        return [
            table
            for table in tables
            if table not in self.samples and "submission" not in table.name.lower()
        ]

    def _labels_by_folder(self, parent: Path, folders: list[Path]) -> Labels:
        labels: Labels = {}
        skipped = [path for path in entries(parent) if path not in folders and path in self.samples]
        for folder in folders:
            files = list(files_under(folder))
            samples = [path for path in files if path in self.samples]
            skipped += [path for path in files if path not in self.samples]
            label = NO_LABEL if folder.name.lower() in _UNLABELLED else class_name(folder.name)
            if label and not samples:
                _refuse_class_folder(folder, files)
            labels |= dict.fromkeys(samples, label)
        if skipped:
            log.warning(
                "Skipped %d file(s) that are not samples in a class folder, such as %s.",
                len(skipped),
                skipped[0],
            )
        return labels


def _refuse_class_folder(folder: Path, files: list[Path]) -> NoReturn:
    """For a class without samples. The message names what its folder holds instead."""
    for path in files:
        check_format_is_read(path)
    suffixes = sorted({path.suffix.lower() or path.name for path in files})
    instead = f", only {', '.join(suffixes[:5])} files" if files else ""
    raise UserError(
        f"The class folder {folder} has no images or recordings like the others{instead}. Add "
        "some, or remove it. docs/data.md lists the files that can be read."
    )
