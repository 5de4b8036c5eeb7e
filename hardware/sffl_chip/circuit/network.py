"""The Circuit: plain integer arrays that describe a whole network."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sffl_chip.circuit.encoding import Encoder

Shape = tuple[int, int, int]  # channels, height, width
Score = Literal["square", "mean"]  # E[Y²] or E[Y] over trials

CERTAIN = 2**15  # a probability of one
FULL_LEAK = 2**12  # the whole potential, each step
STATE_SHIFT = 6  # Lava holds the potential in 64ths of a unit of current
STATE_LIMIT = 2**23 - 1
DEAD = 2**18  # a threshold that the potential cannot pass, whatever the jitter


@dataclass(frozen=True)
class Noise:
    """One layer's noise. Currents and thresholds are in units of one weight; 0 is off."""

    phase: int = 0  # current in [0, phase) at the first step
    membrane: int = 0  # current in ±membrane, for each neuron and step
    shared: int = 0  # current in ±shared at each step, the same for the whole layer
    threshold: int = 0  # the threshold moves by ±threshold, for each neuron and step
    failure: int = 0  # chance, out of CERTAIN, that an output spike releases nothing
    delay: int = 0  # chance, out of CERTAIN, that an output spike arrives one step late
    quantum: int = 0  # first layer: each step rounds the input at random to multiples of this
    dropout: int = 0  # first layer: chance, out of CERTAIN, that an input is 0 for a whole trial


@dataclass(frozen=True, eq=False)
class Layer:
    """Convolution, integrate-and-fire neurons, then an OR over each pooling window."""

    weight: np.ndarray  # int8 [out, in, size, size]: cross-correlation, odd size, zero padding
    bias: np.ndarray  # int16 [out, y, x], added at every step
    threshold: int
    leak: int = 0  # out of FULL_LEAK
    pool: int = 2  # side of the window, at stride 2; 1 is no pooling
    noise: Noise = field(default_factory=Noise)
    thresholds: np.ndarray | None = None  # int32 [out, y, x]: a mismatched chip's, or DEAD

    @property
    def shape(self) -> Shape:
        """Of the neurons."""
        channels, height, width = self.bias.shape
        return channels, height, width

    @property
    def output_shape(self) -> Shape:
        """Of the pooled spikes."""
        channels, height, width = self.shape
        return channels, pooled_size(height, self.pool), pooled_size(width, self.pool)

    @property
    def pool_stride(self) -> int:
        return min(self.pool, 2)

    @property
    def pool_padding(self) -> tuple[int, int]:
        _, height, width = self.shape
        return pool_padding(height, self.pool), pool_padding(width, self.pool)


@dataclass(frozen=True, eq=False)
class Tap:
    """The readout's weights on one layer's output. All positions in a grid cell share one."""

    layer: int
    weight: np.ndarray  # int8 [class, channel, cell y, cell x]

    def spread(self, shape: Shape) -> np.ndarray:
        """One weight for each output position: [class, channel, y, x]."""
        rows, columns = map(grid_cells, shape[1:], self.weight.shape[2:])
        return self.weight[:, :, rows[:, None], columns]


@dataclass(frozen=True, eq=False)
class Readout:
    """Y = scale · (weighted spikes of a window) / steps + bias, for each class."""

    taps: tuple[Tap, ...]
    scale: np.ndarray  # float64 [class]
    bias: np.ndarray  # float64 [class]
    score: Score = "square"

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Y from integer sums, both [trial, image, class]."""
        return sums * (self.scale / steps) + self.bias

    def scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Logits [image, class] from integer sums [trial, image, class]."""
        outputs = self.outputs(sums, steps)
        return (outputs**2 if self.score == "square" else outputs).mean(axis=0)


@dataclass(frozen=True, eq=False)
class Circuit:
    """All that inference needs. `check_ranges` says whether Lava computes it faithfully."""

    encoder: Encoder
    layers: tuple[Layer, ...]
    readout: Readout
    classes: tuple[str, ...]
    steps: int
    trials: int = 1  # the default for inference
    # Hashes of the training images, so that no test on data without a test split counts them.
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


def pooled_size(size: int, pool: int) -> int:
    return size if pool == 1 else (size + 1) // 2


def pool_padding(size: int, pool: int) -> int:
    """The padding on each side with which pooling leaves no row out."""
    return 0 if pool == 1 else (pool - 1 + size % 2) // 2


def grid_cells(size: int, cells: int) -> np.ndarray:
    """The readout cell of each of `size` positions."""
    return np.arange(size) * cells // size
