"""The label of each file, from a table or from its name."""

import re
from collections import Counter
from pathlib import Path

from sffl_chip.errors import UserError
from sffl_snn.data.parts import class_name, log
from sffl_snn.data.readers.rows import NUMBER, Row, column_names, read_rows
from sffl_snn.data.readers.table import LABEL_COLUMN, check_labels

Labels = dict[Path, str]  # a class name, or NO_LABEL, for each file

_DEEPEST_PATH = 4  # parts of a path that a table may give


def labels_by_name(pattern: str, files: list[Path]) -> Labels:
    """`pattern` is a name without its suffix, where * is any text and {label} is the label."""
    if pattern.count("{label}") != 1:
        raise UserError(f"The label pattern {pattern!r} needs one {{label}}, as in '{{label}}_*'.")
    expression = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\{label\}", "(.+?)"))
    labels = {}
    for file in files:
        found = expression.fullmatch(file.stem) or expression.fullmatch(file.name)
        if not found:
            raise UserError(f"The name of {file} does not fit the label pattern {pattern!r}.")
        labels[file] = class_name(found[1])
    return labels


def _header_and_rows(table: Path) -> tuple[list[str] | None, list[Row]]:
    try:
        header, body = read_rows(table)
        return header, list(body)
    except UserError:
        if ".txt" in table.name.lower():  # notes, or a licence
            return None, []
        raise


def labels_from_table(table: Path, files: list[Path]) -> Labels:
    """The labels of those files that the table names. Empty if it is about something else."""
    header, rows = _header_and_rows(table)
    by_spelling = _by_spelling(files)
    if header and any(_spelling(cell) in by_spelling for cell in header):  # it is a row of text
        rows.insert(0, Row(1, header))
        header = None
    if not rows:
        return {}
    names = column_names(header)
    columns = [column for column in range(len(rows[0].cells)) if not names or names[column]]
    if len(columns) < 2:
        return {}

    def files_named(column: int) -> int:
        return len({_spelling(row.cells[column]) for row in rows} & by_spelling.keys())

    file_column = max(columns, key=files_named)
    if files_named(file_column) <= min(len(rows), len(files)) / 2:
        return {}
    columns.remove(file_column)
    label_column = _label_column(table, names, columns, rows)
    return _paired(
        table,
        lines=[row.line for row in rows],
        files=[by_spelling.get(_spelling(row.cells[file_column])) for row in rows],
        names=[class_name(row.cells[label_column]) for row in rows],
    )


def _paired(table: Path, lines: list[int], files: list[Path | None], names: list[str]) -> Labels:
    """From each row's line number, its file if there is such a file, and its class name."""
    check_labels(table, lines, names)
    labels: Labels = {}
    absent = []
    for line, file, name in zip(lines, files, names, strict=True):
        if file is None:
            absent.append(line)
        elif labels.setdefault(file, name) != name:
            raise UserError(
                f"{table}, line {line}, labels {file.name} as {name!r}, but an earlier line as "
                f"{labels[file]!r}. An image has one class."
            )
    if absent:
        log.warning(
            "%s: %d row(s) name no image here, such as line %d.", table, len(absent), absent[0]
        )
    return labels


def _label_column(table: Path, names: list[str], columns: list[int], rows: list[Row]) -> int:
    """The one named as a label, or the only one. Without a header, the only one of text."""

    def is_likely(column: int) -> bool:
        if names:
            return bool(LABEL_COLUMN.fullmatch(names[column]))
        return not all(NUMBER.fullmatch(row.cells[column]) for row in rows)

    candidates = list(filter(is_likely, columns)) or columns
    if len(candidates) > 1:
        found = [repr(names[column]) if names else f"column {column + 1}" for column in candidates]
        raise UserError(
            f"{table} has no one column for the label (found {', '.join(found)}). Name one 'label'."
        )
    return candidates[0]


def _by_spelling(files: list[Path]) -> dict[str, Path]:
    """Each file by every end of its path, with or without the suffix, that names no other."""
    spellings = [
        (_spelling("/".join(path.parts[-depth:])), file)
        for file in files
        for path in (file, file.with_suffix(""))
        for depth in range(1, min(_DEEPEST_PATH, len(path.parts)) + 1)
    ]
    uses = Counter(spelling for spelling, _ in spellings)
    return {spelling: file for spelling, file in spellings if uses[spelling] == 1}


def _spelling(cell: str) -> str:
    """One for the paths of every system, and for the number 007 as a spreadsheet saves it."""
    text = class_name(cell).replace("\\", "/").removeprefix("./").lower()
    if text.isdigit():
        return text.lstrip("0") or "0"
    return text
