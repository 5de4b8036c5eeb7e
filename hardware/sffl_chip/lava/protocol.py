"""What passes between the caller and the child that runs Lava.

A `Job` or a `LearningJob` replaces the child's network. Each `Call` then runs it, and gets an
array for each of its outlets. Any reply may be an exception instead.
"""

import errno
import signal
from typing import NamedTuple

from sffl_chip.errors import UserError
from sffl_chip.graph import Graph, Stimulus
from sffl_chip.plasticity import PlasticLayer


class Job(NamedTuple):
    """Build a network that runs this graph."""

    graph: Graph
    steps: int  # of a window, which only stock processes must know beforehand
    stock: bool
    lanes: int = 1  # windows side by side in each copy of our processes
    copies: int = 1


class LearningJob(NamedTuple):
    """Build a chain of layers that learn, from windows of so many steps."""

    layers: tuple[PlasticLayer, ...]
    steps: int


class Call(NamedTuple):
    """Run the network on these windows."""

    stimulus: Stimulus
    first: int = 0  # the number of its first step; at 0 the windows begin from rest


class LavaFailed(RuntimeError):
    """Lava stopped before it was done. The message carries the cause."""


def explain(error: BaseException, details: str) -> Exception:
    """The exception for the caller: a shortage that the user can mend, or else the `details`."""
    code = error.errno if isinstance(error, OSError) else None
    if code in (errno.EMFILE, errno.ENFILE):
        return UserError(
            f"Lava has too few file descriptors ({error}). It needs up to 100 for each layer: "
            "raise the limit with `ulimit -n`."
        )
    if code in (errno.ENOSPC, errno.EFBIG):
        return UserError(
            f"Lava has too little shared memory ({error}). Its semaphores need about 300 kB for "
            "each layer: free or enlarge /dev/shm."
        )
    return LavaFailed(f"Lava failed:\n{details}")


def describe_exit(code: int) -> str:
    """What happened to a process, from its exit code."""
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"
