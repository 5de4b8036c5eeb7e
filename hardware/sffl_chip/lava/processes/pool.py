"""Pooling and unreliable transmission in one process."""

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

from sffl_chip.circuit import Layer
from sffl_chip.circuit.dynamics import or_pool, transmit
from sffl_chip.lava.processes.clock import Clock, port_table


class OrPool(AbstractProcess):
    """A layer's pooling, release failure and spike-time jitter. Takes a step, as a synapse does."""

    def __init__(self, *, layer: Layer, clock: Clock) -> None:
        super().__init__(layer=layer, clock=clock)
        self.s_in = InPort(clock.lanes + layer.shape[::-1])
        self.s_out = OutPort(clock.lanes + layer.output_shape[::-1])


@implements(proc=OrPool, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class OrPoolModel(PyLoihiProcessModel):
    s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, bool)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, bool)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.layer: Layer = proc_params["layer"]
        self.ticks = iter(proc_params["clock"])
        self.table = port_table(self.layer.output_shape[::-1])
        self.silence = np.zeros(proc_params["clock"].lanes + self.table.shape, bool)
        self.output = self.late = self.silence

    def run_spk(self) -> None:
        self.s_out.send(self.output)
        step, keys = next(self.ticks)
        pooled = or_pool(self.layer, self.s_in.recv().swapaxes(-1, -3)).swapaxes(-1, -3)
        late = self.late if step else self.silence
        self.output, self.late = transmit(self.layer.noise, self.table, keys, pooled, late)
