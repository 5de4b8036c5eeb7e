"""Hashes for a study's cache. They cover the code too, so that an edit leaves nothing stale."""

import inspect
import io
import pickle
import site
import sys
import sysconfig
import time
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import joblib
import torch

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError

_MEASURES = tuple(f"sffl_snn/{name}" for name in ("analysis/", "studies/designs/"))
_MAY_TRAIN = tuple(f"sffl_snn/studies/{name}.py" for name in ("cells", "matching", "measurements"))
_NO_EFFECT = tuple(f"sffl_snn/{name}" for name in ("bench", "cli", "demo", "interop", "studies"))
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def fingerprint(*parts: Any) -> str:
    return joblib.hash(parts, "sha1")[:20]


@cache
def source_code(measuring: bool = False) -> str:
    """The fingerprint of our files that can change a network, or also what is measured on it."""
    return fingerprint({name: path.read_bytes() for name, path in _sources(measuring).items()})


def check_unedited() -> None:
    """Otherwise the old code's results would be stored as the new code's."""
    for path in _sources(True).values():
        if sffl_snn.IMPORTED_AT < path.stat().st_mtime <= time.time():
            raise UserError(f"{path} was edited after sffl_snn was imported. Restart Python.")


def function_code(function: Any) -> str:
    """The fingerprint of a function, with the user's own code and values that it refers to."""
    pickler = _Pickler(file := io.BytesIO())
    pickler.home = inspect.getmodule(getattr(function, "func", function))
    try:
        pickler.dump(function)
    except (TypeError, pickle.PicklingError):  # what cannot be read matches nothing
        return uuid.uuid4().hex
    return fingerprint(file.getvalue())


def _sources(measuring: bool) -> dict[str, Path]:
    roots = [Path(package.__path__[0]) for package in (sffl_chip, sffl_snn)]
    files = {p.relative_to(r.parent).as_posix(): p for r in roots for p in r.rglob("*.py")}
    return {
        name: path
        for name, path in files.items()
        if name in _MAY_TRAIN
        or (measuring if name.startswith(_MEASURES) else not name.startswith(_NO_EFFECT))
    }


class _Pickler(cloudpickle.Pickler):
    """Gives the same bytes in every process, and reads a user's modules where pickle names them."""

    home: ModuleType | None  # the function's own module, which is read even if it is installed

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):  # pickle would note which equal strings are one object
            return value.encode(errors="surrogatepass")
        if isinstance(value, set | frozenset):
            return sorted(map(function_code, value))
        if isinstance(value, CodeType):  # without its file and lines
            return value.co_code, value.co_consts, value.co_names, list(_imports(value))
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):  # its own pickle holds its address
            return list, (), value.tolist()
        module = inspect.getmodule(value)
        file = "" if module is self.home else getattr(module, "__file__", None)
        if module is None or not _is_users(file, module.__name__):
            return super().reducer_override(value)
        if isinstance(value, FunctionType):
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)
        if isinstance(value, ModuleType | type):  # as a state, it may refer back to its owner
            members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            return list, (), (members, getattr(value, "__bases__", ()))
        return (list, (), value.__wrapped__) if hasattr(value, "__wrapped__") else NotImplemented


def _imports(code: CodeType) -> Iterator[bytes]:
    """The source of the user's modules that some code may import as it runs."""
    for name in code.co_names:
        spec = PathFinder.find_spec(
            name.split(".")[0], [*sys.path, f"{Path(code.co_filename).parent}"]
        )
        if spec and spec.origin and _is_users(spec.origin, spec.name):
            file = Path(spec.origin)
            files = file.parent.rglob("*.py") if spec.submodule_search_locations else [file]
            yield from map(Path.read_bytes, sorted(files))


def _is_users(file: str | None, module: str) -> bool:
    ours = module.split(".")[0] in ("sffl_chip", "sffl_snn")
    return module == "__main__" or not (ours or file is None or file.startswith(_INSTALLED))
