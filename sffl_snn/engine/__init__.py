"""Executors of a Circuit's layers. All give the same spikes."""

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
        from sffl_snn.engine.cuda.engine import CudaEngine

        return CudaEngine(where)
    from sffl_snn.engine.fused.engine import FusedEngine

    return FusedEngine()


def _checked_device(device: str) -> torch.device:
    gpus = (
        [f"cuda:{index}" for index in range(torch.cuda.device_count())] if device != "cpu" else []
    )
    known = ["cpu", *["cuda"][: len(gpus)], *gpus]
    if device not in known:
        raise UserError(f"There is no device {device!r} here; torch sees {', '.join(known)}.")
    return torch.device(device)
