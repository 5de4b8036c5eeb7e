"""The noisy neuron, which Lava lacks."""

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.variable import Var
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.graph import Neurons, Noise
from sffl_chip.graph.dynamics import Membrane, fire
from sffl_chip.graph.hashing import neuron_table
from sffl_chip.graph.noise import noise_current, threshold_jitter
from sffl_chip.graph.parts import Reset
from sffl_chip.lava.processes.clock import Clock, Clocked, ClockedModel


class NoisyLIF(Clocked):
    """Lava's fixed-point `LIFReset` without synaptic memory, and with noise of its own.

    `bias` has the shape of the neurons, and `vth` is one value or one for each. Both are in units
    of one weight. The potential `v` loses `dv` 4096ths at each step, and starts each window at 0.
    `reset` is that of `Neurons`.
    """

    def __init__(
        self,
        *,
        bias: np.ndarray,
        vth: np.ndarray | int,
        noise: Noise,
        clock: Clock,
        dv: int = 0,
        reset: Reset = "zero",
    ) -> None:
        super().__init__(clock, noise=noise, reset=reset)
        self.a_in = InPort(clock.lanes + bias.shape)
        self.s_out = OutPort(self.a_in.shape)
        self.v = Var(self.a_in.shape, init=0)
        self.bias = Var(bias.shape, init=bias)
        self.vth = Var(np.shape(vth) or (1,), init=vth)
        self.dv = Var((1,), init=dv)


@implements(proc=NoisyLIF, protocol=LoihiProtocol)
class NoisyLIFModel(ClockedModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, bool)
    v: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=24)
    bias: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=13)
    vth: np.ndarray = LavaPyType(np.ndarray, np.int32)
    dv: int = LavaPyType(int, np.uint16)
    membrane = Membrane()

    def run_spk(self) -> None:
        step, keys = self.tick()
        noise = self.proc_params["noise"]
        before = self.membrane._replace(potential=self.v) if step else Membrane()
        reset = self.proc_params["reset"]
        neurons = Neurons(self.bias, threshold=0, leak=self.dv, reset=reset, thresholds=self.vth)
        table = neuron_table(self.bias.shape[::-1]).T  # ports are [x, y, channel]
        current = noise_current(noise, table, keys, step) + self.a_in.recv()
        self.membrane = fire(neurons, before, current, threshold_jitter(noise, table, keys))
        self.v = self.membrane.potential
        self.s_out.send(self.membrane.spikes)
