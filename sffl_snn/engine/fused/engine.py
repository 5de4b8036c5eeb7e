"""Runs the kernels over windows, on as many threads as torch uses."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np
import torch

from sffl_chip.circuit import Layer
from sffl_chip.circuit.noise import shared_current
from sffl_chip.circuit.stream import Source, step_keys
from sffl_snn.engine.base import Engine, Response
from sffl_snn.engine.fused.kernels import list_events, neuron_kernel, pool, send
from sffl_snn.engine.fused.plan import Plan, make_plan


class FusedEngine(Engine):
    device = torch.device("cpu")

    def __init__(self) -> None:
        self._plans: WeakKeyDictionary[Layer, Plan] = WeakKeyDictionary()

    def _run(
        self, layers: Sequence[Layer], shown: np.ndarray, keys: np.ndarray, steps: int, record: bool
    ) -> Response:
        stages, channels = [], None
        for index, layer in enumerate(layers):
            if layer not in self._plans:
                self._plans[layer] = make_plan(layer, channels)
            stages.append(
                _Stage(layer, self._plans[layer], step_keys(keys, index, steps), index == 0, record)
            )
            channels = stages[-1].counts.shape[-1]
        reach = layers[0].weight.shape[-1] // 2
        frames = np.pad(
            shown.transpose(0, 1, 3, 4, 2), [(0, 0)] * 2 + [(reach, reach)] * 2 + [(0, 0)]
        )
        frames = np.ascontiguousarray(frames)
        waiting = iter(range(len(keys)))

        def work() -> None:
            scratch = [_Scratch(stage) for stage in stages]
            for window in waiting:
                source, starts = frames[window], scratch[0].starts
                for stage, mine in zip(stages, scratch, strict=True):
                    stage.run(window, source, starts, mine)
                    if stage is not stages[-1]:
                        source, starts = mine.events, mine.starts
                        list_events(mine.outputs, source, starts)

        threads = min(torch.get_num_threads(), len(keys))
        with ThreadPoolExecutor(threads) as workers:
            for job in [workers.submit(work) for _ in range(threads)]:
                job.result()
        return Response(
            [stage.channels_first(stage.counts) for stage in stages],
            [torch.from_numpy(stage.fired) for stage in stages],
            [stage.unpacked(stage.spikes) for stage in stages if record],
            [stage.unpacked(stage.outputs) for stage in stages if record],
        )


class _Stage:
    """One layer's inputs and results for all windows."""

    def __init__(
        self, layer: Layer, plan: Plan, keys: np.ndarray, graded: bool, record: bool
    ) -> None:
        windows, _, steps = keys.shape
        self.layer, self.plan, self.keys, self.record = layer, plan, keys, record
        self.fire = neuron_kernel(plan.bias.shape[-1] // len(plan.weight), graded)
        self.shared = shared_current(layer.noise, keys[:, Source.SHARED])
        self.counts = np.empty((windows, *plan.output_table.shape), np.int16)
        self.fired = np.empty(windows, np.int64)
        self.spikes, self.outputs = (
            np.empty((windows * record, height, width, steps, channels // 8), np.uint8)
            for height, width, channels in (plan.table.shape, plan.output_table.shape)
        )

    def run(self, window: int, source: np.ndarray, starts: np.ndarray, scratch: "_Scratch") -> None:
        plan, keys = self.plan, self.keys[window]
        self.fired[window] = self.fire(
            plan, source, starts, keys, self.shared[window], scratch.spikes
        )
        pool(plan, *scratch.words)
        send(plan, keys, scratch.outputs, self.counts[window])
        if self.record:
            self.spikes[window], self.outputs[window] = scratch.spikes, scratch.outputs

    def channels_first(self, padded: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(padded[..., : len(self.layer.weight)]).movedim(-1, -3)

    def unpacked(self, bits: np.ndarray) -> torch.Tensor:
        spikes = np.unpackbits(bits.transpose(0, 3, 1, 2, 4), axis=-1, bitorder="little")
        return self.channels_first(spikes.view(bool))


class _Scratch:
    """One thread's working memory for a layer."""

    def __init__(self, stage: _Stage) -> None:
        self.spikes = np.empty(stage.spikes.shape[1:], np.uint8)
        self.outputs = np.empty(stage.outputs.shape[1:], np.uint8)
        self.words = [
            bits.reshape(*bits.shape[:2], -1).view(np.uint32)
            for bits in (self.spikes, self.outputs)
        ]
        height, width, steps, _ = self.outputs.shape
        self.events = np.empty(8 * (self.outputs.size + 1), np.uint32)
        self.starts = np.empty((height, steps, width + 1), np.uint32)
