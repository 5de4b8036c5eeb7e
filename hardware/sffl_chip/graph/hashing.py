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
DRAW_BITS = 15  # of a hash that make a draw, so that its product with a span fits in 32 bits
GOLDEN = 0x9E3779B9  # 2^32 / φ, added before mixing so that zero is no fixed point
BELL_CENTRE = 8 * 255 // 2  # the mean of the sum of 8 uniform bytes
BELL_BITS = 10  # that sum lies within 2^10 of its mean
BELL_REACH = 24**0.5  # in standard deviations


class Source(IntEnum):
    """The kinds of noise. Each has a stream of its own, and the numbers are part of the format."""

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
    checksums = np.zeros(by_trial.shape[:2], np.uint32)  # as of no bytes
    if by_trial.size:
        checksums[:] = [[zlib.crc32(frames.tobytes()) for frames in batch] for batch in by_trial]
    trial_numbers = np.array(trials) if isinstance(trials, range) else np.arange(trials)
    by_input = _absorb(_seed_key(seed), checksums)
    return _absorb(by_input, trial_numbers[:, None])


def step_keys(
    windows: np.ndarray, layer: int | np.ndarray, steps: int, first: int = 0
) -> np.ndarray:
    """uint32 [..., source, step] for window keys [...], from step `first` on."""
    by_layer = _absorb(windows[..., None], layer)
    by_source = _absorb(by_layer, np.arange(len(Source)))
    return _absorb(by_source[..., None], np.arange(first, first + steps))


def layer_keys(windows: np.ndarray, layers: int, steps: int, first: int = 0) -> np.ndarray:
    """The `step_keys` of so many layers, [layer, window, source, step], for keys [window]."""
    return step_keys(windows, np.arange(layers)[:, None, None], steps, first)


@lru_cache(maxsize=32)
def neuron_table(shape: tuple[int, ...]) -> np.ndarray:
    """A different well-mixed uint32 for each neuron: [channel, y, x]. Do not write to it."""
    return _absorb(np.zeros(1, np.uint32), np.arange(np.prod(shape))).reshape(shape)


def draw(table: np.ndarray, key: np.ndarray, span: int) -> np.ndarray:
    """Uniform int32 in [0, span), for span ≤ 2^17. `table` and `key` broadcast."""
    bits = _scramble(table ^ key) >> np.uint32(32 - DRAW_BITS)
    return ((bits * np.uint32(span)) >> np.uint32(DRAW_BITS)).view(np.int32)


def draw_bell(table: np.ndarray, key: np.ndarray, reach: int) -> np.ndarray:
    """Nearly Gaussian int32 in ±reach, for reach < 2^16: the scaled sum of 8 uniform bytes."""
    bits = table ^ key
    total = np.full(bits.shape, -BELL_CENTRE, np.int32)
    for _ in range(2):
        bits = _scramble(bits + np.uint32(GOLDEN))
        bits ^= bits >> np.uint32(16)
        for place in range(0, 32, 8):
            total += ((bits >> np.uint32(place)) & np.uint32(255)).view(np.int32)
    return (total * reach + 2**BELL_BITS // 2) >> BELL_BITS


@lru_cache(maxsize=32)
def _seed_key(seed: int) -> np.ndarray:
    """The high half of a 64-bit seed, and then the low one."""
    return _absorb(_absorb(np.zeros(1, np.uint32), seed >> 32), seed)


def _scramble(bits: np.ndarray) -> np.ndarray:
    """The middle of lowbias32. It mixes the high bits well, and a draw takes only those."""
    bits = bits * np.uint32(MULTIPLIERS[0])
    bits ^= bits >> np.uint32(15)
    bits *= np.uint32(MULTIPLIERS[1])
    return bits


def _absorb(key: np.ndarray, value: np.ndarray | int) -> np.ndarray:
    """A new key that depends on both: the whole of lowbias32."""
    bits = (key + np.uint32(GOLDEN)) ^ np.asarray(value).astype(np.uint32)
    bits = _scramble(bits ^ (bits >> np.uint32(16)))
    return bits ^ (bits >> np.uint32(16))
