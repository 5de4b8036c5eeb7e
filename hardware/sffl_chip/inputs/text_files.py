"""The bytes and the text of users' files, in whichever way they were saved."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import charset_normalizer

from sffl_chip.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    """The file's bytes, unzipped if they are gzipped: browsers unzip files and keep the name."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}.") from error


def read_text(path: Path) -> str:
    with opened(path) as file:
        matches = charset_normalizer.from_bytes(file.read(), cp_isolation=_ENCODINGS, threshold=1)
    if not matches:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(matches.best())
