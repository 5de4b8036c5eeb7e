"""NumPy's .npz archives. Nothing in one is ever unpickled."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.limits import check_memory
from sffl_snn.data.parts import Part, Parts
from sffl_snn.data.readers.memory import array_part

_TRAIN = (("x_train", "y_train"), ("train_x", "train_y"), ("train_images", "train_labels"))
_TEST = (("x_test", "y_test"), ("test_x", "test_y"), ("test_images", "test_labels"))
_UNSPLIT = (("x", "y"), ("images", "labels"))


def read_npz(path: Path) -> Parts:
    arrays = _arrays(path)
    train = _part(arrays, _TRAIN + _UNSPLIT, path)
    test = _part(arrays, _TEST, path)
    if train:
        parts = Parts(train, test)
    elif test:
        parts = Parts(test)
    else:
        raise UserError(
            f"{path} has the arrays {', '.join(arrays) or '(none)'}; it needs x_train, y_train, "
            "x_test and y_test, or x and y."
        )
    return parts.named(arrays["classes"].ravel().tolist()) if "classes" in arrays else parts


def _part(
    arrays: dict[str, np.ndarray], keys: Sequence[tuple[str, str]], path: Path
) -> Part | None:
    """From the first pair of `keys`, for images and for labels, that the archive has."""
    for images, labels in keys:
        if images in arrays and labels in arrays:
            return array_part(f"{path} ({images})", arrays[images], arrays[labels])
        if images in arrays:
            raise UserError(f"{path} has the array {images}, but no {labels}.")
        if labels in arrays:
            raise UserError(f"{path} has the array {labels}, but no {images}.")
    return None


def _arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            check_memory(str(path), sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            return {key.lower(): np.asarray(archive[key]) for key in archive}
    except UserError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise UserError(
                f"{path} holds Python objects, and loading those could run code. Save arrays of "
                "numbers, and text as `labels.astype(str)`."
            ) from error
        raise UserError(f"{path} is truncated, or is not a .npz file ({error}).") from error
