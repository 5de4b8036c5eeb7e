"""A stream whose state lives in Lava's processes."""

from contextlib import ExitStack
from queue import SimpleQueue

import numpy as np

from sffl_chip.circuit import Circuit, Trace
from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Chunk, StreamJob
from sffl_chip.lava.supervisor import supervised
from sffl_chip.streaming import Stream


class LavaStream(Stream):
    """A `Stream` in a supervised child process, which `finish` or `close` ends.

    Each synapse and pool takes a step, so the prediction trails the input by `latency` steps.
    """

    def __init__(self, circuit: Circuit, *, seed: int = 0, record: bool = False) -> None:
        super().__init__(circuit, seed=seed, record=record)
        require_lava()
        taps = (2 * tap.layer + 3 for tap in circuit.readout.taps)
        self.latency = max(2 * len(circuit.layers), *taps)
        self._messages: SimpleQueue[object] = SimpleQueue()
        self._child = ExitStack()
        self._receive = self._child.enter_context(supervised(iter(self._messages.get, None)))
        self._child.callback(self._messages.put, None)

    def close(self) -> None:
        super().close()
        self._child.close()

    def _advance(self, shown: np.ndarray) -> Trace:
        try:
            if not self._fed:
                self._messages.put(StreamJob(self.circuit, self._keys.ravel(), self.record))
            self._messages.put(Chunk(shown.transpose(1, 0, 4, 3, 2)))
            return self._receive()
        except BaseException:
            self.close()
            raise
