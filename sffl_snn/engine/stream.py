"""The Circuit's noise stream on torch tensors, which hold its uint32 values as int32."""

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Noise
from sffl_chip.circuit.network import CERTAIN
from sffl_chip.circuit.stream import DRAW_BITS, MULTIPLIERS, Source

_FIRST, _SECOND = np.array(MULTIPLIERS, np.uint32).view(np.int32).tolist()


def as_bits(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array).view(np.int32))


def draw(table: Tensor, key: Tensor, span: int) -> Tensor:
    """Uniform int32 in [0, span): [window, ...] for keys [window] and a table [...]."""
    bits = (table ^ key.view(-1, *[1] * table.ndim)).mul_(_FIRST)
    bits = bits.bitwise_xor_(_shift_down(bits, 15)).mul_(_SECOND)
    return _shift_down(_shift_down(bits, 32 - DRAW_BITS).mul_(span), DRAW_BITS)


def draw_centred(table: Tensor, key: Tensor, reach: int) -> Tensor:
    return draw(table, key, 2 * reach + 1).sub_(reach)


def transmit(
    noise: Noise, table: Tensor, keys: Tensor, spikes: Tensor, late: Tensor
) -> tuple[Tensor, Tensor]:
    """`dynamics.transmit` for bool spikes [window, ...] and keys [window, source]."""
    if noise.failure:
        spikes = spikes & (draw(table, keys[:, Source.FAILURE], CERTAIN) >= noise.failure)
    if not noise.delay:
        return spikes, late
    held = spikes & (draw(table, keys[:, Source.DELAY], CERTAIN) < noise.delay)
    return spikes & ~held | late, held


def _shift_down(bits: Tensor, places: int) -> Tensor:
    return (bits >> places).bitwise_and_((1 << 32 - places) - 1)
