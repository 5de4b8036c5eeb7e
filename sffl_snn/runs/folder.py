"""A run on disk: its recipe, weights, metrics and last checkpoint."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np

from sffl_chip.circuit.file import FORMAT_VERSION
from sffl_chip.errors import UserError, reading
from sffl_chip.storage import load_arrays, save_arrays, write_atomically
from sffl_snn.recipes import Recipe, load_recipe, recipe_text

if TYPE_CHECKING:
    import torch

RECIPE = "recipe.toml"
METRICS = "metrics.jsonl"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
_FILES = WEIGHTS, CHECKPOINT, METRICS, RECIPE
_LOCK = ".lock"

Saved = tuple[dict[str, Any], dict[str, np.ndarray]]  # a file's header and arrays


def read(path: str | Path) -> Saved:
    """A finished run's header and arrays."""
    path = Path(path).expanduser()
    with reading(path):
        finished = (path / WEIGHTS).exists()
        described = (path / RECIPE).exists()
    if not finished:
        if described:
            raise UserError(f"The run in {path} has not finished. Train it on with --resume.")
        raise UserError(f"There is no run in {path}: a run is a folder with {WEIGHTS}.")
    header, arrays = _read(path / WEIGHTS, "run")
    if described and (change := _first_change(recipe_of(header), load_recipe(path / RECIPE))):
        key, before, now = change
        raise UserError(
            f"{path / RECIPE} was altered: it has {key} = {now}, but the weights have {before}. "
            "Restore it, and change test settings with --set."
        )
    return header, arrays


def recipe_of(header: Mapping[str, Any]) -> Recipe:
    return load_recipe(Recipe(), header["recipe"])


def save(path: Path, run: Saved, data: int) -> None:
    """`data` is a checksum of the training data."""
    header, arrays = run
    write_atomically(path / METRICS, _metric_lines(header))  # a kill may have left them behind
    _write(path / WEIGHTS, "run", header | {"data": data}, arrays)


def save_checkpoint(path: Path, checkpoint: Saved, recipe: Recipe, data: int) -> None:
    header, arrays = checkpoint
    header = header | {"recipe": recipe.to_dict(), "data": data}
    _write(path / CHECKPOINT, "checkpoint", header, arrays)
    write_atomically(path / METRICS, _metric_lines(header))


@contextmanager
def claim(path: Path, recipe: Recipe, resume: bool, overwrite: bool) -> Iterator[Saved | None]:
    """Hold a folder for one training, and give its `latest` state."""
    lock = _locked(path)
    try:
        present = [path / name for name in _FILES if (path / name).exists()]
        saved = latest(path) if resume else None
        if present and resume:
            written = load_recipe(path / RECIPE)
            if saved and "recipe" in saved[0]:  # unlike the file, this cannot have been edited
                _check_same(recipe_of(saved[0]), written, path, f"Restore its {RECIPE}.")
            _check_same(written, recipe, path, f"Its own recipe is {path / RECIPE}.")
        else:
            if not overwrite:
                check_free(path)
            for file in present:
                file.unlink()
            write_atomically(path / RECIPE, recipe_text(recipe).encode())
        for name in _FILES:  # left by a training that was killed as it wrote
            for partial in path.glob(f".{name}.*.partial"):
                partial.unlink()
        yield saved
    finally:
        lock.release()


def _locked(path: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(path / _LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"Another training is using {path}.") from error
    except OSError as error:
        raise UserError(f"Cannot use {path} as a run's folder: {error.strerror}.") from error
    return lock


def check_free(path: Path) -> None:
    for name in _FILES:
        if (path / name).exists():
            raise UserError(
                f"{path} already holds a run ({name}). Go on with --resume, replace it with "
                "--overwrite, or choose another folder."
            )


def latest(path: Path) -> Saved | None:
    """The finished run or else the last checkpoint, if there is one."""
    for name, kind in ((WEIGHTS, "run"), (CHECKPOINT, "checkpoint")):
        if (path / name).exists():
            return _read(path / name, kind)
    return None


def arrays_under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": tensor.cpu().numpy() for name, tensor in tensors.items()}


def tensors_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    import torch

    return {
        name.removeprefix(f"{prefix}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{prefix}/")
    }


def _write(file: Path, kind: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The metrics go among the arrays, since a header has at most 100 MB."""
    rest = {key: value for key, value in header.items() if key != "metrics"}
    arrays = arrays | {"metrics": np.frombuffer(_metric_lines(header), np.uint8)}
    save_arrays(file, kind, FORMAT_VERSION, rest, arrays)


def _metric_lines(header: Mapping[str, Any]) -> bytes:
    return "".join(json.dumps(entry) + "\n" for entry in header["metrics"]).encode()


def _read(file: Path, kind: str) -> Saved:
    header, arrays = load_arrays(file, kind, FORMAT_VERSION)
    if "metrics" in arrays:  # format 1 has them in the header
        header["metrics"] = list(map(json.loads, arrays.pop("metrics").tobytes().splitlines()))
    return header, arrays


def _check_same(begun: Recipe, asked: Recipe, path: Path, remedy: str) -> None:
    if change := _first_change(begun, asked):
        key, before, now = change
        raise UserError(
            f"The run in {path} began with {key} = {before}, so it cannot resume with {now}. "
            + remedy
        )


def _first_change(old: Recipe, new: Recipe) -> tuple[str, Any, Any] | None:
    """The first key that differs, with its old and its new value."""
    before = old.to_settings()
    now = new.to_settings()
    for key in before | now:
        if before.get(key) != now.get(key):
            return key, before.get(key), now.get(key)
    return None
