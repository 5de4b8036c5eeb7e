"""The NIR nodes for each part of a layer, in forms that other tools' importers take."""

from typing import Any

import nir
import numpy as np

from sffl_chip.graph import Connection, Layer, Neurons
from sffl_chip.graph.dynamics import patches
from sffl_chip.graph.parts import FULL_LEAK, Pair, Shape
from sffl_chip.graph.ranges import CURRENT_LIMIT

_NEVER = 2.0**40  # the time constant of a neuron without leak, among others that have one


def neurons(given: Neurons, axes: tuple[int, ...], fires: bool) -> Any:
    """Where the current lingers, the potential's bias is a resting potential."""

    def for_each(values: Any) -> np.ndarray:
        return np.broadcast_to(values, given.bias.shape).reshape(axes).astype(np.float32)

    def time_constant(leak: Any) -> np.ndarray:
        return for_each(FULL_LEAK / np.maximum(leak, 1 / _NEVER))

    fires = fires and given.threshold is not None
    tau = time_constant(given.leak)
    threshold = for_each(np.where(given.own_threshold > CURRENT_LIMIT, np.inf, given.own_threshold))
    if given.lingers:
        tau_syn = time_constant(given.current_leak)
        fields = {"tau_mem": tau, "tau_syn": tau_syn, "r": tau, "w_in": tau_syn}
        fields["v_leak"] = for_each(given.bias) * tau
        node = nir.CubaLIF(**fields, v_threshold=threshold) if fires else nir.CubaLI(**fields)
    elif np.any(given.leak) and fires:  # Norse ignores r, so it is 1 and the threshold makes up
        node = nir.LIF(tau, for_each(1), for_each(0), threshold / tau)
    elif np.any(given.leak):
        node = nir.LI(tau, r=tau, v_leak=for_each(0))
    elif fires:  # a reset to zero keeps potentials whole, and between those > and ≥ agree
        node = nir.IF(for_each(1), threshold + 0.5 if given.reset == "zero" else threshold)
    else:
        node = nir.I(for_each(1))
    if fires and given.reset != "zero":
        node.metadata = {"reset": given.reset}
    return node


def pooling(layer: Layer) -> dict[str, Any]:
    given = layer.pooling
    if given is None:
        return {}
    if any(given.padding):  # importers drop a SumPool2d's padding, and fail on groups
        weight = np.eye(layer.shape[0])[..., None, None] * np.ones(given.size)
        nodes = {"sum": conv(layer.shape, weight, 0, given.stride, given.padding)}
    else:
        nodes = {"sum": nir.SumPool2d(*np.array([given.size, given.stride, (0, 0)]))}
    if given.kind == "or":
        ones = np.ones(layer.output_shape, np.float32)
        nodes["or"] = nir.IF(ones, ones / 2)
    return nodes


def dense(taken: tuple[int, ...], weight: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    nodes = {}
    if len(taken) > 1:
        nodes["flatten"] = nir.Flatten({"input": np.array(taken)}, -len(taken))
    matrix = weight.reshape(len(weight), -1).astype(np.float32)
    offset = np.broadcast_to(bias.ravel(), len(matrix)).astype(np.float32)
    nodes["dense"] = nir.Affine(matrix, offset) if offset.any() else nir.Linear(matrix)
    return nodes


def convolution(connection: Connection, weight: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """NIR's bias is per channel. One that varies with position comes from a plane of ones."""
    taken = connection.signal.shape
    geometry = connection.synapses.stride, connection.synapses.padding
    if (bias == bias[:, :1, :1]).all():
        return {"conv": conv(taken, weight, bias[:, 0, 0], *geometry)}

    # The first node gains a last channel, with no weights and a bias of one.
    channels, height, width = bias.shape
    widened = np.concatenate([weight, np.zeros_like(weight[:1])])
    only_the_last = np.eye(channels + 1)[-1]

    # The second passes the other channels on, and adds its response to that plane.
    kernel = _bias_kernel(bias)
    middle = kernel.shape[-1] // 2
    passing = np.zeros((channels, channels + 1, *kernel.shape[1:]))
    passing[:, :-1, middle, middle] = np.eye(channels)
    passing[:, -1] = kernel
    return {
        "conv": conv(taken, widened, only_the_last, *geometry),
        "bias": conv((channels + 1, height, width), passing, padding=(middle, middle)),
    }


def conv(
    taken: Shape, weight: np.ndarray, bias: Any = 0, stride: Pair = (1, 1), padding: Pair = (0, 0)
) -> nir.Conv2d:
    """nir takes any kernel for square, so it is made so with zeros where that changes nothing."""
    size = np.array(weight.shape[2:])
    added = size.max() - size
    added_before = (added + 1) // 2
    travel = np.add(taken[1:], np.multiply(padding, 2)) - size  # of the kernel, over the input
    new_stride = np.where(travel < stride, travel + 2, stride)  # any will do for a single position
    if np.array_equal((travel + added % 2) // new_stride, travel // new_stride):
        weight = np.pad(weight, [(0, 0), (0, 0), *zip(added_before, added // 2, strict=True)])
        stride = tuple(new_stride.tolist())
        padding = tuple((padding + added_before).tolist())
    bias = np.full(len(weight), bias, np.float32)
    return nir.Conv2d(taken[1:], weight.astype(np.float32), stride, padding, 1, 1, bias)


def response(connection: Connection, weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The current [channel, y, x] that these weights make of a signal."""
    seen = patches(connection.synapses, np.broadcast_to(values, connection.signal.shape))
    return np.einsum("oirc,iyxrc->oyx", weight, seen, optimize=True)


def _bias_kernel(bias: np.ndarray) -> np.ndarray:
    """The smallest kernel [out, size, size] whose response to zero-padded ones is `bias`."""

    def usable_taps(size: int, side: int) -> np.ndarray:
        """No more taps than positions, so that the solution is unique, and whole if the bias is."""
        reached = np.arange(side)[:, None] + np.arange(size) - size // 2
        inside = (reached >= 0) & (reached < side)
        return (inside & inside[side // 2]).astype(float)

    size = 1
    while True:
        rows, columns = (usable_taps(size, side) for side in bias.shape[1:])
        kernel = (np.linalg.pinv(rows) @ bias @ np.linalg.pinv(columns).T).round(6)
        if np.allclose(rows @ kernel @ columns.T, bias, 0, 1e-3):
            return kernel
        size += 2
