"""Any layer of a graph as one process: its synapses, neurons, pooling and outputs."""

from abc import ABCMeta
from collections import deque
from dataclasses import replace
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.graph import INPUT, Connection, Graph, Noise
from sffl_chip.graph.hashing import Source
from sffl_chip.lava.processes.clock import Clock, Clocked, ClockedModel
from sffl_chip.lava.steppers import Stepper, steppers


class LayerProcess(Clocked):
    """It has an InPort for each of its `sources`, and an OutPort for each of its `readings`.

    It answers within the step, and only then receives from later layers, so no cycle blocks.
    """

    def __init__(self, stepper: Stepper, silence: dict[int, np.ndarray], clock: Clock) -> None:
        """`silence` is what each source sends at rest. Its own is its neurons' spikes."""
        sources = [connection.source for connection in stepper.connections]
        silence = {source: silence[source] for source in sources}
        super().__init__(clock, stepper=stepper, silence=silence)
        # A step before Lava forks shows the outputs' shapes, and loads any compiled kernels.
        keys = np.zeros((stepper.lanes, len(Source)), np.uint32)
        stepper.step([silence[source] for source in sources], keys, 0)
        self.s_out = OutPort(stepper.sent.shape)
        other_layers = [source for source in silence if source != clock.layer]
        self.sources = {source: self._port(InPort, silence[source]) for source in other_layers}
        self.readings = {
            output: self._port(OutPort, stepper.read(output)) for output in stepper.outputs
        }
        self.proc_params["ports"] = self.sources | self.readings

    def _port(self, kind: type, example: np.ndarray) -> Any:
        """A new port for arrays like this one, under a name that `_PortsByName` can read."""
        port = kind(example.shape)
        setattr(self, f"{kind.__name__}_{example.dtype}_{len(vars(self))}", port)
        return port


class _PortsByName(ABCMeta):
    """Lava looks up each port's type in the model's class, but layers differ in their ports.

    So the class answers from the name, such as "InPort_uint8_7".
    """

    def __getattr__(cls, name: str) -> LavaPyType:
        kind, *details = name.split("_")
        if kind not in ("InPort", "OutPort"):
            raise AttributeError(name)
        port = PyInPort if kind == "InPort" else PyOutPort
        return LavaPyType(port.VEC_DENSE, np.dtype(details[0]).type)


@implements(proc=LayerProcess, protocol=LoihiProtocol)
class LayerModel(ClockedModel, metaclass=_PortsByName):
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.uint8)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.stepper: Stepper = proc_params["stepper"]
        self.silence: dict[int, np.ndarray] = proc_params["silence"]
        self.names = {key: port.name for key, port in proc_params["ports"].items()}
        self.past: dict[int, deque] = {}  # each source's latest signals, the newest first
        for connection in sorted(self.stepper.connections, key=attrgetter("delay")):
            self.past[connection.source] = deque(maxlen=connection.delay + 1)  # the longest wins

    def run_spk(self) -> None:
        stepper = self.stepper
        index = self.clock.layer
        step, keys = self.tick(noisy=stepper.layer.noise != Noise())
        for source, past in self.past.items():
            if source < index:
                past.appendleft(self._port(source).recv().astype(self.silence[source].dtype))
        signals = [self._arriving(connection, step) for connection in stepper.connections]
        stepper.step(signals, keys.reshape(stepper.lanes, -1), step)
        self.s_out.send(stepper.sent)
        for output in stepper.outputs:
            self._port(output).send(stepper.read(output))
        for source, past in self.past.items():
            if source == index:
                past.appendleft(stepper.spikes)
            elif source > index:
                past.appendleft(self._port(source).recv())

    def _arriving(self, connection: Connection, step: int) -> np.ndarray:
        source = connection.source
        if connection.delay > step:
            return self.silence[source]
        # This layer and later ones have not taken this step yet, so their newest is a step old.
        newest = 1 if source >= self.clock.layer else 0
        return self.past[source][connection.delay - newest]

    def _port(self, key: object) -> Any:
        return getattr(self, self.names[key])


def layer_processes(graph: Graph, clock: Clock, copies: int = 1) -> list[list[LayerProcess]]:
    """[copy, layer], each copy wired within itself. The ports that take the input are open."""
    lanes = prod(clock.lanes)
    layers = steppers(graph, lanes, clock.steps)  # each process gets its own when Lava forks
    silence = {index: stepper.sent for index, stepper in enumerate(layers)}
    silence[INPUT] = np.zeros((lanes, *graph.input.shape), np.int8)
    silences = [silence | {index: stepper.spikes} for index, stepper in enumerate(layers)]
    clocks = [replace(clock, layer=index) for index in range(len(layers))]
    wired = [list(map(LayerProcess, layers, silences, clocks)) for _ in range(copies)]
    for processes in wired:
        for process in processes:
            for source in process.sources.keys() - {INPUT}:
                processes[source].s_out.connect(process.sources[source])
    return wired
