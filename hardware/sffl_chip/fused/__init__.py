"""The fast executor on a CPU. Importing this imports numba, and not torch."""

from sffl_chip.fused.executor import Fused

__all__ = ["Fused"]
