"""Loaded data, and seeded, stratified parts of it."""

import hashlib
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import ImageShape, InputFormat, Span, kind_in_format_1

UNLABELLED = -1
_TEST_SHARE = 0.2  # of each class, if the data has no test split


@dataclass(frozen=True, eq=False)
class Split:
    """The training or the test images of a data set, with their labels."""

    images: np.ndarray  # uint8 [image, frame, channel, y, x]; still images have one frame
    labels: np.ndarray  # int64 [image]: an index into the classes, or UNLABELLED
    classes: tuple[str, ...] | None = None  # None stands for those of whichever network is tested
    span: Span | None = None  # the values that 0 and 255 stand for, unless the source had bytes

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray | slice | list[int]) -> "Split":
        """The images at these indices, or those that a mask marks."""
        return replace(self, images=self.images[indices], labels=self.labels[indices])

    def labelled(self) -> "Split":
        """The images that have a label."""
        known = self.labels != UNLABELLED
        return self if known.all() else self.take(known)

    def fingerprints(self) -> np.ndarray:
        """int64 [image]: a hash of each image's pixels."""
        hashes = (hashlib.sha256(image.tobytes()).digest()[:8] for image in self.images)
        return np.frombuffer(b"".join(hashes), "<i8")

    def subset(self, images: int | None = None, seed: int = 0) -> "Split":
        """At most so many images, shuffled, with each class in its share and none left out."""
        if images is not None and images < 1:
            raise UserError(f"A subset of {images} images is empty; it needs at least 1.")
        return self.take(stratified_sample(self.labels, images, seed))


@dataclass(frozen=True, eq=False)
class Data:
    """A data set as `load_data` returns it: both splits in one format, with the same classes."""

    train: Split
    test: Split
    classes: tuple[str, ...]
    source: str = ""  # the name or absolute path that `load_data` takes; "" if from memory
    read_as: InputFormat | None = None  # None stands for bytes of pictures

    @property
    def shape(self) -> ImageShape:
        """Of one image: (frames, channels, height, width)."""
        _, frames, channels, height, width = self.train.images.shape
        return frames, channels, height, width

    @property
    def format(self) -> InputFormat:
        """What a network trained on this data takes."""
        return replace(self.read_as or InputFormat(self.shape), shape=self.shape)

    @property
    def span(self) -> Span | None:
        """The values that 0 and 255 stand for. None if the source had bytes."""
        return self.format.span

    def traits(self) -> dict[str, Any]:
        """What a recipe's [[when]] tables ask about."""
        colour = self.format.kind == "images" and self.shape[1] in (3, 4)
        axes = sum(side > 1 for side in self.shape[2:])
        return {"colour": colour, "axes": axes, "classes": len(self.classes)}

    def seen(self) -> np.ndarray:
        """int64: the fingerprints of the training images, by which a test knows them."""
        return np.unique(self.train.fingerprints())

    def checksum(self) -> int:
        """A CRC of all that training sees, by which a resumed run knows its data."""
        pixels = zlib.crc32(np.ascontiguousarray(self.train.images).data)
        # A kind that the shape implies adds nothing, so that checkpoints of format 1 resume.
        kind = "" if self.format.kind == kind_in_format_1(self.shape) else self.format.kind
        return zlib.crc32(self.train.labels.tobytes() + f"{self.classes!r}{kind}".encode(), pixels)

    def subset(self, train: int | None = None, test: int | None = None, seed: int = 0) -> "Data":
        """`Split.subset` of both splits. None keeps every image, shuffled."""
        return replace(
            self, train=self.train.subset(train, seed), test=self.test.subset(test, seed)
        )

    def validation(self, images: int, seed: int = 0) -> "Data":
        """For tuning: so many labelled training images replace the test split.

        They leave the training split, and so do their copies.
        """
        labelled = np.flatnonzero(self.train.labels != UNLABELLED)
        spare = len(labelled) - len(np.unique(self.train.labels[labelled]))
        if not 1 <= images <= spare:
            raise UserError(
                f"The validation split is to have {images:,} images; the limit is 1 to {spare:,}, "
                "which leaves one labelled training image in each class."
            )
        held = labelled[_stratified_order(self.train.labels[labelled], seed)[-images:]]
        fingerprints = self.train.fingerprints()
        kept = ~np.isin(fingerprints, fingerprints[held])
        if lost := set(self.train.labels[held]) - set(self.train.labels[kept]):
            raise UserError(
                f"The validation split and its copies are all of the class "
                f"{self.classes[min(lost)]!r}. Make it smaller."
            )
        return replace(self, train=self.train.take(kept), test=self.train.take(held))


def held_out(labels: np.ndarray) -> np.ndarray:
    """bool [image]: the test split of data that has none. Saved runs rely on this very choice."""
    rank, size = _ranks(labels, seed=0)
    # Each class gives at least one image, but keeps one to train on.
    quota = np.minimum(np.maximum(np.rint(size * _TEST_SHARE), 1), size - 1)
    return (rank < quota) & (labels != UNLABELLED)


def held_out_with_copies(split: Split) -> np.ndarray:
    """`held_out` of the distinct images, each joined by its copies.

    Only where no class has two distinct images is there nothing but copies to test on.
    """
    order = np.argsort(split.labels == UNLABELLED, kind="stable")  # a labelled copy stands for all
    _, first, group = np.unique(split.fingerprints()[order], return_index=True, return_inverse=True)
    original = np.empty(len(split), np.int64)  # for each image, the index of its first copy
    original[order] = order[first[group]]
    distinct = np.unique(original)
    held = np.isin(original, distinct[held_out(split.labels[distinct])])
    return held if held.any() else held_out(split.labels)


def stratified_sample(labels: np.ndarray, images: int | None, seed: int) -> np.ndarray:
    """The indices of at most so many images, shuffled, with each class in its share."""
    return np.random.default_rng(seed).permutation(_stratified_order(labels, seed)[:images])


def _stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """Indices that start with one image of each class, and go on with each class in its share."""
    rank, size = _ranks(labels, seed)
    tie_breaks = np.random.default_rng(seed).random(len(labels))
    return np.lexsort((tie_breaks, rank / size))


def _ranks(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's place in a shuffle of its class, and the size of that class."""
    draws = np.random.PCG64(seed).random_raw(len(labels))  # the same in every NumPy release
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    place = np.lexsort((draws, group)).argsort()  # among all images, sorted by class and by draw
    class_starts = sizes.cumsum() - sizes
    return place - class_starts[group], sizes[group]
