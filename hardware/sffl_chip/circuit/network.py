"""The Circuit: plain integer arrays that describe a whole network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

import numpy as np

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.parts import (
    Graded,
    Input,
    Neurons,
    Noise,
    Pooling,
    PoolingKind,
    Spikes,
    Synapses,
)
from sffl_chip.circuit.parts import Shape as Shape

Score = Literal["square", "mean"]  # E[Y²] or E[Y] over trials

CERTAIN = 2**15  # a probability of one
FULL_LEAK = 2**12  # the whole potential, each step
STATE_SHIFT = 6  # Lava holds the potential in 64ths of a unit of current
STATE_LIMIT = 2**23 - 1
DEAD = 2**18  # a threshold that the potential cannot pass, whatever the jitter


@dataclass(frozen=True, eq=False)
class Layer:
    """input → synapses → max pooling → neurons → OR pooling → transmission noise → sum pooling"""

    input: Input
    synapses: Synapses
    neurons: Neurons
    pooling: Pooling | None = None
    noise: Noise = field(default_factory=Noise)

    def pools(self, kind: PoolingKind) -> Pooling | None:
        """Its pooling, if that is of this kind."""
        return self.pooling if self.pooling and self.pooling.kind == kind else None

    @property
    def weight(self) -> np.ndarray:
        return self.synapses.weight

    @property
    def bias(self) -> np.ndarray:
        return self.neurons.bias

    @property
    def threshold(self) -> int:
        return self.neurons.threshold

    @property
    def dense(self) -> bool:
        """Whether each kernel covers the whole input, once."""
        return self.weight.shape[1:] == self.input.shape and not any(self.synapses.padding)

    @property
    def current_shape(self) -> Shape:
        """Of the synapses' output."""
        return self.synapses.output_shape(self.input.shape)

    @property
    def shape(self) -> Shape:
        """Of the neurons."""
        return self.output_shape if self.pools("max_current") else self.current_shape

    @property
    def sent_shape(self) -> Shape:
        """Of the spikes on which transmission noise acts."""
        return self.current_shape if self.pools("sum") else self.output_shape

    @property
    def output_shape(self) -> Shape:
        shape = self.current_shape
        return self.pooling.output_shape(shape) if self.pooling else shape

    @property
    def output(self) -> Input:
        """What the next layer takes."""
        if pooling := self.pools("sum"):
            return Graded(self.output_shape, pooling.area, signed=False)
        return Spikes(self.output_shape)


@dataclass(frozen=True, eq=False)
class Tap:
    """The readout's weights on one layer's output. All positions in a grid cell share one."""

    layer: int
    weight: np.ndarray  # int8 [class, channel, cell y, cell x]; with time bins, [bin · class, ...]

    def spread(self, shape: Shape) -> np.ndarray:
        """One weight for each output position: [class, channel, y, x]."""
        rows, columns = map(grid_cells, shape[1:], self.weight.shape[2:])
        return self.weight[:, :, rows[:, None], columns]


@dataclass(frozen=True, eq=False)
class Readout:
    """Y = scale · (weighted spikes of a window) / steps + bias, for each class.

    Each time bin has weights of its own. The last one lasts for as long as a stream does.
    """

    taps: tuple[Tap, ...]
    scale: np.ndarray  # float64 [class]
    bias: np.ndarray  # float64 [class]
    score: Score = "square"
    bins: tuple[int, ...] = (0,)  # the first frame of each
    usual: np.ndarray | None = None  # float64 [bin, class]: a step's mean share of the sums

    def during(self, first: int, stop: int) -> "Readout":
        """With the weights of only these time bins, to sum a chunk of a stream."""
        rows = slice(first * len(self.bias), stop * len(self.bias))
        taps = tuple(Tap(tap.layer, tap.weight[rows]) for tap in self.taps)
        return replace(self, taps=taps, bins=self.bins[first:stop], usual=None)

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Y from integer sums, both [trial, image, class]."""
        return sums * (self.scale / steps) + self.bias

    def scores(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Logits [image, class] from integer sums [trial, image, class]."""
        outputs = self.outputs(sums, steps)
        return (outputs**2 if self.score == "square" else outputs).mean(axis=0)


class SpikeCounts(Readout):
    """Y is the count of the last layer's outputs, one for each class: a readout of identity."""

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "SpikeCounts":
        shape = layers[-1].output_shape
        tap = Tap(len(layers) - 1, np.eye(prod(shape), dtype=np.int8).reshape(-1, *shape))
        return cls((tap,), np.ones(prod(shape)), np.zeros(prod(shape)), "mean")

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        return sums.astype(np.float64)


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

    def bin_steps(self, first: int, steps: int) -> np.ndarray:
        """How many of `steps` steps, from step `first` on, lie in each time bin."""
        starts = first_steps(self.readout.bins, self.encoder.shape[0], self.steps)
        return np.diff(np.clip(starts - first, 0, steps), append=steps)

    def sums_of(self, shares: np.ndarray, first: int = 0) -> np.ndarray:
        """int64 [..., class] from the taps' outputs [step, ..., bin · class], from step `first`."""
        bins = len(self.readout.bins)
        own = np.repeat(np.arange(bins), self.bin_steps(first, len(shares)))
        by_bin = shares.reshape(*shares.shape[:-1], bins, len(self.classes))
        return by_bin[np.arange(len(shares)), ..., own, :].sum(0, dtype=np.int64)

    def running_scores(self, sums: np.ndarray, elapsed: int) -> np.ndarray:
        """Logits [image, class] from the sums [trial, image, class] of the first `elapsed` steps.

        The window's other steps count as they did on average in training. Past the window's end,
        the sums are scaled back to its length.
        """
        share = self.steps / max(elapsed, self.steps)
        sums = sums * share
        if self.readout.usual is not None:
            missing = self.bin_steps(0, self.steps) - share * self.bin_steps(0, elapsed)
            sums = sums + missing @ self.readout.usual
        return self.readout.scores(sums, self.steps)


def first_steps(chosen: Sequence[int], frames: int, steps: int) -> np.ndarray:
    """The step at which each chosen frame begins, in a window of so many frames and steps."""
    return -(-np.array(chosen) * steps // frames)


def block_layer(
    weight: np.ndarray,
    bias: np.ndarray,
    threshold: int,
    leak: int = 0,
    pool: int = 2,
    noise: Noise | None = None,
    thresholds: np.ndarray | None = None,
    *,
    graded: bool,
) -> Layer:
    """A layer as our blocks make it: an odd kernel that keeps the size, then an OR that halves it.

    `pool` is the side of the pooling window; 1 is no pooling.
    """
    (_, height, width), reach = bias.shape, weight.shape[-1] // 2
    padding = pool_padding(height, pool), pool_padding(width, pool)
    return Layer(
        (Graded if graded else Spikes)((weight.shape[1], height, width)),
        Synapses(weight, padding=(reach, reach)),
        Neurons(bias, threshold, leak, thresholds=thresholds),
        Pooling("or", (pool, pool), (2, 2), padding) if pool > 1 else None,
        noise or Noise(),
    )


def pooled_size(size: int, pool: int) -> int:
    return size if pool == 1 else (size + 1) // 2


def pool_padding(size: int, pool: int) -> int:
    """The padding on each side with which pooling leaves no row out."""
    return 0 if pool == 1 else (pool - 1 + size % 2) // 2


def grid_cells(size: int, cells: int) -> np.ndarray:
    """The readout cell of each of `size` positions."""
    return np.arange(size) * cells // size
