"""A whole circuit as one hierarchical process, for use in any Lava program."""

from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.lava.processes.clock import FRESH_KEYS, Keys
from sffl_chip.lava.processes.delay import Delay
from sffl_chip.lava.processes.graph import build_graph, connect


class CircuitProcess(AbstractProcess):
    """Takes encoded input [x, y, channel] at `s_in`, window after window with no gaps.

    `a_out` [class] gives each step's share of the readout's sums, `latency` steps later. `keys`
    from `stimulus.noise_keys` give the noise of every other executor; without them, each window
    has noise of its own. With time bins it is [bin · class], for `Circuit.sums_of`.
    """

    def __init__(self, circuit: Circuit, keys: Keys = FRESH_KEYS) -> None:
        check_ranges(circuit)
        super().__init__()
        self.graph = build_graph(circuit, keys, stock=False)
        self.latency = self.graph.latency + 1
        self.s_in = InPort(circuit.layers[0].input.shape[::-1])
        self.a_out = OutPort(self.graph.taps[0].shape)


@implements(proc=CircuitProcess, protocol=LoihiProtocol)
class CircuitModel(AbstractSubProcessModel):
    def __init__(self, proc: CircuitProcess) -> None:
        connect(proc.s_in, proc.graph.input)
        self.processes = list(proc.graph.processes)
        for tap in proc.graph.taps:  # shallow taps wait for deep ones
            wait = Delay(shape=proc.a_out.shape, steps=proc.latency - tap.delay)
            tap.port.connect(wait.a_in)
            wait.a_out.connect(proc.a_out)
            self.processes.append(wait)

    def find_sub_procs(self) -> dict[str, AbstractProcess]:
        return {process.name: process for process in self.processes}
