"""The noisy neuron, which Lava lacks."""

from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.circuit import Neurons, Noise
from sffl_chip.circuit.dynamics import Membrane, fire
from sffl_chip.circuit.noise import noise_current, threshold_jitter
from sffl_chip.circuit.parts import Reset
from sffl_chip.lava.processes.clock import Clock, port_table


class NoisyLIF(AbstractProcess):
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
        super().__init__(shape=bias.shape, noise=noise, clock=clock, reset=reset)
        self.a_in = InPort(clock.lanes + bias.shape)
        self.s_out = OutPort(self.a_in.shape)
        self.v = Var(self.a_in.shape, init=0)
        self.bias = Var(bias.shape, init=bias)
        self.vth = Var(np.shape(vth) or (1,), init=vth)
        self.dv = Var((1,), init=dv)


@implements(proc=NoisyLIF, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class NoisyLIFModel(PyLoihiProcessModel):
    a_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, bool)
    v: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=24)
    bias: np.ndarray = LavaPyType(np.ndarray, np.int32, precision=13)
    vth: np.ndarray = LavaPyType(np.ndarray, np.int32)
    dv: int = LavaPyType(int, np.uint16)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.noise: Noise = proc_params["noise"]
        self.ticks = iter(proc_params["clock"])
        self.table = port_table(proc_params["shape"])
        self.spikes = np.zeros(1, bool)

    def run_spk(self) -> None:
        step, keys = next(self.ticks)
        before = Membrane(self.v, self.spikes, self.v) if step else Membrane.at_rest()
        neurons = Neurons(self.bias, 0, self.dv, self.proc_params["reset"], self.vth)
        current = noise_current(self.noise, self.table, keys, step)
        jitter = threshold_jitter(self.noise, self.table, keys)
        current += self.a_in.recv()
        self.v, self.spikes, _ = fire(neurons, before, current, jitter)
        self.s_out.send(self.spikes)
