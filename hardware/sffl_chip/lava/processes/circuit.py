"""A whole circuit as one hierarchical process, for use in any Lava program."""

from math import prod

from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.graph import INPUT
from sffl_chip.lava.processes.clock import FRESH_KEYS, Clock, Keys
from sffl_chip.lava.processes.layer import layer_processes


class CircuitProcess(AbstractProcess):
    """Takes encoded input [x, y, channel] at `s_in`, window after window with no gaps.

    `outputs` has a flat port for each of the graph's outputs, with its value at each step. Those
    of the first one's size add up in `a_out`: each step's share of the readout's sums, [class].
    With time bins it is [bin · class], for `Circuit.sums_of`. `keys` from `stimulus.noise_keys`
    give the noise of every other executor; without them, each window has noise of its own.
    """

    latency = 0  # steps from `s_in` to the outputs

    def __init__(self, circuit: Circuit, keys: Keys = FRESH_KEYS) -> None:
        check_ranges(circuit)
        super().__init__()
        graph = circuit.graph.reading(circuit.readout.answering(circuit.graph.outputs))
        [self.layers] = layer_processes(graph, Clock(circuit.steps, keys))
        self.readings = [self.layers[output.layer].readings[output] for output in graph.outputs]
        self.outputs = [OutPort((prod(port.shape),)) for port in self.readings]
        for index, port in enumerate(self.outputs):  # Lava finds only ports that are attributes
            setattr(self, f"output_{index}", port)
        self.s_in = InPort(circuit.graph.input.shape[::-1])
        self.a_out = OutPort(self.outputs[0].shape)


@implements(proc=CircuitProcess, protocol=LoihiProtocol)
class CircuitProcessModel(AbstractSubProcessModel):
    def __init__(self, proc: CircuitProcess) -> None:
        self.layers = proc.layers
        for layer in proc.layers:
            if port := layer.sources.get(INPUT):
                proc.s_in.transpose((2, 1, 0)).reshape(port.shape).connect(port)
        for reading, output in zip(proc.readings, proc.outputs, strict=True):
            reading.flatten().connect(output)
            if output.shape == proc.a_out.shape:
                reading.flatten().connect(proc.a_out)

    def find_sub_procs(self) -> dict[str, AbstractProcess]:
        return {layer.name: layer for layer in self.layers}
