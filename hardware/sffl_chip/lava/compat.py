"""Every change that we make to lava-nc 0.10.0, from outside and in memory. None alters a value.

Import this before Lava.
"""

import dataclasses
import importlib
import mmap
import multiprocessing
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from sffl_chip.lava.install import require_lava


def _import_lava() -> None:
    """Import Lava past two obstacles.

    It sets the start method, which fails once a DataLoader or a Pool has fixed it. And it has
    dataclass instances as field defaults, which Python 3.11 accepts only if they are hashable.
    """
    if "lava.magma.runtime.message_infrastructure.multiprocessing" not in sys.modules:
        multiprocessing.set_start_method(None, force=True)
    standard = dataclasses.dataclass

    def hashable(cls: Any = None, /, **options: Any) -> Any:
        if cls is not None and cls.__module__ == "lava.magma.compiler.var_model":
            options["unsafe_hash"] = True
        return standard(cls, **options)

    if sys.version_info >= (3, 11):
        dataclasses.dataclass = hashable
    try:
        importlib.import_module("lava.magma.core.process.process")
    finally:
        dataclasses.dataclass = standard


def _mend_for_numpy_2() -> None:
    """Conv's int8 shape variables overflow, and `reshape` has lost its `newshape` argument."""
    from lava.magma.core.process.ports.ports import ReshapePort
    from lava.proc.conv.models import AbstractPyConvModel

    for name in ("kernel_size", "stride", "padding", "dilation", "groups"):
        getattr(AbstractPyConvModel, name).d_type = np.int32
    ReshapePort.get_transform_func_fwd = lambda port: partial(_reshape, port.shape)
    ReshapePort.get_transform_func_bwd = lambda port: partial(_reshape, port.old_shape)


def _reshape(shape: tuple[int, ...], data: np.ndarray) -> np.ndarray:
    return data.reshape(shape)


def prepare_child() -> None:
    """The changes that only our own child process gets."""
    _share_memory_without_names()
    _compile_every_process()
    _search_for_models_once()


def _share_memory_without_names() -> None:
    """No crash can leave such memory behind. The workers are forked, and need no name."""
    from lava.magma.runtime.message_infrastructure import multiprocessing as infrastructure

    infrastructure.SharedMemoryManager = lambda: SimpleNamespace(
        start=lambda: None,
        create_shared_memory=lambda size: SimpleNamespace(buf=memoryview(mmap.mmap(-1, size))),
        shutdown=lambda: None,
    )


def _compile_every_process() -> None:
    """The compiler follows ports, and so would lose processes that only the host connects."""
    from lava.magma.compiler import compiler_graphs
    from lava.magma.core.process.process import ProcessServer

    compiler_graphs.find_processes = lambda _: ProcessServer().processes
    compiler_graphs.ProcGroupDiGraphs.get_proc_groups = lambda _: [ProcessServer().processes]


def _search_for_models_once() -> None:
    """For each process, the compiler would run every file in the folder of its class."""
    from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs

    search = ProcGroupDiGraphs._find_proc_models
    models_by_class: dict[type, list] = {}

    def find_models(proc: Any) -> list:
        if type(proc) not in models_by_class:
            models_by_class[type(proc)] = search(proc)
        return models_by_class[type(proc)]

    ProcGroupDiGraphs._find_proc_models = find_models


require_lava()
_import_lava()
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    _mend_for_numpy_2()
