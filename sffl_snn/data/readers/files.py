"""Listing users' folders."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from sffl_chip.errors import reading

# What operating systems and file servers leave in folders.
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}
_IMAGE_SUFFIX = re.compile(
    r"\.(avif|bmp|gif|jfif|jp2|jpe?g?|mpo|p[bgnp]m|png|tga|tiff?|webp"
    r"|arw|cr[23]|dcm|dng|hei[cf]|jxl|nef|svg)",  # Pillow refuses these: better than skipping them
    re.IGNORECASE,
)


def entries(folder: Path) -> list[Path]:
    """What a person sees in a folder, in the same order on every system."""
    with reading(folder):
        visible = [
            path
            for path in folder.iterdir()
            if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda path: unicodedata.normalize("NFC", path.name))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def files_under(folder: Path) -> Iterator[Path]:
    """The visible files at any depth, in a fixed order."""
    for path in entries(folder):
        if is_image(path) or not path.is_dir():  # the first test spares a call to the system
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back would never end
            yield from files_under(path)


def is_image(path: Path) -> bool:
    return bool(_IMAGE_SUFFIX.fullmatch(path.suffix))
