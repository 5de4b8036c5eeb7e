"""The Circuit: plain arrays that describe a whole network, from its inputs to its answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.readout import Readout, SpikeCounts
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graph, Layer, Stimulus, check_graph, present
from sffl_chip.graph.ranges import MAX_STEPS, MAX_TRIALS, check_bins, within


@dataclass(frozen=True, eq=False)
class Circuit:
    """All that inference needs. `check_ranges` says whether Lava computes it faithfully."""

    encoder: Encoder | ValueEncoder
    graph: Graph
    readout: SpikeCounts
    classes: tuple[str, ...]
    steps: int
    trials: int = 1  # the default for inference
    # Hashes of the training images, so that no test on data without a test split counts them.
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.graph.layers

    def with_layers(self, layers: Iterable[Layer]) -> "Circuit":
        return replace(self, graph=replace(self.graph, layers=tuple(layers)))

    def with_steps(self, steps: int) -> "Circuit":
        """With a longer or shorter window. Its time bins begin at the same frames."""
        if steps == self.steps:
            return self
        outputs = (
            replace(each, starts=first_steps(each.starts, self.steps, steps))
            for each in self.graph.outputs
        )
        return replace(self, graph=self.graph.reading(outputs), steps=steps)

    def stimulus(self, images: np.ndarray, seed: int = 0) -> Stimulus:
        """Windows [trial · image] for uint8 images [image, frame, channel, y, x]."""
        inputs = self.encoder.by_trial(images, self.trials)
        return present(self.graph, inputs, self.steps, trials=self.trials, seed=seed)

    def bin_steps(self, first: int, steps: int) -> np.ndarray:
        """How many of `steps` steps, from step `first` on, lie in each of the readout's bins."""
        return self.graph.outputs[0].bin_steps(first, steps)

    def sums_of(self, shares: np.ndarray, first: int = 0) -> np.ndarray:
        """int64 [..., class] from weighted spikes [step, ..., bin · class], from step `first`."""
        lengths = self.bin_steps(first, len(shares))
        by_bin = shares.reshape(*shares.shape[:-1], len(lengths), len(self.classes))
        own = np.repeat(np.arange(len(lengths)), lengths)
        return by_bin[np.arange(len(shares)), ..., own, :].sum(0, dtype=np.int64)

    def running_scores(self, sums: np.ndarray, elapsed: int) -> np.ndarray:
        """Logits [image, class] from the sums [trial, image, class] of the first `elapsed` steps.

        The window's other steps count as they did on average in training. Past the window's end,
        the sums are scaled back to its length.
        """
        share = self.steps / max(elapsed, self.steps)
        sums = sums * share
        if isinstance(self.readout, Readout) and self.readout.usual is not None:
            missing = self.bin_steps(0, self.steps) - share * self.bin_steps(0, elapsed)
            sums = sums + missing @ self.readout.usual
        return self.readout.scores(sums, self.steps)


def first_steps(chosen: Sequence[int], frames: int, steps: int) -> tuple[int, ...]:
    """The step at which each chosen frame begins, in a window of so many frames and steps."""
    return tuple(int(-(-frame * steps // frames)) for frame in chosen)


def check_ranges(circuit: Circuit) -> None:
    """Refuse a circuit whose shapes do not fit, or whose values Lava would wrap."""
    taken, (frames, channels, *sides) = circuit.graph.input, circuit.encoder.shape
    within("The circuit", "number of steps", circuit.steps, frames, MAX_STEPS)
    within("The circuit", "number of trials", circuit.trials, 1, MAX_TRIALS)
    if isinstance(taken, Events):
        channels *= len(taken.delays)
        if circuit.steps % frames:
            raise UserError(
                f"A window of {circuit.steps} steps would give the {frames} frames of events "
                f"unequal weights. Make it a multiple of {frames}."
            )
    converted = isinstance(circuit.encoder, ValueEncoder)
    if not converted and taken.shape != (channels, *sides):
        raise UserError(f"The graph takes {taken.shape}, but is given {(channels, *sides)}.")
    check_graph(circuit.graph, circuit.steps)
    for output in circuit.graph.outputs:
        check_bins(output.starts, circuit.steps)
        if output.weight is not None and not converted:
            rows = len(circuit.classes) * len(output.starts)
            owner = f"The readout of layer {output.layer + 1}"
            within(owner, "number of classes times bins", len(output.weight), rows, rows)
