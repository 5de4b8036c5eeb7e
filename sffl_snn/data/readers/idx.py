"""Folders of IDX files, as MNIST comes: gzipped or not."""

import math
import re
from pathlib import Path

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.text_files import opened
from sffl_snn.data.limits import check_memory
from sffl_snn.data.parts import Part, Parts, label_names
from sffl_snn.data.readers.files import entries

_NAME = re.compile(r"(images|labels).*(idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)
_TEST = re.compile(r"t10k|test", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_files(folder: Path) -> list[Path]:
    """In the folder, or else where torchvision puts them. Of two copies, the unzipped one."""
    if files := _files_in(folder) or _files_in(folder / "raw"):
        return files
    sets = list(filter(None, map(_files_in, sorted(folder.glob("*/raw")))))
    if len(sets) > 1:
        places = " and ".join(str(files[0].parents[1]) for files in sets)
        raise UserError(f"{folder} holds {len(sets)} data sets: {places}. Give one of them.")
    return sets[0] if sets else []


def _files_in(folder: Path) -> list[Path]:
    paths = entries(folder) if folder.is_dir() else []
    files = [path for path in paths if _NAME.search(path.name) and path.is_file()]
    return [path for path in files if path.suffix != ".gz" or path.with_suffix("") not in files]


def read_idx_files(files: list[Path]) -> Parts:
    test = [path for path in files if _TEST.search(path.name)]
    train = [path for path in files if path not in test]
    if train and test:
        return Parts(_part(train), _part(test))
    return Parts(_part(files))


def _part(files: list[Path]) -> Part:
    images = [path for path in files if "images" in path.name.lower()]
    labels = [path for path in files if path not in images]
    if len(images) != 1 or len(labels) != 1:
        raise UserError(
            f"{files[0].parent} needs one IDX file of images and one of labels for each split, but "
            f"one split has {', '.join(path.name for path in files)}."
        )
    pixels = _array(images[0])
    return Part(str(images[0]), pixels, label_names(_array(labels[0]), str(labels[0])))


def _array(path: Path) -> np.ndarray:
    """An IDX file has two zero bytes, a type, the number of axes, their lengths, and the values."""
    with opened(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] == 0:
            raise UserError(f"{path} is not an IDX file: it starts with {magic!r}.")
        dtype = np.dtype(_TYPES[magic[2]])
        shape = [int.from_bytes(file.read(4), "big") for _ in range(magic[3])]
        size = math.prod(shape) * dtype.itemsize
        check_memory(str(path), size)
        content = file.read(size + 1)
    if len(content) != size:
        raise UserError(
            f"{path} is truncated or damaged: its length does not match its shape, {tuple(shape)}."
        )
    return np.frombuffer(content, dtype).reshape(shape)
