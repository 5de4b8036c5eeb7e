"""What an executor did with a batch of images."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Trace:
    """Spikes are bool [trial, image, step, channel, y, x] for each layer, or () if not recorded."""

    sums: np.ndarray  # int64 [trial, image, class]: the readout's weighted spikes over the window
    spikes: tuple[np.ndarray, ...] = ()  # of the neurons
    outputs: tuple[np.ndarray, ...] = ()  # after pooling and transmission; uint8 after sum pooling
