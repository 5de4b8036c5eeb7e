"""Data parallelism: each process of `torchrun` takes its share of every batch."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Joins `torchrun`'s process group, if it started this process. Gives this rank's device."""
    if not dist.is_torchelastic_launched():
        yield device
        return
    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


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
