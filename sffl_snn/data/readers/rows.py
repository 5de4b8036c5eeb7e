"""Delimited text as people save it, to a header and rows of equal length."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from sffl_chip.errors import UserError
from sffl_chip.inputs.text_files import read_text
from sffl_snn.data.limits import check_memory

Row = tuple[int, list[str]]  # line number, cells

NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_OPENING_ROWS = 30  # enough to get past any title
_MEMORY_PER_BYTE = 8  # the text, its copies and the numbers


def read_rows(path: Path) -> tuple[list[str] | None, Iterator[Row]]:
    """The header, if any, and the rows: without titles, empty rows and empty last columns."""
    rows = _filled_rows(path)
    opening = list(islice(rows, _OPENING_ROWS))
    if not opening:
        raise UserError(f"{path} has no rows.")
    ends = [max(i for i, cell in enumerate(cells, 1) if cell.strip()) for _, cells in opening]
    start = next(
        i for i, (_, cells) in enumerate(opening) if 2 * ends[i] > max(ends) or _is_data(cells)
    )
    first = opening[start][1]
    has_header = not _is_data(first) or _counts_up(first)
    width = Counter(ends[start:]).most_common(1)[0][0]
    if has_header:
        width = max(width, ends[start])
    body = _of_width(chain(opening[start:], rows), width, path)
    if not has_header:
        return None, body
    _, header = next(body)
    return header, (row for row in body if row[1] != header)  # joined files repeat the header


def _of_width(rows: Iterator[Row], width: int, path: Path) -> Iterator[Row]:
    for line, cells in rows:
        if len(cells) < width or "".join(cells[width:]).strip():
            raise UserError(
                f"{path}, line {line}, has {len(cells)} value(s), but other rows have {width}."
            )
        yield line, cells[:width]


def _filled_rows(path: Path) -> Iterator[Row]:
    check_memory(str(path), _MEMORY_PER_BYTE * path.stat().st_size)
    text = read_text(path)
    # Commas count for less, because they may be decimal marks; spaces may follow any delimiter.
    weights = {";": 1, "\t": 1, "|": 1, ",": 0.5, " ": 0.05}
    delimiter = max(weights, key=lambda mark: weights[mark] * text.count(mark))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}, is not CSV: {error}.") from error


def _is_data(cells: list[str]) -> bool:
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell.strip()]
    return 2 * sum(numbers) > len(numbers)


def _counts_up(cells: list[str]) -> bool:
    """pandas names columns 0, 1, 2, …"""
    numbers = [cell.strip() for cell in cells if NUMBER.fullmatch(cell)]
    return any(numbers == [str(start + n) for n in range(len(numbers))] for start in (0, 1))
