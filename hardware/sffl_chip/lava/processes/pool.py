"""Pooling: of currents before the neurons, and of spikes together with their transmission."""

from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.circuit import Layer, Pooling
from sffl_chip.circuit.dynamics import pool, transmit
from sffl_chip.lava.processes.clock import Clock, port_table


class SpikePool(AbstractProcess):
    """OR or sum pooling, release failure and spike-time jitter. Takes a step, as a synapse does."""

    def __init__(self, *, layer: Layer, clock: Clock) -> None:
        super().__init__(layer=layer, clock=clock)
        self.s_in = InPort(clock.lanes + layer.shape[::-1])
        self.s_out = OutPort(clock.lanes + layer.output_shape[::-1])


@implements(proc=SpikePool, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class SpikePoolModel(PyLoihiProcessModel):
    s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, bool)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.uint8)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.layer: Layer = proc_params["layer"]
        self.ticks = iter(proc_params["clock"])
        self.table = port_table(self.layer.sent_shape[::-1])
        lanes = proc_params["clock"].lanes
        self.output = np.zeros(lanes + self.layer.output_shape[::-1], np.uint8)
        self.late = self.silence = np.zeros(1, bool)

    def run_spk(self) -> None:
        self.s_out.send(self.output)
        (step, keys), layer = next(self.ticks), self.layer
        spikes = _pool_port(layer.pools("or"), self.s_in.recv())
        late = self.late if step else self.silence
        arrived, self.late = transmit(layer.noise, self.table, keys, spikes, late)
        self.output = _pool_port(layer.pools("sum"), arrived)


class CurrentPool(AbstractProcess):
    """The largest current of each pooling window, within the step."""

    def __init__(self, *, layer: Layer, lanes: tuple[int, ...]) -> None:
        super().__init__(pooling=layer.pooling)
        self.a_in = InPort(lanes + layer.current_shape[::-1])
        self.a_out = OutPort(lanes + layer.shape[::-1])


@implements(proc=CurrentPool, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class CurrentPoolModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    a_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        self.a_out.send(_pool_port(self.proc_params["pooling"], self.a_in.recv()))


def _pool_port(pooling: Pooling | None, values: np.ndarray) -> np.ndarray:
    return pool(pooling, values.swapaxes(-1, -3)).swapaxes(-1, -3)
