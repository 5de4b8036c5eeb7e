"""A run on disk: its recipe, weights, metrics and last checkpoint."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch

from sffl_chip.circuit.file import pack, unpack
from sffl_chip.errors import UserError
from sffl_chip.storage import load_arrays, save_arrays, write_atomically
from sffl_snn.engine import Engine, EngineName, make_engine
from sffl_snn.model.network import make_network
from sffl_snn.recipes import Recipe, load_recipe, recipe_text
from sffl_snn.runs.run import Run

FORMAT_VERSION = 1
RECIPE, METRICS = "recipe.toml", "metrics.jsonl"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
_LOCK = ".lock"

Saved = tuple[dict[str, Any], dict[str, np.ndarray]]


def load(path: str | Path, *, engine: EngineName = "fused", device: str = "cpu") -> Run:
    """Open a finished run. Nothing in its files is ever executed."""
    path = Path(path).expanduser()
    if not (path / WEIGHTS).exists():
        if (path / RECIPE).exists():
            raise UserError(f"The run in {path} has not finished. Train it on with --resume.")
        raise UserError(f"There is no run in {path}: a run is a folder with {WEIGHTS}.")
    run = as_run(load_arrays(path / WEIGHTS, "run", FORMAT_VERSION), make_engine(engine, device))
    if (path / RECIPE).exists() and load_recipe(path / RECIPE) != run.recipe:
        raise UserError(
            f"{path / RECIPE} was altered, and no longer describes the weights. Restore it, "
            "and change test settings with --set."
        )
    return run


def as_run(saved: Saved, engine: Engine) -> Run:
    header, arrays = saved
    recipe, trained = load_recipe(Recipe(), header["recipe"]), unpack(header["circuit"], arrays)
    network = make_network(recipe, trained.encoder.shape[1:], engine)
    network.load_state_dict(tensors_under("network", arrays))
    return Run(recipe, network, trained, header["metrics"], header["warnings"], header["source"])


def save(run: Run, path: Path, data: int) -> None:
    """`data` is a checksum of the training data."""
    circuit, arrays = pack(run.trained)
    header = {
        "recipe": run.recipe.to_dict(),
        "circuit": circuit,
        "metrics": run.metrics,
        "warnings": run.warnings,
        "source": run.source,
        "data": data,
    }
    arrays |= arrays_under("network", run.network.state_dict())
    save_arrays(path / WEIGHTS, "run", FORMAT_VERSION, header, arrays)


def save_checkpoint(path: Path, checkpoint: Saved, data: int) -> None:
    header, arrays = checkpoint
    save_arrays(path / CHECKPOINT, "checkpoint", FORMAT_VERSION, header | {"data": data}, arrays)
    lines = "".join(json.dumps(entry) + "\n" for entry in header["metrics"])
    write_atomically(path / METRICS, lines.encode())


@contextmanager
def claim(path: Path, recipe: Recipe, resume: bool, overwrite: bool) -> Iterator[Saved | None]:
    """Hold a folder for one training, and give its `latest` state."""
    lock = filelock.FileLock(path / _LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"Another training is using {path}.") from error
    except OSError as error:
        raise UserError(f"Cannot use {path} as a run's folder: {error.strerror}.") from error
    try:
        names = (WEIGHTS, CHECKPOINT, METRICS, RECIPE)
        present = [path / name for name in names if (path / name).exists()]
        if present and resume:
            _check_same(load_recipe(path / RECIPE), recipe, path)
        elif present and not overwrite:
            raise UserError(
                f"{path} already holds a run ({present[0].name}). Go on with --resume, replace it "
                "with --overwrite, or choose another folder."
            )
        else:
            for file in present:
                file.unlink()
            write_atomically(path / RECIPE, recipe_text(recipe).encode())
        for name in names:  # left by a training that was killed as it wrote
            for partial in path.glob(f".{name}.*.partial"):
                partial.unlink()
        yield latest(path)
    finally:
        lock.release()


def latest(path: Path) -> Saved | None:
    """The finished run or else the last checkpoint, if there is one."""
    for name, kind in ((WEIGHTS, "run"), (CHECKPOINT, "checkpoint")):
        if (path / name).exists():
            return load_arrays(path / name, kind, FORMAT_VERSION)
    return None


def arrays_under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": tensor.cpu().numpy() for name, tensor in tensors.items()}


def tensors_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{prefix}/")
    }


def _check_same(begun: Recipe, asked: Recipe, path: Path) -> None:
    before, now = begun.to_settings(), asked.to_settings()
    for key in before | now:
        if before.get(key) != now.get(key):
            raise UserError(
                f"The run in {path} began with {key} = {before.get(key)}, so it cannot resume "
                f"with {now.get(key)}."
            )
