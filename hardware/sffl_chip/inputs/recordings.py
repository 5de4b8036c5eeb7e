"""Whole recordings of any form to the frames of the network's window."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.inputs import events, frames
from sffl_chip.inputs.events import Timed
from sffl_chip.inputs.files import is_recording_file, load_recording
from sffl_chip.inputs.format import InputFormat, Mistimed
from sffl_chip.inputs.sound import TICK, Cochlea, Sound
from sffl_chip.inputs.tracks import cochlea_for, from_content

_KEPT_BYTES = 2**28  # of previewed recordings; any more are read again
STRAYS = 0.05  # so small a share of a recording's events may lie anywhere in time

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
            counts, is_whole = window_of(recordings.read(number), input_format, name)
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
            "%s lasts longer than the window of %d frames, and is cut there. In all, %d "
            "recording(s) are. `detect` takes any length.",
            cut[0],
            input_format.shape[0],
            len(cut),
        )


def as_events(recording: Any, cochlea: Cochlea | None, name: str) -> np.ndarray:
    """Raw events or frames, from those, a file or a sound."""
    recording = load_recording(recording)
    if isinstance(recording, Sound):
        return events.from_counts(cochlea_for(cochlea, name).spikes(recording, name), "tx", TICK)
    return recording


class Window(NamedTuple):
    counts: np.ndarray  # [frame, channel, y, x]
    is_whole: bool  # whether the recording ends within it


def window_of(recording: np.ndarray, input_format: InputFormat, name: str) -> Window:
    """The network's window of raw events, from the start of their content, or of frames."""
    if not events.is_raw(recording):
        return Window(_window_of_frames(recording, input_format, name), is_whole=True)
    content = from_content(events.in_order(recording, input_format, name), input_format)
    counts = window_counts(content, input_format, input_format.shape[0])
    inside = int(counts.sum())
    if input_format.typical and len(content.times):
        _check_timing(content.times, inside, events.named_unit(recording), input_format, name)
    return Window(counts, is_whole=inside == len(content.times))


def window_counts(content: Timed, input_format: InputFormat, length: int) -> np.ndarray:
    """Counts [frame, channel, y, x] of so many frames, from the first of these events on."""
    elapsed = content.times - content.times[:1]
    numbers = np.floor(elapsed / input_format.time_window).astype(np.int64)
    return events.count(numbers, content.places, length, input_format)


def _window_of_frames(recording: np.ndarray, input_format: InputFormat, name: str) -> np.ndarray:
    length, polarities, _, _ = input_format.shape
    is_one_frame = length == 1 and polarities == 2 and recording.ndim == 3
    if is_one_frame and 2 in (recording.shape[0], recording.shape[-1]):
        recording = recording[None]
    counts = frames.fit(recording, input_format, name)
    counts = frames.merge(counts, frames.to_merge(recording, input_format))
    if len(counts) > length:
        raise Mistimed(
            f"{name} makes {len(counts)} frames, where up to {length} frame(s) are needed. "
            "Make the frames as for training. A stream takes a recording of any length."
        )
    return np.pad(counts, [(0, length - len(counts))] + [(0, 0)] * 3)


def _check_timing(
    times: np.ndarray, inside: int, unit: str | None, input_format: InputFormat, name: str
) -> None:
    """Refuse events that contradict the training data. The first `inside` are in the window."""
    assert input_format.typical
    if unit != input_format.time_unit:
        count = inside if len(times) - inside <= STRAYS * len(times) else len(times)
        events.check_pace(count, times[count - 1] - times[0], input_format, name)
    _, usual_count = input_format.typical
    if inside < STRAYS * min(len(times), usual_count):
        raise Mistimed(
            f"{name} has only {inside:,} of its {len(times):,} events in the window that starts "
            f"at t = {times[0]:,g} {input_format.time_unit}. Mend any stray timestamp, or look "
            "for its content with `detect`."
        )
