"""Files to the input of a circuit, without torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.pictures import read_pictures
from sffl_chip.inputs.recordings import Recordings, read_recordings


def read_images(paths: Sequence[Any], taken: InputFormat) -> np.ndarray:
    """Read files of pictures, events or sound, as uint8 [image, frame, channel, y, x].

    `taken` is what the network takes: `circuit.encoder.format`.
    """
    if taken.kind == "images":
        return read_pictures(paths, taken)
    recordings = Recordings(paths, "The input", taken.cochlea)
    return np.array(list(read_recordings(recordings, taken)))
