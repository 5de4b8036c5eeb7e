"""From labels by name to classes and their indices."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.limits import MAX_CLASSES
from sffl_snn.data.parts import MINUS_ONE, NO_LABEL, Part, Parts, log
from sffl_snn.data.splits import UNLABELLED

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_LISTED = 10  # classes in a message


def find_classes(parts: Parts) -> tuple[str, ...]:
    """The training classes: in the source's order, or else by number and then by name."""
    found = set(parts.train.labels) - {NO_LABEL}
    if not _minus_one_is_a_class(found, parts.test):
        found.discard(MINUS_ONE)
    if not 2 <= len(found) <= MAX_CLASSES:
        which = f": {_listed(sorted(found))}" if found else ""
        raise UserError(
            f"{parts.train.name} has {len(found):,} class(es){which}; training needs 2 to "
            f"{MAX_CLASSES:,}."
        )
    _check_spellings(found, parts.train.name)
    in_source_order = [label for label in parts.order if label in found]
    by_number = sorted(filter(_NUMBER.fullmatch, found), key=lambda label: (float(label), label))
    return tuple(dict.fromkeys(in_source_order + by_number + sorted(found)))


def label_indices(part: Part, classes: Sequence[str]) -> np.ndarray:
    """int64 [image]: indices into `classes`, or UNLABELLED."""
    index = {NO_LABEL: UNLABELLED, MINUS_ONE: UNLABELLED}
    index |= {label: number for number, label in enumerate(classes)}
    if unknown := sorted(set(part.labels) - index.keys()):
        raise UserError(_about_unknown(unknown, classes, part.name))
    labels = np.array([index[label] for label in part.labels], np.int64)
    if unlabelled := np.count_nonzero(labels == UNLABELLED):
        log.warning("%s: %d image(s) have no label.", part.name, unlabelled)
    return labels


def _about_unknown(unknown: list[str], classes: Sequence[str], name: str) -> str:
    spellings = {known.casefold(): known for known in reversed(classes)}
    for label in unknown:
        if known := spellings.get(label.casefold()):
            return f"{name} has the class {label!r}, but training spells it {known!r}."
    return (
        f"{name} has classes that are not in the training data: {_listed(unknown)}. The training "
        f"classes are {_listed(classes)}."
    )


def _check_spellings(labels: set[str], name: str) -> None:
    """Refuse labels that differ only in case, spacing or a full stop.

    Single letters may differ in case, as the classes of handwriting do.
    """
    first_spellings: dict[str, str] = {}
    for label in sorted(labels):
        words = unicodedata.normalize("NFKC", label).casefold().rstrip(".").split()
        first = first_spellings.setdefault(" ".join(words), label)
        if first != label and len(label) > 1:
            raise UserError(
                f"{name} has the labels {first!r} and {label!r}. Spell them alike if they are one "
                "class, or rename one if they are two."
            )


def _minus_one_is_a_class(labels: set[str], test: Part | None) -> bool:
    """As in scikit-learn, -1 marks an unlabelled image; but labels may also be signed."""
    has_other_negatives = any(re.fullmatch(r"-\d+", label) for label in labels - {MINUS_ONE})
    is_tested = test is not None and MINUS_ONE in test.labels
    return labels == {"-1", "1"} or has_other_negatives or is_tested


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_LISTED]))
    return f"{shown}, …" if len(names) > _MOST_LISTED else shown
