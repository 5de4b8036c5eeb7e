"""One reader for each kind of source. Each returns `Parts`, and converts no pixels."""

from pathlib import Path

from sffl_chip.errors import UserError
from sffl_snn.data.parts import Parts
from sffl_snn.data.readers.folders import read_class_folders
from sffl_snn.data.readers.idx import idx_files, read_idx_files
from sffl_snn.data.readers.npz import read_npz
from sffl_snn.data.readers.table import is_table, read_tables, table_pair
from sffl_snn.data.stated import Stated


def read_path(path: Path, stated: Stated) -> Parts:
    if path.is_dir():
        if files := idx_files(path):
            return read_idx_files(files)
        if files := table_pair(path):
            return read_tables(*files)
        return read_class_folders(path, stated)
    if is_table(path):
        return read_tables(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    raise UserError(
        f"{path} is not a kind of data that can be read. Give a .npz or .csv file, or a folder of "
        "class folders or of IDX files; unpack an archive first."
    )
