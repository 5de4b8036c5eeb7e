"""The interpreter that runs Lava, and the watchdog that ends it.

Any call into Lava may block for ever, its `stop` too. So the watchdog has the last word: when a
worker fails or the caller leaves, it kills every worker and exits.
"""

import gc
import os
import pickle
import resource
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from sffl_chip.lava.protocol import Call, LavaFailed, describe_exit, explain

_WATCH_SECONDS = 0.1
_LOOKS_FOR_A_CAUSE = 20  # once a worker has exited without giving one
_DESCRIPTORS = 4096  # to ask the system for: Lava takes up to 100 for each layer


def main() -> None:
    """Its arguments are the descriptor for its replies, and the caller's process id."""
    watchdog = _Watchdog(Connection(int(sys.argv[1])), caller=int(sys.argv[2]))
    watchdog.start()
    watch_parent = partial(_die_with, os.getpid())
    os.register_at_fork(
        after_in_child=lambda: threading.Thread(target=watch_parent, daemon=True).start()
    )
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    try:
        from sffl_chip.lava.host import Host  # imports Lava, which may fail too

        for message in _messages():
            if isinstance(message, Call):
                watchdog.reply(watchdog.host.run(message.stimulus, message.first))
            else:
                watchdog.drop_host()
                watchdog.host = Host(message)
                watchdog.host.start()
                watchdog.reply(None)
    except Exception as error:
        watchdog.fail(error)
    watchdog.join()


class _Watchdog(threading.Thread):
    """Watches the caller and the host's workers, and ends this interpreter."""

    def __init__(self, replies: Connection, caller: int) -> None:
        super().__init__(daemon=True)
        self.replies = replies
        self.caller = caller
        self.host: Any = None
        self.failure: Exception | None = None  # of the main thread
        self.patience = _LOOKS_FOR_A_CAUSE
        self.replying = threading.Lock()
        self.looking = threading.Lock()  # so that workers killed on purpose are no failure

    def drop_host(self) -> None:
        """End the present network, to make room for another."""
        with self.looking:
            self.kill_workers()
            if self.host:
                self.host.release()
            self.host = None
        gc.collect()

    def reply(self, message: object) -> None:
        with self.replying:
            self.replies.send(message)

    def fail(self, error: Exception) -> None:
        self.failure = explain(error, "".join(traceback.format_exception(error)))

    def run(self) -> NoReturn:
        try:
            # The caller never writes to `replies`, so it is readable only once it is closed.
            while not self.replies.poll(_WATCH_SECONDS) and os.getppid() == self.caller:
                with self.looking:
                    failure = self._worker_failure() or self.failure
                if failure:
                    with suppress(OSError):
                        self.reply(failure)
                    break
        finally:
            try:
                self.kill_workers()
            finally:
                os._exit(0)

    def kill_workers(self) -> None:
        workers = self.host.workers() if self.host else []
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()

    def _worker_failure(self) -> Exception | None:
        """When a model raises, Lava may stop the other workers before that one has said why."""
        workers = self.host.workers() if self.host else []
        for worker in workers:
            if worker.exception:
                return explain(*worker.exception)
        for worker in workers:
            if worker.exitcode or (worker.exitcode == 0 and self.patience == 0):
                return LavaFailed(f"Lava's worker {worker.pid} {describe_exit(worker.exitcode)}.")
        if any(worker.exitcode == 0 for worker in workers):
            self.patience -= 1
        return None


def _messages() -> Iterator[Any]:
    # Not through `sys.stdin`: each forked worker closes that, and could find it locked.
    with open(os.dup(sys.stdin.fileno()), "rb") as pipe:  # noqa: PTH123
        while True:
            yield pickle.load(pipe)


def _die_with(parent: int) -> NoReturn:
    """Each worker's own watch, for when the watchdog itself is killed."""
    while os.getppid() == parent:
        time.sleep(5 * _WATCH_SECONDS)
    os._exit(1)
