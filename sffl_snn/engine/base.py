"""What every engine does, and what follows from its spike counts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit import Circuit, Layer, Noise, Readout, Trace
from sffl_chip.circuit.network import Shape, first_steps
from sffl_chip.circuit.noise import input_keys, shown_inputs
from sffl_snn.engine.readout import readout_sums


@dataclass(frozen=True, eq=False)
class Response:
    """One entry for each layer. The leading axes are [trial, image], or [window] inside engines.

    With several time bins, the counts' are [trial, image, bin], or [window · bin].
    """

    counts: list[Tensor]  # int16 [..., channel, y, x]: output spikes in the window
    fired: list[Tensor]  # int64 [...]: spikes of the neurons, before pooling
    spikes: list[Tensor]  # bool [..., step, channel, y, x] of the neurons; empty unless recorded
    outputs: list[Tensor]  # the same after pooling and transmission; uint8 after sum pooling

    @staticmethod
    def zeros(
        layers: Sequence[Layer], windows: int, edges: np.ndarray, record: bool, device: torch.device
    ) -> "Response":
        """To be filled by an engine. Channels are last in memory."""

        def blank(leading: tuple[int, ...], shape: Shape, dtype: torch.dtype) -> Tensor:
            size = (*leading, *shape[1:], shape[0])
            return torch.zeros(size, dtype=dtype, device=device).movedim(-1, -3)

        recorded, bins, steps = layers if record else (), len(edges) - 1, int(edges[-1])
        return Response(
            [blank((windows * bins,), layer.output_shape, torch.int16) for layer in layers],
            [torch.zeros(windows, dtype=torch.int64, device=device) for _ in layers],
            [blank((windows, steps), layer.shape, torch.bool) for layer in recorded],
            [blank((windows, steps), layer.output_shape, output_type(layer)) for layer in recorded],
        )

    def by_trial(self, trials: int, bins: int) -> "Response":
        """From an engine's own axes."""
        axes = (trials, -1, bins) if bins > 1 else (trials, -1)
        others = self.fired, self.spikes, self.outputs
        return Response(
            [each.unflatten(0, axes) for each in self.counts],
            *([each.unflatten(0, (trials, -1)) for each in part] for part in others),
        )

    def trace(self, readout: Readout) -> Trace:
        """With the sums of a readout whose time bins are those of the counts."""
        return Trace(
            readout_sums(readout, self.counts).astype(np.int64),
            tuple(spikes.cpu().numpy() for spikes in self.spikes),
            tuple(outputs.cpu().numpy() for outputs in self.outputs),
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
        bins: Sequence[int] = (0,),
        keys: np.ndarray | None = None,
    ) -> Response:
        """Noisy windows of encoded inputs, int8 [image, frame, channel, y, x].

        `bins` are the frames at which the counts start anew. `keys` [trial, image] from
        `window_keys` replace those that the seed gives.
        """
        if keys is None:
            quiet = all(layer.noise == Noise() for layer in layers)  # then nothing need be hashed
            keys = input_keys(layers[0].input, inputs[:, :0] if quiet else inputs, seed, trials)
        shown = shown_inputs(layers[0], inputs, keys, steps)
        shown = shown.copy().reshape(-1, *shown.shape[2:])
        edges = np.append(first_steps(bins, inputs.shape[1], steps), steps)
        return self._run(layers, shown, keys.ravel(), edges, record).by_trial(trials, len(bins))

    def trace(self, circuit: Circuit, images: np.ndarray, *, seed: int, trials: int) -> Trace:
        """Every spike of a circuit on uint8 images [image, frame, channel, y, x]."""
        inputs, readout = circuit.encoder(images), circuit.readout
        return self.run(
            circuit.layers,
            inputs,
            steps=circuit.steps,
            trials=trials,
            seed=seed,
            record=True,
            bins=readout.bins,
        ).trace(readout)

    @abstractmethod
    def _run(
        self,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
    ) -> Response:
        """`shown` is int8 [window, frame, channel, y, x] and `keys` is uint32 [window].

        `edges` are the first step of each time bin, and then the number of steps.
        """
