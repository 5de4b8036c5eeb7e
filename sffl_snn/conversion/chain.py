"""Gathers a network's operations, one after another, into a circuit's layers and readout."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.circuit import Layer, Pooling, Readout, SpikeCounts, Tap
from sffl_chip.circuit.parts import Reset
from sffl_chip.circuit.ranges import GRADED_LIMIT, WEIGHT_LIMIT, check_layer
from sffl_chip.errors import UserError
from sffl_snn.conversion.inputs import Scaling, some_images
from sffl_snn.conversion.linear import Filter, LinearMap, Unsupported, per_channel
from sffl_snn.conversion.outliers import without_outliers
from sffl_snn.data.limits import MAX_CLASSES
from sffl_snn.engine import make_engine
from sffl_snn.model.blocks import NeuronBlock
from sffl_snn.model.levels import NoiseLevels
from sffl_snn.model.quantise import FloatLayer, quantise

_EXAMPLES, _VALUES = 1024, 2**25  # at most, to measure the rates of one layer's inputs
_MOVE_THE_POOLING = "Put the pooling after the neuron."


class Chain:
    def __init__(self, scaling: Scaling, examples: np.ndarray, steps: int, stock: bool) -> None:
        self.encoder, self.examples = scaling.encoder, examples
        self.steps, self.stock = steps, stock
        self.flat = examples.ndim == 2  # whether the network now sees [image, feature]
        self.layers: list[Layer] = []
        # What has come since the last neurons:
        self.linear = LinearMap(scaling.input, scaling.unit, scaling.origin)
        self.largest: Pooling | None = None

    def scale(self, gain: Tensor, offset: Tensor | float = 0.0) -> None:
        """Both broadcast to what the network sees of one image."""
        gain, offset = self._spread(gain), self._spread(torch.as_tensor(offset))
        if self.largest:
            if (gain < 0).any():
                raise Unsupported(f"has a negative gain after max pooling. {_MOVE_THE_POOLING}")
            gain, offset = (per_channel(each)[:, None, None] for each in (gain, offset))
        self.linear.scale(gain, offset)

    def convolve(self, step: Filter, bias: Tensor | None = None) -> None:
        if self.largest:
            raise Unsupported(
                "follows max pooling, which a circuit has only directly before or after a neuron, "
                "and once in a layer. Move the pooling there, or use mean pooling."
            )
        self.linear.convolve(step, bias)

    def multiply(self, matrix: Tensor, bias: Tensor | None) -> None:
        if not self.flat:
            raise Unsupported("is given images. Put nn.Flatten() before it.")
        self.convolve(Filter(matrix.reshape(len(matrix), *self.shape)), bias)

    def pool_largest(self, window: Pooling) -> None:
        if self.largest:
            raise Unsupported("follows another max pooling. Use one with a larger window.")
        if self._sees_spikes and (self.linear.gain >= 0).all():
            self._pool_spikes(replace(window, kind="or"))
        else:
            self.largest = replace(window, kind="max_current")

    def pool_sum(self, window: Pooling, divisor: float) -> None:
        if self._sees_spikes and window.area <= GRADED_LIMIT:
            self._pool_spikes(replace(window, kind="sum"))
        else:
            channels = self.shape[0]
            ones = torch.ones(channels, 1, *window.size, dtype=torch.float64)
            self.convolve(Filter(ones, window.stride, window.padding, groups=channels))
        self.scale(torch.tensor(1 / divisor, dtype=torch.float64))

    def fire(self, leak: float, reset: Reset, noise: NoiseLevels) -> None:
        """Neurons with a threshold of 1."""
        linear, rates = self.linear, self._rates()
        kernel, clipped = without_outliers(linear.folded(), rates)
        settings = kernel.stride, kernel.padding, leak, reset, self.largest
        layer = FloatLayer(linear.input, kernel.weight, 0, None, *settings)
        if self.largest:
            bias = _pooled_bias(linear.rest, self.largest) + clipped.mean((1, 2), keepdim=True)
        else:  # around the mean input, where rounding then leaves no error
            layer = replace(layer, centre=rates.mean((0, 2, 3)).double())
            bias = linear.rest + clipped + layer.centre_current(layer.weight)
        self._add(replace(layer, bias=bias), noise)

    def add_block(self, block: NeuronBlock) -> None:
        linear = self.linear
        if linear.filters or self.largest or not linear.gain.all():
            raise Unsupported("must follow the input, a neuron, or one pooling of spikes.")
        layer, gain = block.folded(linear.input), per_channel(linear.gain)
        centre = (block.mean.cpu() - per_channel(linear.rest)) / gain
        layer = replace(layer, weight=layer.weight.cpu() * gain[:, None, None], centre=centre)
        self._add(layer, NoiseLevels(block.phase, block.membrane))

    def finish(self) -> tuple[tuple[Layer, ...], Readout]:
        """The output is the last neurons' spike counts, or else the mean of what follows them."""
        linear, layers, outputs = self.linear, tuple(self.layers), prod(self.shape)
        if not layers:
            raise UserError("The network has no spiking neurons, such as snntorch.Leaky.")
        gain = linear.gain.flatten()
        counts = not (linear.filters or linear.rest.any()) and (gain == gain[0].abs()).all()
        if self.largest or outputs > MAX_CLASSES or not (counts or outputs == self.shape[0]):
            raise UserError(
                f"The network ends in {self.shape} values, which are no scores of classes. End "
                "it with Flatten and a Linear, and a neuron if you like."
            )
        if counts:
            return layers, SpikeCounts.of(layers)
        kernel, clipped = without_outliers(linear.folded(), self._rates())
        weight, bias = kernel.weight, linear.rest + clipped
        scale = weight.abs().amax((1, 2, 3)).clamp(min=1e-30) / WEIGHT_LIMIT
        levels = (weight / scale[:, None, None, None]).round().to(torch.int8).numpy()
        taps = (Tap(len(layers) - 1, levels),)
        return layers, Readout(taps, scale.numpy(), bias.flatten().numpy(), "mean")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the signal so far: channels, height and width, even once it is flat."""
        channels, height, width = self.linear.rest.shape
        shape = channels, height, width
        return self.largest.output_shape(shape) if self.largest else shape

    @property
    def _sees_spikes(self) -> bool:
        """Whether the last neurons can still take a pooling."""
        untouched = not (self.linear.filters or self.largest or self.linear.rest.any())
        return bool(self.layers) and not self.layers[-1].pooling and untouched

    def _rates(self) -> Tensor:
        """The next layer's mean input for some of the examples, [image, channel, y, x]."""
        count = min(_EXAMPLES, _VALUES // prod(self.linear.input.shape) + 2)
        inputs = self.encoder(some_images(self.examples, self.encoder, count)[1])
        if not self.layers:
            return torch.tensor(inputs[:, 0]).float()
        run = partial(make_engine().run, self.layers, steps=self.steps, trials=1, seed=0)
        batches = np.array_split(inputs, len(inputs) // 32 + 1)
        return torch.cat([run(batch).counts[-1][0] for batch in batches]) / self.steps

    def _spread(self, values: Tensor) -> Tensor:
        seen = (prod(self.shape),) if self.flat else self.shape
        return values.expand(1, *seen).reshape(self.shape)

    def _pool_spikes(self, pooling: Pooling) -> None:
        gain = per_channel(self.linear.gain)[:, None, None]
        self.layers[-1] = replace(self.layers[-1], pooling=pooling)
        self.linear = LinearMap(self.layers[-1].output)
        self.linear.scale(gain)

    def _add(self, layer: FloatLayer, noise: NoiseLevels) -> None:
        if not (layer.weight.isfinite().all() and torch.as_tensor(layer.bias).isfinite().all()):
            raise Unsupported("gets currents that are NaN or infinite. Check the weights.")
        dense = layer.weight.shape[1:] == layer.input.shape and not any(layer.padding)
        rounded = quantise(layer, shifted=dense or not self.stock)
        self.layers.append(replace(rounded, noise=noise.rounded(rounded.threshold)))
        check_layer(self.layers[-1], f"Layer {len(self.layers)}")
        self.linear, self.largest = LinearMap(rounded.output), None


def _pooled_bias(bias: Tensor, pooling: Pooling) -> Tensor:
    """A circuit adds it after the pooling, so it must be the same throughout each window."""
    geometry = pooling.size, pooling.stride, pooling.padding
    highest, lowest = F.max_pool2d(bias, *geometry), -F.max_pool2d(-bias, *geometry)
    if not torch.allclose(highest, lowest, atol=1e-4):
        raise Unsupported(
            f"gets the maximum of currents whose bias differs at the border. {_MOVE_THE_POOLING}"
        )
    return highest
