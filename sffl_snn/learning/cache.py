"""Keeps batches of readout features for the epochs that need them again."""

import tempfile

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.model.products import blank


class FeatureCache:
    """Holds batches in a temporary file, which the system keeps in memory while there is room.

    A GPU keeps the first ones itself, in a quarter of its free memory.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 0
        self._held: dict[int, Tensor] = {}
        self._spilt: dict[int, tuple[int, torch.Size, torch.dtype]] = {}  # at an offset in the file
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __contains__(self, key: int) -> bool:
        return key in self._held or key in self._spilt

    def __setitem__(self, key: int, features: Tensor) -> None:
        if features.nbytes <= self._room:
            self._held[key] = features
            self._room -= features.nbytes
            return
        try:
            self._spilt[key] = self._file.seek(0, 2), features.shape, features.dtype
            self._file.write(np.ascontiguousarray(features.cpu().numpy()).data)
            self._file.flush()
        except OSError as error:
            raise UserError(
                f"Cannot cache the readout's features in {tempfile.gettempdir()}: "
                f"{error.strerror}. Point TMPDIR at a larger disk, or set readout.views to "
                "readout.epochs."
            ) from error

    def __getitem__(self, key: int) -> Tensor:
        if key in self._held:
            return self._held[key]
        offset, shape, dtype = self._spilt[key]
        features = blank(shape, dtype, torch.device("cpu"))
        self._file.seek(offset)
        self._file.readinto(features.numpy().data)
        return features.to(self._device)

    def close(self) -> None:
        self._held.clear()
        self._file.close()
