"""Keeps batches of readout features in memory or on disk."""

import tempfile

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError

HOST_BUDGET = 2**30
_ALIGNMENT = 64
_SLAB = 2**28


class FeatureCache:
    """Holds batches on their device up to a budget in bytes, and the rest in a temporary file."""

    def __init__(self, device: torch.device, budget: int | None = None) -> None:
        if budget is None:
            budget = (
                torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else HOST_BUDGET
            )
        self._device, self._budget = device, budget
        self._free = torch.empty(0, dtype=torch.uint8, device=device)
        self._held: dict[int, Tensor] = {}
        self._spilt: dict[int, tuple[int, torch.Size, torch.dtype]] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __contains__(self, key: int) -> bool:
        return key in self._held or key in self._spilt

    def __setitem__(self, key: int, features: Tensor) -> None:
        if (place := self._reserve(features.nbytes)) is not None:
            self._held[key] = place.view(features.dtype).view(features.shape).copy_(features)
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
        features = torch.empty(shape, dtype=dtype)
        self._file.seek(offset)
        self._file.readinto(features.numpy().data)
        return features.to(self._device)

    def close(self) -> None:
        self._held.clear()
        self._free = self._free.new_empty(0)
        self._file.close()

    def _reserve(self, size: int) -> Tensor | None:
        """Bytes cut from a slab. Batches allocated one by one would pin the heap's gaps."""
        if size > len(self._free):
            if size > self._budget:
                return None
            self._free = self._free.new_empty(min(max(size, _SLAB), self._budget))
            self._budget -= len(self._free)
        place, self._free = self._free[:size], self._free[-(-size // _ALIGNMENT) * _ALIGNMENT :]
        return place
