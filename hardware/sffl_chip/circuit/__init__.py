"""The integer network that every executor runs, on NumPy alone."""

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.file import load_circuit, save_circuit
from sffl_chip.circuit.network import Circuit, Layer, Noise, Readout, Tap
from sffl_chip.circuit.ranges import check_ranges, check_stock
from sffl_chip.circuit.trace import Trace

__all__ = [
    "Circuit",
    "Encoder",
    "Layer",
    "Noise",
    "Readout",
    "Tap",
    "Trace",
    "check_ranges",
    "check_stock",
    "load_circuit",
    "save_circuit",
]
