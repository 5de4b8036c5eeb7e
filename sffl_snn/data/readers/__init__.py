"""One reader for each kind of source. Each returns `Parts`, and converts no pixels."""

import difflib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from sffl_chip.errors import UserError, reading
from sffl_snn.data.parts import NO_LABEL, Parts, log
from sffl_snn.data.readers.folders import read_folder
from sffl_snn.data.readers.idx import idx_files, read_idx_files
from sffl_snn.data.readers.memory import read_memory
from sffl_snn.data.readers.named import NAMES, read_named
from sffl_snn.data.readers.npz import read_npz
from sffl_snn.data.readers.table import is_table, read_tables, table_pair
from sffl_snn.recipes.schema import InputSettings


def read_source(source: Any, data_dir: str | Path, settings: InputSettings) -> Parts:
    """Find the images and labels of a name, a path or data in memory.

    A test split without labels, as in competitions, is left out.
    """
    with reading(source if isinstance(source, str | os.PathLike) else "the data"):
        parts = _read(source, Path(data_dir), settings)
    train = parts.train.by_image(settings.time_axis)
    test = parts.test.by_image(settings.time_axis) if parts.test else None
    if test and set(test.labels) == {NO_LABEL}:
        log.warning("%s has no labels, and is not used.", test.name)
        test = None
    return replace(parts, train=train, test=test)


def source_name(source: Any) -> str:
    """The name or absolute path by which a source is found again; "" for data in memory."""
    if isinstance(source, str) and source in NAMES:
        return source
    if isinstance(source, str | os.PathLike):
        return str(Path(source).expanduser().resolve())
    return ""


def _read(source: Any, data_dir: Path, settings: InputSettings) -> Parts:
    name = source_name(source)
    if not name:
        return read_memory(source)
    if name in NAMES:
        return read_named(name, data_dir.expanduser())
    if source == "" or not Path(name).exists():
        near = difflib.get_close_matches(str(source).lower(), NAMES, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The names are {', '.join(NAMES)}."
        raise UserError(
            f"There is no file or folder {str(source)!r}, and no data set of that name. {hint}"
        )
    return _read_path(Path(name), settings)


def _read_path(path: Path, settings: InputSettings) -> Parts:
    if path.is_dir():
        if files := idx_files(path):
            return read_idx_files(files)
        if files := table_pair(path):
            return read_tables(*files)
        return read_folder(path, settings.kind, settings.label_pattern)
    if is_table(path):
        return read_tables(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    raise UserError(
        f"{path} is not a kind of data that can be read. Give a .npz or .csv file, or a folder of "
        "class folders or of IDX files; unpack an archive first."
    )
