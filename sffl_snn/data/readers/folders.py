"""Folders of class folders, with or without train/ and test/."""

import re
from collections.abc import Iterator
from pathlib import Path

from sffl_chip.errors import UserError
from sffl_snn.data.parts import NO_LABEL, Part, Parts, class_name, log
from sffl_snn.data.readers.files import entries

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # the first that is there
_UNLABELLED = ("unlabelled", "unlabeled")
_IMAGE_SUFFIX = re.compile(
    r"\.(avif|bmp|gif|jfif|jp2|jpe?g?|mpo|p[bgnp]m|png|tga|tiff?|webp"
    r"|arw|cr[23]|dcm|dng|hei[cf]|jxl|nef|svg)",  # Pillow refuses these: better than skipping them
    re.IGNORECASE,
)


def read_class_folders(root: Path) -> Parts:
    folders = {path.name.lower(): path for path in entries(root) if path.is_dir()}
    trains, tests, unlabelled = (
        [folders[name] for name in names if name in folders]
        for names in (_TRAIN, _TEST, _UNLABELLED)
    )
    # Beside other classes, a folder "train" of images holds the vehicle.
    splits = [folder for folder in trains + tests if _subfolders(folder)]
    if not splits and not (trains and len(trains + tests + unlabelled) == len(folders)):
        return Parts(_part(root, _subfolders(root)))
    train, *test = trains[:1] + tests[:1]
    for unused in sorted(set(folders.values()) - {train, *test, *unlabelled}):
        log.warning("%s is not used.", unused)
    return Parts(
        _part(train, _subfolders(train) + unlabelled),
        _part(test[0], _subfolders(test[0])) if test else None,
    )


def _part(root: Path, folders: list[Path]) -> Part:
    if not folders:
        raise UserError(
            f"{root} has no class folders. Put each class's images in a folder with its name."
        )
    images, labels = [], []
    others = [path for path in entries(root) if path not in folders and _is_image(path)]
    for folder in folders:
        files = list(_files(folder))
        found = [path for path in files if _is_image(path)]
        others += [path for path in files if not _is_image(path)]
        label = NO_LABEL if folder.name.lower() in _UNLABELLED else class_name(folder.name)
        if label and not found:
            raise UserError(f"The class folder {folder} has no images. Add some, or remove it.")
        images += found
        labels += [label] * len(found)
    if others:
        log.warning(
            "Skipped %d file(s) that are not images in a class folder, such as %s.",
            len(others),
            others[0],
        )
    return Part(str(root), images, labels)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def _files(folder: Path) -> Iterator[Path]:
    for path in entries(folder):
        if _is_image(path) or not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back would never end
            yield from _files(path)


def _is_image(path: Path) -> bool:
    return bool(_IMAGE_SUFFIX.fullmatch(path.suffix))
