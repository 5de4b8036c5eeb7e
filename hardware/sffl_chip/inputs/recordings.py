"""Recordings of any form to frames of counts: whole ones, and those that come in chunks."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs import events, frames
from sffl_chip.inputs.files import is_recording_file, load_recording
from sffl_chip.inputs.format import InputFormat, Mistimed
from sffl_chip.inputs.sound import TICK, Cochlea, Listener, Sound

_LONGEST_SILENCE = 2**20  # in frames; more is taken for a wrong timestamp
_KEPT_BYTES = 2**28  # of previewed recordings; any more are read again
_CHUNK = "The chunk"

log = logging.getLogger("sffl_snn")


class Recordings:
    """Recordings in any form, which it reads as raw events or frames. `cochlea` hears any sound.

    `source` is what messages call them together.
    """

    def __init__(self, given: Sequence[Any] | np.ndarray, source: str, cochlea: Cochlea | None):
        self.given = given
        self.source = source
        self.cochlea = cochlea
        self._kept: dict[int, np.ndarray] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return len(self.given)

    def name(self, number: int) -> str:
        """What a message calls one of them: its file, if it has one."""
        if isinstance(self.given, list | tuple | np.ndarray) and is_recording_file(
            self.given[number]
        ):
            return str(self.given[number])
        return f"{self.source} (recording {number})"

    def read(self, number: int) -> np.ndarray:
        """One of them, as raw events or frames."""
        if number in self._kept:
            return self._kept[number]
        return as_events(self.given[number], self.cochlea, self.name(number))

    def preview(self, number: int) -> np.ndarray:
        """Read one that will be needed again. It is kept, as long as there is room."""
        recording = self.read(number)
        if number not in self._kept and self._kept_bytes + recording.nbytes <= _KEPT_BYTES:
            self._kept[number] = recording
            self._kept_bytes += recording.nbytes
        return recording


def read_recordings(
    recordings: Recordings, input_format: InputFormat, most_mistimed: int = 0
) -> Iterator[np.ndarray]:
    """Each as uint8 [frame, channel, y, x].

    Up to `most_mistimed` may contradict the training data's timing. Each of those is named in a
    warning, and read as silence.
    """
    mistimed = 0
    cut = []
    for number in range(len(recordings)):
        name = recordings.name(number)
        try:
            counts, is_whole = window_counts(recordings.read(number), input_format, name)
        except Mistimed as error:
            mistimed += 1
            if mistimed > most_mistimed:
                raise
            log.warning("%s It is read as silence.", error)
            yield np.zeros(input_format.shape, np.uint8)
            continue
        if not is_whole:
            cut.append(name)
        yield frames.as_bytes(counts, input_format)
    if cut:
        log.warning(
            "%d recording(s) last longer than the window of %d frames, and are cut there, such as "
            "%s. A stream takes any length.",
            len(cut),
            input_format.shape[0],
            cut[0],
        )


def as_events(recording: Any, cochlea: Cochlea | None, name: str) -> np.ndarray:
    """Raw events or frames, from those, a file or a sound."""
    recording = load_recording(recording)
    if isinstance(recording, Sound):
        return events.from_counts(_needed(cochlea, name).spikes(recording, name), "tx", TICK)
    return recording


def window_counts(recording: Any, taken: InputFormat, name: str) -> tuple[np.ndarray, bool]:
    """The window's counts [frame, channel, y, x], and whether they hold the whole recording."""
    recording, length = as_events(recording, taken.cochlea, name), taken.shape[0]
    if not events.is_raw(recording):
        lacks_time = length == 1 and recording.ndim == 3 and 2 in recording.shape[::2]
        recording = recording[None] if lacks_time and taken.shape[1] == 2 else recording
        counts = frames.merge(frames.fit(recording, taken, name), frames.to_merge(recording, taken))
        if len(counts) > length:
            raise Mistimed(
                f"{name} makes {len(counts)} frames, where up to {length} frame(s) are needed. "
                "Make the frames as for training. A stream takes a recording of any length."
            )
        return np.pad(counts, [(0, length - len(counts))] + [(0, 0)] * 3), True
    times = events.timestamps(recording, taken, name)
    elapsed = times - (times.min() if len(times) else 0)
    numbers = np.floor(elapsed / taken.time_window).astype(np.int64)
    counts = events.count(numbers, events.places(recording, taken, name), length, taken)
    inside = numbers < length
    judged = inside if inside.sum() >= 0.95 * len(times) else slice(None)  # but for late strays
    if len(times) and events.named_unit(recording) != taken.time_unit:
        events.check_pace(len(times[judged]), elapsed[judged].max(), taken, name, over=True)
    if taken.typical and inside.sum() < min(len(times), taken.typical[1]) / 20:
        raise Mistimed(
            f"{name} has only {inside.sum():,} of its {len(times):,} events in the window that "
            f"starts with the first, at t = {times.min():,g} {taken.time_unit}. Mend any stray "
            "timestamp, or stream it."
        )
    return counts, bool(inside.all())


class Framer:
    """One recording in chunks of raw events, frames or sound, to the frames that are over.

    They come as uint8 [frame, channel, y, x], at most `at_once` at a time.
    """

    def __init__(self, taken: InputFormat, at_once: int) -> None:
        self._taken, self._at_once = taken, at_once
        self._made = 0  # frames
        self._onset: Any = None  # of raw events
        self._unit: str | None = None  # that their field names
        self._seen, self._latest, self._doubted = 0, 0.0, True  # for their pace, until it is shown
        self._waiting = np.empty((2, 0), np.int64)  # frame and place, while that frame is open
        self._unmerged = np.empty((0, *taken.shape[1:]), np.uint8)
        self._listener: Listener | None = None

    def feed(self, chunk: Any, until: float | None = None) -> Iterator[np.ndarray]:
        """`until` is a timestamp before which no more raw events will come."""
        chunk = load_recording(chunk)
        if isinstance(chunk, Sound):
            yield from self._hear(chunk)
        elif events.is_raw(chunk) or chunk.shape == (0,):
            yield from self._up_to(self._add_events(chunk, until))
        elif self._onset is not None or until is not None:
            raise UserError("Frames cannot follow raw events, and take no `until`.")
        else:
            counts = np.concatenate([self._unmerged, frames.fit(chunk, self._taken, _CHUNK)])
            merged = frames.to_merge(chunk, self._taken)
            over, self._unmerged = np.split(counts, [len(counts) - len(counts) % merged])
            yield from self._in_parts(frames.merge(over, merged))

    def finish(self) -> Iterator[np.ndarray]:
        """The frames that were open, and silence up to the end of the window."""
        if self._listener:
            yield from self._hear(Sound([], self._listener.rate), last=True)
        if self._doubted and self._unit != self._taken.time_unit:
            events.check_pace(self._seen, self._latest, self._taken, "The stream", over=True)
        yield from self._in_parts(frames.merge(self._unmerged, self._taken.merged))
        yield from self._up_to(max(self._waiting[0].max(initial=0) + 1, self._taken.shape[0]))

    def _hear(self, sound: Sound, last: bool = False) -> Iterator[np.ndarray]:
        if self._listener is None:
            self._listener = Listener(_needed(self._taken.cochlea, _CHUNK), sound.rate, _CHUNK)
        first = self._listener.ticks
        heard = events.from_counts(self._listener.hear(sound, last=last), "tx", TICK, first)
        yield from self._up_to(
            self._add_events(heard, None if last else self._listener.ticks * TICK)
        )

    def _add_events(self, chunk: np.ndarray, until: float | None) -> int:
        """How many frames are then over."""
        taken, times, places = self._taken, np.zeros(0, np.int64), np.zeros(0, np.int64)
        if len(chunk):
            times = events.timestamps(chunk, taken, _CHUNK)
            places, self._unit = events.places(chunk, taken, _CHUNK), events.named_unit(chunk)
        elif self._onset is None:
            return 0
        onset = times.min() if self._onset is None else self._onset
        if until is not None:
            times = np.append(times, events.in_unit(until, self._unit, taken.time_unit))
        numbers = np.floor((times - onset) / taken.time_window).astype(np.int64)
        if numbers[: len(chunk)].min(initial=self._made) < self._made:
            raise UserError(
                f"{_CHUNK} has an event at t = {times.min()}, but the stream is past that time. "
                "Feed the chunks in order, with a clock that does not wrap."
            )
        seen, latest = self._seen + len(chunk), (times[: len(chunk)] - onset).max(initial=0)
        if self._doubted and len(chunk) and self._unit != taken.time_unit:
            events.check_pace(seen, max(latest, self._latest), taken, "The stream", over=False)
        if np.diff(np.unique(numbers), prepend=self._made).max(initial=0) > _LONGEST_SILENCE:
            raise UserError(
                f"{_CHUNK} has a silence of more than {_LONGEST_SILENCE:,} frames. Are its "
                "timestamps in the units of the training data?"
            )
        self._onset, self._seen, self._latest = onset, seen, max(latest, self._latest)
        self._doubted = taken.typical is not None and seen < taken.typical[1]
        self._waiting = np.append(self._waiting, [numbers[: len(chunk)], places], axis=1)
        return int(numbers.max(initial=0))

    def _up_to(self, frame: int) -> Iterator[np.ndarray]:
        self._waiting = self._waiting[:, self._waiting[0].argsort(kind="stable")]
        while self._made < frame:
            length = min(int(frame) - self._made, self._at_once)
            due = self._waiting[0].searchsorted(self._made + length)
            (numbers, places), self._waiting = np.split(self._waiting, [due], axis=1)
            counts = events.count(numbers - self._made, places, length, self._taken)
            yield from self._in_parts(counts)

    def _in_parts(self, counts: np.ndarray) -> Iterator[np.ndarray]:
        for first in range(0, len(counts), self._at_once):
            part = frames.as_bytes(counts[first : first + self._at_once], self._taken)
            self._made += len(part)
            yield part


def _needed(cochlea: Cochlea | None, name: str) -> Cochlea:
    if cochlea is None:
        raise UserError(f"{name} is sound, unlike the recordings that the network is trained on.")
    return cochlea
