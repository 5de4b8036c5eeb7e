"""Folders of images or recordings, labelled by class folders, a table or their names."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple, NoReturn

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import check_format_is_read, is_recording_file
from sffl_snn.data.parts import NO_LABEL, Part, Parts, class_name, log
from sffl_snn.data.readers.files import entries, files_under, is_image, subfolders
from sffl_snn.data.readers.labels import labels_by_file, labels_by_name
from sffl_snn.data.readers.table import is_table
from sffl_snn.data.stated import Stated

_SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "val": ("val", "valid", "validation"),
}
_SPLITS = tuple(_SPLIT_WORDS)
_UNLABELLED = ("unlabelled", "unlabeled")
_NO_CLASS = ("images", "unknown", *_UNLABELLED)  # as the only folder in a split
_ABOUT_THE_DATA = re.compile("label(s|$)|readme|licen[cs]e", re.IGNORECASE)
_MOST_SPLITS = 4


class _Tree(NamedTuple):
    root: Path
    samples: set[Path]  # its images, or else its recordings
    label_pattern: str | None


def read_class_folders(root: Path, stated: Stated) -> Parts:
    tree = _Tree(root, _samples(root, stated), stated.label_pattern)
    folders = subfolders(root)
    unlabelled = [folder for folder in folders if folder.name.lower() in _UNLABELLED]
    splits = _split_folders(root, [folder for folder in folders if folder not in unlabelled])
    if splits:
        first, *others = splits
        train = _labelled(first, tree, _split_of(first), unlabelled)
        candidates = ((folder, _split_of(folder)) for folder in others)
    else:
        if not tree.label_pattern:
            _check_are_classes(root, folders)
        first, train = root, _labelled(root, tree, "train") or _labelled(root, tree, "test")
        candidates = ((root, split) for split in ("test", "val") if not class_folders(root))
    if not train:
        raise UserError(
            f"{first} has no class folders. Put each class's files in a folder with its name, "
            "add a table of file names and labels, or set input.label_pattern, as to '{label}_*'."
        )
    test, used = None, {first, *unlabelled}
    for folder, split in candidates:  # the first that has labels
        if test := _labelled(folder, tree, split, training=train):
            used.add(folder)
            break
    for unused in sorted(set(folders) - used) if splits else ():
        log.warning("%s is not used.", unused)
    return Parts(train, test)


def _samples(root: Path, stated: Stated) -> set[Path]:
    """The files of the stated kind, or of the commoner one. Others are previews or notes."""
    files = list(files_under(root))
    images, recordings = set(filter(is_image, files)), set(filter(is_recording_file, files))
    tables = {path for path in recordings if is_table(path)}
    lists = {path for path in tables if not _ABOUT_THE_DATA.search(path.stem)}
    recordings = max(recordings - tables, lists, key=len)
    if not recordings and (stated.kind == "events" or not images):
        for path in files:
            check_format_is_read(path)
    if images and recordings and stated.kind:
        return images if stated.kind == "images" else recordings
    return max(images, recordings, key=len)


def _split_of(path: Path) -> str | None:
    """By a word in its name, as in training_set, seg_test or trainLabels.csv."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path.name)}
    words |= {re.sub(r"(data)?(set)?$", "", word) for word in words}
    found = [split for split, spellings in _SPLIT_WORDS.items() if words.intersection(spellings)]
    return found[0] if found else None


def _is_just_a_split(folder: Path) -> bool:
    return any(folder.name.lower() in spellings for spellings in _SPLIT_WORDS.values())


def _split_folders(root: Path, folders: list[Path]) -> list[Path]:
    """The training folder and then those to test on; none if the folders are classes."""
    plain = [folder for folder in folders if _is_just_a_split(folder)]
    named = [folder for folder in folders if _split_of(folder)]
    kinds = {_split_of(folder) for folder in named}
    if len(folders) > _MOST_SPLITS or "train" not in kinds or len(kinds) == 1 < len(folders):
        # Beside other classes, a folder "train" of images holds the vehicle.
        named = plain if any(subfolders(folder) for folder in plain) else []
    named.sort(key=lambda folder: (_SPLITS.index(_split_of(folder)), folder not in plain))
    trains = [folder for folder in named if _split_of(folder) == "train"]
    if len(trains) > 1 and trains[0] not in plain:
        raise UserError(
            f"{root} has the training folders {trains[0].name} and {trains[1].name}. Name the one "
            "to use train."
        )
    return [folder for folder in named if folder not in trains[1:]]


def _check_are_classes(root: Path, folders: list[Path]) -> None:
    """Folders that hold folders of the same names may be splits, whatever they are called."""
    if _is_just_a_split(root):
        return
    inner = [[each for each in class_folders(folder) if not _split_of(each)] for folder in folders]
    uses = Counter(each.name.lower() for inside in inner for each in inside)
    shared = [name for name, count in uses.most_common() if count > 1]
    few = len(folders) <= max(_MOST_SPLITS, len(shared))
    if shared and len(uses) > 1 and (few or 2 * uses[shared[0]] > len(folders)):
        names = " and ".join(folder.name for folder in folders[:_MOST_SPLITS])
        raise UserError(
            f"In {root}, the folders {names} hold folders of the same names, such as {shared[0]}. "
            "If those are the classes, rename the outer folders train and test. If the outer ones "
            "are, move them into a folder train."
        )


def class_folders(folder: Path) -> list[Path]:
    """Archives often unpack as name/name/."""
    inside = subfolders(folder)
    if len(inside) == 1 and inside[0].name.lower() in (folder.name.lower(), *_NO_CLASS):
        return class_folders(inside[0])
    return inside


def _labelled(
    folder: Path,
    tree: _Tree,
    split: str | None,
    unlabelled: list[Path] | None = None,
    training: Part | None = None,
) -> Part | None:
    """A split's images, unless nothing labels them. `training` is given for a test split."""
    classes = class_folders(folder)
    files = [path for path in files_under(folder) if path in tree.samples]
    if tree.label_pattern:
        if training and folder == tree.root:
            return None
        labels = labels_by_name(tree.label_pattern, files)
    else:
        labels = _from_a_table(folder, files, tree, split, training) if len(classes) < 2 else {}
    if labels:
        labels |= _from_folders(folder, unlabelled, tree) if unlabelled else {}
    elif classes:
        labels = _from_folders(folder, classes + (unlabelled or []), tree)
    return Part(str(folder), list(labels), list(labels.values())) if any(labels.values()) else None


def _from_a_table(
    folder: Path, images: list[Path], tree: _Tree, split: str | None, training: Part | None
) -> dict[Path, str]:
    """From the one table, in the folder or beside it, that names this split's images."""
    root = tree.root
    taken = {path.name for path in training.images} if training else set()
    renamed = not taken.intersection(path.name for path in images)
    found: dict[Path, dict[Path, str]] = {}
    for table in dict.fromkeys(entries(folder) + entries(root)):
        # A competition's sample submission has labels that mean nothing.
        if not is_table(table) or table in tree.samples or "submission" in table.name.lower():
            continue
        own = table.parent == folder != root or _split_of(table) == split
        if own or (_split_of(table) is None and renamed):
            labels = labels_by_file(table, images)
            found |= {table: labels} if any(labels.values()) else {}
    if len(found) > 1:
        raise UserError(
            f"{' and '.join(map(str, found))} each label the images in {folder}. Keep one."
        )
    labels = next(iter(found.values()), {})
    if labels and not training and len(labels) < len(images):
        log.warning("%s: %d image(s) are not in its table.", folder, len(images) - len(labels))
    same = training and set(labels) == set(training.images)  # a test table that stands alone
    return {} if same else {image: labels[image] for image in images if image in labels}


def _from_folders(root: Path, folders: list[Path], tree: _Tree) -> dict[Path, str]:
    labels: dict[Path, str] = {}
    others = [path for path in entries(root) if path not in folders and path in tree.samples]
    for folder in folders:
        files = list(files_under(folder))
        found = [path for path in files if path in tree.samples]
        others += [path for path in files if path not in tree.samples]
        label = NO_LABEL if folder.name.lower() in _UNLABELLED else class_name(folder.name)
        if label and not found:
            _refuse_class_folder(folder, files)
        labels |= dict.fromkeys(found, label)
    if others:
        log.warning(
            "Skipped %d file(s) that are not samples in a class folder, such as %s.",
            len(others),
            others[0],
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
