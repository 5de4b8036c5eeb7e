"""The parts that a layer is made of. `dynamics.py` defines what each one computes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

Shape = tuple[int, int, int]  # channels, height, width; a flat signal is (size, 1, 1)
Pair = tuple[int, int]  # along y, along x
Reset = Literal["zero", "zero_delayed", "subtract", "subtract_delayed", "subtract_ahead", "none"]
PoolingKind = Literal["or", "sum", "max"]

INPUT_LIMIT = 31  # of the graded input that our blocks take
CERTAIN = 2**15  # a probability of one
FULL_LEAK = 2**12  # the whole potential or current, each step
STATE_SHIFT = 6  # Lava holds both in 64ths of a unit of current
STATE_LIMIT = 2**23 - 1
DEAD = 2**18  # a threshold that the potential cannot pass, whatever the jitter
# The fields of `Noise` that are in units of current.
NOISE_IN_CURRENTS = ("phase", "membrane", "gaussian", "shared", "threshold")


@dataclass(frozen=True)
class Graded:
    """A signal of integers up to `limit`, and down to −`limit` or to 0."""

    shape: Shape
    limit: int = INPUT_LIMIT
    signed: bool = True
    dtype: ClassVar[type] = np.uint8  # as a layer's output


@dataclass(frozen=True)
class Spikes:
    """A signal of zeros and ones."""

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


Signal = Graded | Spikes


@dataclass(frozen=True)
class Pooling:
    """The OR or the sum of a layer's spikes, or the largest of its synapses' currents."""

    kind: PoolingKind
    size: Pair
    stride: Pair
    padding: Pair = (0, 0)  # on both sides; it takes no part in the result

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], *_positions(shape, self)


@dataclass(frozen=True, eq=False)
class Synapses:
    """A cross-correlation with zero padding, as torch's `Conv2d`.

    With `channels`, the outputs are divided evenly among groups, in order, and each group sees
    only the input channels in its row.
    """

    weight: np.ndarray  # int8 [out, in, y, x]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # on both sides
    shift: int = 0  # each sum is divided by 2^shift and rounded down; a negative one multiplies
    channels: np.ndarray | None = None  # int32 [group, in], each row rising
    pooling: Pooling | None = None  # of kind "max"

    @classmethod
    def dense(cls, weight: np.ndarray, shape: Shape, shift: int = 0) -> "Synapses":
        """A matrix [out, channel · y · x] as the kernels that cover an input of `shape`."""
        return cls(weight.reshape(len(weight), *shape), shift=shift)

    @property
    def size(self) -> Pair:
        """The kernel's rows and columns."""
        return self.weight.shape[2], self.weight.shape[3]

    def sum_shape(self, shape: Shape) -> Shape:
        """Of the weighted sums for an input of this shape, before pooling."""
        return len(self.weight), *_positions(shape, self)

    def output_shape(self, shape: Shape) -> Shape:
        sums = self.sum_shape(shape)
        return self.pooling.output_shape(sums) if self.pooling else sums

    def ungrouped(self, inputs: int) -> np.ndarray:
        """The weights over all of so many input channels, with zeros where a group sees none."""
        if self.channels is None:
            return self.weight
        out = len(self.weight)
        whole = np.zeros((out, inputs, *self.size), self.weight.dtype)
        seen = self.channels.repeat(out // len(self.channels), axis=0)
        whole[np.arange(out)[:, None], seen] = self.weight
        return whole


@dataclass(frozen=True, eq=False)
class Neurons:
    """Lava's leaky integrate-and-fire neurons, with more kinds of reset: see `dynamics.fire`.

    Biases and thresholds are in units of current, and arrays are [channel, y, x]. Without a
    threshold they are integrators, which never fire.
    """

    bias: np.ndarray  # int16, added to the potential at every step
    threshold: int | None = None
    leak: int | np.ndarray = 0  # of the potential, out of FULL_LEAK
    reset: Reset = "zero"
    thresholds: np.ndarray | None = None  # int32: each neuron's own, or DEAD
    current_leak: int | np.ndarray = FULL_LEAK  # with less, the synaptic current lingers
    current_bias: np.ndarray | None = None  # int16, added to the synaptic current at every step
    wraps: bool = False  # the current may overflow as in Lava, for networks that were trained so
    # int16: a neuron that fires several times in a step is a copy for each spike, of rank 1, 2, ...
    ranks: np.ndarray | None = None

    @property
    def own_threshold(self) -> np.ndarray | int:
        """One value for all neurons, or each neuron's."""
        if self.threshold is None:
            return DEAD
        return self.threshold if self.thresholds is None else self.thresholds

    @property
    def firing_level(self) -> np.ndarray | int:
        """What the potential must pass."""
        if self.ranks is None:
            return self.own_threshold
        return self.own_threshold * self.ranks.astype(np.int32)

    @property
    def spikes_a_step(self) -> int:
        """The most of one neuron, in all its copies."""
        return 1 if self.ranks is None else int(self.ranks.max())

    @property
    def lingers(self) -> bool:
        """Whether any synaptic current outlasts its step."""
        return bool(np.asarray(self.current_leak != FULL_LEAK).any())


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
    """The height and width that a sliding window leaves of an input."""
    axes = zip(shape[1:], sliding.size, sliding.stride, sliding.padding, strict=True)
    height, width = ((side + 2 * pad - size) // stride + 1 for side, size, stride, pad in axes)
    return height, width
