"""The sizes of a recipe's blocks on an input: kernels, neurons and pooled outputs."""

from dataclasses import dataclass

from sffl_chip.graph.layers import pooled_size
from sffl_chip.graph.parts import Pair, Shape
from sffl_snn.recipes.schema import NetworkSettings, of_block


@dataclass(frozen=True)
class Geometry:
    """One block. Shapes are (channels, height, width), and pairs are (y, x)."""

    input: Shape
    channels: int
    fan_in: int  # the input channels that each neuron sees
    kernel: Pair
    stride: int
    padding: Pair
    pool: int

    @property
    def neurons(self) -> Shape:
        axes = zip(self.input[1:], self.kernel, self.padding, strict=True)
        height, width = ((side + 2 * pad - size) // self.stride + 1 for side, size, pad in axes)
        return self.channels, height, width

    @property
    def output(self) -> Shape:
        _, height, width = self.neurons
        return self.channels, pooled_size(height, self.pool), pooled_size(width, self.pool)

    @property
    def kernel_weights(self) -> int:
        """Of one neuron, before any are pruned."""
        return self.fan_in * self.kernel[0] * self.kernel[1]


def block_geometries(settings: NetworkSettings, shape: Shape, events: bool) -> list[Geometry]:
    """Of all blocks. For `events`, a kernel has no extent along an axis of one position."""
    geometries = []
    for index, channels in enumerate(settings.channels):
        inputs, height, width = shape
        size = of_block(settings.kernel, index)
        rows = 1 if events and height == 1 else size
        columns = 1 if events and width == 1 else size
        padded = of_block(settings.padded, index)
        fan_in = of_block(settings.fan_in, index)
        if fan_in == "all" or settings.groups(index) == 1:
            fan_in = inputs
        geometry = Geometry(
            input=shape,
            channels=channels,
            fan_in=min(fan_in, inputs),
            kernel=(rows, columns),
            stride=of_block(settings.stride, index),
            padding=(_padding(height, rows, padded), _padding(width, columns, padded)),
            pool=of_block(settings.pool, index),
        )
        geometries.append(geometry)
        shape = geometry.output
    return geometries


def _padding(side: int, kernel: int, padded: bool) -> int:
    """An input that would lose half of its positions is padded in any case."""
    return kernel // 2 if padded or side <= 2 * (kernel - 1) else 0
