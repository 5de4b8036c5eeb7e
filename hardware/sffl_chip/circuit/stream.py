"""The one path for inputs that come in chunks: the graph keeps its state between them."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.batching import IN_MEMORY, batches
from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.circuit.decoders import largest_softmax
from sffl_chip.circuit.trace import Trace, every_spike
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Reference, State, present
from sffl_chip.graph.outputs import OutputGroups
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.graph.stimulus import input_keys, latest_frames
from sffl_chip.inputs.framing import Frames


class RunningPrediction(NamedTuple):
    label: str
    confidence: float
    frames: int  # that it rests on


class Stream:
    """One recording, or a batch of a converted model's inputs, a chunk at a time.

    Any chunking gives the same spikes, in constant memory. `feed` and `finish` return the running
    `prediction` or, for a converted model, what that model returns: a tensor with a step axis has
    the chunk's steps, and one that is reduced over time has all steps so far.

    Of sound or raw events it runs one window from where their content starts, and then rests.
    When other content begins, it starts anew, and all that follows here is of that content.

    `sums` are the readout's, [trial, input, class], over the `steps` so far. With `record`,
    `traces` gains the spikes of all those steps, until the caller clears it.
    """

    def __init__(
        self,
        circuit: Circuit,
        executor: Executor | None = None,
        *,
        seed: int = 0,
        record: bool = False,
    ) -> None:
        check_ranges(circuit)
        self.circuit = circuit
        self._executor = executor or Reference()
        self._seed = seed
        self._trials = 1 if circuit.readout.returns_tensors else circuit.trials
        self._steps_a_frame = circuit.encoder.steps_a_frame(circuit.steps)
        self._feeder = circuit.encoder.feeder()
        self._groups = OutputGroups(
            circuit.graph,
            readout=circuit.graph.outputs,
            familiarity=circuit.familiarity_outputs,
            spikes=every_spike(circuit.graph) if record else (),
        )
        self._state: State | None = State()
        self._closed = False
        self._begin()

    def _begin(self) -> None:
        """Start a window from rest."""
        self.steps = 0
        self.traces: list[Trace] = []
        self.tally = self.circuit.readout.tally(self._trials, len(self.circuit.classes))
        self._past: np.ndarray | None = None  # the latest frames, for the input's delays
        self._counts: list[np.ndarray] = []  # for the familiarity

    @property
    def sums(self) -> np.ndarray:
        sums = self.tally.sums
        return sums.reshape(self._trials, -1, sums.shape[-1])

    @property
    def scores(self) -> np.ndarray:
        """The first input's running logits, [class]."""
        return self.circuit.running_scores(self.sums, self.steps)[0]

    @property
    def prediction(self) -> RunningPrediction:
        """Of the first input. The steps that its window still lacks count as usual ones."""
        scores = self.scores
        confidence = largest_softmax(scores[None])
        if self.circuit.familiarity and self._counts:
            missing_steps = max(self.circuit.steps - self.steps, 0)
            confidence *= self.circuit.familiarity(self._counts, self.steps, missing_steps)
        label = self.circuit.classes[scores.argmax()]
        return RunningPrediction(label, confidence.item(), self.steps // self._steps_a_frame)

    def feed(self, chunk: Any, *, until: float | None = None) -> Any:
        """Run the next frames, raw events, `Sound` or file; or the next steps of a model's input.

        Raw events wait until their frame is over. A later event shows that, and so does `until`:
        a timestamp before which no more will come.
        """
        if self._closed:
            raise UserError("The stream is closed. Open a new one for the next recording.")
        for frames in self._feeder.feed(chunk, until):
            self._take(frames)
        return self.answer(like=chunk)

    def finish(self) -> Any:
        """End the input, and close. Silence fills the rest of a recording's window."""
        if not self._closed:
            for frames in self._feeder.finish():
                self._take(frames)
            self.close()
        return self.answer()

    def advance(self, frames: np.ndarray, last: bool = False) -> None:
        """Run encoded frames [input, frame, channel, y, x]. After the `last`, none come."""
        graph = self.circuit.graph
        if not self.steps:
            self._keys = input_keys(graph, frames[:, :1], self._seed, range(self._trials))
        updates = self._trials * max(prod(layer.shape) for layer in graph.layers)
        steps_at_once = min(IN_MEMORY // updates, MAX_STEPS)
        parts = batches(frames.shape[1], max(steps_at_once // self._steps_a_frame, 1))
        if last and len(parts) == 1 and not self.steps:
            self._state = None  # a whole window needs none, and runs faster without
        for part in parts:
            self._run(frames[:, part])

    def answer(self, like: Any = None) -> Any:
        """As `feed` returns it. A model's outputs are tensors if `like` is one, or else arrays."""
        return self.tally.tensors(like) if self.circuit.readout.returns_tensors else self.prediction

    def close(self) -> None:
        """In Lava, dropping the state ends its process."""
        self._closed = True
        self._state = None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, frames: Frames) -> None:
        if frames.anew and self.steps:
            self._state = self._executor.rewound(self._state)
            self._begin()
        self.advance(frames.values)

    def _run(self, frames: np.ndarray) -> None:
        graph = self._groups.graph
        steps = frames.shape[1] * self._steps_a_frame
        stimulus = present(graph, frames, steps, keys=self._keys, first=self.steps, past=self._past)
        self._state, outputs = self._executor.run(graph, stimulus, self._state)
        results = self._groups.split(outputs)
        self._past = latest_frames(graph.input, self._past, frames)
        self.tally.add(results["readout"], steps)
        self.steps += steps
        first_trial = [counts[:1].astype(np.int64) for counts in results["familiarity"]]
        self._counts = list(map(np.add, self._counts, first_trial)) or first_trial
        if results["spikes"]:
            trace = Trace.of(self.circuit, self._trials, results["readout"], results["spikes"])
            self.traces.append(trace)
