"""A recording in chunks: the circuit keeps its state, and gives a running prediction."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.circuit import Circuit, Trace, check_ranges
from sffl_chip.circuit.readout import predictions
from sffl_chip.circuit.trace import recorded
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Executor, State, present
from sffl_chip.graph.stimulus import delayed, input_keys
from sffl_chip.inputs.recordings import Framer

_NEURON_STEPS_AT_ONCE = 2**23
_MOST_STEPS_AT_ONCE = 256


class RunningPrediction(NamedTuple):
    label: str
    confidence: float
    frames: int  # that it rests on


class Stream:
    """One recording, from its onset. Any chunking gives the same spikes, in constant memory.

    `sums` are the readout's, int64 [trial, 1, class], over the `steps` so far. With
    `record`, `traces` gains the spikes of all those steps, until the caller clears it.
    """

    def __init__(
        self, circuit: Circuit, executor: Executor, *, seed: int = 0, record: bool = False
    ) -> None:
        check_ranges(circuit)
        taken, frames = circuit.graph.input, circuit.encoder.shape[0]
        if not isinstance(taken, Events):
            raise UserError(
                "Only a circuit for events can stream, and this one takes graded frames. Train "
                "one with the recipe `events`."
            )
        self.circuit, self.seed, self.record = circuit, seed, record
        self.steps, self.traces = 0, list[Trace]()
        self.sums = np.zeros((circuit.trials, 1, len(circuit.classes)), np.int64)
        self._repeats = circuit.steps // frames
        updates = circuit.trials * sum(prod(layer.shape) for layer in circuit.layers)
        steps = min(_NEURON_STEPS_AT_ONCE // updates, _MOST_STEPS_AT_ONCE)
        self._framer = Framer(circuit.encoder.format, max(steps // self._repeats, 1))
        self._history = np.zeros((max(taken.delays), *circuit.encoder.shape[1:]), np.int8)
        graph = recorded(circuit.graph) if record else circuit.graph
        self._graph, self._executor, self._closed = graph, executor, False
        self._undelayed = replace(graph, input=replace(taken, delays=(0,)))
        self._state: State | None = State()

    @property
    def scores(self) -> np.ndarray:
        """The running logits, [class]."""
        return self.circuit.running_scores(self.sums, self.steps)[0]

    @property
    def prediction(self) -> RunningPrediction:
        (best,) = predictions(self.scores[None], self.circuit.classes)
        return RunningPrediction(*best, self.steps // self._repeats)

    def feed(self, chunk: Any, *, until: float | None = None) -> RunningPrediction:
        """Run the next frames, raw events or `Sound`, or a file of those.

        Raw events wait until their frame is over. A later event shows that, and so does `until`:
        a timestamp before which no more will come.
        """
        if self._closed:
            raise UserError("The stream is closed. Open a new one for the next recording.")
        for counts in self._framer.feed(chunk, until):
            self._feed_counts(counts)
        return self.prediction

    def finish(self) -> RunningPrediction:
        """End the recording, and close. Silence fills the rest of the window, as in `predict`."""
        if not self._closed:
            for counts in self._framer.finish():
                self._feed_counts(counts)
            self.close()
        return self.prediction

    def close(self) -> None:
        """In Lava, dropping the state ends its process."""
        self._closed, self._state = True, None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _feed_counts(self, counts: np.ndarray) -> None:
        circuit, inputs = self.circuit, self.circuit.encoder.encode(counts[None])  # type: ignore[union-attr]
        if not self.steps:
            self._keys = input_keys(circuit.graph, inputs, self.seed, circuit.trials)
        known, steps = np.concatenate([self._history, inputs[0]]), len(counts) * self._repeats
        seen = delayed(circuit.graph.input, known[None])[:, len(self._history) :]
        stimulus = present(self._undelayed, seen, steps, keys=self._keys, first=self.steps)
        self._state, results = self._executor.run(self._graph, stimulus, self._state)
        trace = Trace.of(circuit, results)
        self._history, self.steps = known[len(counts) :], self.steps + steps
        self.sums = self.sums + trace.sums
        if self.record:
            self.traces.append(trace)
