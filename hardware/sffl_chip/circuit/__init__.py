"""A graph with all that surrounds it: input ─► encoder ─► graph ─► decoder ─► result."""

from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.circuit.decoders import Decoder, Prediction, Readout
from sffl_chip.circuit.detection import Detection, Detector
from sffl_chip.circuit.encoders import Encoder, EventEncoder, PixelEncoder
from sffl_chip.circuit.file import load_circuit, save_circuit
from sffl_chip.circuit.result import Result
from sffl_chip.circuit.running import classify, execute, respond
from sffl_chip.circuit.stream import Stream
from sffl_chip.circuit.trace import Trace
from sffl_chip.graph import Noise, block_layer

__all__ = [
    "Circuit",
    "Decoder",
    "Detection",
    "Detector",
    "Encoder",
    "EventEncoder",
    "Noise",
    "PixelEncoder",
    "Prediction",
    "Readout",
    "Result",
    "Stream",
    "Trace",
    "block_layer",
    "check_ranges",
    "classify",
    "execute",
    "load_circuit",
    "respond",
    "save_circuit",
]
