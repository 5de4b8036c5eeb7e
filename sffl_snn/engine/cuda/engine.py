"""Runs each layer as one convolution over all steps, then one neuron kernel."""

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
from sffl_chip.graph.features import features
from sffl_chip.graph.hashing import neuron_table, step_keys
from sffl_chip.graph.parts import FULL_LEAK
from sffl_snn.engine.cuda.kernels import convolve, fire
from sffl_snn.engine.draws import as_bits, transmit
from sffl_snn.engine.modules import ModuleEngine
from sffl_snn.engine.tensors import Signals, largest_signal

_INDEX_LIMIT = 2**31 - 1
_POOLS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], int]] = {
    "or": (torch.bitwise_or, 0),
    "sum": (torch.add, 0),
    "max": (torch.maximum, -(2**31)),
}
_IN_KERNELS = {
    *(f"synapses.{name}" for name in ("stride", "padding", "shift", "channels[]")),
    *(f"pooling.{name}" for name in ("kind=max", "kind=or", "kind=sum", "padding")),
    *(f"neurons.{name}" for name in ("threshold", "thresholds[]", "leak")),
    *(f"neurons.reset={name}" for name in ("subtract", "subtract_delayed")),
    *(f"noise.{name}" for name in ("phase", "membrane", "gaussian", "shared", "threshold")),
    *(f"noise.{name}" for name in ("failure", "delay", "quantum", "dropout")),
}


class CudaEngine(ModuleEngine):
    """Its kernels run whole windows of a chain, and the torch modules run all else.

    Under TRITON_INTERPRET=1 it also runs on a CPU, slowly, which is how its logic is tested.
    """

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._loaded: WeakKeyDictionary[Layer, _DeviceLayer] = WeakKeyDictionary()

    def _signals(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, Signals]:
        layers, steps = graph.layers, stimulus.steps
        used = {name for index in range(len(layers)) for name in features(graph, index)}
        if (
            state
            or used - _IN_KERNELS
            or any(output.quantity == "potential" for output in graph.outputs)
            or len(stimulus.keys) * steps * largest_signal(graph) > _INDEX_LIMIT
        ):
            return super()._signals(graph, stimulus, state)
        signal = torch.tensor(stimulus.frames, device=self.device).movedim(2, -1).contiguous()
        hashes = np.stack([step_keys(stimulus.keys, index, steps) for index in range(len(layers))])
        signals: Signals = {}
        for index, (layer, keys) in enumerate(
            zip(layers, as_bits(hashes).to(self.device), strict=True)
        ):
            if layer not in self._loaded:
                self._loaded[layer] = _DeviceLayer(layer, self.device)
            loaded = self._loaded[layer]
            spikes = loaded.fire(loaded.convolve(signal), keys)
            sent = loaded.send(spikes, keys)
            signals[index, "spikes"], signals[index, "sent"] = (
                spikes.movedim(-1, 2),
                sent.movedim(-1, 2),
            )
            signal = sent.view(torch.int8)
        return None, signals


class _DeviceLayer:
    """A layer's arrays on the device. Signals are [window, frame or step, y, x, channel]."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        def channels_last(array: np.ndarray | Tensor) -> Tensor:
            return torch.as_tensor(array, device=device).movedim(-3, -1).contiguous()

        self.layer, self.noise = layer, layer.noise
        self.synapses = layer.connection.synapses
        self.weight = channels_last(self.synapses.ungrouped(layer.connection.signal.shape[0]))
        self.bias = channels_last(layer.neurons.bias).int()
        self.thresholds = channels_last(np.full(layer.shape, layer.neurons.own_threshold, np.int32))
        self.table = channels_last(as_bits(neuron_table(layer.shape)))
        self.sent_table = channels_last(as_bits(neuron_table(layer.transmitted_shape)))

    def convolve(self, signal: Tensor) -> Tensor:
        synapses, (out, height, width) = self.synapses, self.layer.connection.sum_shape
        currents = signal.new_empty((*signal.shape[:2], height, width, out), dtype=torch.int32)
        places, columns, channels = currents.numel() // out, 128 if out > 64 else 64, signal.size(4)
        depth = next(depth for depth in (128, 64, 32) if channels % depth == 0 or depth == 32)
        grid = triton.cdiv(places, 128), triton.cdiv(out, columns)
        geometry = *synapses.size, *synapses.stride, *synapses.padding
        shape = (*signal.shape[2:], height, width, out, *geometry, 128, columns, depth)
        convolve[grid](signal, self.weight, currents, places, *shape, num_warps=8)
        if synapses.shift:
            currents = currents >> max(synapses.shift, 0) << max(-synapses.shift, 0)
        return _pool(synapses.pooling, currents)

    def fire(self, currents: Tensor, keys: Tensor) -> Tensor:
        (windows, frames), steps, noise = currents.shape[:2], keys.shape[-1], self.noise
        spikes = currents.new_empty((windows, steps, *self.bias.shape), dtype=torch.bool)
        arrays = currents, self.bias, self.thresholds, self.table, keys, spikes
        levels = noise.phase, noise.membrane, noise.shared, noise.threshold, noise.gaussian
        kept, kinds = (
            FULL_LEAK - self.layer.neurons.leak,
            (noise.gaussian > 0, self.layer.neurons.reset),
        )
        neurons, block = self.bias.numel(), 1024
        fire[(windows * triton.cdiv(neurons, block),)](
            *arrays, steps, frames, kept, *levels, *kinds, neurons, block
        )
        return spikes

    def send(self, spikes: Tensor, keys: Tensor) -> Tensor:
        """Pooling and transmission noise."""
        words = spikes.view(torch.uint8 if spikes.size(4) % 8 else torch.int64)  # 8 neurons an OR
        outputs = _pool(self.layer.pools("or"), words).view(torch.bool)
        if self.noise.failure or self.noise.delay:
            outputs, late = outputs.clone(), torch.zeros_like(outputs[:, 0])
            for step in range(outputs.shape[1]):
                outputs[:, step], late = transmit(
                    self.noise, self.sent_table, keys[..., step], outputs[:, step], late
                )
        summed = _pool(self.layer.pools("sum"), outputs.view(torch.uint8))
        return summed if self.layer.pools("sum") else outputs


def _pool(pooling: Pooling | None, values: Tensor) -> Tensor:
    """`dynamics.pool` on [window, step, y, x, channel]."""
    if pooling is None:
        return values
    (top, left), (combine, neutral) = pooling.padding, _POOLS[pooling.kind]
    if top or left:
        values = F.pad(values, (0, 0, left, left, top, top), value=neutral)
    for axis, size, stride in zip((2, 3), pooling.size, pooling.stride, strict=True):
        values = values.unfold(axis, size, stride)
    return reduce(combine, [values[..., y, x] for y, x in np.ndindex(pooling.size)]).contiguous()
