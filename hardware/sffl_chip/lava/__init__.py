"""Runs a circuit in Lava. Importing this package does not import Lava.

The caller's side is `simulation`, `streaming`, `stimulus` and `supervisor`. Lava lives in a child
interpreter: `child` guards it, `host` drives it, and `processes` holds what runs in it.
"""

from sffl_chip.lava.install import LavaMissing, require_lava
from sffl_chip.lava.protocol import LavaFailed
from sffl_chip.lava.simulation import Simulation, simulate
from sffl_chip.lava.streaming import LavaStream

__all__ = ["LavaFailed", "LavaMissing", "LavaStream", "Simulation", "require_lava", "simulate"]
