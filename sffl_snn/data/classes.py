"""From labels by name to classes and their indices."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.limits import MAX_CLASSES
from sffl_snn.data.parts import NO_LABEL, Part, Parts, log
from sffl_snn.data.splits import UNLABELLED

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MINUS_ONE = str(UNLABELLED)


def find_classes(parts: Parts) -> tuple[str, ...]:
    """The training classes: in the source's order, or else by number and then by name."""
    name, found = parts.train.name, set(parts.train.labels) - {NO_LABEL}
    if not _minus_one_is_a_class(found, parts.test):
        found.discard(_MINUS_ONE)
    if not 2 <= len(found) <= MAX_CLASSES:
        raise UserError(
            f"{name} has {len(found):,} class(es){_listed(sorted(found), ': ')}; training needs "
            f"2 to {MAX_CLASSES:,}."
        )
    _check_spellings(found, name)
    given = [label for label in dict.fromkeys(parts.order) if label in found]
    numbers = sorted(filter(_NUMBER.fullmatch, found), key=lambda label: (float(label), label))
    return tuple(dict.fromkeys(given + numbers + sorted(found)))


def label_indices(part: Part, classes: Sequence[str]) -> np.ndarray:
    """int64 [image]: indices into `classes`, or UNLABELLED."""
    index = {NO_LABEL: UNLABELLED, _MINUS_ONE: UNLABELLED}
    index |= {label: number for number, label in enumerate(classes)}
    if unknown := sorted(set(part.labels) - index.keys()):
        for label in unknown:
            for twin in (each for each in classes if each.casefold() == label.casefold()):
                raise UserError(
                    f"{part.name} has the class {label!r}, but training spells it {twin!r}."
                )
        raise UserError(
            f"{part.name} has classes that are not in the training data: {_listed(unknown)}. "
            f"The training classes are {_listed(classes)}."
        )
    labels = np.array([index[label] for label in part.labels], np.int64)
    if unlabelled := np.count_nonzero(labels == UNLABELLED):
        log.warning("%s: %d image(s) have no label.", part.name, unlabelled)
    return labels


def _check_spellings(labels: set[str], name: str) -> None:
    """Single letters may differ by their case alone, as the classes of handwriting do."""
    first: dict[str, str] = {}
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        twin = first.setdefault(" ".join(plain.split()), label)
        if twin != label and len(label) > 1:
            raise UserError(
                f"{name} has the labels {twin!r} and {label!r}. Spell them alike if they are one "
                "class, or rename one if they are two."
            )


def _minus_one_is_a_class(found: set[str], test: Part | None) -> bool:
    """As in scikit-learn, -1 marks an unlabelled image; but labels may also be signed."""
    signed = found == {"-1", "1"} or any(re.fullmatch(r"-\d+", n) for n in found - {_MINUS_ONE})
    return signed or (test is not None and _MINUS_ONE in test.labels)


def _listed(names: Sequence[str], prefix: str = "") -> str:
    shown = ", ".join(map(repr, names[:10])) + (", …" if len(names) > 10 else "")
    return prefix + shown if names else ""
