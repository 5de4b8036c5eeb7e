"""A block that learns. Lava's own learning synapses share no weights, so this one is ours."""

from math import prod
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.variable import Var
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from sffl_chip.errors import UserError
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.reference import LayerState, advance
from sffl_chip.lava.processes.clock import Clock, Clocked, ClockedModel
from sffl_chip.plasticity.layer import PlasticLayer, Windows
from sffl_chip.plasticity.rule import TRIALS


class PlasticBlock(Clocked):
    """Synapses, neurons, pooling and interneurons, from `s_in` to `s_out` [x, y, channel].

    Feed it windows without a gap, each image twice in a row. It answers within the step, and
    learns after each batch. With `reports`, it then sends its flat state from `state_out`.
    """

    def __init__(self, plastic: PlasticLayer, clock: Clock, *, reports: bool = False) -> None:
        plastic.rule.check_window(clock.steps)
        windows = TRIALS * plastic.rule.batch
        if windows % prod(clock.lanes):
            raise UserError(f"{prod(clock.lanes)} lanes do not divide a batch's {windows} windows.")
        super().__init__(clock, plastic=plastic, reports=reports)
        flat = plastic.state.flat()
        self.s_in = InPort(clock.lanes + plastic.initial.connection.signal.shape[::-1])
        self.s_out = OutPort(clock.lanes + plastic.initial.output_shape[::-1])
        self.state_out = OutPort(flat.shape)
        self.state = Var(flat.shape, init=flat)

    def learnt(self) -> PlasticLayer:
        """As it is now. Call this between runs, and before `stop`."""
        return self.proc_params["plastic"].with_state(self.state.get())


@implements(proc=PlasticBlock, protocol=LoihiProtocol)
class PlasticBlockModel(ClockedModel):
    s_in: PyInPort = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    state_out: PyOutPort = LavaPyType(PyOutPort.VEC_DENSE, np.int64)
    state: np.ndarray = LavaPyType(np.ndarray, np.int64)

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.plastic: PlasticLayer = proc_params["plastic"]
        self.waiting = self.clock.delay  # steps until the first window arrives
        self.latest = LayerState()
        # The inputs, spikes and noise keys of each step of the batch so far.
        self.history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def run_spk(self) -> None:
        step, keys = self.tick()
        inputs = self.s_in.recv().swapaxes(-1, -3)
        before = self.latest if step else LayerState()
        self.latest = advance(self.plastic.layer, before, [inputs], keys, step)
        self.s_out.send(self.latest.sent.swapaxes(-1, -3))
        if self.waiting:
            self.waiting -= 1
            return
        self.history.append((inputs, self.latest.membrane.spikes, keys))
        batch_steps = TRIALS * self.plastic.rule.batch * self.clock.steps
        if len(self.history) * prod(self.clock.lanes) == batch_steps:
            self._learn()

    def on_var_update(self) -> None:
        self.plastic = self.plastic.with_state(self.state)

    def _learn(self) -> None:
        inputs, spikes, keys = zip(*self.history, strict=True)
        windows = Windows(self._by_trial(inputs), self._by_trial(spikes))
        self.plastic = self.plastic.after(windows, keys[0].ravel()[Source.ROUNDING])
        self.state = self.plastic.state.flat()
        self.history = []
        if self.proc_params["reports"]:
            self.state_out.send(self.state)

    def _by_trial(self, by_step: tuple[np.ndarray, ...]) -> np.ndarray:
        """[trial, image, step, channel, y, x] from each step's [*lanes, channel, y, x]."""
        steps = self.clock.steps
        shape = by_step[0].shape[-3:]
        rounds = np.reshape(by_step, (-1, steps, prod(self.clock.lanes), *shape))
        return rounds.swapaxes(1, 2).reshape(-1, TRIALS, steps, *shape).swapaxes(0, 1)
