"""What every engine does, and what follows from its spike counts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit, Layer, Noise, Trace
from sffl_chip.circuit.network import Shape
from sffl_chip.circuit.noise import shown_inputs
from sffl_chip.circuit.stream import window_keys
from sffl_snn.engine.readout import readout_sums


@dataclass(frozen=True, eq=False)
class Response:
    """One entry for each layer. The leading axes are [trial, image], or [window] inside engines."""

    counts: list[Tensor]  # int16 [..., channel, y, x]: output spikes in the window
    fired: list[Tensor]  # int64 [...]: spikes of the neurons, before pooling
    spikes: list[Tensor]  # bool [..., step, channel, y, x] of the neurons; empty unless recorded
    outputs: list[Tensor]  # the same after pooling and transmission; uint8 after sum pooling

    @staticmethod
    def zeros(
        layers: Sequence[Layer], windows: int, steps: int, record: bool, device: torch.device
    ) -> "Response":
        """To be filled by an engine. Channels are last in memory."""

        def blank(leading: tuple[int, ...], shape: Shape, dtype: torch.dtype) -> Tensor:
            size = (*leading, *shape[1:], shape[0])
            return torch.zeros(size, dtype=dtype, device=device).movedim(-1, -3)

        recorded = layers if record else ()
        return Response(
            [blank((windows,), layer.output_shape, torch.int16) for layer in layers],
            [torch.zeros(windows, dtype=torch.int64, device=device) for _ in layers],
            [blank((windows, steps), layer.shape, torch.bool) for layer in recorded],
            [blank((windows, steps), layer.output_shape, output_type(layer)) for layer in recorded],
        )


def output_type(layer: Layer) -> torch.dtype:
    return torch.uint8 if layer.pools("sum") else torch.bool


class Engine(ABC):
    device: torch.device

    def run(
        self,
        layers: Sequence[Layer],
        inputs: np.ndarray,
        *,
        steps: int,
        trials: int,
        seed: int,
        record: bool = False,
    ) -> Response:
        """Noisy windows of encoded inputs, int8 [image, frame, channel, y, x]."""
        quiet = all(layer.noise == Noise() for layer in layers)  # then no image need be hashed
        windows = window_keys(inputs[:, :0] if quiet else inputs, seed, trials)
        shown = shown_inputs(layers[0], inputs, windows, steps)
        shown = np.array(shown).reshape(-1, *shown.shape[2:])
        flat = self._run(layers, shown, windows.ravel(), steps, record)
        parts = flat.counts, flat.fired, flat.spikes, flat.outputs
        return Response(*([each.unflatten(0, windows.shape) for each in part] for part in parts))

    def trace(self, circuit: Circuit, images: np.ndarray, *, seed: int, trials: int) -> Trace:
        """Every spike of a circuit on uint8 images [image, frame, channel, y, x]."""
        inputs = circuit.encoder(images)
        response = self.run(
            circuit.layers, inputs, steps=circuit.steps, trials=trials, seed=seed, record=True
        )
        return Trace(
            readout_sums(circuit.readout, response.counts).astype(np.int64),
            tuple(spikes.cpu().numpy() for spikes in response.spikes),
            tuple(outputs.cpu().numpy() for outputs in response.outputs),
        )

    @abstractmethod
    def _run(
        self, layers: Sequence[Layer], shown: np.ndarray, keys: np.ndarray, steps: int, record: bool
    ) -> Response:
        """`shown` is int8 [window, frame, channel, y, x] and `keys` is uint32 [window]."""
