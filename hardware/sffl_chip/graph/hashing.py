"""Random numbers as a pure function of (seed, input, trial, layer, source, step, neuron).

An input is known by its content, so its noise does not depend on its place in a batch or a file.
Keys are hashed here, outside the inner loops; an executor implements only the draws.
"""

import zlib
from enum import IntEnum
from functools import lru_cache

import numpy as np

from sffl_chip.errors import UserError

MULTIPLIERS = (0x7FEB352D, 0x846CA68B)  # from the public-domain hash "lowbias32"
DRAW_BITS = 15
GOLDEN = 0x9E3779B9
BELL_CENTRE, BELL_BITS = 8 * 255 // 2, 10  # the mean of 8 bytes' sum, and the bits of its reach
BELL_REACH = 24**0.5  # in standard deviations


class Source(IntEnum):
    PHASE = 0
    MEMBRANE = 1
    SHARED = 2
    THRESHOLD = 3
    FAILURE = 4
    DELAY = 5
    QUANTUM = 6
    DROPOUT = 7
    GAUSSIAN = 8
    ROUNDING = 9  # of weights that learn


def window_keys(inputs: np.ndarray, seed: int, trials: int | range) -> np.ndarray:
    """uint32 [trial, input] for int8 [input, frame, channel, y, x], or each trial's own inputs.

    `trials` says how many there are, or which.
    """
    if not 0 <= seed < 2**64:
        raise UserError(f"The seed is {seed}; the limit is 0 to 2^64 − 1.")
    by_trial = inputs if inputs.ndim == 6 else inputs[None]
    sums = np.array([[zlib.crc32(each.tobytes()) for each in own] for own in by_trial], np.uint32)
    numbers = np.array(trials) if isinstance(trials, range) else np.arange(trials)
    seeded = _absorb(_absorb(np.zeros(1, np.uint32), seed >> 32), seed)
    return _absorb(_absorb(seeded, sums), numbers[:, None])


def step_keys(windows: np.ndarray, layer: int, steps: int, first: int = 0) -> np.ndarray:
    """uint32 [..., source, step] for window keys [...], from step `first` on."""
    sources = _absorb(_absorb(windows[..., None], layer), np.arange(len(Source)))
    return _absorb(sources[..., None], np.arange(first, first + steps))


@lru_cache(maxsize=32)
def neuron_table(shape: tuple[int, ...]) -> np.ndarray:
    """A different well-mixed uint32 for each neuron: [channel, y, x]. Do not write to it."""
    return _absorb(np.zeros(1, np.uint32), np.arange(np.prod(shape))).reshape(shape)


def draw(table: np.ndarray, key: np.ndarray, span: int) -> np.ndarray:
    """Uniform int32 in [0, span), for span ≤ 2^17. `table` and `key` broadcast."""
    bits = _scramble(table ^ key) >> np.uint32(32 - DRAW_BITS)
    return (bits * np.uint32(span) >> np.uint32(DRAW_BITS)).view(np.int32)


def draw_bell(table: np.ndarray, key: np.ndarray, reach: int) -> np.ndarray:
    """Nearly Gaussian int32 in ±reach, for reach < 2^16: the scaled sum of 8 uniform bytes."""
    bits = table ^ key
    total = np.full(bits.shape, -BELL_CENTRE, np.int32)
    for _ in range(2):
        bits = _scramble(bits + np.uint32(GOLDEN))
        bits ^= bits >> np.uint32(16)
        for place in range(0, 32, 8):
            total += (bits >> np.uint32(place) & np.uint32(255)).view(np.int32)
    return total * reach + (1 << BELL_BITS - 1) >> BELL_BITS


def _scramble(bits: np.ndarray) -> np.ndarray:
    bits = bits * np.uint32(MULTIPLIERS[0])
    bits ^= bits >> np.uint32(15)
    bits *= np.uint32(MULTIPLIERS[1])
    return bits


def _absorb(key: np.ndarray, value: np.ndarray | int) -> np.ndarray:
    bits = key + np.uint32(GOLDEN) ^ np.asarray(value).astype(np.uint32)
    bits = _scramble(bits ^ bits >> np.uint32(16))
    return bits ^ bits >> np.uint32(16)
