"""Delimited text as people save it, to a header and rows of equal length."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from sffl_chip.errors import UserError
from sffl_chip.inputs.text_files import read_text
from sffl_snn.data.limits import check_memory

NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_OPENING_ROWS = 30  # enough to get past any title
_MEMORY_PER_BYTE = 8  # the text, its copies and the numbers
# Commas count for less, because they may be decimal marks; spaces may follow any delimiter.
_DELIMITER_WEIGHTS = {";": 1, "\t": 1, "|": 1, ",": 0.5, " ": 0.05}


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of its cells, without the empty ones at its end."""
        return max(number for number, cell in enumerate(self.cells, 1) if cell.strip())

    @property
    def is_mostly_numbers(self) -> bool:
        filled = [cell for cell in self.cells if cell.strip()]
        return sum(1 for cell in filled if NUMBER.fullmatch(cell)) > len(filled) / 2


def read_rows(path: Path) -> tuple[list[str] | None, Iterator[Row]]:
    """The header, if any, and the rows: without titles, empty rows and empty last columns."""
    rows = _filled_rows(path)
    opening = list(islice(rows, _OPENING_ROWS))
    if not opening:
        raise UserError(f"{path} has no rows.")
    widest = max(row.width for row in opening)

    def is_title(row: Row) -> bool:
        return row.width <= widest / 2 and not row.is_mostly_numbers

    opening = list(dropwhile(is_title, opening))
    first = opening[0]
    [(width, _)] = Counter(row.width for row in opening).most_common(1)
    if first.is_mostly_numbers and not _counts_up(first.cells):
        return None, _of_width(chain(opening, rows), width, path)
    body = _of_width(chain(opening, rows), max(width, first.width), path)
    header = next(body).cells
    return header, (row for row in body if row.cells != header)  # joined files repeat the header


def column_names(header: list[str] | None) -> list[str]:
    """In lower case, and without the # that np.savetxt puts before a header."""
    return [name.strip("# ").lower() for name in header or ()]


def _filled_rows(path: Path) -> Iterator[Row]:
    check_memory(str(path), _MEMORY_PER_BYTE * path.stat().st_size)
    text = read_text(path)
    delimiter = max(
        _DELIMITER_WEIGHTS, key=lambda mark: _DELIMITER_WEIGHTS[mark] * text.count(mark)
    )
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from (Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from error


def _of_width(rows: Iterator[Row], width: int, path: Path) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) < width or "".join(cells[width:]).strip():
            raise UserError(
                f"{path}, line {line}, has {len(cells)} value(s), but other rows have {width}."
            )
        yield Row(line, cells[:width])


def _counts_up(cells: list[str]) -> bool:
    """Whether a row of numbers is a header: pandas names columns 0, 1, 2, …"""
    numbers = [cell.strip() for cell in cells if NUMBER.fullmatch(cell)]
    return any(numbers == [str(start + n) for n in range(len(numbers))] for start in (0, 1))
