"""The integer network that every executor runs. It knows nothing of pictures or classes."""

from sffl_chip.graph.executor import Executor, State
from sffl_chip.graph.layers import INPUT, Connection, Graph, Layer, Output, block_layer
from sffl_chip.graph.parts import Events, Graded, Neurons, Noise, Pooling, Spikes, Synapses
from sffl_chip.graph.ranges import check_graph
from sffl_chip.graph.reference import Reference
from sffl_chip.graph.stimulus import Stimulus, present

__all__ = [
    "INPUT",
    "Connection",
    "Events",
    "Executor",
    "Graded",
    "Graph",
    "Layer",
    "Neurons",
    "Noise",
    "Output",
    "Pooling",
    "Reference",
    "Spikes",
    "State",
    "Stimulus",
    "Synapses",
    "block_layer",
    "check_graph",
    "present",
]
