"""The chunks of one long recording of raw events, checked as they come."""

from typing import Any

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs import events
from sffl_chip.inputs.events import NO_EVENTS, Timed
from sffl_chip.inputs.format import InputFormat

CHUNK = "The chunk"  # what messages call it


class EventChunks:
    """Reads one chunk after another, and keeps what shows the unit of their timestamps."""

    def __init__(self, input_format: InputFormat) -> None:
        self.first_time: Any = None
        self._format = input_format
        self._unit: str | None = None  # that the events' field names
        self._count = 0
        self._duration = 0.0

    @property
    def recordings_worth(self) -> float:
        """The events so far, as a multiple of a typical training recording's."""
        return self._count / self._format.typical[1] if self._format.typical else 0

    def read(self, chunk: Any) -> Timed:
        if not isinstance(chunk, np.ndarray):
            raise UserError(f"{CHUNK} is sound, unlike the chunks before it.")
        if len(chunk) == 0:
            return NO_EVENTS
        given = events.in_order(chunk, self._format, CHUNK)
        if self.first_time is None:
            self.first_time = given.times[0]
        self._unit = events.named_unit(chunk)
        self._count += len(chunk)
        self._duration = max(self._duration, given.times[-1] - self.first_time)
        return given

    def in_unit(self, timestamp: float) -> float:
        """One in the chunks' unit, in the network's."""
        return events.in_unit(timestamp, self._unit, self._format.time_unit)

    def check_pace(self, over: bool, may_be_slow: bool = False) -> None:
        """Refuse timestamps that seem to be in another unit than the network's.

        Unless the recording is `over`, that takes a training recording's worth of events.
        """
        if self._unit == self._format.time_unit or not (over or self.recordings_worth >= 1):
            return
        recordings = max(self.recordings_worth, 1)
        count = round(self._count / recordings)
        duration = self._duration / recordings
        events.check_pace(count, duration, self._format, "The stream", may_be_slow)


def too_late(time: float) -> UserError:
    return UserError(
        f"{CHUNK} has an event at t = {time}, but the stream is past that time. Feed the chunks in "
        "order, with a clock that does not wrap."
    )
