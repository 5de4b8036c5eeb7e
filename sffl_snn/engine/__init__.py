"""Executors of a Circuit's layers. All give the same spikes."""

from importlib.util import find_spec
from typing import Literal

import torch

from sffl_chip.errors import UserError
from sffl_snn.engine.base import Engine, Response

EngineName = Literal["fused", "snntorch"]

__all__ = ["Engine", "EngineName", "Response", "make_engine"]


def make_engine(name: EngineName = "fused", device: str = "cpu") -> Engine:
    """The fused engine is numba's on a CPU and Triton's on a GPU; snnTorch's runs on either."""
    if name not in ("fused", "snntorch"):
        raise UserError(f"There is no engine {name!r}; choose 'fused' or 'snntorch'.")
    where = _checked_device(device)
    if name == "snntorch":
        from sffl_snn.engine.modules import ModuleEngine

        return ModuleEngine(where)
    if where.type == "cuda":
        _check_gpu(where)
        from sffl_snn.engine.cuda.engine import CudaEngine

        return CudaEngine(where)
    from sffl_snn.engine.fused.engine import FusedEngine

    return FusedEngine()


def _check_gpu(device: torch.device) -> None:
    remedy = "Use --engine snntorch on this GPU, or --device cpu."
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        raise UserError(
            f"The fused engine needs a GPU of compute capability 8.0 (Ampere) or later, and "
            f"{device} has {major}.{minor}. {remedy}"
        )
    if find_spec("triton") is None:
        raise UserError(f"On a GPU the fused engine needs Triton, which is not installed. {remedy}")


def _checked_device(device: str) -> torch.device:
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if device != "cpu" else []
    )
    known = ["cpu", *["cuda"][: len(gpus)], *gpus]
    if device not in known:
        raise UserError(f"There is no device {device!r} here; torch sees {', '.join(known)}.")
    return torch.device(device)
