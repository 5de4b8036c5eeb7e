"""The Circuit: plain arrays that describe a whole network, from its inputs to its answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakSet

import numpy as np

from sffl_chip.circuit.decoders import Decoder
from sffl_chip.circuit.encoders import Encoder, EventEncoder
from sffl_chip.circuit.familiarity import Familiarity
from sffl_chip.circuit.stopping import Stopping, mean_of_first
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graph, Layer, Output, Stimulus, check_graph, present
from sffl_chip.graph.ranges import MAX_STEPS, MAX_TRIALS, check_bins, within
from sffl_chip.graph.stimulus import input_keys


@dataclass(frozen=True, eq=False)
class Circuit:
    """All that inference needs: inputs pass through the `encoder`, the `graph` and the `readout`.

    `check_ranges` says whether Lava computes it faithfully.
    """

    encoder: Encoder
    graph: Graph
    readout: Decoder
    classes: tuple[str, ...]
    steps: int  # of a window
    trials: int = 1  # the most windows that an input gets
    # Hashes of the training images, so that no test on data without a test split counts them.
    seen: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    stopping: Stopping | None = None  # without it, every input gets all trials
    familiarity: Familiarity | None = None  # without it, every input counts as familiar

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.graph.layers

    @property
    def familiarity_outputs(self) -> tuple[Output, ...]:
        return self.familiarity.outputs if self.familiarity else ()

    def with_layers(self, layers: Iterable[Layer]) -> "Circuit":
        """Other layers fire otherwise, so the familiarity no longer holds."""
        return replace(self, graph=replace(self.graph, layers=tuple(layers)), familiarity=None)

    def without_looks(self) -> "Circuit":
        return replace(self, encoder=self.encoder.without_looks())

    def with_trials(self, trials: int | None) -> "Circuit":
        """Every input gets exactly so many trials. None changes nothing."""
        return self if trials is None else replace(self, trials=trials, stopping=None)

    def with_steps(self, steps: int) -> "Circuit":
        """With a longer or shorter window. Its time bins begin at the same frames."""
        if steps == self.steps:
            return self
        self.encoder.check_steps(steps, self.steps)
        outputs = (
            replace(output, starts=first_steps(output.starts, self.steps, steps))
            for output in self.graph.outputs
        )
        return replace(self, graph=self.graph.reading(outputs), steps=steps, familiarity=None)

    def steps_for(self, inputs: np.ndarray) -> int:
        """The window of a batch. A converted model's inputs may be longer or shorter than usual."""
        frames = inputs.shape[1]
        if frames == self.encoder.shape[0] or isinstance(self.encoder, EventEncoder):
            return self.steps
        if frames > MAX_STEPS:
            raise UserError(
                f"The inputs have {frames} steps; the limit is {MAX_STEPS}. For more, call the "
                "circuit as you would the model."
            )
        return frames

    def stimulus(self, images: np.ndarray, seed: int = 0) -> Stimulus:
        """The windows [trial · input] of all trials, for a batch that the encoder takes."""
        return self.windows(self.encoder(images), range(self.trials), seed)

    def windows(self, encoded: np.ndarray, trials: range, seed: int) -> Stimulus:
        """The windows [trial · input] of those trials, for a batch that is encoded already."""
        seen = self.encoder.look(encoded, trials)
        keys = input_keys(self.graph, seen, seed, trials)
        return present(self.graph, seen, self.steps_for(encoded), keys=keys)

    def running_scores(self, sums: np.ndarray, elapsed: int) -> np.ndarray:
        """A stream's logits [input, class], from its sums [trial, input, class] so far."""
        by_trial = self.readout.running_scores(sums, self.graph.outputs[0], elapsed, self.steps)
        if not self.stopping:
            return by_trial.mean(axis=0)
        return mean_of_first(by_trial, self.stopping.trials_needed(by_trial))

    def sums_of(self, shares: np.ndarray, first: int = 0) -> np.ndarray:
        """int64 [..., class] from weighted spikes [step, ..., bin · class], from step `first`."""
        lengths = self.graph.outputs[0].bin_steps(first, len(shares))
        by_bin = shares.reshape(*shares.shape[:-1], len(lengths), len(self.classes))
        bin_of_step = np.repeat(np.arange(len(lengths)), lengths)
        return by_bin[np.arange(len(shares)), ..., bin_of_step, :].sum(0, dtype=np.int64)


_IN_RANGE: WeakSet[Circuit] = WeakSet()  # checked already, since a circuit never changes


def first_steps(chosen: Sequence[int], frames: int, steps: int) -> tuple[int, ...]:
    """The step at which each chosen frame begins, in a window of so many frames and steps."""
    return tuple(int(-(-frame * steps // frames)) for frame in chosen)


def check_ranges(circuit: Circuit) -> None:
    """Refuse a circuit whose shapes do not fit, or whose values Lava would wrap."""
    if circuit in _IN_RANGE:
        return
    graph = circuit.graph
    within("The circuit", "number of steps", circuit.steps, circuit.encoder.shape[0], MAX_STEPS)
    within("The circuit", "number of trials", circuit.trials, 1, MAX_TRIALS)
    _check_input(circuit)
    check_graph(graph.reading([*graph.outputs, *circuit.familiarity_outputs]), circuit.steps)
    for output in graph.outputs:
        check_bins(output.starts, circuit.steps)
        if output.weight is not None and not circuit.readout.returns_tensors:
            rows = len(circuit.classes) * len(output.starts)
            owner = f"The readout of layer {output.layer + 1}"
            within(owner, "number of classes times bins", len(output.weight), rows, rows)
    _IN_RANGE.add(circuit)


def _check_input(circuit: Circuit) -> None:
    signal = circuit.graph.input
    frames = circuit.encoder.shape[0]
    channels, height, width = circuit.encoder.signal_shape
    if isinstance(signal, Events):
        channels *= len(signal.delays)
        if circuit.steps % frames:
            raise UserError(
                f"A window of {circuit.steps} steps would give the {frames} frames of events "
                f"unequal weights. Make it a multiple of {frames}."
            )
    if signal.shape != (channels, height, width):
        raise UserError(
            f"The graph takes {signal.shape}, but is given {(channels, height, width)}."
        )
