"""The default engine on a CPU."""

from sffl_chip.fused import Fused
from sffl_snn.engine.base import Engine, threads


class FusedEngine(Fused, Engine):
    def __init__(self) -> None:
        super().__init__(threads)
