"""Our Lava processes. Importing this imports Lava. The public ones have ports [x, y, channel].

Lava's compiler runs every file of this folder when it looks for a process's models.
"""

import sffl_chip.lava.compat  # noqa: F401
from sffl_chip.lava.processes.circuit import CircuitProcess
from sffl_chip.lava.processes.clock import Clock
from sffl_chip.lava.processes.neuron import NoisyLIF
from sffl_chip.lava.processes.plastic import PlasticBlock

__all__ = ["CircuitProcess", "Clock", "NoisyLIF", "PlasticBlock"]
