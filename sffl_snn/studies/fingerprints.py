"""Hashes for a study's cache. They cover the code too, so that an edit leaves nothing stale."""

import dis
import importlib
import pickle
import site
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
from joblib.hashing import NumpyHasher

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError

# These modules cannot change a network. Of the studies' own, only `_TRAINING` can.
_DOWNSTREAM = tuple(f"sffl_snn.{name}" for name in ("bench", "cli", "demo", "interop", "studies"))
_TRAINING = tuple(f"sffl_snn.studies.{name}" for name in ("cells", "matching", "measurements"))
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def fingerprint(*parts: Any) -> str:
    return joblib.hash(parts, "sha1")[:20]


@cache
def training_code() -> str:
    """The fingerprint of every source file that can change a network."""
    return fingerprint({name: path.read_bytes() for name, path in _training_files()})


def check_unedited() -> None:
    """Otherwise the old code's results would be stored as the new code's."""
    for _, path in _training_files():
        if sffl_snn.IMPORTED_AT < path.stat().st_mtime <= time.time():
            raise UserError(f"{path} was edited after sffl_snn was imported. Restart Python.")


def function_code(given: Any) -> str:
    """The fingerprint of a function as it is loaded, with the code and values that it refers to."""
    function = given.func if isinstance(given, partial) else given
    return _CodeHasher(function.__module__.partition(".")[0]).hash(given)


def _trains(module: str) -> bool:
    ours = module.partition(".")[0] in ("sffl_snn", "sffl_chip")
    return module in _TRAINING or (ours and not module.startswith(_DOWNSTREAM))


def _training_files() -> Iterator[tuple[str, Path]]:
    for package in (sffl_chip, sffl_snn):
        root = Path(package.__path__[0])
        for path in root.rglob("*.py"):
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            if _trains(module):
                yield module, path


class _CodeHasher(NumpyHasher):
    """Pickling names a function, class or module. This reads it, unless it is a library's."""

    def __init__(self, package: str) -> None:
        super().__init__("sha1")
        self.package = package  # is read wherever it is installed

    def reducer_override(self, value: Any) -> Any:
        content = self._content(value)
        # Given as the state, the content may refer back to its owner.
        return NotImplemented if content is None else (list, (), content)

    def save(self, value: Any) -> None:
        try:
            super().save(value)
        except (TypeError, pickle.PicklingError):  # a lock or an open file holds no result
            super().save(type(value).__name__)

    def _content(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _members(value) if self._reads(value.__name__) else value.__name__
        if isinstance(value, type):
            return (value.__bases__, _members(value)) if self._reads(value.__module__) else None
        if isinstance(value, FunctionType) and self._reads(value.__module__):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, cells, dict(_used(value.__code__, value.__globals__))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, frozenset):
            return set(value)  # which joblib sorts
        if isinstance(value, property | classmethod):
            return value.fget if isinstance(value, property) else value.__func__
        return getattr(value, "__wrapped__", None) if callable(value) else None

    def _reads(self, module: str | None) -> bool:
        if module is None or _trains(module):
            return False
        if module == "__main__" or module.partition(".")[0] == self.package:
            return True
        file = getattr(sys.modules.get(module), "__file__", None)
        return file is not None and not file.startswith(_INSTALLED)


def _members(owner: Any) -> dict[str, Any]:
    """Without Python's own notes, such as paths and docstrings."""
    members = vars(owner).items()
    return {name: each for name, each in members if callable(each) or not name.startswith("__")}


def _used(code: CodeType, names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that some code reads, and the modules that it imports as it runs."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in names:
            yield step.argval, names[step.argval]
        elif step.opname == "IMPORT_NAME":
            level, wanted = (each.argval for each in steps[index - 2 : index])
            with suppress(ImportError):
                yield step.argval, importlib.__import__(step.argval, names, {}, wanted or (), level)
        elif isinstance(step.argval, CodeType):
            yield from _used(step.argval, names)
