"""The random numbers of `hashing`, for vectors of neurons."""

from numba import int16, int32

from sffl_chip.fused.lanes import Vector, convert, high_halves, inlined, multiply_high
from sffl_chip.graph.hashing import BELL_BITS, BELL_CENTRE, DRAW_BITS, GOLDEN, MULTIPLIERS

_FIRST, _SECOND = MULTIPLIERS


@inlined
def _scramble(bits: Vector) -> Vector:
    bits = bits * _FIRST
    return (bits ^ (bits >> 15)) * _SECOND


@inlined
def draw(table: Vector, key: int, span: int) -> Vector:
    """`hashing.draw`."""
    bits = _scramble(table ^ key) >> (32 - DRAW_BITS)
    return convert((bits * span) >> DRAW_BITS, int32)


@inlined
def draw_int16(table: Vector, key: int, span: int) -> Vector:
    """The same for a span below 2^15, in half the registers: the upper half of a 16-bit product."""
    twice_the_bits = high_halves(_scramble(table ^ key)) & 0xFFFE
    return convert(multiply_high(twice_the_bits, span), int16)


@inlined
def draw_centred(table: Vector, key: int, reach: int) -> Vector:
    return draw(table, key, 2 * reach + 1) - reach


@inlined
def draw_bell(table: Vector, key: int, reach: int) -> Vector:
    """`hashing.draw_bell`."""
    first = _scramble((table ^ key) + GOLDEN)
    first ^= first >> 16
    second = _scramble(first + GOLDEN)
    second ^= second >> 16
    even = 0x00FF00FF  # two sums of four bytes, side by side
    sums = (first & even) + ((first >> 8) & even) + (second & even) + ((second >> 8) & even)
    total = convert((sums & 0xFFFF) + (sums >> 16), int32) - BELL_CENTRE
    return (total * reach + (1 << (BELL_BITS - 1))) >> BELL_BITS
