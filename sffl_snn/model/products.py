"""Large linear maps, taken a piece at a time so that a CPU works in its cache."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor

from sffl_chip.batching import batches

BYTE_LIMIT = 127
_PIECE = 2**19  # values

RowMap = Callable[[Tensor, bool], Tensor]  # a linear map of each row or, if True, its transpose


@cache
def fast_float(device: torch.device) -> torch.dtype:
    """bfloat16 on a CPU that multiplies it natively, at about three times the rate of float32."""
    native = device.type == "cpu" and get_host_cpu_features().get("avx512bf16")
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


def blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.empty`. NumPy asks for huge pages, which are several times as fast to fill."""
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    return torch.from_numpy(memory).view(dtype).view(shape)


def pieces(matrix: Tensor, fewest: int = 1) -> list[slice]:
    """Runs of at least `fewest` of its rows, which on a CPU fit the cache."""
    rows = max(_PIECE // matrix[0].numel(), fewest) if matrix.is_cpu else len(matrix)
    return batches(len(matrix), rows)


def map_rows(linear: RowMap, rows: Tensor, transposed: bool, dtype: torch.dtype) -> Tensor:
    """`linear(rows, transposed)` for a square map. The result has this `dtype`."""
    return _MapRows.apply(linear, rows, transposed, dtype)


def weighted_sums(weights: Tensor, features: Tensor, mean: Tensor) -> Tensor:
    """(features − mean) · weights: [row, class] from [row, feature] and [class, feature]."""
    # A CPU that multiplies bfloat16 natively also does so with bytes.
    in_bytes = features.dtype == torch.int8 and fast_float(features.device) == torch.bfloat16
    return (_ByteSums if in_bytes else _FloatSums).apply(weights, features, mean)


class _MapRows(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, linear: RowMap, rows: Tensor, transposed: bool, dtype: torch.dtype
    ) -> Tensor:
        context.transpose = linear, not transposed, rows.dtype
        mapped = blank(rows.shape, dtype, rows.device)
        for piece in pieces(rows):
            mapped[piece] = linear(rows[piece].to(fast_float(rows.device)), transposed)
        return mapped

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:  # type: ignore[override]
        linear, transposed, dtype = context.transpose
        return None, map_rows(linear, gradient, transposed, dtype), None, None


class _ByteSums(torch.autograd.Function):
    """The weights and the errors are rounded to bytes, so the features are read as they are."""

    @staticmethod
    def forward(context: Any, weights: Tensor, features: Tensor, mean: Tensor) -> Tensor:
        context.save_for_backward(weights, features, mean)
        levels, unit = _in_bytes(weights)
        usual = torch.cat([levels[piece].float() @ mean for piece in pieces(levels)])
        return (torch._int_mm(levels, features.T) - usual[:, None]).mul_(unit).T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:  # type: ignore[override]
        weights, features, mean = context.saved_tensors
        levels, unit = _in_bytes(gradient.T)
        sums = torch._int_mm(levels, features, out=blank(weights.shape, torch.int32, mean.device))
        result = blank(weights.shape, weights.dtype, weights.device)
        for piece in pieces(sums):
            centred = sums[piece].float().addr_(levels[piece].sum(1).float(), mean, alpha=-1)
            result[piece] = centred.mul_(unit[piece])
        return result, None, None


def _in_bytes(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Its rows as int8, and the unit [row, 1] of each."""
    levels = blank(matrix.shape, torch.int8, matrix.device)
    unit = matrix.new_empty(len(matrix), 1, dtype=torch.float32)
    for piece in pieces(matrix):
        rows = matrix[piece].float()
        unit[piece] = rows.abs().amax(1, keepdim=True).clamp(min=1e-30) / BYTE_LIMIT
        levels[piece] = (rows / unit[piece]).round_()
    return levels, unit


class _FloatSums(torch.autograd.Function):
    """The mean is one more row of the features, which spares a pass over them."""

    @staticmethod
    def forward(context: Any, weights: Tensor, features: Tensor, mean: Tensor) -> Tensor:
        context.save_for_backward(weights, features, mean)
        sums = mean.new_zeros(len(weights), len(features) + 1)
        for piece in pieces(features.T, 256):
            rows = _widened(features[:, piece], mean[piece])
            sums += weights[:, piece].to(rows.dtype).contiguous() @ rows.T
        return (sums[:, :-1] - sums[:, -1:]).T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:  # type: ignore[override]
        weights, features, mean = context.saved_tensors
        errors = torch.cat([gradient, -gradient.sum(0, True)]).T.to(fast_float(mean.device))
        result = blank(weights.shape, weights.dtype, weights.device)
        for piece in pieces(features.T, 256):
            result[:, piece] = errors @ _widened(features[:, piece], mean[piece])
        return result, gradient @ weights.to(gradient) if features.requires_grad else None, None


def _widened(features: Tensor, mean: Tensor) -> Tensor:
    """The features as floats, and their mean as a last row."""
    rows = mean.new_empty(len(features) + 1, len(mean), dtype=fast_float(mean.device))
    rows[:-1] = features
    rows[-1] = mean
    return rows
