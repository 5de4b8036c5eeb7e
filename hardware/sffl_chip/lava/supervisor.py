"""The caller's end of the child that runs Lava.

Lava forks, sets the start method of `multiprocessing`, and hangs on almost any failure. So it gets
a fresh interpreter in a session of its own, which needs nothing from the caller's `__main__`.
"""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Call, Job, LavaFailed, LearningJob, describe_exit, explain

_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from sffl_chip.lava.child import main; main()"
_THREAD_SETTINGS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_GRACE_SECONDS = 2  # for the child to end by itself


class Child:
    """It ends on `close`, on any failure, when it is garbage, and when the caller exits."""

    def __init__(self) -> None:
        require_lava()
        try:
            self._replies, theirs = Pipe()
            with theirs:
                self._process = _start(theirs.fileno())
        except OSError as error:
            raise explain(error, f"Its interpreter did not start: {error}") from error
        self.close = weakref.finalize(self, _end, self._process, self._replies)
        self.job: Job | LearningJob | None = None  # whose network it holds

    @property
    def alive(self) -> bool:
        return self.close.alive

    def ask(self, message: Job | LearningJob | Call) -> Any:
        """Its reply. Raises what went wrong in the child, which has then ended."""
        if not isinstance(message, Call):
            self.job = message
        try:
            self._send(message)
            return self._receive()
        except BaseException:
            self.close()
            raise

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # it has ended, and its reply says why
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        try:
            reply = self._replies.recv()
        except (EOFError, OSError):
            reply = LavaFailed(f"Lava's interpreter {describe_exit(self._process.wait())}.")
        if isinstance(reply, Exception):
            raise reply
        return reply


def _start(descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, str(descriptor), str(os.getpid()), *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[descriptor],
        start_new_session=True,
        # Lava's processes already fill the cores, and thread pools do not survive its forks.
        env=os.environ | dict.fromkeys(_THREAD_SETTINGS, "1"),
    )


def _end(child: subprocess.Popen[bytes], replies: Connection) -> None:
    replies.close()  # tells the child to end its workers and itself
    try:
        child.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    with suppress(BrokenPipeError):
        child.stdin.close()  # type: ignore[union-attr]
