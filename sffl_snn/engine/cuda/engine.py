"""Runs each layer as one convolution over all steps, then one neuron kernel."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from sffl_chip.circuit import Layer, Pooling
from sffl_chip.circuit.network import FULL_LEAK
from sffl_chip.circuit.stream import neuron_table, step_keys
from sffl_chip.errors import UserError
from sffl_snn.engine.base import Engine, Response, output_type
from sffl_snn.engine.cuda.kernels import convolve, fire
from sffl_snn.engine.stream import as_bits, transmit

_UPDATES_AT_ONCE = 2**28  # neurons · steps · windows: about 1.5 GB
_INDEX_LIMIT = 2**31 - 1
_POOLS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], int]] = {
    "or": (torch.bitwise_or, 0),
    "sum": (torch.add, 0),
    "max_current": (torch.maximum, -(2**31)),
}


class CudaEngine(Engine):
    """Under TRITON_INTERPRET=1 it also runs on a CPU, slowly, which is how its logic is tested."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._loaded: WeakKeyDictionary[Layer, _DeviceLayer] = WeakKeyDictionary()

    def _run(
        self,
        layers: Sequence[Layer],
        shown: np.ndarray,
        keys: np.ndarray,
        edges: np.ndarray,
        record: bool,
    ) -> Response:
        steps = int(edges[-1])
        updates = steps * max(shown[0, 0].size, *(prod(layer.current_shape) for layer in layers))
        if updates > _INDEX_LIMIT:
            raise UserError(
                f"A window has {updates:,} neuron updates in one layer; the limit on a GPU is "
                f"{_INDEX_LIMIT:,}. Use fewer steps or smaller images."
            )
        for layer in layers:
            if layer not in self._loaded:
                self._loaded[layer] = _DeviceLayer(layer, self.device)
        response = Response.zeros(layers, len(keys), edges, record, self.device)
        counts = [each.unflatten(0, (len(keys), -1)) for each in response.counts]
        inputs = torch.as_tensor(shown, device=self.device).movedim(2, -1).contiguous()
        stream = np.stack([step_keys(keys, index, steps) for index in range(len(layers))])
        layer_keys = as_bits(stream).to(self.device)
        chunk = max(1, _UPDATES_AT_ONCE // updates)
        for start in range(0, len(keys), chunk):
            part = slice(start, start + chunk)
            signal = inputs[part]
            for index, layer in enumerate(layers):
                loaded, now = self._loaded[layer], layer_keys[index, part]
                spikes = loaded.fire(loaded.convolve(signal), now, response.fired[index][part])
                outputs = loaded.send(spikes, now)
                for own, during in enumerate(outputs.split(np.diff(edges).tolist(), 1)):
                    counts[index][part, own] = during.sum(1, dtype=torch.int16).movedim(-1, 1)
                if record:
                    response.spikes[index][part] = spikes.movedim(-1, 2)
                    response.outputs[index][part] = outputs.movedim(-1, 2)
                signal = outputs.view(torch.int8)
        return response


class _DeviceLayer:
    """A layer's arrays on the device. Signals are [window, frame or step, y, x, channel]."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        def channels_last(array: np.ndarray | Tensor) -> Tensor:
            return torch.as_tensor(array, device=device).movedim(-3, -1).contiguous()

        self.layer, self.noise = layer, layer.noise
        self.weight, self.bias = channels_last(layer.weight), channels_last(layer.bias).int()
        self.thresholds = torch.full_like(self.bias, layer.threshold)
        if layer.neurons.thresholds is not None:
            self.thresholds = channels_last(layer.neurons.thresholds).int()
        self.table = channels_last(as_bits(neuron_table(layer.shape)))
        self.sent_table = channels_last(as_bits(neuron_table(layer.sent_shape)))

    def convolve(self, signal: Tensor) -> Tensor:
        synapses, (out, height, width) = self.layer.synapses, self.layer.current_shape
        currents = signal.new_empty((*signal.shape[:2], height, width, out), dtype=torch.int32)
        places, columns, channels = currents.numel() // out, 128 if out > 64 else 64, signal.size(4)
        depth = next(depth for depth in (128, 64, 32) if channels % depth == 0 or depth == 32)
        grid = triton.cdiv(places, 128), triton.cdiv(out, columns)
        geometry = *synapses.size, *synapses.stride, *synapses.padding
        shape = (*signal.shape[2:], height, width, out, *geometry, 128, columns, depth)
        convolve[grid](signal, self.weight, currents, places, *shape, num_warps=8)
        if synapses.shift:
            currents >>= synapses.shift
        return _pool(self.layer.pools("max_current"), currents)

    def fire(self, currents: Tensor, keys: Tensor, fired: Tensor) -> Tensor:
        (windows, frames), steps, noise = currents.shape[:2], keys.shape[-1], self.noise
        spikes = currents.new_empty((windows, steps, *self.bias.shape), dtype=torch.bool)
        arrays = currents, self.bias, self.thresholds, self.table, keys, spikes, fired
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
        return summed.view(output_type(self.layer))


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
