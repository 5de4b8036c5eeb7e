"""Arrays as the kernels need them: aligned to cache lines, and padded to whole vectors."""

import ctypes
from math import prod

import numpy as np

LANES = 32  # neurons that step together. Channels are padded to a multiple of this.
INT16_MAX = 2**15 - 1

_CACHE_LINE = 64  # bytes
_OVERRUN = 256  # bytes past an array's end that a kernel's last vector may touch


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """A contiguous array that starts on a cache line, and may be used a little past its end."""
    memory = np.empty(prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE + _OVERRUN, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # NumPy is slower at this
    return np.ndarray(shape, dtype, memory, -address % _CACHE_LINE)


def aligned(array: np.ndarray, dtype: type) -> np.ndarray:
    """A copy in an `aligned_empty` array."""
    copy = aligned_empty(array.shape, dtype)
    copy[...] = array
    return copy


def rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def padded(array: np.ndarray, multiple: int, axis: int, fill: int = 0) -> np.ndarray:
    """Lengthened along one axis to a multiple."""
    shape = list(array.shape)
    shape[axis] = -shape[axis] % multiple
    return np.append(array, np.full(shape, fill, array.dtype), axis) if shape[axis] else array
