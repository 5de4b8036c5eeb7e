"""What a detector costs while nothing happens."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit, Detector
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.sound import Sound

_WINDOWS = 60  # the length of a simulated background
_STRAY_SHARE = 0.1  # of a training recording's rate of events


@dataclass(frozen=True)
class Background:
    """A detector's work on some background. The energy is the network's, on Loihi 1."""

    source: str
    seconds: float
    wakings: int  # how often the network ran
    detections: int
    estimated_microjoules_per_second: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return (
            f"Background: in {self.seconds:,.0f} s of {self.source}, a detector runs the network "
            f"{self.wakings:,} time(s), and gives {self.detections:,} detection(s). That is an "
            f"estimated {self.estimated_microjoules_per_second:,.2f} µJ for each second on "
            "Loihi 1, without the host's work of watching the input."
        )


def background_cost(
    circuit: Circuit, executor: Executor, recording: Any = None, seed: int = 0
) -> Background:
    """On a `recording` of the sensor's surroundings, or else on a simulated, steady one."""
    input_format = circuit.encoder.format
    rng = np.random.default_rng(seed)
    with Detector(circuit, executor, seed=seed, metered=True) as detector:
        chunks: Iterable[Any]
        if recording is not None:
            source = str(recording)
            chunks = [recording]
        elif input_format.cochlea:
            source = "simulated hiss"
            chunks = _hiss(input_format, rng)
        else:
            source = "simulated stray events"
            chunks = _stray_events(input_format, rng)
        detections = sum(len(detector.feed(chunk)) for chunk in chunks) + len(detector.finish())
    if not detector.seconds:
        raise UserError(f"The background, {source}, is empty.")
    power = detector.microjoules / detector.seconds
    return Background(source, detector.seconds, detector.wakings, detections, power)


def _hiss(input_format: InputFormat, rng: np.random.Generator) -> Iterator[Sound]:
    assert input_format.cochlea and input_format.time_window
    rate = 2 * input_format.cochlea.highest
    seconds = input_format.shape[0] * input_format.time_window / 1e6
    for _ in range(_WINDOWS):
        yield Sound(rng.normal(size=round(seconds * rate)), rate)


def _stray_events(input_format: InputFormat, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """On all inputs alike, at random times."""
    assert input_format.time_window
    length = input_format.shape[0] * input_format.time_window
    duration, count = input_format.typical or (length, 0)
    mean = max(_STRAY_SHARE * count * length / (duration or length), 1)
    sensor = input_format.sensor or input_format.shape[1:]
    fields = [(f"t_{input_format.time_unit}", float), ("p", int), ("y", int), ("x", int)]
    for window in range(_WINDOWS):
        size = rng.poisson(mean)
        times = (window + rng.random(size)) * length
        places = [rng.integers(side, size=size) for side in sensor]
        yield np.rec.fromarrays([times, *places], dtype=fields)
