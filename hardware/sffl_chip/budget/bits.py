"""How many bits a value needs on a chip. All widths include the sign."""

import numpy as np

from sffl_chip.graph.ranges import WEIGHT_LIMIT

# A few weights can lie on a coarse grid by luck. A grid counts if that is less likely than this.
_COINCIDENCE = 1e-3


def signed_bits(values: np.ndarray | int) -> int:
    """The width of the two's complement integer that holds all the values."""
    highest = int(np.max(values, initial=0))
    lowest = int(np.min(values, initial=0))
    return max(highest, -lowest - 1).bit_length() + 1


def weight_bits(weights: np.ndarray) -> int:
    """The width of the weights as whole multiples of one spacing.

    That is their greatest common divisor, or the spacing to which `with_weight_bits` rounded them.
    """
    values = np.unique(weights[weights != 0].astype(int))
    divisor = max(int(np.gcd.reduce(values)), 1)
    exact = signed_bits(values // divisor)
    return next((bits for bits in range(2, min(exact, 8)) if _rounded_to(bits, values)), exact)


def _rounded_to(bits: int, values: np.ndarray) -> bool:
    """Whether these distinct weights were rounded to 2^bits − 1 even levels across ±127."""
    spacing = WEIGHT_LIMIT / (2 ** (bits - 1) - 1)
    nearest = np.rint(np.rint(values / spacing) * spacing)
    inner = np.count_nonzero(np.abs(values) < WEIGHT_LIMIT)  # ±127 lies on every such grid
    return np.array_equal(nearest, values) and (1 / spacing) ** inner < _COINCIDENCE
