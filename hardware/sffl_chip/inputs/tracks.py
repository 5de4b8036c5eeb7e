"""A track takes a sound or raw events in chunks, finds their content, and keeps the recent past.

Streams and detectors take out the events of any content that it still holds.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs import events
from sffl_chip.inputs.chunks import CHUNK, EventChunks, too_late
from sffl_chip.inputs.content import CLIP_REACH, Content, ContentFinder, main_content
from sffl_chip.inputs.events import NO_EVENTS, Timed
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.sound import (
    PAUSE,
    TICK,
    Cochlea,
    Sound,
    Spectrometer,
    broad_bands,
    sound_finder,
)

_WINDOWS_REACHED = 2  # content that is longer is none of the classes

# For raw events, which may have any pace, the scales are those of a typical training recording.
_TICKS_A_RECORDING = 64
_EVENT_PAUSE = 16  # ticks
_EVENT_DROP = 1.5  # dB: counts vary far less than sound does, so less stands out
_EVENT_LEAD = 3  # ticks, since a movement starts gently
_FLOOR = 0.1  # of the typical events a tick: added to every tick's, so that strays are steady
_OPENING = _EVENT_PAUSE // 2  # ticks: the shortest lead-in
_BUSY_OPENING = 0.2  # of the typical rate of events: an opening with as many is no lead-in


class Excerpt(NamedTuple):
    """The events of some ticks, as if those were a recording of their own."""

    events: Timed
    clock: float  # a time before which no more will join them


class Track(ABC):
    """One recording. The length of a `tick` is in the network's unit of time."""

    finder: ContentFinder

    def __init__(self, input_format: InputFormat, tick: float) -> None:
        self.format = input_format
        self.tick = tick
        self.ticks_a_frame = events.frame_length(input_format, CHUNK) / tick
        self.window = math.ceil(input_format.shape[0] * self.ticks_a_frame)  # in ticks
        self.first = 0  # the earliest tick that it holds

    @abstractmethod
    def add(self, chunk: Any, until: float | None = None) -> list[Content]:
        """The contents that end with this chunk."""

    def finish(self) -> list[Content]:
        """Those that end with the recording."""
        return self.finder.finish()

    @abstractmethod
    def excerpt(self, start: int, end: int, last: bool = True) -> Excerpt:
        """Of these ticks, as far as they are known. Unless it is the `last`, more will follow."""

    @abstractmethod
    def seconds(self, start: int, end: int) -> tuple[float, float]:
        """When these ticks begin and end: by the timestamps, or from a sound's first sample."""

    @property
    @abstractmethod
    def duration(self) -> float:
        """In seconds, of the recording so far."""

    @property
    def lacks_lead_in(self) -> bool:
        """Whether the recording so far is all one content, whatever pauses it has."""
        return False

    @property
    def memory(self) -> int:
        """In ticks: the longest content, with the pauses around it."""
        return self.finder.reach + 3 * self.finder.pause

    def check_pace(self, over: bool) -> None:  # noqa: B027
        """Refuse timestamps that seem to be in the wrong unit. `over` says that no more come."""

    def forget(self) -> None:
        """Drop the ticks in which no content can start any more."""
        first = max(self.finder.ticks - self.memory, self.first)
        self._drop_before(first)
        self.first = first

    @abstractmethod
    def _drop_before(self, tick: int) -> None: ...


def open_track(chunk: Any, input_format: InputFormat, pause: float = 0) -> Track:
    """For a recording that begins with this chunk. Its pauses last at least `pause` frames."""
    if isinstance(chunk, Sound):
        return SoundTrack(input_format, chunk.rate, pause)
    return EventTrack(input_format, pause)


def cochlea_for(cochlea: Cochlea | None, name: str) -> Cochlea:
    """The network's own, which a sound needs."""
    if cochlea is None:
        raise UserError(f"{name} is sound, unlike the recordings that the network is trained on.")
    return cochlea


class SoundTrack(Track):
    """Keeps the energies of the bands, since the cochlea's gain starts anew with each content."""

    def __init__(self, input_format: InputFormat, rate: float, pause: float) -> None:
        self._cochlea = cochlea_for(input_format.cochlea, CHUNK)
        super().__init__(input_format, TICK)
        ticks = max(math.ceil(pause * self.ticks_a_frame), PAUSE)
        self.finder = sound_finder(ticks, _WINDOWS_REACHED * self.window)
        self._spectrometer = Spectrometer(self._cochlea, rate, CHUNK)
        self._energies = np.zeros((0, int(self._cochlea.bands)))

    def add(self, chunk: Any, until: float | None = None) -> list[Content]:
        if not isinstance(chunk, Sound):
            raise UserError(f"{CHUNK} is no Sound, unlike the chunks before it.")
        energies = self._spectrometer.energies(chunk)
        self._energies = np.concatenate([self._energies, energies])
        return self.finder.add(broad_bands(energies))

    def excerpt(self, start: int, end: int, last: bool = True) -> Excerpt:
        before, rest = np.split(self._energies, [start - self.first])
        spikes = self._cochlea.fire(rest[: end - start], before, last)
        raw = events.from_counts(spikes, "tx", TICK)
        return Excerpt(Timed(raw["t"], events.places(raw, self.format, CHUNK)), len(spikes) * TICK)

    def seconds(self, start: int, end: int) -> tuple[float, float]:
        return Spectrometer.seconds(start), Spectrometer.seconds(end)

    @property
    def duration(self) -> float:
        return self.finder.ticks * TICK / 1e6

    def _drop_before(self, tick: int) -> None:
        self._energies = self._energies[tick - self.first :]


class EventTrack(Track):
    """A tick's power grows with the root of each input's events, so a hot pixel counts little.

    Ticks count from the first event. A silence that is longer than anything depends on is
    shortened, so it takes no time.
    """

    def __init__(
        self, input_format: InputFormat, pause: float = 0, reach: int | None = None
    ) -> None:
        duration, count = input_format.typical or (0, 0)
        duration = duration or input_format.shape[0] * events.frame_length(input_format, CHUNK)
        super().__init__(input_format, duration / _TICKS_A_RECORDING)
        ticks = max(math.ceil(pause * self.ticks_a_frame), _EVENT_PAUSE)
        reach = reach or _WINDOWS_REACHED * self.window
        self.finder = ContentFinder(ticks, _EVENT_DROP, _EVENT_LEAD, reach)
        self._held = NO_EVENTS
        self._chunks = EventChunks(input_format)
        self._clock: Any = None  # the latest time that is known to have come
        self._typical_rate = count / _TICKS_A_RECORDING
        self._ticks = np.zeros(0, np.int64)  # of the events that are held
        self._origin: Any = None  # the first event's time
        self._latest_tick = 0  # of the latest event, had no silence been shortened
        self._skipped = 0  # ticks, by shortening silences before that event
        self._opening_events = 0

    def add(self, chunk: Any, until: float | None = None) -> list[Content]:
        given = self._chunks.read(chunk)
        return self.add_timed(given, None if until is None else self._chunks.in_unit(until))

    def add_timed(self, given: Timed, until: float | None = None) -> list[Content]:
        if len(given.times):
            self._hold(given)
        if self._clock is None:
            return []
        if until is not None:
            self._clock = max(self._clock, until)
        silence = min(int(self._ticks_at(self._clock)) - self._latest_tick, self.memory)
        return self.finder.add(self._power(self._latest_tick - self._skipped + silence))

    def finish(self) -> list[Content]:
        ended = self.finder.add(self._power(self._ticks[-1] + 1)) if len(self._ticks) else []
        return ended + self.finder.finish()

    def excerpt(self, start: int, end: int, last: bool = True) -> Excerpt:
        return Excerpt(self._held.part(slice(*self._ticks.searchsorted([start, end]))), self._clock)

    def seconds(self, start: int, end: int) -> tuple[float, float]:
        times = self.excerpt(start, end).events.times
        return self._in_seconds(times[0]), self._in_seconds(times[-1])

    @property
    def duration(self) -> float:
        return self._in_seconds(self._clock - self._origin)

    @property
    def lacks_lead_in(self) -> bool:
        """A steady rate of events at the beginning may well belong to the class."""
        return self._is_whole(self._latest_tick, self._opening_events)

    def is_all_content(self, times: np.ndarray) -> bool:
        """What `lacks_lead_in` would be after a recording with these times, which are in order."""
        ticks = np.floor((times - times[0]) / self.tick)
        return self._is_whole(ticks[-1], int(ticks.searchsorted(_OPENING)))

    def _is_whole(self, last_tick: int, opening_events: int) -> bool:
        opens_busily = opening_events >= _BUSY_OPENING * _OPENING * self._typical_rate
        return opens_busily and last_tick <= self.window

    def check_pace(self, over: bool) -> None:
        self._chunks.check_pace(over, may_be_slow=not over)  # a background may well be slow

    def _in_seconds(self, time: Any) -> float:
        return float(time) * events.NANOSECONDS[self.format.time_unit] / 1e9

    def _ticks_at(self, times: Any) -> np.ndarray:
        return np.floor((times - self._origin) / self.tick).astype(np.int64)

    def _hold(self, given: Timed) -> None:
        """Events that come a little late count as of now."""
        if self._clock is None:
            self._origin = self._clock = given.times[0]
        if given.times[0] + self.format.time_window < self._clock:
            raise too_late(given.times[0])
        given = given._replace(times=np.maximum(given.times, self._clock))
        true_ticks = self._ticks_at(given.times)
        gaps = np.diff(true_ticks, prepend=self._latest_tick)
        skipped = self._skipped + np.maximum(gaps - self.memory, 0).cumsum()
        self._ticks = np.append(self._ticks, true_ticks - skipped)
        self._opening_events += int(true_ticks.searchsorted(_OPENING))
        self._latest_tick = int(true_ticks[-1])
        self._skipped = int(skipped[-1])
        self._held = self._held.joined(given)
        self._clock = given.times[-1]

    def _power(self, end: int) -> np.ndarray:
        """[tick, 1] of the ticks up to `end` that the finder has not had."""
        start = self.finder.ticks
        chosen = slice(*self._ticks.searchsorted([start, end]))
        inputs = math.prod(self.format.shape[1:])
        cells = (self._ticks[chosen] - start) * inputs + self._held.places[chosen]
        cells, counts = np.unique(cells, return_counts=True)
        power = np.bincount(cells // inputs, np.sqrt(counts), minlength=max(end - start, 0))
        return power[:, None] + max(_FLOOR * self._typical_rate, 1)

    def _drop_before(self, tick: int) -> None:
        count = int(self._ticks.searchsorted(tick))
        self._ticks = self._ticks[count:]
        self._held = self._held.part(slice(count, None))


def from_content(recording: Timed, input_format: InputFormat) -> Timed:
    """A whole recording's events, from the start of its main content."""
    is_found = input_format.cochlea is not None  # the cochlea has found it already
    if is_found or not input_format.finds_content or len(recording.times) == 0:
        return recording
    track = EventTrack(input_format, reach=CLIP_REACH)
    if track.is_all_content(recording.times):
        return recording
    content = main_content(track.add_timed(recording) + track.finish())
    return track.excerpt(content.start, track.finder.ticks).events if content else recording
