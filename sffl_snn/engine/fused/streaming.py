"""A stream whose state lives in the fused engine's arrays."""

import numpy as np

from sffl_chip.circuit import Circuit, Trace
from sffl_chip.streaming import Stream
from sffl_snn.engine.fused.engine import Carried, FusedEngine


class FusedStream(Stream):
    def __init__(
        self, circuit: Circuit, engine: FusedEngine, *, seed: int = 0, record: bool = False
    ) -> None:
        super().__init__(circuit, seed=seed, record=record)
        self._engine, self._carried = engine, Carried()

    def _advance(self, shown: np.ndarray) -> Trace:
        circuit, keys = self.circuit, self._keys.ravel()
        lengths = circuit.bin_steps(self.steps, shown.shape[1])
        reached = np.flatnonzero(lengths)
        edges = np.append(0, lengths[reached].cumsum())
        response = self._engine.resume(
            self._carried, circuit.layers, shown, keys, edges, self.record
        )
        return response.by_trial(len(keys), len(reached)).trace(
            circuit.readout.during(reached[0], reached[-1] + 1)
        )
