"""Keeps batches of readout features, compactly, in memory or on disk."""

import tempfile

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError

HOST_BUDGET = 2**30
_ALIGNMENT = 64


class FeatureCache:
    """Holds batches on their device up to a budget in bytes, and the rest in a temporary file."""

    def __init__(self, device: torch.device, budget: int | None = None) -> None:
        if budget is None:
            budget = (
                torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else HOST_BUDGET
            )
        self._device, self._used = device, 0
        # One block, paged in as it fills. Batches allocated one by one would pin the heap's
        # gaps between them, and take three times their size.
        self._memory = torch.empty(budget, dtype=torch.uint8, device=device)
        self._held: dict[int, Tensor] = {}
        self._spilt: dict[int, tuple[int, torch.Size, torch.dtype]] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __contains__(self, key: int) -> bool:
        return key in self._held or key in self._spilt

    def __setitem__(self, key: int, features: Tensor) -> None:
        narrow = features.to(torch.uint8)
        features = narrow if torch.equal(narrow.to(features.dtype), features) else features
        place = self._memory[self._used : self._used + features.nbytes]
        if len(place) == features.nbytes:
            self._held[key] = place.view(features.dtype).view(features.shape).copy_(features)
            self._used += -(-features.nbytes // _ALIGNMENT) * _ALIGNMENT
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
            return self._held[key].float()
        offset, shape, dtype = self._spilt[key]
        features = torch.empty(shape, dtype=dtype)
        self._file.seek(offset)
        self._file.readinto(features.numpy().data)
        return features.to(self._device).float()

    def close(self) -> None:
        self._held.clear()
        self._memory = self._memory.new_empty(0)
        self._file.close()
