"""A circuit of one step as an int8 network in ONNX, for ONNX Runtime and OpenVINO.

In one step a neuron is a convolution and a threshold, which these runtimes do in one fused kernel.
They are spared what they would do slowly: they draw no noise, and each channel has one bias. What
is left is exact, so their readout must give the very sums of our engine on that simpler graph.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any, Literal, get_args

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graph, Layer, Noise, Output, Synapses
from sffl_chip.graph.features import check_features, named

# How a layer's groups get their input channels. Which is fastest depends on the runtime.
Grouping = Literal["gathered", "by a 1×1 convolution", "multiplied out"]
GROUPINGS = get_args(Grouping)

Runner = Callable[[np.ndarray], np.ndarray]  # from uint8 inputs to the sums [window, class]

# A spike is held as 255, and every sum is 255 times ours. So a sum that passes the threshold by
# one is already saturated, and the runtime's rounding to uint8 is the whole neuron.
_SPIKE = 255
_ZERO = 128  # of a signed input, as uint8
_WRITTEN_FOR = (
    named("synapses", "padding stride channels[]")
    | named("pooling", "kind=or padding")
    | named("neurons", "threshold leak")
    | named("output", "weight[]")
)


def simplified(graph: Graph, steps: int) -> Graph:
    """What the runtimes compute: without noise, and with each channel's bias at its centre."""
    if steps > 1 or isinstance(graph.input, Events):
        raise UserError("The int8 runtimes keep no potentials, so they run one step on an image.")
    layers = []
    for layer in graph.layers:
        _, height, width = layer.shape
        central = layer.neurons.bias[:, height // 2, width // 2, None, None]
        bias = central + np.full(layer.shape, layer.noise.phase // 2, np.int16)  # the mean noise
        layers.append(replace(layer, neurons=replace(layer.neurons, bias=bias), noise=Noise()))
    graph = replace(graph, layers=tuple(layers))
    check_features(graph, _WRITTEN_FOR, "the int8 runtimes")
    return graph


def as_bytes(frames: np.ndarray) -> np.ndarray:
    """A `Runner`'s input [window, channel, y, x], from int8 [window, 1, channel, y, x]."""
    return frames[:, 0].view(np.uint8) ^ np.uint8(_ZERO)


def on_onnx_runtime(model: bytes, threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or importing it would report to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {"input": inputs})[0]


def on_openvino(model: bytes, threads: int) -> Runner:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # likewise
    import openvino

    core = openvino.Core()
    # Its default for what is left in floats is bfloat16, which would round the sums.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda inputs: request.infer([inputs], share_inputs=True)[0]


def onnx_model(graph: Graph, windows: int, grouping: Grouping) -> bytes:
    """A `simplified` graph for so many windows, in ONNX's usual form for int8 (QDQ)."""
    from onnx import TensorProto, helper

    writer = _Writer()
    signal = writer.dequantised("input", _SPIKE, np.uint8(_ZERO))
    sent: list[str] = []
    for layer in graph.layers:
        signal = writer.layer(layer, signal, grouping, first=not sent)
        sent.append(signal)
    sums = [
        writer.readout(output, graph.layers[output.layer], sent[output.layer])
        for output in graph.outputs
    ]
    result = writer.node("Sum", *sums)
    shape = windows, *graph.input.shape
    onnx_graph = helper.make_graph(
        writer.nodes,
        "circuit",
        [helper.make_tensor_value_info("input", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, (windows, None))],
        writer.constants,
    )
    opset = helper.make_opsetid("", 17)
    return helper.make_model(onnx_graph, opset_imports=[opset], ir_version=8).SerializeToString()


class _Writer:
    """Collects ONNX nodes. Its methods take and give the names of tensors."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is no name becomes a constant."""
        from onnx import helper, numpy_helper

        names = []
        for value in inputs:
            if not isinstance(value, str):
                name = f"constant {len(self.constants)}"
                self.constants.append(numpy_helper.from_array(np.asarray(value), name))
                value = name
            names.append(value)
        output = f"{operator} {len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def dequantised(self, integers: Any, scale: float, zero: np.integer) -> str:
        return self.node("DequantizeLinear", integers, np.float32(scale), zero)

    def rounded(self, values: str, scale: float = 1) -> str:
        """To uint8 multiples of `scale`. This marks what a runtime should keep in 8 bits."""
        integers = self.node("QuantizeLinear", values, np.float32(scale), np.uint8(0))
        return self.dequantised(integers, scale, np.uint8(0))

    def layer(self, layer: Layer, signal: str, grouping: Grouping, first: bool) -> str:
        synapses = layer.connection.synapses
        if synapses.channels is not None:
            inputs = layer.connection.signal.shape[0]
            signal, synapses = self._grouped(signal, synapses, inputs, grouping)
        bias = layer.neurons.bias[:, 0, 0].astype(np.int32) - layer.threshold
        input_scale = _SPIKE if first else 1
        bias = bias if first else _SPIKE * bias
        spikes = self._convolved(signal, synapses, self.dequantised(bias, input_scale, np.int32(0)))
        if not layer.pooling:
            return spikes
        pooling = layer.pooling
        geometry = {"strides": pooling.stride, "pads": 2 * pooling.padding}
        return self.rounded(self.node("MaxPool", spikes, kernel_shape=pooling.size, **geometry))

    def readout(self, output: Output, layer: Layer, spikes: str) -> str:
        """Equal cells whose counts fit a byte are counted first. Else each position is weighted."""
        assert output.weight is not None and output.cells
        shape = layer.output_shape
        cell, remainders = np.divmod(shape[1:], output.cells)
        area = prod(cell.tolist())
        weight = output.weight
        if remainders.any() or area > _SPIKE:
            area = 1
            weight = output.spread(shape)
        unit = _SPIKE / area  # of one spike, in the mean over a cell
        if area > 1:
            means = self.node("AveragePool", spikes, kernel_shape=cell, strides=cell)
            spikes = self.rounded(means, unit)
        step = unit if area > 1 else 1
        # The runtimes hold channels last, so in this order nothing need move.
        features = self.rounded(self.node("Transpose", spikes, perm=(0, 2, 3, 1)), step)
        features = self.rounded(self.node("Reshape", features, np.array([0, -1])), step)
        matrix = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        return self.node("MatMul", features, self.dequantised(matrix, area / _SPIKE, np.int8(0)))

    def _grouped(
        self, spikes: str, synapses: Synapses, inputs: int, grouping: Grouping
    ) -> tuple[str, Synapses]:
        """The input and the synapses of the convolution that stands for synapses in groups."""
        assert synapses.channels is not None
        channels = synapses.channels.ravel()
        if grouping == "multiplied out":
            return spikes, replace(synapses, weight=synapses.ungrouped(inputs), channels=None)
        if grouping == "gathered":
            return self.rounded(self.node("Gather", spikes, channels, axis=1)), synapses
        one_hot = np.eye(inputs, dtype=np.int8)[channels, :, None, None]
        return self._convolved(spikes, Synapses(one_hot)), synapses

    def _convolved(self, signal: str, synapses: Synapses, *bias: str) -> str:
        weight = self.dequantised(synapses.weight, 1, np.int8(0))
        groups = 1 if synapses.channels is None else len(synapses.channels)
        geometry = {"strides": synapses.stride, "pads": 2 * synapses.padding, "group": groups}
        return self.rounded(self.node("Conv", signal, weight, *bias, **geometry))
