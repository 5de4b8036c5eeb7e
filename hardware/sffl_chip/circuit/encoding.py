"""Pixels to the signed integers that enter the first layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sffl_chip.errors import UserError

INPUT_LIMIT = 31
_PIXELS_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Encoder:
    """Centres, whitens and rounds: clip(round((kernel ⋆ (pixels − mean)) · scale), ±31).

    The filter is integer, so the result is the same on every machine and at every batch size.
    """

    shape: tuple[int, int, int, int]  # frames, channels, height, width; still images have 1 frame
    mean: np.ndarray  # uint8 [channel]
    kernel: np.ndarray  # int16 [channel, channel, size, size], over mirrored borders
    scale: float

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 images to int8 inputs, both [image, frame, channel, y, x]."""
        if images.shape[1:] != self.shape or images.dtype != np.uint8:
            raise UserError(
                f"The network takes uint8 images of (frames, channels, height, width) = "
                f"{self.shape}, but these are {images.dtype} of {images.shape[1:]}."
            )
        inputs = np.empty(images.shape, np.int8)
        chunk = max(1, _PIXELS_AT_ONCE // int(np.prod(self.shape)))
        for start in range(0, len(images), chunk):
            levels = np.rint(self.filter(images[start : start + chunk]) * self.scale)
            inputs[start : start + chunk] = levels.clip(-INPUT_LIMIT, INPUT_LIMIT)
        return inputs

    def filter(self, images: np.ndarray) -> np.ndarray:
        """The centred and whitened pixels before scaling: whole numbers in float64."""
        centred = images - self.mean.astype(np.float64)[:, None, None]
        reach = self.kernel.shape[-1] // 2
        if reach == 0:
            return np.einsum("oc,nfcyx->nfoyx", self.kernel[..., 0, 0].astype(float), centred)
        padded = np.pad(centred, [(0, 0)] * 3 + [(reach, reach)] * 2, mode="symmetric")
        size = padded.shape[-2:]
        response = np.fft.rfft2(self.kernel.astype(float), size).conj()
        spectrum = np.einsum("ocyx,nfcyx->nfoyx", response, np.fft.rfft2(padded))
        # The true values are integers, so rounding removes the transform's error.
        return np.rint(np.fft.irfft2(spectrum, size)[..., : self.shape[2], : self.shape[3]])

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in a file's header, and its arrays."""
        header = {"shape": self.shape, "scale": self.scale}
        return header, {"encoder.mean": self.mean, "encoder.kernel": self.kernel}

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoder":
        """From what `pack` gave, in any format. `arrays` may hold others."""
        mean, kernel = arrays["encoder.mean"], arrays["encoder.kernel"]
        return cls(tuple(header["shape"]), mean, kernel, header["scale"])
