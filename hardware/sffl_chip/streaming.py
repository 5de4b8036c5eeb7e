"""A recording in chunks: the circuit keeps its state, and gives a running prediction."""

from abc import ABC, abstractmethod
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip import events
from sffl_chip.circuit import Circuit, Events, Trace, check_ranges
from sffl_chip.circuit.noise import delayed, presented_inputs
from sffl_chip.circuit.stream import window_keys
from sffl_chip.errors import UserError

_NEURON_STEPS_AT_ONCE = 2**23
_MOST_STEPS_AT_ONCE = 256
_LONGEST_SILENCE = 2**20  # in frames; more is taken for a wrong timestamp
_NAME = "The chunk"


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
        self._taken, self._repeats = circuit.encoder.format, circuit.steps // frames
        updates = circuit.trials * sum(prod(layer.shape) for layer in circuit.layers)
        steps = min(_NEURON_STEPS_AT_ONCE // updates, _MOST_STEPS_AT_ONCE)
        self._frames_at_once = max(steps // self._repeats, 1)
        self._history = np.zeros((max(taken.delays), *circuit.encoder.shape[1:]), np.int8)
        self._fed, self._closed = 0, False  # frames that went in
        self._onset: Any = None
        self._waiting = np.empty((2, 0), np.int64)  # raw events of the frame that is still open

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
        """Run the next frames [time, ...], or the next raw events.

        Raw events wait until their frame is over. A later event shows that, and so does `until`:
        a timestamp before which no more will come.
        """
        if self._closed:
            raise UserError("The stream is closed. Open a new one for the next recording.")
        chunk = np.asarray(chunk)
        if events.is_raw(chunk):
            self._feed_events(chunk, until)
        elif self._onset is not None or until is not None:
            raise UserError("Frames cannot follow raw events, and take no `until`.")
        elif len(frames := events.frame_axes(chunk, _NAME)):
            counts = events.fit_frames(frames, self._taken, _NAME)
            for first in range(0, len(counts), self._frames_at_once):
                self._feed_counts(counts[first : first + self._frames_at_once])
        return self.prediction

    def finish(self) -> RunningPrediction:
        """End the recording, and close. Silence fills the rest of the window, as in `predict`."""
        if not self._closed:
            last = self._waiting[0].max(initial=0)
            self._run_until(max(self._fed, last + 1, self._taken.shape[0]))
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

    def _feed_events(self, chunk: np.ndarray, until: float | None) -> None:
        times = events.field(chunk, "t", _NAME)
        if self._onset is None and not len(times):
            return
        onset = times.min() if self._onset is None else self._onset
        moments = times if until is None else np.append(times, until)
        numbers = events.frame_numbers(moments, onset, self._taken, _NAME)
        new = np.stack([numbers[: len(times)], events.input_numbers(chunk, self._taken, _NAME)])
        if new[0].min(initial=self._fed) < self._fed:
            raise UserError(
                f"{_NAME} has an event at t = {times.min()}, but the stream is past that time. "
                "Feed the chunks in order."
            )
        if np.diff(np.unique(numbers), prepend=self._fed).max(initial=0) > _LONGEST_SILENCE:
            raise UserError(
                f"{_NAME} has a silence of more than {_LONGEST_SILENCE:,} frames. Are its "
                "timestamps in the units of the training data?"
            )
        self._onset, self._waiting = onset, np.append(self._waiting, new, axis=1)
        self._run_until(numbers.max(initial=0))

    def _run_until(self, frame: int) -> None:
        waiting = self._waiting[:, self._waiting[0].argsort(kind="stable")]
        while self._fed < frame:
            frames = min(int(frame) - self._fed, self._frames_at_once)
            now, waiting = np.split(waiting, [waiting[0].searchsorted(self._fed + frames)], axis=1)
            self._feed_counts(events.count_events(now[0] - self._fed, now[1], frames, self._taken))
        self._waiting = waiting.copy()

    def _feed_counts(self, counts: np.ndarray) -> None:
        circuit, layer, first = self.circuit, self.circuit.layers[0], self._fed * self._repeats
        inputs = circuit.encoder.encode(events.as_bytes(counts, self._taken)[None])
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
