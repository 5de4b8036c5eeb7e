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
    """Sends the `neurons`' potential before any reset.

    It reads that from a `shadow` of them, which has the same input but never fires. After each
    step, the shadow takes on their potential.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.neurons = RefPort(shape)
        self.shadow = RefPort(shape)
        self.v_out = OutPort(shape)


@implements(proc=PotentialProbe, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class PotentialProbeModel(PyLoihiProcessModel):
    neurons: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    shadow: PyRefPort = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    v_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.v_out.send(self.shadow.read())
        self.shadow.write(self.neurons.read())
        self.shadow.wait()
