"""The integer network that every executor runs, on NumPy alone."""

from sffl_chip.circuit.encoding import Encoder
from sffl_chip.circuit.features import check_stock
from sffl_chip.circuit.file import load_circuit, save_circuit
from sffl_chip.circuit.network import Circuit, Layer, Readout, SpikeCounts, Tap, block_layer
from sffl_chip.circuit.parts import Events, Graded, Neurons, Noise, Pooling, Spikes, Synapses
from sffl_chip.circuit.ranges import check_ranges
from sffl_chip.circuit.reference import execute
from sffl_chip.circuit.trace import Trace

__all__ = [
    "Circuit",
    "Encoder",
    "Events",
    "Graded",
    "Layer",
    "Neurons",
    "Noise",
    "Pooling",
    "Readout",
    "SpikeCounts",
    "Spikes",
    "Synapses",
    "Tap",
    "Trace",
    "block_layer",
    "check_ranges",
    "check_stock",
    "execute",
    "load_circuit",
    "save_circuit",
]
