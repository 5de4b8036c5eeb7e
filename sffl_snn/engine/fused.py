"""The default engine on a CPU. Importing this imports numba, and not torch."""

import os
import sys

from sffl_chip.fused import Fused
from sffl_snn.engine.base import Engine


class FusedEngine(Fused, Engine):
    """The fused executor, on as many threads as torch."""

    def __init__(self) -> None:
        super().__init__(_torch_threads)


def _torch_threads() -> int:
    """As many as torch uses, or would use if it were imported."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() else os.cpu_count() or 1
