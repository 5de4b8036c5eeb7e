"""Text files with one event to a row, as programs and spreadsheets save them."""

import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas

from sffl_chip.errors import UserError
from sffl_chip.inputs.events import field_named, unit_in_name
from sffl_chip.inputs.text_files import read_text

_SPREADSHEET_ERROR = r"[^\sa-z\d,;|][^\sa-z,;|]*[,;\t|]"  # the rest of a cell such as #DIV/0!
_COMMENT = re.compile(rf"#(?!{_SPREADSHEET_ERROR})|%|//")
_DELIMITERS = ";\t|,"  # the comma is last, because it may be a decimal mark
_OPENING_LINES = 200  # enough to get past any title and comments
_NAME = re.compile(r'"[^"]*"|[^\s"]+(?:\s*[(\[][^)\]]*[)\]])?')  # between spaces: `time (ms)`
_GROUPED_DIGITS = r"0|[1-9]\d{0,2}(?:[.,]\d{3})*"
_WITH_EXPONENT = r"[\d.]+[eE]\+?\d+"
_FEWEST_TICKS = 100  # in a recording, below which rounded times would move events between frames
_CLOCK_TIME = 10**9  # a time from here up counts from a date, as Unix time does
_FEWEST_EVENTS = 10  # among which equal times are no chance


class _Header(NamedTuple):
    line: int  # counted from 1
    names: list[str]


def read_event_list(path: Path) -> np.ndarray:
    """A structured array with a field for each named column. Titles and comments are left out."""
    lines = read_text(path).splitlines()
    header = _find_header(lines, path)
    rows = _rows_under(header, lines)
    if not rows:
        return np.empty(0, [(name, np.int64) for name in header.names if name])
    table = _parse(rows, header.names, path)
    time = next(name for name in table if field_named(name) == "t")
    written_times = table[time].str.strip()
    _check_digits_are_not_grouped(written_times, path)
    for name in table:
        if field_named(name):
            table[name] = _numbers(table[name], path)
    _check_times_are_not_rounded(table[time], written_times, path)
    return table.to_records(index=False)


def _find_header(lines: list[str], path: Path) -> _Header:
    """The line that names t and x. Of several, such as comments, the one that names most fields."""

    def fields(header: _Header) -> set[str]:
        return set(filter(None, map(field_named, header.names)))

    opening = [_Header(n, _names(line)) for n, line in enumerate(lines[:_OPENING_LINES], 1)]
    headers = [header for header in opening if fields(header) >= {"t", "x"}]
    if not headers:
        raise UserError(
            f"{path} has no header that names the columns t and x. Put a line such as x,y,t,p "
            "above its events."
        )
    return max(headers, key=lambda header: (len(fields(header)), -len(header.names)))


def _names(line: str) -> list[str]:
    line = line.lstrip("#%/ ")  # as np.savetxt starts a header
    delimiter = _delimiter(line)
    cells = line.rstrip(f"{delimiter} ").split(delimiter) if delimiter else _NAME.findall(line)
    return [cell.strip("\"' ") for cell in cells]


def _delimiter(line: str) -> str | None:
    """None stands for spaces."""
    return next((mark for mark in _DELIMITERS if mark in line), None)


def _rows_under(header: _Header, lines: list[str]) -> dict[int, str]:
    """By line number, without comments, empty rows and empty last cells."""
    rows = {}
    for number, line in enumerate(lines[header.line :], header.line + 1):
        row = line.rstrip(_DELIMITERS + " ").lstrip(" ")
        repeats_header = line == lines[header.line - 1]  # as in files that were joined
        if row.strip(_DELIMITERS + '" ') and not (_COMMENT.match(row) or repeats_header):
            rows[number] = row
    return rows


def _parse(rows: dict[int, str], names: list[str], path: Path) -> pandas.DataFrame:
    """The named columns, indexed by line number. The times stay text, to be checked as written."""
    first_row = next(iter(rows.values()))
    delimiter = _delimiter(first_row)
    width = len(first_row.split(delimiter))
    first_cell = first_row.split(delimiter)[0].strip('" ')
    if width == len(names) + 1 and first_cell in ("0", "1") and _counts_rows(rows, delimiter):
        names = ["", *names]  # R gives no name to its column of row numbers
    columns = [name or f"Unnamed: {number}" for number, name in enumerate(names)]
    if len(set(columns)) < len(columns):
        raise UserError(f"{path} has the columns {', '.join(columns)}. Name each only once.")
    for line, row in rows.items():
        if '"' not in row and len(cells := row.split(delimiter)) > len(columns):
            raise UserError(
                f"{path}, line {line}, has {len(cells)} values, but the header names "
                f"{len(columns)} columns."
            )
    table = pandas.read_csv(
        io.StringIO("\n".join(rows.values())),
        sep=delimiter or r"\s+",
        names=columns,
        index_col=False,
        dtype={name: str for name in columns if field_named(name) == "t"},
        skipinitialspace=True,
        na_filter=False,
        low_memory=False,
    )
    return table.set_axis(list(rows))


def _counts_rows(rows: dict[int, str], delimiter: str | None) -> bool:
    cells = [row.split(delimiter)[0].strip('" ') for row in rows.values()]
    return cells == [str(int(cells[0]) + number) for number in range(len(cells))]


def _numbers(column: pandas.Series, path: Path) -> pandas.Series:
    """A column as numbers, which may have decimal commas."""
    numbers = column
    if column.dtype.kind not in "buif":
        numbers = pandas.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
    if numbers.isna().any():
        line = numbers.isna().idxmax()
        found = repr(column[line]) if column[line] else "nothing"
        raise UserError(
            f"{path}, line {line}, has {found} where a number for {column.name} belongs."
        )
    return numbers


def _check_digits_are_not_grouped(times: pandas.Series, path: Path) -> None:
    """Refuse times such as 5.000 or 5,000 if the mark may stand between thousands."""
    if not all(re.fullmatch(_GROUPED_DIGITS, str(time)) for time in times):
        return
    marks = times.str.count("[.,]")
    # A program that writes three decimals gives each time one point, but not for so fine a unit.
    has_three_decimals = (times.str.count(r"\.") == 1).all() and (marks == 1).all()
    if not marks.any() or (has_three_decimals and unit_in_name(times.name) not in ("us", "ns")):
        return
    line = marks.idxmax()
    raise UserError(
        f"{path}, line {line}, has the time {times[line]}, whose mark may stand between thousands. "
        "Save the times without such marks, and any decimals after a point."
    )


def _check_times_are_not_rounded(times: pandas.Series, written: pandas.Series, path: Path) -> None:
    """Refuse times that a spreadsheet saved as it showed them: as 1.7E+15, or without decimals."""
    distinct = times.nunique()
    if len(times) < _FEWEST_EVENTS or distinct > min(len(times) / 2, _FEWEST_TICKS):
        return
    line = times.idxmax()
    if re.fullmatch(_WITH_EXPONENT, written[line].replace(",", ".")):
        digits = written.str.replace(r"[eE].*|\D", "", regex=True).str.len().max()
        tick = 10.0 ** (len(str(int(times[line]))) - digits)
        is_rounded = times.max() - times.min() < _FEWEST_TICKS * tick
    else:
        is_rounded = times[line] >= _CLOCK_TIME and distinct <= 2
    if is_rounded:
        raise UserError(
            f"{path} has only {distinct} distinct time(s) for {len(times):,} events, such as "
            f"{written[line]} on line {line}. A spreadsheet rounds long numbers as it saves them: "
            "export the events again, with all their digits."
        )
