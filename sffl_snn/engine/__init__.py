"""Executors of a graph, by name. All give the same spikes."""

from importlib.util import find_spec
from typing import Literal

from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Reference
from sffl_snn.engine.base import Engine

EngineName = Literal["fused", "snntorch"]
ExecutorName = Literal["fused", "snntorch", "lava", "numpy"]

__all__ = ["Engine", "EngineName", "ExecutorName", "make_engine", "make_executor"]


def make_executor(name: ExecutorName = "fused", device: str = "cpu") -> Executor:
    """An engine, Lava, or the NumPy reference."""
    if name != "lava" and name != "numpy":
        return make_engine(name, device)
    if device != "cpu":
        raise UserError(f"The engine {name!r} runs only on a CPU, not on {device!r}.")
    if name == "numpy":
        return Reference()
    from sffl_chip.lava import Lava

    return Lava()


def make_engine(name: EngineName = "fused", device: str = "cpu") -> Engine:
    """The fused engine is numba's on a CPU and Triton's on a GPU; snnTorch's runs on either."""
    if name not in ("fused", "snntorch"):
        raise UserError(f"There is no engine {name!r}; choose 'fused', 'snntorch' or 'lava'.")
    if device != "cpu":
        _check_device(device, name)
    if name == "snntorch":
        from sffl_snn.engine.modules import ModuleEngine

        return ModuleEngine(device)
    if device != "cpu":
        from sffl_snn.engine.cuda.engine import CudaEngine

        return CudaEngine(device)
    from sffl_snn.engine.fused import FusedEngine

    return FusedEngine()


def _check_device(device: str, name: EngineName) -> None:
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if device not in known:
        raise UserError(f"There is no device {device!r} here; torch sees {', '.join(known)}.")
    if name != "fused":
        return
    remedy = "Use --engine snntorch on this GPU, or --device cpu."
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        raise UserError(
            f"The fused engine needs a GPU of compute capability 8.0 (Ampere) or later, and "
            f"{device} has {major}.{minor}. {remedy}"
        )
    if find_spec("triton") is None:
        raise UserError(f"On a GPU the fused engine needs Triton, which is not installed. {remedy}")
