"""CSV files with one image to a row."""

import re
from collections import Counter
from operator import itemgetter
from pathlib import Path

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.parts import Part, Parts, class_name, log
from sffl_snn.data.readers.files import entries, is_image
from sffl_snn.data.readers.rows import NUMBER, read_rows

_FILE_NAME = re.compile(r"\.(csv|tsv|txt)(\.gz)?$", re.IGNORECASE)
LABEL = re.compile(r"(labels?|class(es)?|target|category|digit|y)([ _]?(name|id))?")
_INDEX = ("", "id", "index", "unnamed: 0")
_MISSING = ("nan", "na", "n/a", "#n/a", "null", "none")
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")


def is_table(path: Path) -> bool:
    return bool(_FILE_NAME.search(path.name))


def table_pair(folder: Path) -> list[Path]:
    """The training and the test table, such as mnist_train.csv, in a folder without images."""
    files = entries(folder)
    train, test = (
        [path for path in files if is_table(path) and word in path.name.lower()]
        for word in ("train", "test")
    )
    found = len(train) == len(test) == 1 and train != test
    alone = not any(path.is_dir() or is_image(path) for path in files)
    return train + test if found and alone else []


def read_tables(train: Path, test: Path | None = None) -> Parts:
    part = _part(train)
    if test and _lacks_labels(test, pixels=len(part.images[0])):
        log.warning("%s has no labels, and is not used.", test)
        test = None
    return Parts(part, _part(test) if test else None)


def _lacks_labels(path: Path, pixels: int) -> bool:
    """As a competition's test table does: it has the pixels' columns, and at most an index."""
    header, rows = read_rows(path)
    names = [name.strip("# ").lower() for name in header or next(rows)[1]]
    if header and any(map(LABEL.fullmatch, names)):
        return False
    return pixels == sum(not header or name not in _INDEX for name in names)


def _part(path: Path) -> Part:
    header, rows = read_rows(path)
    names = [name.strip("# ").lower() for name in header or ()]
    label, columns = _columns(path, names) if names else (0, [])
    pixel_cells = itemgetter(*columns) if columns else itemgetter(slice(1, None))
    lines, labels, pixels = [], [], []
    for line, cells in rows:
        lines.append(line)
        labels.append(class_name(cells[label]))
        pixels.append(_numbers(pixel_cells(cells), f"{path}, line {line},"))
    images = np.array(pixels)
    part = Part(str(path), images, labels)
    check_labels(path, lines, labels)
    if not any(map(LABEL.fullmatch, names)) and _ends_with_labels(images, labels):
        raise UserError(
            f"{path} seems to have its labels in the last column. Move them to the first, or add a "
            "header that names their column 'label'."
        )
    return part


def _columns(path: Path, names: list[str]) -> tuple[int, list[int]]:
    """The label's column, and the pixels' columns in order. Pixels' names have a number in them."""
    columns = [i for i, name in enumerate(names) if name not in _INDEX]
    if len(columns) < 3:
        raise UserError(f"{path} has the columns {names}; it needs a label and one for each pixel.")
    named = [i for i in columns if LABEL.fullmatch(names[i])]
    others = [i for i in columns if not re.search(r"\d", names[i])]
    if 2 * len(others) > len(columns):
        others = named
    label, *rivals = named or others or columns[:1]
    if rivals or names[label].startswith("pixel"):
        found = ", ".join(repr(names[i]) for i in (label, *rivals))
        raise UserError(
            f"{path} has no one column for the label (found {found}). Name one 'label'."
        )
    if unused := [names[i] for i in others if i != label]:
        log.warning("%s: the columns %s are not pixels, and are not used.", path, unused)
    pixels = [i for i in columns if i != label and i not in others]
    if len({re.sub(r"\d+$", "", names[i]) for i in pixels}) == 1:  # pixel10 may precede pixel2
        pixels.sort(key=lambda i: (len(names[i]), names[i]))
    return label, pixels


def _numbers(cells: list[str], place: str) -> np.ndarray:
    try:
        values = np.array(cells, np.float32)
        if np.isfinite(values).all():
            return values
    except ValueError:
        if all(map(NUMBER.fullmatch, cells)):
            return np.array([cell.replace(",", ".") for cell in cells], np.float32)
    wrong = next((cell for cell in cells if not NUMBER.fullmatch(cell)), "inf")
    raise UserError(
        f"{place} has {wrong[:40]!r} where a pixel's number belongs. A row is a label, first or in "
        "a column named 'label', and a number for each pixel."
    )


def check_labels(path: Path, lines: list[int], labels: list[str]) -> None:
    """Refuses what is no class: a missing value, a row of totals, or one text among numbers."""
    words = Counter(label for label in labels if label and not NUMBER.fullmatch(label))
    numeric = all(word.lower() in _MISSING for word in words)  # among names, 'NA' may be a class
    stray = words.total() == 1 and len(labels) >= 10
    for line, label in zip(lines, labels, strict=True):
        if label in ("nan", "NaN") or (numeric and label.lower() in _MISSING):
            raise UserError(
                f"{path}, line {line}, has the label {label}. Leave a missing label empty."
            )
        if words[label] == 1 and line == lines[-1] and label.lower() in _SUMMARIES:
            raise UserError(f"{path}, line {line}, is a summary ({label!r}). Remove that row.")
        if stray and label in words:
            raise UserError(
                f"{path}, line {line}, has the label {label!r}, but all other labels are numbers."
            )


def _ends_with_labels(pixels: np.ndarray, labels: list[str]) -> bool:
    """The last column spreads over a few values, while the first and the one before it look like
    pixels: of many values, or nearly always black."""
    if pixels.shape[1] < 2:
        return False
    counts = np.unique(pixels[:, -1], return_counts=True)[1]
    return counts.max() < 0.7 * len(pixels) and all(
        len(set(column)) > 2 * len(counts) or column.count("0") > 0.95 * len(column)
        for column in (labels, [f"{value:g}" for value in pixels[:, -2]])
    )
