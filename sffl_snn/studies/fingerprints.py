"""Hashes for a study's stored work. They cover our source, so that an edit leaves nothing stale.

A user's own functions are never hashed: what depends on one is always done anew.
"""

import time
from functools import cache
from pathlib import Path
from typing import Any

import joblib

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError

# Each path stands for all files that begin so. A file that is not named here can change a network.
_TRAINING = tuple(f"sffl_snn/studies/{name}.py" for name in ("tasks", "matching", "measurements"))
_MEASURING = ("sffl_snn/analysis/", "sffl_snn/studies/designs/")
_NO_EFFECT = tuple(f"sffl_snn/{name}" for name in ("bench", "cli", "demo", "interop", "studies"))


def fingerprint(*parts: Any) -> str:
    return joblib.hash(parts, "sha1")[:20]


@cache
def source_code(measuring: bool = False) -> str:
    """The fingerprint of our files that can change a network, or also what is measured on it."""
    return fingerprint({name: path.read_bytes() for name, path in _sources(measuring).items()})


def check_unedited() -> None:
    """Otherwise the old code's results would be stored as the new code's."""
    for path in _sources(measuring=True).values():
        if sffl_snn.IMPORTED_AT < path.stat().st_mtime <= time.time():
            raise UserError(f"{path} was edited after sffl_snn was imported. Restart Python.")


def _sources(measuring: bool) -> dict[str, Path]:
    sources = {}
    for package in (sffl_chip, sffl_snn):
        root = Path(package.__path__[0])
        for path in root.rglob("*.py"):
            name = path.relative_to(root.parent).as_posix()
            if _affects_results(name, measuring):
                sources[name] = path
    return sources


def _affects_results(name: str, measuring: bool) -> bool:
    if name.startswith(_MEASURING):
        return measuring
    return name.startswith(_TRAINING) or not name.startswith(_NO_EFFECT)
