"""A graph with all that surrounds it: how inputs are encoded, how outputs are read, its file."""

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.file import load_circuit, save_circuit
from sffl_chip.circuit.readout import Readout, SpikeCounts
from sffl_chip.circuit.trace import Trace, execute
from sffl_chip.circuit.whole import Circuit, check_ranges
from sffl_chip.graph import Noise, block_layer

__all__ = [
    "Circuit",
    "Encoder",
    "Noise",
    "Readout",
    "SpikeCounts",
    "Trace",
    "block_layer",
    "check_ranges",
    "execute",
    "load_circuit",
    "save_circuit",
]
