"""Files that are written whole or not at all, and that show when they were altered."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from sffl_chip.errors import UserError, reading


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole."""
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder.")
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def check_replaceable(path: Path, kind: str, read: Callable[[Path], object]) -> None:
    """An export may replace an earlier one, which `read` opens, and no other file."""
    if path.is_file() and path.stat().st_size:
        try:
            read(path)
        except Exception as error:
            raise UserError(
                f"{path} exists and is not a {kind} file, so it is left alone. Choose another name."
            ) from error


def save_arrays(
    path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write a safetensors file with a JSON header, a format version and a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    metadata = {
        "format": f"sffl-snn {kind}",
        "version": str(version),
        "header": text,
        "sha256": _checksum(text, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load_arrays(
    path: Path, kind: str, version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read what `save_arrays` wrote, in formats up to `version`. Nothing in it is ever run."""
    with reading(path):
        if not path.is_file():
            raise UserError(f"There is no {kind} file at {path}.")
        path.open("rb").close()  # safetensors would call an unreadable file a missing one
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata, kind, version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise UserError(f"{path} is truncated, or is not a {kind} file ({error}).") from error
    text = metadata.get("header", "")
    if metadata.get("sha256") != _checksum(text, arrays):
        raise UserError(f"{path} was altered after it was saved: its checksum does not match.")
    return json.loads(text), arrays


def _check_format(path: Path, metadata: Mapping[str, str], kind: str, newest: int) -> None:
    if metadata.get("format") != f"sffl-snn {kind}":
        raise UserError(f"{path} is not an sffl-snn {kind} file.")
    version = metadata.get("version")
    if version not in [str(number) for number in range(1, newest + 1)]:
        raise UserError(
            f"{path} has {kind} format {version}, and this release reads up to format {newest}. "
            "Upgrade sffl-snn."
        )


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
