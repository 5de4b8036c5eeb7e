"""CSV files with one image to a row."""

import re
from collections import Counter
from operator import itemgetter
from pathlib import Path

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.parts import Part, Parts, class_name, log
from sffl_snn.data.readers.files import entries, is_image
from sffl_snn.data.readers.rows import NUMBER, column_names, read_rows

LABEL_COLUMN = re.compile(r"(labels?|class(es)?|target|category|digit|y)([ _]?(name|id))?")
_INDEX_COLUMNS = ("", "id", "index", "unnamed: 0")
_FILE_NAME = re.compile(r"\.(csv|tsv|txt)(\.gz)?$", re.IGNORECASE)
_MISSING = ("nan", "na", "n/a", "#n/a", "null", "none")
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")
_FEWEST_FOR_A_STRAY = 10  # labels, among which a single word is a mistake


def is_table(path: Path) -> bool:
    return bool(_FILE_NAME.search(path.name))


def table_pair(folder: Path) -> list[Path]:
    """The training and the test table, such as mnist_train.csv, in a folder without images."""
    files = entries(folder)
    tables = list(filter(is_table, files))
    train = [path for path in tables if "train" in path.name.lower()]
    test = [path for path in tables if "test" in path.name.lower()]
    is_pair = len(train) == len(test) == 1 and train != test
    if is_pair and not any(is_image(path) or path.is_dir() for path in files):
        return train + test
    return []


def read_tables(train: Path, test: Path | None = None) -> Parts:
    part = _part(train)
    if test and _lacks_labels(test, pixels=len(part.images[0])):
        log.warning("%s has no labels, and is not used.", test)
        test = None
    return Parts(part, _part(test) if test else None)


def _lacks_labels(path: Path, pixels: int) -> bool:
    """As a competition's test table does: it has the pixels' columns, and at most an index."""
    header, rows = read_rows(path)
    if header is None:
        return len(next(rows).cells) == pixels
    names = [name for name in column_names(header) if name not in _INDEX_COLUMNS]
    return len(names) == pixels and not any(map(LABEL_COLUMN.fullmatch, names))


def _part(path: Path) -> Part:
    header, rows = read_rows(path)
    names = column_names(header)
    label_column, pixel_columns = _columns(path, names) if names else (0, [])
    pixel_cells = itemgetter(*pixel_columns) if pixel_columns else itemgetter(slice(1, None))
    lines = []
    labels = []
    pixels = []
    for line, cells in rows:
        lines.append(line)
        labels.append(class_name(cells[label_column]))
        pixels.append(_numbers(pixel_cells(cells), path, line))
    images = np.array(pixels)
    check_labels(path, lines, labels)
    if not any(map(LABEL_COLUMN.fullmatch, names)) and _ends_with_labels(images, labels):
        raise UserError(
            f"{path} seems to have its labels in the last column. Move them to the first, or add a "
            "header that names their column 'label'."
        )
    return Part(str(path), images, labels)


def _columns(path: Path, names: list[str]) -> tuple[int, list[int]]:
    """The label's column, and the pixels' columns in order."""
    columns = [i for i, name in enumerate(names) if name not in _INDEX_COLUMNS]
    if len(columns) < 3:
        raise UserError(f"{path} has the columns {names}; it needs a label and one for each pixel.")
    label, not_pixels = _label_column(path, names, columns)
    if unused := [names[i] for i in not_pixels if i != label]:
        log.warning("%s: the columns %s are not pixels, and are not used.", path, unused)
    pixels = [i for i in columns if i != label and i not in not_pixels]
    if len({re.sub(r"\d+$", "", names[i]) for i in pixels}) == 1:  # pixel10 may precede pixel2
        pixels.sort(key=lambda i: (len(names[i]), names[i]))
    return label, pixels


def _label_column(path: Path, names: list[str], columns: list[int]) -> tuple[int, list[int]]:
    """With all the columns that are no pixels."""
    named_as_label = [i for i in columns if LABEL_COLUMN.fullmatch(names[i])]
    # If most columns are numbered, as pixel0 and pixel1 are, the rest are no pixels.
    unnumbered = [i for i in columns if not re.search(r"\d", names[i])]
    not_pixels = unnumbered if len(unnumbered) <= len(columns) / 2 else named_as_label

    candidates = named_as_label or not_pixels or columns[:1]
    label = candidates[0]
    if len(candidates) > 1 or names[label].startswith("pixel"):
        found = ", ".join(repr(names[i]) for i in candidates)
        raise UserError(
            f"{path} has no one column for the label (found {found}). Name one 'label'."
        )
    return label, not_pixels


def _numbers(cells: list[str], path: Path, line: int) -> np.ndarray:
    """float32 [pixel] from a row's cells, which may have decimal commas."""
    try:
        values = np.array(cells, np.float32)
        if np.isfinite(values).all():
            return values
    except ValueError:
        if all(map(NUMBER.fullmatch, cells)):
            return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    wrong = next((cell for cell in cells if not NUMBER.fullmatch(cell)), "inf")
    raise UserError(
        f"{path}, line {line}, has {wrong[:40]!r} where a pixel's number belongs. A row is a "
        "label, first or in a column named 'label', and a number for each pixel."
    )


def _is_a_word(label: str) -> bool:
    return bool(label) and not NUMBER.fullmatch(label)


def check_labels(path: Path, lines: list[int], labels: list[str]) -> None:
    """Refuse what is no class: a missing value, a row of totals, or one text among numbers."""
    words = Counter(filter(_is_a_word, labels))
    are_numbers = all(word.lower() in _MISSING for word in words)  # among names, NA may be a class
    has_a_stray = words.total() == 1 and len(labels) >= _FEWEST_FOR_A_STRAY
    for line, label in zip(lines, labels, strict=True):
        if label in ("nan", "NaN") or (are_numbers and label.lower() in _MISSING):
            raise UserError(
                f"{path}, line {line}, has the label {label}. Leave a missing label empty."
            )
        if words[label] == 1 and line == lines[-1] and label.lower() in _SUMMARIES:
            raise UserError(f"{path}, line {line}, is a summary ({label!r}). Remove that row.")
        if has_a_stray and label in words:
            raise UserError(
                f"{path}, line {line}, has the label {label!r}, but all other labels are numbers."
            )


def _ends_with_labels(pixels: np.ndarray, first_column: list[str]) -> bool:
    """Whether the last column looks like labels, and the first and the last but one like pixels."""
    if pixels.ndim < 2 or pixels.shape[1] < 2:
        return False
    _, class_sizes = np.unique(pixels[:, -1], return_counts=True)

    def looks_like_pixels(column: list[str]) -> bool:
        has_many_values = len(set(column)) > 2 * len(class_sizes)
        is_nearly_always_black = column.count("0") > 0.95 * len(column)
        return has_many_values or is_nearly_always_black

    is_spread_over_classes = class_sizes.max() < 0.7 * len(pixels)
    last_but_one = [f"{value:g}" for value in pixels[:, -2]]
    return is_spread_over_classes and all(map(looks_like_pixels, (first_column, last_but_one)))
