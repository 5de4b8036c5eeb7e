"""`graph/dynamics.py` and the draws of `graph/hashing.py` as Triton kernels.

Tensors are contiguous, with channels last. A kernel can read only globals that are `constexpr`.
"""

import triton
import triton.language as tl

from sffl_chip.graph import hashing, parts

_FIRST, _SECOND = map(tl.constexpr, hashing.MULTIPLIERS)
_DRAW_BITS = tl.constexpr(hashing.DRAW_BITS)
_SOURCES = tl.constexpr(len(hashing.Source))
_GOLDEN = tl.constexpr(hashing.GOLDEN)
_BELL_CENTRE = tl.constexpr(hashing.BELL_CENTRE)
_BELL_BITS = tl.constexpr(hashing.BELL_BITS)
_PHASE = tl.constexpr(int(hashing.Source.PHASE))
_MEMBRANE = tl.constexpr(int(hashing.Source.MEMBRANE))
_GAUSSIAN = tl.constexpr(int(hashing.Source.GAUSSIAN))
_SHARED = tl.constexpr(int(hashing.Source.SHARED))
_THRESHOLD = tl.constexpr(int(hashing.Source.THRESHOLD))
_FULL_LEAK = tl.constexpr(parts.FULL_LEAK)
_SHIFT = tl.constexpr(parts.STATE_SHIFT)
_LIMIT = tl.constexpr(parts.STATE_LIMIT)


@triton.jit(do_not_specialize=["places"])
def convolve(
    inputs: tl.tensor,  # int8 [plane, y, x, in]
    weight: tl.tensor,  # int8 [out, y, x, in]
    currents: tl.tensor,  # int32 [plane, y, x, out]
    places: int,  # planes · height · width, of the output
    HEIGHT: tl.constexpr,  # of the input
    WIDTH: tl.constexpr,
    IN: tl.constexpr,
    OUT_HEIGHT: tl.constexpr,
    OUT_WIDTH: tl.constexpr,
    OUT: tl.constexpr,
    SIZE_Y: tl.constexpr,
    SIZE_X: tl.constexpr,
    STRIDE_Y: tl.constexpr,
    STRIDE_X: tl.constexpr,
    PAD_Y: tl.constexpr,
    PAD_X: tl.constexpr,
    ROWS: tl.constexpr,  # of a tile: output positions
    COLUMNS: tl.constexpr,  # output channels
    DEPTH: tl.constexpr,  # weights of a kernel
) -> None:
    """Every step of every window as one integer matrix product, so exact by construction."""
    place = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    out = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    plane = place // (OUT_WIDTH * OUT_HEIGHT)  # one step of one window
    y = place // OUT_WIDTH % OUT_HEIGHT * STRIDE_Y
    x = place % OUT_WIDTH * STRIDE_X
    origin = (plane * HEIGHT + y) * WIDTH + x
    total = tl.zeros((ROWS, COLUMNS), tl.int32)
    for start in range(0, SIZE_Y * SIZE_X * IN, DEPTH):
        tap = start + tl.arange(0, DEPTH)
        if IN % DEPTH == 0:  # one kernel position a tile, which lets the loads be wide
            offset = start // IN
            channel = (start % IN + tl.arange(0, DEPTH))[None, :]
        else:
            offset = (tap // IN)[None, :]
            channel = (tap % IN)[None, :]
        dy = offset // SIZE_X - PAD_Y
        dx = offset % SIZE_X - PAD_X
        inside = (y + dy >= 0) & (y + dy < HEIGHT) & (x + dx >= 0) & (x + dx < WIDTH)
        inside = inside & (place < places) & (offset < SIZE_Y * SIZE_X)
        patch = tl.load(inputs + (origin + dy * WIDTH + dx) * IN + channel, inside, 0)
        real = (tap[:, None] < SIZE_Y * SIZE_X * IN) & (out < OUT)
        taps = tl.load(weight + out * (SIZE_Y * SIZE_X * IN) + tap[:, None], real, 0)
        total = tl.dot(patch, taps, total, out_dtype=tl.int32)
    tl.store(currents + place * OUT + out, total, (place < places) & (out < OUT))


@triton.jit
def _scramble(bits: tl.tensor) -> tl.tensor:
    bits = bits * _FIRST
    return (bits ^ bits >> 15) * _SECOND


@triton.jit
def _draw_bell(table: tl.tensor, key: tl.tensor, reach: tl.tensor) -> tl.tensor:
    bits = (table ^ key).to(tl.uint32)
    total = table * 0 - _BELL_CENTRE
    for _ in tl.static_range(2):
        bits = _scramble(bits + _GOLDEN)
        bits = bits ^ bits >> 16
        total += ((bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24)).to(tl.int32)
    return ((total * reach >> _BELL_BITS - 1) + 1) >> 1


@triton.jit
def _draw(table: tl.tensor, key: tl.tensor, span: tl.tensor) -> tl.tensor:
    bits = _scramble((table ^ key).to(tl.uint32))
    return ((bits >> 32 - _DRAW_BITS) * span.to(tl.uint32) >> _DRAW_BITS).to(tl.int32)


# These change as a block learns, and must not cause a new compilation.
@triton.jit(
    do_not_specialize=[
        "steps",
        "frames",
        "kept",
        "phase",
        "membrane",
        "shared",
        "jitter",
        "gaussian",
    ]
)
def fire(
    currents: tl.tensor,  # int32 [window, frame, neuron]
    bias: tl.tensor,  # int32 [neuron], as are the next two
    thresholds: tl.tensor,
    table: tl.tensor,
    keys: tl.tensor,  # int32 [window, source, step]
    spikes: tl.tensor,  # bool [window, step, neuron]
    steps: tl.tensor,
    frames: tl.tensor,
    kept: tl.tensor,  # of the potential at each step, out of FULL_LEAK
    phase: tl.tensor,  # this and the next four are the levels of `Noise`
    membrane: tl.tensor,
    shared: tl.tensor,
    jitter: tl.tensor,
    gaussian: tl.tensor,
    HAS_GAUSSIAN: tl.constexpr,
    RESET: tl.constexpr,
    NEURONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Noise, integration, firing and reset for a whole window, with the state in registers."""
    blocks: tl.constexpr = (NEURONS + BLOCK - 1) // BLOCK
    window = tl.program_id(0) // blocks
    neuron = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    real = neuron < NEURONS
    own_bias = tl.load(bias + neuron, real, 0)
    own_table = tl.load(table + neuron, real, 0)
    own_threshold = tl.load(thresholds + neuron, real, 0)
    potential = tl.zeros((BLOCK,), tl.int32)
    keys += window * _SOURCES * steps
    for step in range(steps):
        frame = window * frames + step * frames // steps
        current = tl.load(currents + frame * NEURONS + neuron, real, 0) + own_bias
        threshold = own_threshold
        if step == 0:
            current += _draw(own_table, tl.load(keys + _PHASE * steps), phase)
        if membrane > 0:
            key = tl.load(keys + _MEMBRANE * steps + step)
            current += _draw(own_table, key, 2 * membrane + 1) - membrane
        if HAS_GAUSSIAN:
            current += _draw_bell(own_table, tl.load(keys + _GAUSSIAN * steps + step), gaussian)
        if shared > 0:
            key = tl.load(keys + _SHARED * steps + step)
            current += _draw(key * 0, key, 2 * shared + 1) - shared
        if jitter > 0:
            key = tl.load(keys + _THRESHOLD * steps + step)
            threshold += _draw(own_table, key, 2 * jitter + 1) - jitter
        potential = tl.minimum(tl.maximum(potential + (current << _SHIFT), -_LIMIT), _LIMIT)
        spike = (potential > threshold << _SHIFT) & real
        if RESET == "zero":
            potential = tl.where(spike, 0, potential)
        if RESET == "subtract":
            potential -= tl.where(spike, own_threshold << _SHIFT, 0)
        if kept != _FULL_LEAK:  # the next step's
            size = (tl.abs(potential).to(tl.int64) * kept // _FULL_LEAK).to(tl.int32)
            potential = tl.where(potential < 0, -size, size)
        if RESET == "subtract_delayed":
            potential -= tl.where(spike, own_threshold << _SHIFT, 0)
        tl.store(spikes + (window * steps + step) * NEURONS + neuron, spike, real)
