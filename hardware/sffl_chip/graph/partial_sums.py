"""Weighted spikes outgrow the 16 bits of a chip's synapse output, so they are summed in parts.

No pattern of spikes can take a part past `PORT_LIMIT`. The host adds the parts.
"""

import numpy as np

from sffl_chip.graph.ranges import PORT_LIMIT, WEIGHT_LIMIT


def assign_parts(weight: np.ndarray, limit: int = 1) -> np.ndarray:
    """The part that each weight adds to. Both are [class, input], for inputs of 0 to `limit`.

    Positive and negative weights fill the parts independently, since they can only cancel.
    """
    size = np.abs(weight.astype(np.int32))
    positive = np.cumsum(size * (weight > 0), axis=1, dtype=np.int32)
    negative = np.cumsum(size, axis=1, dtype=np.int32) - positive
    return (np.where(weight > 0, positive, negative) - size) // (PORT_LIMIT // limit - WEIGHT_LIMIT)
