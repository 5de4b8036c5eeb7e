"""How well scores name the classes of test images, whichever executor gave them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_snn.data import Split


def count_seen(circuit: Circuit, test: Split) -> int | None:
    """How many test images are copies of training images.

    Format 1 and converted circuits keep no record of those.
    """
    if not len(circuit.seen):
        return None
    return int(np.isin(test.fingerprints(), circuit.seen).sum())


@dataclass(frozen=True, eq=False)
class Classification:
    labels: np.ndarray = field(repr=False)  # [image]
    scores: np.ndarray = field(repr=False)  # E[Y²] or E[Y], which are logits: [image, class]
    classes: tuple[str, ...] = field(repr=False)
    seconds: float
    seen_in_training: int | None = field(default=None, kw_only=True)  # see `count_seen`

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.scores.argmax(axis=1) == self.labels))

    @property
    def recall(self) -> dict[str, float]:
        """For each class that has test images, the share of them that were named rightly."""
        images = np.bincount(self.labels)
        right = np.bincount(self.labels, self.scores.argmax(axis=1) == self.labels)
        return {self.classes[i]: float(right[i] / images[i]) for i in np.flatnonzero(images)}

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall, in which a small class counts as much as a large one."""
        return float(np.mean(list(self.recall.values())))

    @property
    def confusion(self) -> np.ndarray:
        """Counts of images, [true class, predicted class]."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        np.add.at(counts, (self.labels, self.scores.argmax(axis=1)), 1)
        return counts

    def to_dict(self) -> dict[str, Any]:
        images = len(self.labels)
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "recall": self.recall,
            "images": images,
            "seen_in_training": self.seen_in_training,
            "seconds": self.seconds,
            "images_per_second": images / self.seconds,
        }
