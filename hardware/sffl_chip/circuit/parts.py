"""The parts that a layer is made of. `dynamics.py` defines what each one computes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from sffl_chip.circuit.encoding import INPUT_LIMIT

Shape = tuple[int, int, int]  # channels, height, width; a flat signal is (size, 1, 1)
Pair = tuple[int, int]  # along y, along x
Reset = Literal["zero", "subtract", "subtract_delayed"]
PoolingKind = Literal["or", "sum", "max_current"]


@dataclass(frozen=True)
class Graded:
    """An input of integers up to `limit`, and down to −`limit` or to 0."""

    shape: Shape
    limit: int = INPUT_LIMIT
    signed: bool = True
    dtype: ClassVar[type] = np.uint8  # as a layer's output


@dataclass(frozen=True)
class Spikes:
    """An input of zeros and ones."""

    shape: Shape
    limit: ClassVar[int] = 1
    signed: ClassVar[bool] = False
    dtype: ClassVar[type] = np.bool_


@dataclass(frozen=True)
class Events(Graded):
    """A sensor's numbers of events in each frame: graded spikes, and mostly none.

    The synapses see each frame once for each of the `delays`, so `shape` has that many times the
    sensor's channels. The noise does not depend on frames that are still to come.
    """

    limit: int = 1
    signed: bool = False
    delays: tuple[int, ...] = (0,)  # in frames


Input = Graded | Spikes


@dataclass(frozen=True, eq=False)
class Synapses:
    """A cross-correlation with zero padding, as torch's `Conv2d`."""

    weight: np.ndarray  # int8 [out, in, y, x]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # on both sides
    shift: int = 0  # each sum is divided by 2^shift and rounded down, which lets inputs be fine

    @classmethod
    def dense(cls, weight: np.ndarray, shape: Shape, shift: int = 0) -> "Synapses":
        """A matrix [out, channel · y · x] as the kernels that cover an input of `shape`."""
        return cls(weight.reshape(len(weight), *shape), shift=shift)

    @property
    def size(self) -> Pair:
        return self.weight.shape[2], self.weight.shape[3]

    def output_shape(self, shape: Shape) -> Shape:
        return len(self.weight), *_positions(shape, self)


@dataclass(frozen=True, eq=False)
class Neurons:
    """Leaky integrate-and-fire neurons. Bias and thresholds are in units of current.

    A spike sets the potential to zero, or subtracts the threshold from it: at once, or after the
    next step's leak ("subtract_delayed"), which is the default of `snntorch.Leaky`.
    """

    bias: np.ndarray  # int16 [channel, y, x], added at every step
    threshold: int
    leak: int = 0  # out of FULL_LEAK
    reset: Reset = "zero"
    thresholds: np.ndarray | None = None  # int32 [channel, y, x]: each neuron's own, or DEAD

    @property
    def own_threshold(self) -> np.ndarray | int:
        return self.threshold if self.thresholds is None else self.thresholds


@dataclass(frozen=True)
class Pooling:
    """The OR or the sum of the neurons' spikes, or the largest current before the neurons."""

    kind: PoolingKind
    size: Pair
    stride: Pair
    padding: Pair = (0, 0)  # on both sides; it takes no part in the result

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], *_positions(shape, self)


@dataclass(frozen=True)
class Noise:
    """One layer's noise. Currents and thresholds are in units of current; 0 is off."""

    phase: int = 0  # current in [0, phase) at the first step
    membrane: int = 0  # uniform current in ±membrane, for each neuron and step
    shared: int = 0  # current in ±shared at each step, the same for the whole layer
    threshold: int = 0  # the threshold moves by ±threshold, for each neuron and step
    failure: int = 0  # chance, out of CERTAIN, that an output spike releases nothing
    delay: int = 0  # chance, out of CERTAIN, that an output spike arrives one step late
    quantum: int = 0  # first layer: each step rounds the input at random to multiples of this
    dropout: int = 0  # first layer: chance, out of CERTAIN, that an input is 0 for a whole trial
    gaussian: int = 0  # as `membrane`, but bell-shaped: its standard deviation is gaussian / √24

    @property
    def peak(self) -> int:
        """The largest current that it can add in one step."""
        return self.phase + self.membrane + self.shared + self.gaussian


def _positions(shape: Shape, sliding: Synapses | Pooling) -> Pair:
    axes = zip(shape[1:], sliding.size, sliding.stride, sliding.padding, strict=True)
    height, width = ((side + 2 * pad - size) // stride + 1 for side, size, stride, pad in axes)
    return height, width
