"""Finds the classes in a recording of any length. The network runs only when something happens."""

from typing import Any, NamedTuple

import numpy as np

from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.circuit.encoders import EventEncoder
from sffl_chip.circuit.running import classify
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Reference
from sffl_chip.inputs import events, frames
from sffl_chip.inputs.content import Content
from sffl_chip.inputs.files import load_in_chunks
from sffl_chip.inputs.recordings import window_counts
from sffl_chip.inputs.sound import Sound
from sffl_chip.inputs.tracks import Track, open_track

LEAST_CONFIDENCE = 0.5  # with less, a class is likelier wrong than right


class Detection(NamedTuple):
    """One occurrence of a class. Its times are in seconds: of the sound, or of the timestamps."""

    label: str
    confidence: float
    start: float
    end: float

    def row(self) -> tuple[str, ...]:
        """As the commands print it."""
        return f"{self.start:.3f}", f"{self.end:.3f}", self.label, f"{self.confidence:.3f}"


class Detector:
    """Takes a sound or raw events in chunks, and gives each occurrence once, when it is over.

    Each word or movement is cut out and classified as a recording of its own. It counts if its
    confidence is at least `least_confidence`. Any chunking gives the same detections, in constant
    memory. `wakings` counts how often the network has run. If the detector is `metered`,
    `microjoules` adds up the estimated energy of that on Loihi 1.
    """

    def __init__(
        self,
        circuit: Circuit,
        executor: Executor | None = None,
        *,
        seed: int = 0,
        least_confidence: float = LEAST_CONFIDENCE,
        metered: bool = False,
    ) -> None:
        check_ranges(circuit)
        if not can_detect(circuit):
            raise UserError(
                "Only a network that was trained on sound or raw events can detect. Pictures and "
                "given frames have no time in seconds."
            )
        if not 0 <= least_confidence <= 1:
            raise UserError(f"The least confidence cannot be {least_confidence}: give 0 to 1.")
        self.circuit = circuit
        self.wakings = 0
        self.microjoules = 0.0
        self._executor: Executor | None = executor or Reference()  # None once it is closed
        self._seed = seed
        self._least_confidence = least_confidence
        self._metered = metered
        self._track: Track | None = None

    @property
    def seconds(self) -> float:
        """How much of the recording it has had."""
        return self._track.duration if self._track else 0.0

    def feed(self, chunk: Any, *, until: float | None = None) -> list[Detection]:
        """The detections that the next `Sound`, raw events or file completes.

        A movement is known to be over from later events, or from `until`: a timestamp before which
        no more will come.
        """
        if self._executor is None:
            raise UserError("The detector is closed. Open a new one for the next recording.")
        found = []
        for part in load_in_chunks(chunk):
            if track := self._track_for(part):
                found += self._classified(track.add(part, until), track)
                track.check_pace(over=False)
                track.forget()
        return found

    def finish(self) -> list[Detection]:
        """End the recording, and close. It gives any occurrence that lasted up to the end."""
        track = self._track
        found = self._classified(track.finish(), track) if track and self._executor else []
        self.close()
        return found

    def close(self) -> None:
        """Dropping a Lava that nothing else uses ends its process."""
        self._executor = None

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _track_for(self, chunk: np.ndarray | Sound) -> Track | None:
        """The first chunk that is not empty opens it."""
        if not (isinstance(chunk, Sound) or events.is_raw(chunk) or chunk.shape == (0,)):
            raise UserError(
                f"A detector takes Sound(samples, rate), raw events with named fields, or a file "
                f"of those. This is a plain array of shape {chunk.shape}."
            )
        if self._track is None and (isinstance(chunk, Sound) or len(chunk)):
            encoder = self.circuit.encoder
            assert isinstance(encoder, EventEncoder)
            self._track = open_track(chunk, encoder.format, encoder.pause)
        return self._track

    def _classified(self, contents: list[Content], track: Track) -> list[Detection]:
        """One at a time, so that the chunks cannot change even the last digit of a confidence."""
        found = []
        for start, end, _ in contents:
            assert end is not None
            if not 0 < end - start <= track.finder.reach:  # far longer than any class
                continue
            excerpt = track.excerpt(start, end).events
            if len(excerpt.times) == 0:
                continue
            counts = window_counts(excerpt, track.format, track.format.shape[0])
            label, confidence = self._predicted(frames.as_bytes(counts[None], track.format))
            if confidence >= self._least_confidence:
                found.append(Detection(label, confidence, *track.seconds(start, end)))
        return found

    def _predicted(self, inputs: np.ndarray) -> tuple[str, float]:
        assert self._executor
        result = classify(
            self.circuit, inputs, self._executor, seed=self._seed, metered=self._metered
        )
        self.wakings += 1
        if costs := result.costs:
            self.microjoules += costs.microjoules
        return result.predictions[0]


def can_detect(circuit: Circuit) -> bool:
    """Whether it was trained on sound or raw events."""
    encoder = circuit.encoder
    return isinstance(encoder, EventEncoder) and encoder.format.time_window is not None
