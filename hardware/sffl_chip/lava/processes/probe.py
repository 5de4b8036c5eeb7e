"""Lava's neurons have no port for their potential. A probe copies it out, and computes nothing."""

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol


class PotentialProbe(AbstractProcess):
    """Sends the potential before any reset, from a `twin` with the same input that never fires.

    After each step, the twin takes on the neurons' `own` potential.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.own, self.twin, self.v_out = RefPort(shape), RefPort(shape), OutPort(shape)


@implements(proc=PotentialProbe, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class PotentialProbeModel(PyLoihiProcessModel):
    own: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    twin: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    v_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.v_out.send(self.twin.read())
        self.twin.write(self.own.read())
        self.twin.wait()
