"""A circuit that was trained here, as torch modules."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.circuit import Circuit, PixelEncoder, Readout
from sffl_chip.errors import UserError
from sffl_chip.graph import Layer, Noise, Output
from sffl_chip.graph.parts import FULL_LEAK
from sffl_chip.graph.stimulus import delayed, frame_of_step
from sffl_snn.engine.tensors import cell_sums
from sffl_snn.model.neuron import NoisyLIF

READOUT_UNIT = 128  # of the 8-bit weights, so that the parameters are about 1 at most


class SpikingClassifier(nn.Module):
    """`encoder`, `blocks` and `readout`: from floats [image, channel, y, x] to scores.

    Pictures run from 0 to 1. Recordings are counts of events, [recording, frame, channel, y, x].
    The scores [image, class] are logits, averaged over `trials` noisy windows of `steps` steps.
    The noise comes from torch's generator, in evaluation mode too.
    """

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self.circuit = circuit  # that it was made from
        self.classes = circuit.classes
        self.trials = circuit.trials
        self.encoder = InputEncoder(circuit)
        self.blocks: Any = nn.ModuleList(map(ConvBlock, circuit.layers))
        self.readout = CountReadout(circuit)

    @property
    def steps(self) -> int:
        """For another window, take the module of `run.with_settings(steps=...)`."""
        return self.circuit.steps

    def forward(self, images: Tensor) -> Tensor:
        looks = self.encoder(images, self.trials).to(self.readout.bias.dtype)
        return torch.stack([self.readout(self.spikes(frames)) for frames in looks]).mean(0)

    def spikes(self, frames: Tensor) -> list[Tensor]:
        """Each block's in one trial, [step, image, channel, y, x], from one look of the encoder."""
        spikes = [frames]
        for block in self.blocks:
            spikes.append(block(spikes[-1], self.steps))
        return spikes[1:]


class InputEncoder(nn.Module):
    """The circuit's own encoder. It has no parameters, but passes a gradient to a picture."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self.encoder = circuit.encoder
        self.signal = circuit.graph.input

    def forward(self, images: Tensor, trials: int = 1) -> Tensor:
        """What each trial sees, in whole numbers: [trial, frame, image, channel, y, x]."""
        encoded = self.encoder(self.as_bytes(images))
        levels = torch.tensor(delayed(self.signal, encoded)).to(images.device, torch.float32)
        if images.requires_grad and isinstance(self.encoder, PixelEncoder):
            smooth = _smooth_levels(self.encoder, 255 * images.reshape(levels.shape))
            levels = levels + (smooth - smooth.detach())
        # A look moves pixels about, so it is applied to their numbers.
        places = np.arange(levels.shape[-2] * levels.shape[-1]).reshape(levels.shape[-2:])
        looks = torch.tensor(self.encoder.look(places, range(trials)), device=images.device)
        seen = levels.flatten(-2)[..., looks.expand(trials, -1, -1)]
        return seen.permute(3, 1, 0, 2, 4, 5)

    def as_bytes(self, images: Tensor) -> np.ndarray:
        """uint8 [image, frame, channel, y, x], as a circuit takes them."""
        frames = images[:, None] if images.ndim == 4 else images
        values = frames.detach().float().cpu().numpy()
        if self.encoder.format.kind == "events":
            return np.rint(values).clip(0, 255).astype(np.uint8)
        if not -0.5 <= values.min() <= values.max() <= 1.5:  # noise may overshoot a little
            raise UserError(
                f"The module takes pixels from 0 to 1, but these run from {values.min():g} to "
                f"{values.max():g}. Divide bytes by 255, and leave out any normalisation."
            )
        return np.rint(255 * values).clip(0, 255).astype(np.uint8)


class SparseConv2d(nn.Conv2d):
    """A convolution whose weights outside the `mask` get no gradient, and so stay zero."""

    mask: Tensor

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight * self.mask, self.bias)


class ConvBlock(nn.Module):
    """`conv` and `bias`, then a `neuron` at each position, then `pool`, which is an OR of spikes.

    The circuit's integers are divided by the power of two nearest to the threshold. That keeps
    them exact, and gives optimisers and surrogate gradients the scale that they expect.
    """

    sources: Tensor | None  # the input channels of one group after another

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        _check_neurons(layer)
        self.unit = 2.0 ** round(np.log2(layer.threshold))
        synapses = layer.connection.synapses
        weight = torch.tensor(synapses.weight) / self.unit
        groups = 1 if synapses.channels is None else len(synapses.channels)
        sources = None if synapses.channels is None else torch.tensor(synapses.channels).flatten()
        self.register_buffer("sources", sources)
        sizes = groups * weight.shape[1], len(weight), synapses.size
        self.conv = SparseConv2d(
            *sizes, synapses.stride, synapses.padding, groups=groups, bias=False, device="meta"
        )
        self.conv.weight = nn.Parameter(weight)
        self.conv.register_buffer("mask", weight != 0)
        self.bias = nn.Parameter(torch.tensor(layer.neurons.bias) / self.unit)  # [channel, y, x]
        self.neuron = NoisyLIF(
            beta=1 - float(layer.neurons.leak) / FULL_LEAK,
            threshold=layer.threshold / self.unit,
            phase=layer.noise.phase / layer.threshold,
            membrane=layer.noise.membrane / (3**0.5 * layer.threshold),
        )
        self.pool: nn.Module = nn.Identity()
        if pooling := layer.pooling:
            self.pool = nn.MaxPool2d(pooling.size, pooling.stride, pooling.padding)

    def forward(self, frames: Tensor, steps: int) -> Tensor:
        """One window's spikes [step, image, channel, y, x], for frames [frame, image, ...]."""
        inputs = frames.flatten(0, 1)
        if self.sources is not None:
            inputs = inputs.index_select(1, self.sources)
        currents = (self.conv(inputs) + self.bias).unflatten(0, frames.shape[:2])
        by_step = (currents[frame] for frame in frame_of_step(len(frames), steps))
        return torch.stack([self.pool(spikes) for spikes in self.neuron.window(by_step)])


class CountReadout(nn.Module):
    """Y = scale · (weighted spikes a step) + bias. The score is Y², or Y if the recipe says so.

    It has `weights` [bin, class, cell y, cell x, channel] for each block that it reads.
    """

    scale: Tensor  # [class]

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        decoder = circuit.readout
        assert isinstance(decoder, Readout)
        self.outputs = circuit.graph.outputs
        self.squares = decoder.score == "square"
        self.weights = nn.ParameterList(_by_bin(output) / READOUT_UNIT for output in self.outputs)
        self.bias = nn.Parameter(torch.tensor(decoder.bias).float())
        self.register_buffer("scale", torch.tensor(decoder.scale * READOUT_UNIT).float())
        self._masks = nn.Module()
        for index, weight in enumerate(self.weights):
            self._masks.register_buffer(str(index), weight != 0)

    def kept_weights(self) -> list[Tensor]:
        """With the zeros of the circuit."""
        masks = self._masks.buffers()
        return [weight * mask for weight, mask in zip(self.weights, masks, strict=True)]

    def forward(self, spikes: list[Tensor]) -> Tensor:
        """One trial's scores [image, class], from each block's [step, image, channel, y, x]."""
        sums = []
        for output, weight in zip(self.outputs, self.kept_weights(), strict=True):
            bins = spikes[output.layer].tensor_split(output.starts[1:])
            counts = cell_sums(torch.stack([part.sum(0) for part in bins]), weight.shape[2:4])
            sums.append((counts.flatten(2) @ weight.flatten(2).mT).sum(0))
        outputs = torch.stack(sums).sum(0) * (self.scale / len(spikes[0])) + self.bias
        return outputs.square() if self.squares else outputs


def _by_bin(output: Output) -> Tensor:
    weight = torch.tensor(output.weight).unflatten(0, (len(output.starts), -1))
    return weight.movedim(2, -1).contiguous()


def _smooth_levels(encoder: PixelEncoder, pixels: Tensor) -> Tensor:
    """The encoder without its rounding and clipping, of [image, frame, channel, y, x]."""
    kernel = pixels.new_tensor(encoder.kernel)
    centred = pixels.flatten(0, 1) - pixels.new_tensor(encoder.mean)[:, None, None]
    reach = kernel.shape[-1] // 2
    rows, columns = (np.pad(np.arange(side), reach, "symmetric") for side in centred.shape[2:])
    values = F.conv2d(centred[:, :, rows][..., columns], kernel)
    contrast = values.abs().sum((1, 2, 3), keepdim=True)
    return (values * encoder.scale / (1 + encoder.damping * contrast)).view_as(pixels)


def _check_neurons(layer: Layer) -> None:
    if layer.neurons.thresholds is not None:
        raise UserError("The module's neurons share one threshold: leave out test.mismatch.")
    if replace(layer.noise, phase=0, membrane=0) != Noise():
        raise UserError(
            "snnTorch's neurons here have phase and membrane noise, and this network has others. "
            "Turn those off first, with run.with_settings({'test.noise.NAME': 0})."
        )
