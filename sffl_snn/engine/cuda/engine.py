"""Runs each layer as one convolution over all steps, then one neuron kernel."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from sffl_chip.circuit import Layer
from sffl_chip.circuit.network import FULL_LEAK
from sffl_chip.circuit.stream import neuron_table, step_keys
from sffl_chip.errors import UserError
from sffl_snn.engine.base import Engine, Response
from sffl_snn.engine.cuda.kernels import convolve, fire
from sffl_snn.engine.stream import as_bits, transmit

_UPDATES_AT_ONCE = 2**28  # neurons · steps · windows: about 1.5 GB
_INDEX_LIMIT = 2**31 - 1


class CudaEngine(Engine):
    """Under TRITON_INTERPRET=1 it also runs on a CPU, slowly, which is how its logic is tested."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._loaded: WeakKeyDictionary[Layer, _DeviceLayer] = WeakKeyDictionary()

    def _run(
        self, layers: Sequence[Layer], shown: np.ndarray, keys: np.ndarray, steps: int, record: bool
    ) -> Response:
        updates = steps * max(shown[0, 0].size, *(layer.bias.size for layer in layers))
        if updates > _INDEX_LIMIT:
            raise UserError(
                f"A window has {updates:,} neuron updates in one layer; the limit on a GPU is "
                f"{_INDEX_LIMIT:,}. Use fewer steps or smaller images."
            )
        for layer in layers:
            if layer not in self._loaded:
                self._loaded[layer] = _DeviceLayer(layer, self.device)
        response = Response.zeros(layers, len(keys), steps, record, self.device)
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
                response.counts[index][part] = outputs.sum(1, dtype=torch.int16).movedim(-1, 1)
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

        self.noise, self.kept = layer.noise, FULL_LEAK - layer.leak
        self.pool, self.stride, self.padding = layer.pool, layer.pool_stride, layer.pool_padding
        self.weight, self.bias = channels_last(layer.weight), channels_last(layer.bias).int()
        self.thresholds = torch.full_like(self.bias, layer.threshold)
        if layer.thresholds is not None:
            self.thresholds = channels_last(layer.thresholds).int()
        self.table = channels_last(as_bits(neuron_table(layer.shape)))
        self.output_table = channels_last(as_bits(neuron_table(layer.output_shape)))

    def convolve(self, signal: Tensor) -> Tensor:
        out, size, _, channels = self.weight.shape
        currents = signal.new_empty((*signal.shape[:-1], out), dtype=torch.int32)
        places, columns = signal.numel() // channels, 128 if out > 64 else 64
        depth = next(depth for depth in (128, 64, 32) if channels % depth == 0 or depth == 32)
        grid = triton.cdiv(places, 128), triton.cdiv(out, columns)
        shape = (*signal.shape[2:], out, size, 128, columns, depth)
        convolve[grid](signal, self.weight, currents, places, *shape, num_warps=8)
        return currents

    def fire(self, currents: Tensor, keys: Tensor, fired: Tensor) -> Tensor:
        (windows, frames), steps, noise = currents.shape[:2], keys.shape[-1], self.noise
        spikes = currents.new_empty((windows, steps, *self.bias.shape), dtype=torch.bool)
        arrays = currents, self.bias, self.thresholds, self.table, keys, spikes, fired
        levels = self.kept, noise.phase, noise.membrane, noise.shared, noise.threshold
        neurons, block = self.bias.numel(), 1024
        fire[(windows * triton.cdiv(neurons, block),)](
            *arrays, steps, frames, *levels, neurons, block
        )
        return spikes

    def send(self, spikes: Tensor, keys: Tensor) -> Tensor:
        """Pooling and transmission noise."""
        (top, left), (height, width, channels) = self.padding, self.output_table.shape
        words = spikes.view(torch.uint8 if channels % 8 else torch.int64)  # 8 neurons an OR
        padded = F.pad(words, (0, 0, left, left, top, top)) if top or left else words
        pooled = words.new_zeros((*words.shape[:2], height, width, words.shape[-1]))
        for y, x in np.ndindex(self.pool, self.pool):
            pooled |= padded[:, :, y :: self.stride, x :: self.stride][:, :, :height, :width]
        outputs = pooled.view(torch.bool)
        if self.noise.failure or self.noise.delay:
            late = torch.zeros_like(outputs[:, 0])
            for step in range(outputs.shape[1]):
                outputs[:, step], late = transmit(
                    self.noise, self.output_table, keys[..., step], outputs[:, step], late
                )
        return outputs
