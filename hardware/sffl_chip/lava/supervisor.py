"""The caller's end of the child that runs Lava.

Lava forks, sets the start method of `multiprocessing`, and hangs on almost any failure. So it gets
a fresh interpreter in a session of its own, which needs nothing from the caller's `__main__`.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from sffl_chip.lava.protocol import LavaFailed, describe_exit, explain

_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from sffl_chip.lava.child import main; main()"
_THREAD_SETTINGS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_GRACE_SECONDS = 2


@contextmanager
def supervised(messages: Iterable[object]) -> Iterator[Callable[[], Any]]:
    """Start the child and stream `messages` to it. Gives a function that receives one reply.

    That function raises what went wrong in the child. However the block ends, the child ends too.
    """
    with ExitStack() as stack:
        try:
            replies, theirs = Pipe()
            stack.enter_context(replies)
            with theirs:
                child = _start(theirs.fileno())
        except OSError as error:
            raise explain(error, f"Its interpreter did not start: {error}") from error
        sender = _Sender(child, messages)
        sender.start()
        stack.callback(sender.join)
        stack.callback(_end, child, replies)

        def receive() -> Any:
            try:
                reply = replies.recv()
            except (EOFError, OSError):
                reply = LavaFailed(f"Lava's interpreter {describe_exit(child.wait())}.")
            if isinstance(reply, Exception):
                raise sender.error or reply
            return reply

        yield receive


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


class _Sender(threading.Thread):
    """Writes to the child as fast as it reads, so that few messages are in memory at once."""

    def __init__(self, child: subprocess.Popen[bytes], messages: Iterable[object]) -> None:
        super().__init__(daemon=True)
        self.child, self.messages = child, messages
        self.error: Exception | None = None

    def run(self) -> None:
        assert self.child.stdin
        with suppress(BrokenPipeError), self.child.stdin as pipe:
            try:
                for message in self.messages:
                    pipe.write(pickle.dumps(message))
                    pipe.flush()
            except BrokenPipeError:
                pass  # the child has ended, and its reply says why
            except Exception as error:
                self.error = error
