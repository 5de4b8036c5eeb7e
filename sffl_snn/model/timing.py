"""The time bins of the readout."""

from dataclasses import dataclass

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.circuit import first_steps


@dataclass(frozen=True)
class TimeBins:
    """The parts of a window that the readout has separate weights for."""

    frames: int = 1  # of the window
    first_frames: tuple[int, ...] = (0,)  # of each bin

    @classmethod
    def of(cls, circuit: Circuit) -> "TimeBins":
        frames = circuit.encoder.shape[0]
        starts = circuit.graph.outputs[0].starts
        return cls(frames, tuple(start * frames // circuit.steps for start in starts))

    def __len__(self) -> int:
        return len(self.first_frames)

    def first_steps(self, steps: int) -> tuple[int, ...]:
        """Of each bin, in a window of so many steps."""
        return first_steps(self.first_frames, self.frames, steps)
