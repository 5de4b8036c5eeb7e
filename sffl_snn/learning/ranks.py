"""Data parallelism: each process of `torchrun` takes its share of every batch."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from sffl_chip.errors import UserError

T = TypeVar("T")


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Joins `torchrun`'s process group, if it started this process. Gives this rank's device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield device
        return
    if not dist.is_available():
        raise UserError("This build of torch lacks torch.distributed: train without torchrun.")
    # Optimisers import this module, which holds for ever any group that exists by then. That
    # group's threads would outlive `destroy_process_group`, and can abort Python as it exits.
    import_module("torch.distributed.nn")
    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    try:
        yield device
        dist.barrier()  # no rank closes its connections while another still reads
    finally:
        dist.destroy_process_group()


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _in_group() else 0


def world_size() -> int:
    return dist.get_world_size() if _in_group() else 1


def share(batch: np.ndarray) -> np.ndarray:
    return batch[rank() :: world_size()]


def from_first(value: T) -> T:
    """Rank 0's value, on every rank."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def total(value: Tensor) -> Tensor:
    """The sum over ranks. Its gradient is right once `average_gradients` has run."""
    return _Total.apply(value) if world_size() > 1 else value


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Every rank differentiates the same loss, so their gradients' sum counts it once for each."""
    if world_size() > 1:
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad.copy_(total(parameter.grad) / world_size())


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        value = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(value)
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return _Total.apply(gradient)
