"""NumPy's .npz archives. Nothing in one is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from sffl_chip.errors import UserError
from sffl_snn.data.limits import check_memory
from sffl_snn.data.parts import Parts
from sffl_snn.data.readers.memory import array_part

_TRAIN = (("x_train", "y_train"), ("train_x", "train_y"), ("train_images", "train_labels"))
_TEST = (("x_test", "y_test"), ("test_x", "test_y"), ("test_images", "test_labels"))
_UNSPLIT = (("x", "y"), ("images", "labels"))


def read_npz(path: Path) -> Parts:
    arrays = _arrays(path)
    parts = []
    for spellings in (_TRAIN + _UNSPLIT, _TEST):
        for images, labels in spellings:
            if (images in arrays) != (labels in arrays):
                has, lacks = (images, labels) if images in arrays else (labels, images)
                raise UserError(f"{path} has the array {has}, but no {lacks}.")
            if images in arrays:
                parts.append(array_part(f"{path} ({images})", arrays[images], arrays[labels]))
                break
    if not parts:
        raise UserError(
            f"{path} has the arrays {', '.join(arrays) or '(none)'}; it needs x_train, y_train, "
            "x_test and y_test, or x and y."
        )
    found = Parts(parts[0], parts[1] if len(parts) == 2 else None)
    return found.named(arrays["classes"].ravel().tolist()) if "classes" in arrays else found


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
