"""The draws of `graph/hashing.py` on torch tensors, which hold its uint32 values as int32."""

import numpy as np
import torch
from torch import Tensor

from sffl_chip.graph import Noise, Stimulus
from sffl_chip.graph.hashing import (
    BELL_BITS,
    BELL_CENTRE,
    DRAW_BITS,
    GOLDEN,
    MULTIPLIERS,
    Source,
    layer_keys,
)
from sffl_chip.graph.parts import CERTAIN

_FIRST, _SECOND, _GOLDEN = np.array([*MULTIPLIERS, GOLDEN], np.uint32).view(np.int32).tolist()


def as_bits(array: np.ndarray) -> Tensor:
    """An int32 tensor with the bits of a uint32 array."""
    return torch.from_numpy(np.ascontiguousarray(array).view(np.int32))


def device_keys(stimulus: Stimulus, layers: int, first: int, device: torch.device) -> Tensor:
    """The noise keys of so many layers from step `first` on: [layer, window, source, step]."""
    return as_bits(layer_keys(stimulus.keys, layers, stimulus.steps, first)).to(device)


def draw(table: Tensor, key: Tensor, span: int) -> Tensor:
    """Uniform int32 in [0, span): [window, ...] for keys [window] and a table [...]."""
    bits = _scramble(table ^ key.view(-1, *[1] * table.ndim))
    return _shift_down(_shift_down(bits, 32 - DRAW_BITS).mul_(span), DRAW_BITS)


def draw_centred(table: Tensor, key: Tensor, reach: int) -> Tensor:
    """Uniform int32 in ±reach."""
    return draw(table, key, 2 * reach + 1).sub_(reach)


def draw_bell(table: Tensor, key: Tensor, reach: int) -> Tensor:
    """Nearly Gaussian int32 in ±reach."""
    bits = table ^ key.view(-1, *[1] * table.ndim)
    total = torch.full_like(bits, -BELL_CENTRE)
    for _ in range(2):
        bits = _scramble(bits.add_(_GOLDEN))
        bits ^= _shift_down(bits, 16)
        for place in range(0, 32, 8):
            total += (bits >> place) & 255
    return (total * reach + 2**BELL_BITS // 2) >> BELL_BITS


def transmit(
    noise: Noise, table: Tensor, keys: Tensor, spikes: Tensor, late: Tensor
) -> tuple[Tensor, Tensor]:
    """`dynamics.transmit` for bool spikes [window, ...] and keys [window, source]."""
    if noise.failure:
        spikes = spikes & (draw(table, keys[:, Source.FAILURE], CERTAIN) >= noise.failure)
    if not noise.delay:
        return spikes, late
    held = spikes & (draw(table, keys[:, Source.DELAY], CERTAIN) < noise.delay)
    return (spikes & ~held) | late, held


def _scramble(bits: Tensor) -> Tensor:
    """In place."""
    bits = bits.mul_(_FIRST)
    return bits.bitwise_xor_(_shift_down(bits, 15)).mul_(_SECOND)


def _shift_down(bits: Tensor, places: int) -> Tensor:
    """As for unsigned values: zeros come in from the left."""
    return (bits >> places).bitwise_and_(2 ** (32 - places) - 1)
