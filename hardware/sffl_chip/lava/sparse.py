"""A convolution that adds one row of weights for each spike. Importing this imports numba."""

from contextlib import suppress

import numpy as np
from numba import njit

_ROWS_AT_ONCE = 8


@njit(error_model="numpy")
def convolve_spikes(
    spikes: np.ndarray, rows: np.ndarray, size: tuple, stride: tuple, currents: np.ndarray
) -> None:
    """Fills int32 `currents` [lane, x, y, out] from padded `spikes` [lane, x, y · channel].

    `rows` are int8 [patch + 1, out]: a row for each input of a patch, and then one of zeros.
    `size` and `stride` count along the last two axes of `spikes`.
    """
    active = np.empty(len(rows) + _ROWS_AT_ONCE, np.uint32)
    for lane, x, y in np.ndindex(currents.shape[:3]):
        count = np.uint64(0)
        for column in range(size[0]):
            seen = spikes[lane, x * stride[0] + column, y * stride[1] :]
            for place in range(size[1]):  # without a branch, which spikes would make random
                active[count] = column * size[1] + place
                count += np.uint64(seen[place] != 0)
        active[count : count + np.uint64(_ROWS_AT_ONCE)] = len(rows) - 1
        current = currents[lane, x, y]
        current[:] = 0
        for first in range(0, count, _ROWS_AT_ONCE):
            a, b, c, d, e, f, g, h = active[first : first + _ROWS_AT_ONCE]
            for out in range(len(current)):
                half = rows[a, out] + rows[b, out] + rows[c, out] + rows[d, out]
                rest = rows[e, out] + rows[f, out] + rows[g, out] + rows[h, out]
                current[out] += np.int16(half + rest)


with suppress(RuntimeError):  # numba finds no writable folder, so each start compiles
    convolve_spikes.enable_caching()
