"""Runs the kernels over windows, on as many threads as torch uses."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import prod
from weakref import WeakKeyDictionary

import numpy as np
import torch

from sffl_chip.circuit import Layer, Noise, dynamics
from sffl_chip.circuit.noise import shared_current
from sffl_chip.circuit.stream import Source, step_keys
from sffl_snn.engine.base import Engine, Response
from sffl_snn.engine.fused.inputs import Currents, EventList, host_input
from sffl_snn.engine.fused.kernels import neuron_kernel, pool, send
from sffl_snn.engine.fused.plan import Mode, Plan, make_plan, mode_of

# A call into a kernel has a fixed cost, so a small network's windows go through in chunks.
_UPDATES_A_CHUNK, _LARGEST_CHUNK = 2**20, 32


@dataclass
class Carried:
    """What the layers keep between the chunks of a stream."""

    step: int = 0  # the next one
    states: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # by layer

    def state(self, index: int, plan: Plan, windows: int) -> tuple[np.ndarray, np.ndarray]:
        """A layer's potentials [window, y, x, channel], and its delayed spikes as bits."""
        if index not in self.states:
            height, width, channels = plan.sent_table.shape
            late = np.zeros((windows, height, width, channels // 8), np.uint8)
            self.states[index] = np.zeros((windows, *plan.table.shape), np.int32), late
        return self.states[index]


class FusedEngine(Engine):
    device = torch.device("cpu")

    def __init__(self) -> None:
        self._plans: WeakKeyDictionary[Layer, dict[Mode, Plan]] = WeakKeyDictionary()

    def _run(
        self,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
    ) -> Response:
        return self.resume(None, layers, shown, keys, edges, record)

    def resume(
        self,
        carried: Carried | None,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
    ) -> Response:
        """`_run` from a stream's state, which it moves on; or from rest, keeping none."""
        stages = self._simulate(carried, layers, shown, keys, edges, record)
        return Response(
            [stage.as_output(stage.counts) for stage in stages],
            [torch.from_numpy(stage.fired) for stage in stages],
            [torch.from_numpy(stage.own(_unpacked(stage.spikes))) for stage in stages if record],
            [stage.as_output(_unpacked(stage.sent)) for stage in stages if record],
        )

    def probe(
        self, layers: Sequence[Layer], shown: np.ndarray, keys: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last layer's spikes and `Membrane.reached`, and its counts.

        The first two are [window, step, channel, y, x]. Channels are last in memory.
        """
        *_, last = self._simulate(None, layers, shown, keys, np.array([0, steps]), True, True)
        return (
            last.own(_unpacked(last.spikes)),
            last.own(np.moveaxis(last.reached, 3, 1)),
            last.as_output(last.counts).numpy(),
        )

    def _simulate(
        self,
        carried: Carried | None,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
        probe: bool = False,
    ) -> list["_Stage"]:
        steps, streams = int(edges[-1]), len(keys) if carried else 0
        carried, stages = carried or Carried(), []
        for index, layer in enumerate(layers):
            mode = Mode.EVENTS if index else mode_of(layer)
            plan = self._plan(layer, mode)
            plan = plan._replace(phase=0) if carried.step else plan
            own_keys = _keys(layer, keys, index, steps, carried.step)
            state = carried.state(index, plan, streams)
            stages.append(_Stage(layer, mode, plan, own_keys, edges, state, record))
        if probe:
            stages[-1].reached = np.empty((len(keys), *stages[-1].reached.shape[1:]), np.int32)
        carried.step += steps
        inputs = host_input(layers[0], stages[0].mode, shown, steps)
        threads = min(torch.get_num_threads(), len(keys))
        updates = steps * sum(prod(layer.shape) for layer in layers)
        chunk = max(1, min(_UPDATES_A_CHUNK // updates, _LARGEST_CHUNK, len(keys) // threads))
        waiting = iter(range(0, len(keys), chunk))

        def work() -> None:
            scratch = [_Scratch(stage, chunk) for stage in stages]
            for start in waiting:
                part = slice(start, start + chunk)
                signal = inputs[part]
                for stage, mine in zip(stages, scratch, strict=True):
                    signal = stage.run(part, signal, mine)

        _on_threads(work, threads)
        return stages

    def _plan(self, layer: Layer, mode: Mode) -> Plan:
        plans = self._plans.setdefault(layer, {})
        if mode not in plans:
            plans[mode] = make_plan(layer, mode)
        return plans[mode]


class _Stage:
    """One layer's noise and results for all windows."""

    def __init__(
        self,
        layer: Layer,
        mode: Mode,
        plan: Plan,
        keys: np.ndarray,
        edges: np.ndarray,
        state: tuple[np.ndarray, np.ndarray],
        record: bool,
    ) -> None:
        windows, _, steps = keys.shape
        self.layer, self.mode, self.plan, self.keys, self.record = layer, mode, plan, keys, record
        self.edges, self.bins, (self.potentials, self.late) = edges, len(edges) - 1, state
        self.summing = layer.pools("sum")
        reduces = bool(layer.synapses.shift or layer.pools("max_current"))
        lanes = plan.bias.shape[-1] // len(plan.weight)
        self.fire = neuron_kernel(lanes, int(Mode.EVENTS if mode.listed else mode), reduces)
        self.shared = shared_current(layer.noise, keys[:, Source.SHARED])
        self.counts = np.empty((windows * self.bins, *plan.sent_table.shape), np.int16)
        self.fired = np.zeros(windows, np.int64)
        self.spikes, self.sent = (
            np.empty((windows * record, height, width, steps, channels // 8), np.uint8)
            for height, width, channels in (plan.table.shape, plan.sent_table.shape)
        )
        self.reached = np.empty((0, *self.spikes.shape[1:-1], plan.table.shape[-1]), np.int32)

    def run(self, part: slice, signal: np.ndarray, scratch: "_Scratch") -> np.ndarray:
        """A chunk of windows, from the layer's input to the next one's."""
        plan, keys, windows = self.plan, self.keys[part], len(signal)
        prepared = self.mode.listed or self.mode == Mode.COUNTS
        source = scratch.events.of(signal) if prepared else (signal, signal)
        spikes, sent = scratch.spikes[:windows], scratch.sent[:windows]
        results = spikes, self.fired[part], self.potentials[part], self.reached[part]
        self.fire(plan, *source, keys, self.shared[part], *results)
        pool(plan, *scratch.words, windows)
        send(plan, keys, sent, self.edges, self.counts[part.start * self.bins :], self.late[part])
        if self.record:
            self.spikes[part], self.sent[part] = spikes, sent
        if not self.summing:
            return sent
        # The spikes of a sum stay apart, as further channels with the same weights.
        used = sent[..., : -(-len(self.layer.weight) // 8)].transpose(0, 3, 4, 1, 2)
        members = dynamics.patches(self.summing, used).transpose(0, 3, 4, 1, 5, 6, 2)
        return np.ascontiguousarray(members.reshape(*members.shape[:4], -1))

    def own(self, padded: np.ndarray) -> np.ndarray:
        """[..., y, x, padded channel] to [..., channel, y, x]."""
        return np.moveaxis(padded[..., : len(self.layer.weight)], -1, -3)

    def as_output(self, sent: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(dynamics.pool(self.summing, self.own(sent)), None, "W"))


class _Scratch:
    """One thread's working memory for a layer."""

    def __init__(self, stage: _Stage, windows: int) -> None:
        self.spikes = np.empty((windows, *stage.spikes.shape[1:]), np.uint8)
        self.sent = np.empty((windows, *stage.sent.shape[1:]), np.uint8)
        self.words = [
            bits.reshape(*bits.shape[:3], -1).view(np.uint32) for bits in (self.spikes, self.sent)
        ]
        self.events = (Currents if stage.mode == Mode.COUNTS else EventList)(stage.plan)


def _on_threads(work: Callable[[], None], threads: int) -> None:
    if threads == 1:
        return work()
    with ThreadPoolExecutor(threads) as workers:
        for job in [workers.submit(work) for _ in range(threads)]:
            job.result()


def _keys(layer: Layer, windows: np.ndarray, index: int, steps: int, first: int) -> np.ndarray:
    if layer.noise == Noise():
        return np.zeros((len(windows), len(Source), steps), np.uint32)
    return step_keys(windows, index, steps, first)


def _unpacked(bits: np.ndarray) -> np.ndarray:
    """[window, y, x, step, byte] to bool [window, step, y, x, channel]."""
    return np.unpackbits(bits.transpose(0, 3, 1, 2, 4), axis=-1, bitorder="little").view(bool)
