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
    """Lava sets the start method, which fails once a DataLoader or a Pool has fixed it. And it
    has dataclass instances as field defaults, which Python 3.11 accepts only if they are hashable.
    """
    if "lava.magma.runtime.message_infrastructure.multiprocessing" not in sys.modules:
        multiprocessing.set_start_method(None, force=True)
    standard = dataclasses.dataclass

    def hashable(cls: Any = None, /, **options: Any) -> Any:
        in_lava = cls is not None and cls.__module__ == "lava.magma.compiler.var_model"
        return standard(cls, **options | ({"unsafe_hash": True} if in_lava else {}))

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
    """The changes that only our own child process gets.

    Channels get shared memory without a name, which no crash can leave behind: the workers are
    forked, and need none. The compiler takes every process that exists, where it would lose those
    that only the host connects. It searches a folder for each class's models only once.
    """
    from lava.magma.compiler import compiler_graphs
    from lava.magma.core.process.process import ProcessServer
    from lava.magma.runtime.message_infrastructure import multiprocessing as infrastructure

    infrastructure.SharedMemoryManager = lambda: SimpleNamespace(
        start=lambda: None,
        create_shared_memory=lambda size: SimpleNamespace(buf=memoryview(mmap.mmap(-1, size))),
        shutdown=lambda: None,
    )
    graphs, models = compiler_graphs.ProcGroupDiGraphs, dict[type, list]()
    compiler_graphs.find_processes = lambda _: ProcessServer().processes
    graphs.get_proc_groups = lambda _: [ProcessServer().processes]
    search = graphs._find_proc_models
    graphs._find_proc_models = lambda proc: (
        models.get(type(proc)) or models.setdefault(type(proc), search(proc))
    )


require_lava()
_import_lava()
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    _mend_for_numpy_2()
