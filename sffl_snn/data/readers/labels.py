"""The label of each file, from a table or from its name."""

import re
from collections import Counter
from pathlib import Path

from sffl_chip.errors import UserError
from sffl_snn.data.parts import class_name, log
from sffl_snn.data.readers.rows import NUMBER, Row, read_rows
from sffl_snn.data.readers.table import LABEL, check_labels


def labels_by_name(pattern: str, files: list[Path]) -> dict[Path, str]:
    """`pattern` is a name without its suffix, where * is any text and {label} is the label."""
    if pattern.count("{label}") != 1:
        raise UserError(f"The label pattern {pattern!r} needs one {{label}}, as in '{{label}}_*'.")
    form = re.escape(pattern).replace(r"\*", ".*").replace(r"\{label\}", "(.+?)")
    labels = {}
    for file in files:
        if not (found := re.fullmatch(form, file.stem) or re.fullmatch(form, file.name)):
            raise UserError(f"The name of {file} does not fit the label pattern {pattern!r}.")
        labels[file] = class_name(found[1])
    return labels


def labels_by_file(table: Path, images: list[Path]) -> dict[Path, str]:
    """The labels of those images that the table names. Empty if it is about something else."""
    try:
        header, body = read_rows(table)
        rows = list(body)
    except UserError:
        if ".txt" in table.name.lower():  # notes, or a licence
            return {}
        raise
    files = _by_spelling(images)
    if header and any(_spelling(cell) in files for cell in header):  # a first row of text
        rows.insert(0, (1, header))
        header = None
    names = [name.strip("# ").lower() for name in header or ()]
    columns = [i for i in range(len(rows[0][1]) if rows else 0) if not names or names[i]]
    named = {i: len({_spelling(cells[i]) for _, cells in rows} & files.keys()) for i in columns}
    if len(columns) < 2 or 2 * max(named.values()) <= min(len(rows), len(images)):
        return {}
    key = max(columns, key=named.__getitem__)
    label = _label_column(table, names, [i for i in columns if i != key], rows)
    found = [(line, files.get(_spelling(row[key])), class_name(row[label])) for line, row in rows]
    check_labels(table, [line for line, *_ in found], [name for *_, name in found])
    labels: dict[Path, str] = {}
    for line, file, name in found:
        if file and labels.setdefault(file, name) != name:
            raise UserError(
                f"{table}, line {line}, labels {file.name} as {name!r}, but an earlier line as "
                f"{labels[file]!r}. An image has one class."
            )
    if absent := [line for line, file, _ in found if not file]:
        log.warning(
            "%s: %d row(s) name no image here, such as line %d.", table, len(absent), absent[0]
        )
    return labels


def _label_column(table: Path, names: list[str], others: list[int], rows: list[Row]) -> int:
    """The one named as a label, or the only one. Without a header, the only one of text."""
    if names:
        choices = [i for i in others if LABEL.fullmatch(names[i])]
    else:
        choices = [i for i in others if not all(NUMBER.fullmatch(cells[i]) for _, cells in rows)]
    label, *rivals = choices or others
    if rivals:
        found = ", ".join(repr(names[i]) if names else f"column {i + 1}" for i in (label, *rivals))
        raise UserError(
            f"{table} has no one column for the label (found {found}). Name one 'label'."
        )
    return label


def _by_spelling(images: list[Path]) -> dict[str, Path]:
    """Each image by every end of its path, with or without the suffix, that names no other."""
    spellings = [
        (_spelling("/".join(path.parts[start:])), image)
        for image in images
        for path in (image, image.with_suffix(""))
        for start in range(-min(4, len(path.parts)), 0)
    ]
    uses = Counter(spelling for spelling, _ in spellings)
    return {spelling: image for spelling, image in spellings if uses[spelling] == 1}


def _spelling(cell: str) -> str:
    """One for the paths of every system, and for the number 007 as a spreadsheet saves it."""
    text = class_name(cell).replace("\\", "/").removeprefix("./").lower()
    return text.lstrip("0") or "0" if text.isdigit() else text
