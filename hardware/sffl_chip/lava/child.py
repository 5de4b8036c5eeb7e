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
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from sffl_chip.lava.protocol import Call, LavaFailed, describe_exit, explain

_WATCH_SECONDS = 0.1
_DESCRIPTORS = 4096


def main() -> None:
    watchdog = _Watchdog(Connection(int(sys.argv[1])), caller=int(sys.argv[2]))
    watchdog.start()
    own = os.getpid()
    os.register_at_fork(
        after_in_child=lambda: threading.Thread(target=_die_with, args=[own], daemon=True).start()
    )
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    try:
        from sffl_chip.lava.host import Host  # imports Lava, which may fail too

        for message in _messages():
            if isinstance(message, Call):
                watchdog.reply(watchdog.host.run(*message))
                continue
            with watchdog.looking:
                watchdog.kill_workers()
                if watchdog.host:
                    watchdog.host.release()
                watchdog.host = None
            gc.collect()
            watchdog.host = Host(message)
            watchdog.host.start()
            watchdog.reply(None)
    except Exception as error:
        watchdog.fail(error)
    watchdog.join()


class _Watchdog(threading.Thread):
    def __init__(self, replies: Connection, caller: int) -> None:
        super().__init__(daemon=True)
        self.replies, self.caller = replies, caller
        self.host: Any = None
        self.failure: Exception | None = None
        self.patience = 20  # looks for a cause, once a worker has exited without giving one
        self.replying, self.looking = threading.Lock(), threading.Lock()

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
        self.patience -= any(worker.exitcode == 0 for worker in workers)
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
