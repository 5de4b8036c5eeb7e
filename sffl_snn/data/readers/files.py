"""Opening users' files and listing their folders."""

import gzip
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from sffl_chip.errors import UserError

_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}


def entries(folder: Path) -> list[Path]:
    """What a person sees in a folder, in the same order on every system."""
    try:
        visible = [
            path
            for path in folder.iterdir()
            if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_NAMES
        ]
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error.strerror}.") from error
    return sorted(visible, key=lambda path: unicodedata.normalize("NFC", path.name))


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    """The file's bytes, unzipped if they are gzipped: browsers unzip files and keep the name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error
