"""Rate and ReLU blocks make no Circuit, but they have the same input encoding and readout."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sffl_chip.circuit import Encoder, Readout
from sffl_chip.circuit.file import pack_readout, unpack_readout


@dataclass(frozen=True, eq=False)
class Periphery:
    """All that surrounds the blocks. The fields mean what they do in a `Circuit`."""

    encoder: Encoder
    readout: Readout
    classes: tuple[str, ...]
    seen: np.ndarray

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in a run's header, and its arrays."""
        encoder, arrays = self.encoder.pack()
        readout = pack_readout(self.readout, arrays)
        header = {"encoder": encoder, "readout": readout, "classes": self.classes}
        return header, arrays | {"seen": self.seen}

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Periphery":
        """From any format. `arrays` may hold others."""
        readout = unpack_readout({"kind": "linear"} | header["readout"], (), arrays)
        encoder = Encoder.unpack(header["encoder"], arrays)
        return cls(encoder, readout, tuple(header["classes"]), arrays["seen"])
