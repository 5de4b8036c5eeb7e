"""What passes between the caller and the child that runs Lava.

Down go one `Job` and then each window's input. Up come one `Window` for each, or an exception.
A stream sends a `StreamJob` and then `Chunk`s, and gets a `Trace` for each.
Learning sends a `Lesson` and then each batch's input, and gets the layers' states after each.
"""

import errno
import signal
from dataclasses import dataclass

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.plasticity import PlasticLayer


@dataclass(frozen=True, eq=False)
class Job:
    circuit: Circuit
    keys: np.ndarray  # uint32 [window]: each one's key to the noise stream
    stock: bool
    record: bool


@dataclass(frozen=True, eq=False)
class StreamJob:
    circuit: Circuit
    keys: np.ndarray  # uint32 [trial]
    record: bool


@dataclass(frozen=True, eq=False)
class Chunk:
    inputs: np.ndarray  # int8 [step, trial, x, y, channel]


@dataclass(frozen=True, eq=False)
class Lesson:
    layers: tuple[PlasticLayer, ...]
    steps: int
    keys: np.ndarray  # uint32 [update, window]


@dataclass(frozen=True, eq=False)
class Window:
    """Spikes are [step, x, y, channel] for each layer, or () if not recorded."""

    sums: np.ndarray  # int64 [class]
    spikes: tuple[np.ndarray, ...]
    outputs: tuple[np.ndarray, ...]
    seconds: float  # since Lava's first step


class LavaFailed(RuntimeError):
    """Lava stopped before it was done. The message carries the cause."""


def explain(error: BaseException, details: str) -> Exception:
    """The exception for the caller: a shortage that the user can mend, or else the `details`."""
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.EMFILE, errno.ENFILE):
        return UserError(
            f"Lava has too few file descriptors ({error}). It needs about 40 for each layer: "
            "raise the limit with `ulimit -n`."
        )
    if code in (errno.ENOSPC, errno.EFBIG):
        return UserError(
            f"Lava has too little shared memory ({error}). Its semaphores need about 300 kB for "
            "each layer: free or enlarge /dev/shm."
        )
    return LavaFailed(f"Lava failed:\n{details}")


def describe_exit(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"
