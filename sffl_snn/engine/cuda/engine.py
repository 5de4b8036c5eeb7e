"""Runs each layer as one convolution over all steps, then one neuron kernel."""

import logging
from collections.abc import Callable
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from sffl_chip.graph import Graph, Layer, Pooling, State, Stimulus
from sffl_chip.graph.dynamics import shifted
from sffl_chip.graph.features import NOISE, OUTPUTS, POOLING, SYNAPSES, missing_features, named
from sffl_chip.graph.hashing import neuron_table
from sffl_chip.graph.parts import FULL_LEAK
from sffl_snn.engine.cuda.kernels import convolve, fire
from sffl_snn.engine.draws import as_bits, device_keys, transmit
from sffl_snn.engine.modules import ModuleEngine
from sffl_snn.engine.tensors import Signals, largest_signal

log = logging.getLogger("sffl_snn")

_INDEX_LIMIT = 2**31 - 1  # the kernels index with int32
_POSITIONS_A_TILE = 128  # of the convolution's matrix product
_NEURONS_A_BLOCK = 1024
_POOLS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], int]] = {  # with their padding
    "or": (torch.bitwise_or, 0),
    "sum": (torch.add, 0),
    "max": (torch.maximum, -(2**31)),
}
_IN_KERNELS = (SYNAPSES | POOLING | NOISE | OUTPUTS) - {"output.quantity=potential"}
_IN_KERNELS |= named("neurons", "threshold thresholds[] leak reset=subtract reset=subtract_delayed")


class CudaEngine(ModuleEngine):
    """Its kernels run whole windows of a chain. The torch modules run all else, and it says so.

    Under TRITON_INTERPRET=1 it also runs on a CPU, slowly, which is how its logic is tested.
    """

    name = "the GPU engine"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._loaded: WeakKeyDictionary[Layer, _DeviceLayer] = WeakKeyDictionary()
        self._reported: set[str] = set()

    def _signals(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, Signals]:
        obstacle = _obstacle(graph, stimulus, state)
        if obstacle is None:
            # Triton launches on the current GPU, wherever the tensors are. -1 selects none.
            with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1):
                return None, self._run_kernels(graph, stimulus)
        if obstacle not in self._reported:
            self._reported.add(obstacle)
            log.warning("The GPU kernels cannot run %s, so slower torch modules do.", obstacle)
        return super()._signals(graph, stimulus, state)

    def _run_kernels(self, graph: Graph, stimulus: Stimulus) -> Signals:
        signal = torch.tensor(stimulus.frames, device=self.device).movedim(2, -1).contiguous()
        keys = device_keys(stimulus, len(graph.layers), 0, self.device)
        signals: Signals = {}
        for index, layer in enumerate(graph.layers):
            if layer not in self._loaded:
                self._loaded[layer] = _DeviceLayer(layer, self.device)
            loaded = self._loaded[layer]
            spikes = loaded.fire(loaded.convolve(signal), keys[index])
            sent = loaded.send(spikes, keys[index])
            signals[index, "spikes"] = spikes.movedim(-1, 2)
            signals[index, "sent"] = sent.movedim(-1, 2)
            signal = sent.view(torch.int8)
        return signals


def _obstacle(graph: Graph, stimulus: Stimulus, state: State | None) -> str | None:
    """What keeps the kernels from running this call, in words."""
    if state:
        return "a stream"
    if len(stimulus.keys) * stimulus.steps * largest_signal(graph) > _INDEX_LIMIT:
        return "a window as large as this"
    return next(iter(missing_features(graph, _IN_KERNELS).values()), None)


class _DeviceLayer:
    """A layer's arrays on the device. Signals are [window, frame or step, y, x, channel].

    It must not refer to the `Layer` itself: the engine drops it when that is garbage.
    """

    def __init__(self, layer: Layer, device: torch.device) -> None:
        def channels_last(array: np.ndarray | Tensor) -> Tensor:
            return torch.as_tensor(array, device=device).movedim(-3, -1).contiguous()

        self.connection = layer.connection
        self.neurons = layer.neurons
        self.noise = layer.noise
        self.or_pooling = layer.pools("or")
        self.sum_pooling = layer.pools("sum")
        inputs = self.connection.signal.shape[0]
        self.weight = channels_last(self.connection.synapses.ungrouped(inputs))
        self.bias = channels_last(layer.neurons.bias).int()
        self.thresholds = channels_last(np.full(layer.shape, layer.neurons.own_threshold, np.int32))
        self.table = channels_last(as_bits(neuron_table(layer.shape)))
        self.sent_table = channels_last(as_bits(neuron_table(layer.transmitted_shape)))

    def convolve(self, signal: Tensor) -> Tensor:
        """int32 currents from an int8 signal."""
        synapses = self.connection.synapses
        out, out_height, out_width = self.connection.sum_shape
        windows, frames, height, width, inputs = signal.shape
        sums = signal.new_empty((windows, frames, out_height, out_width, out), dtype=torch.int32)
        places = sums.numel() // out
        channels_a_tile = 128 if out > 64 else 64
        # A tile that divides the input channels lies at one kernel position, and loads faster.
        taps_a_tile = next((size for size in (128, 64) if inputs % size == 0), 32)
        grid = triton.cdiv(places, _POSITIONS_A_TILE), triton.cdiv(out, channels_a_tile)
        shapes = height, width, inputs, out_height, out_width, out
        geometry = *synapses.size, *synapses.stride, *synapses.padding
        tile = _POSITIONS_A_TILE, channels_a_tile, taps_a_tile
        convolve[grid](signal, self.weight, sums, places, *shapes, *geometry, *tile, num_warps=8)
        if synapses.shift:
            sums = shifted(sums, synapses.shift)
        return _pool(synapses.pooling, sums)

    def fire(self, currents: Tensor, keys: Tensor) -> Tensor:
        """The neurons' spikes. `keys` are [window, source, step]."""
        windows, frames = currents.shape[:2]
        steps = keys.shape[-1]
        neurons = self.bias.numel()
        spikes = currents.new_empty((windows, steps, *self.bias.shape), dtype=torch.bool)
        grid = (windows * triton.cdiv(neurons, _NEURONS_A_BLOCK),)
        arrays = currents, self.bias, self.thresholds, self.table, keys, spikes
        fire[grid](
            *arrays,
            steps=steps,
            frames=frames,
            kept=FULL_LEAK - self.neurons.leak,
            phase=self.noise.phase,
            membrane=self.noise.membrane,
            shared=self.noise.shared,
            jitter=self.noise.threshold,
            gaussian=self.noise.gaussian,
            HAS_GAUSSIAN=self.noise.gaussian > 0,
            RESET=self.neurons.reset,
            NEURONS=neurons,
            BLOCK=_NEURONS_A_BLOCK,
        )
        return spikes

    def send(self, spikes: Tensor, keys: Tensor) -> Tensor:
        """Pooling and transmission noise."""
        words = spikes.view(torch.uint8 if spikes.size(4) % 8 else torch.int64)  # 8 neurons an OR
        sent = _pool(self.or_pooling, words).view(torch.bool)
        if self.noise.failure or self.noise.delay:
            sent = sent.clone()
            late = torch.zeros_like(sent[:, 0])
            for step in range(sent.shape[1]):
                sent[:, step], late = transmit(
                    self.noise, self.sent_table, keys[..., step], sent[:, step], late
                )
        if self.sum_pooling:
            return _pool(self.sum_pooling, sent.view(torch.uint8))
        return sent


def _pool(pooling: Pooling | None, values: Tensor) -> Tensor:
    """`dynamics.pool` on [window, step, y, x, channel]."""
    if pooling is None:
        return values
    combine, neutral = _POOLS[pooling.kind]
    top, left = pooling.padding
    if top or left:
        values = F.pad(values, (0, 0, left, left, top, top), value=neutral)
    for axis, size, stride in zip((2, 3), pooling.size, pooling.stride, strict=True):
        values = values.unfold(axis, size, stride)
    return reduce(combine, [values[..., y, x] for y, x in np.ndindex(pooling.size)]).contiguous()
