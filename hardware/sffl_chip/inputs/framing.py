"""A recording that comes in chunks, to the frames that a stream runs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.errors import UserError
from sffl_chip.inputs import events, frames
from sffl_chip.inputs.chunks import CHUNK, EventChunks, too_late
from sffl_chip.inputs.content import Content
from sffl_chip.inputs.events import NO_EVENTS, Timed
from sffl_chip.inputs.files import load_recording
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.recordings import STRAYS, window_counts
from sffl_chip.inputs.sound import TICK, Sound
from sffl_chip.inputs.steady_start import Listener
from sffl_chip.inputs.tracks import Track, cochlea_for, open_track

_FRAMES_AT_ONCE = 256
_LONGEST_SILENCE = 2**20  # in frames that all pass; more is taken for a wrong timestamp


class Frames(NamedTuple):
    """The next frames of a stream."""

    values: np.ndarray  # [input, frame, channel, y, x]
    anew: bool = False  # whether they begin other content, so that all earlier frames are void


class Framer:
    """Turns chunks of raw events, frames or sound into the uint8 frames that are over.

    Given frames all pass. Of raw events and sound, one `window` of frames passes from the start of
    the content, and then nothing until other content begins. Silence fills the last window.
    """

    def __init__(self, input_format: InputFormat, window: int) -> None:
        self._format = input_format
        self._window = window
        self._unmerged = np.empty((0, *input_format.shape[1:]), np.uint8)  # of given frames
        self._made = 0  # frames, from those
        self._follower: _Follower | _FromFirstEvent | None = None

    def feed(self, chunk: Any, until: float | None = None) -> Iterator[Frames]:
        """`until` is a timestamp before which no more raw events will come."""
        chunk = load_recording(chunk)
        if isinstance(chunk, Sound) or events.is_raw(chunk) or chunk.shape == (0,):
            if self._follower is None and (isinstance(chunk, Sound) or len(chunk)):
                self._follower = self._follower_for(chunk)
            if self._follower:
                yield from self._follower.feed(chunk, until)
        elif self._follower or until is not None:
            raise UserError("Frames cannot follow raw events or sound, and take no `until`.")
        else:
            counts = np.concatenate([self._unmerged, frames.fit(chunk, self._format, CHUNK)])
            merged = frames.to_merge(chunk, self._format)
            over, self._unmerged = np.split(counts, [len(counts) - len(counts) % merged])
            yield from self._in_parts(frames.merge(over, merged))

    def finish(self) -> Iterator[Frames]:
        """The frames that were open, and silence up to the end of the window."""
        if self._follower:
            yield from self._follower.finish()
            return
        yield from self._in_parts(frames.merge(self._unmerged, self._format.merged))
        missing = max(self._window - self._made, 0)
        yield from self._in_parts(np.zeros((missing, *self._format.shape[1:]), np.uint8))

    def _follower_for(self, chunk: Any) -> "_Follower | _FromFirstEvent":
        if self._format.finds_content:
            return _Follower(open_track(chunk, self._format), self._window)
        return _FromFirstEvent(self._format, self._window)

    def _in_parts(self, counts: np.ndarray) -> Iterator[Frames]:
        self._made += len(counts)
        for part in batches(len(counts), _FRAMES_AT_ONCE):
            yield Frames(frames.as_bytes(counts[None, part], self._format))


class _Follower:
    """Chooses which of a track's contents the network is shown.

    Within one window, that is the content that `predict` would choose. After that it is the next
    one, unless that is far weaker.
    """

    def __init__(self, track: Track, window: int) -> None:
        self._track = track
        self._window = window
        self._ended: Content | None = None  # the choice among the contents that have ended
        self._start = 0  # the tick at which the window begins
        self._made = 0  # frames of it
        self._is_pace_shown = False

    def feed(self, chunk: Any, until: float | None) -> Iterator[Frames]:
        yield from self._follow(self._track.add(chunk, until), last=False)
        self._track.forget()

    def finish(self) -> Iterator[Frames]:
        yield from self._follow(self._track.finish(), last=True)

    def _follow(self, ended: list[Content], last: bool) -> Iterator[Frames]:
        track = self._track
        for content in ended:
            self._ended = self._preferred(self._ended, content)
        chosen = self._preferred(self._ended, track.finder.lasting)
        start = 0 if chosen is None or track.lacks_lead_in else chosen.start
        if start != self._start and start >= track.first:
            self._start = start
            self._made = 0
        counts = self._next_counts(last)
        if not self._is_pace_shown:
            track.check_pace(over=last)
        if len(counts):
            anew = self._made == 0
            self._made += len(counts)
            yield Frames(frames.as_bytes(counts[None], track.format), anew)

    def _next_counts(self, last: bool) -> np.ndarray:
        """[frame, channel, y, x]: the window's frames that are over, and not yet made."""
        track = self._track
        shape = track.format.shape[1:]
        if self._made == self._window or self._start < track.first:
            return np.zeros((self._window - self._made if last else 0, *shape), np.uint8)
        content, clock = track.excerpt(self._start, self._start + track.memory, last)
        over = self._window
        if not last:
            elapsed = clock - content.times[0] if len(content.times) else 0
            over = min(int(elapsed / events.frame_length(track.format, CHUNK)), over)
        counts = window_counts(content, track.format, over)
        if over > 1 and track.format.typical:
            self._is_pace_shown |= counts[1:].sum() >= STRAYS * track.format.typical[1]
        return counts[self._made :]

    def _preferred(self, earlier: Content | None, later: Content | None) -> Content | None:
        if earlier is None or later is None:
            return earlier or later
        if later.start < earlier.start + self._track.window:
            return later if later.outweighs(earlier) else earlier
        return earlier if earlier.outweighs(later) else later


class _FromFirstEvent:
    """For a format that seeks no content: every frame passes, from the first event on."""

    def __init__(self, input_format: InputFormat, window: int) -> None:
        self._format = input_format
        self._window = window
        self._chunks = EventChunks(input_format)
        self._is_pace_shown = False
        self._listener: Listener | None = None
        self._waiting = NO_EVENTS  # whose frames are open; their times are the frames' numbers
        self._made = 0  # frames

    def feed(self, chunk: Any, until: float | None) -> Iterator[Frames]:
        if isinstance(chunk, Sound):
            chunk, until = self._heard(chunk, last=False)
        yield from self._up_to(self._add(chunk, until))

    def finish(self) -> Iterator[Frames]:
        if self._listener:
            chunk, _ = self._heard(Sound([], self._listener.rate), last=True)
            self._add(chunk, None)
        if not self._is_pace_shown:
            self._chunks.check_pace(over=True)
        yield from self._up_to(max(self._waiting.times.max(initial=0) + 1, self._window))

    def _heard(self, sound: Sound, last: bool) -> tuple[np.ndarray, float]:
        """Its raw events, and the time up to which they are known."""
        if self._listener is None:
            self._listener = Listener(cochlea_for(self._format.cochlea, CHUNK), sound.rate, CHUNK)
        start = self._listener.ticks * TICK
        heard = events.from_counts(self._listener.hear(sound, last=last), "tx", TICK)
        heard["t"] += start
        return heard, self._listener.ticks * TICK

    def _add(self, chunk: np.ndarray, until: float | None) -> int:
        """How many frames are then over."""
        given = self._chunks.read(chunk)
        origin = self._chunks.first_time
        if origin is None:
            return 0
        times = given.times
        if until is not None:
            times = np.append(times, self._chunks.in_unit(until))
        numbers = np.floor((times - origin) / self._format.time_window).astype(np.int64)
        if len(chunk) and numbers[0] < self._made:
            raise too_late(times[0])
        if not self._is_pace_shown:
            self._chunks.check_pace(over=False)
            self._is_pace_shown = self._chunks.recordings_worth >= 1
        if np.diff(numbers, prepend=self._made).max(initial=0) > _LONGEST_SILENCE:
            raise UserError(
                f"{CHUNK} has a silence of more than {_LONGEST_SILENCE:,} frames. Are its "
                "timestamps in the units of the training data?"
            )
        self._waiting = self._waiting.joined(Timed(numbers[: len(chunk)], given.places))
        return int(numbers.max(initial=0))

    def _up_to(self, frame: int) -> Iterator[Frames]:
        for part in batches(frame - self._made, _FRAMES_AT_ONCE):
            length = part.stop - part.start
            numbers, places = self._waiting
            counts = events.count(numbers - self._made, places, length, self._format)
            self._made += length
            self._waiting = self._waiting.part(slice(numbers.searchsorted(self._made), None))
            yield Frames(frames.as_bytes(counts[None], self._format))
