"""A recording in chunks: the circuit keeps its state, and gives a running prediction."""

from abc import ABC, abstractmethod
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.circuit import Circuit, Events, Trace, check_ranges
from sffl_chip.circuit.noise import delayed, presented_inputs
from sffl_chip.circuit.stream import window_keys
from sffl_chip.errors import UserError
from sffl_chip.inputs.recordings import Framer

_NEURON_STEPS_AT_ONCE = 2**23
_MOST_STEPS_AT_ONCE = 256


class RunningPrediction(NamedTuple):
    label: str
    confidence: float
    frames: int  # that it rests on


class Stream(ABC):
    """One recording, from its onset. Any chunking gives the same spikes, in constant memory.

    `sums` are the readout's, int64 [trial, 1, class], over the `steps` that have come out. With
    `record`, `traces` gains the spikes of all those steps, until the caller clears it.
    """

    latency = 0  # steps from the input to the readout

    def __init__(self, circuit: Circuit, *, seed: int = 0, record: bool = False) -> None:
        check_ranges(circuit)
        taken, frames = circuit.layers[0].input, circuit.encoder.shape[0]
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
        self._fed, self._closed = 0, False  # frames that went in

    @property
    def scores(self) -> np.ndarray:
        """The running logits, [class]."""
        return self.circuit.running_scores(self.sums, self.steps)[0]

    @property
    def prediction(self) -> RunningPrediction:
        scores = self.scores
        confidence = float(1 / np.exp(scores - scores.max()).sum())
        label = self.circuit.classes[scores.argmax()]
        return RunningPrediction(label, confidence, self.steps // self._repeats)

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
            if self.latency:
                shape = self.circuit.trials, self.latency, *self.circuit.layers[0].input.shape
                self._add(self._advance(np.zeros(shape, np.int8)))
                self.steps = self._fed * self._repeats
            self.close()
        return self.prediction

    def close(self) -> None:
        self._closed = True

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _advance(self, shown: np.ndarray) -> Trace:
        """Run int8 [trial, step, channel, y, x] under `_keys`. Gives the steps that came out."""

    def _feed_counts(self, counts: np.ndarray) -> None:
        circuit, layer, first = self.circuit, self.circuit.layers[0], self._fed * self._repeats
        inputs = circuit.encoder.encode(counts[None])
        if not self._fed:
            self._keys = window_keys(inputs[:, :1], self.seed, circuit.trials)  # [trial, 1]
        known = np.concatenate([self._history, inputs[0]])
        seen = delayed(layer.input, known[None])[:, len(self._history) :].repeat(self._repeats, 1)
        shown = presented_inputs(
            layer.noise, seen, self._keys, seen.shape[1], layer.input.limit, first
        )
        self._add(self._advance(shown[:, 0].copy()))
        self._history, self._fed = known[len(counts) :], self._fed + len(counts)
        self.steps = max(self._fed * self._repeats - self.latency, 0)

    def _add(self, trace: Trace) -> None:
        self.sums = self.sums + trace.sums
        if self.record:
            self.traces.append(trace)
