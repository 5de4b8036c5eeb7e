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

    def own(values: Any) -> np.ndarray:
        return np.broadcast_to(values, given.bias.shape).reshape(axes).astype(np.float32)

    tau, synapse = (
        own(FULL_LEAK / np.maximum(n, 1 / _NEVER)) for n in (given.leak, given.current_leak)
    )
    kind, fields = "I", {"r": own(1)}
    if given.lingers:
        fields = {
            "tau_mem": tau,
            "tau_syn": synapse,
            "w_in": synapse,
            "v_leak": own(given.bias) * tau,
        }
        kind, fields = "CubaLI", fields | {"r": tau}
    elif np.any(given.leak):
        kind, fields = "LI", {"tau": tau, "r": tau, "v_leak": own(0)}
    if given.threshold is None or not fires:
        return getattr(nir, kind)(**fields)
    whole = kind == "I" and given.reset == "zero"  # between whole potentials, > and ≥ agree
    threshold = np.where(
        given.own_threshold > CURRENT_LIMIT, np.inf, given.own_threshold + whole / 2
    )
    node = getattr(nir, kind + "F")(**fields, v_threshold=own(threshold))
    node.metadata = {} if given.reset == "zero" else {"reset": given.reset}
    return node


def pooling(layer: Layer) -> dict[str, Any]:
    if (given := layer.pooling) is None:
        return {}
    if any(given.padding):  # importers drop a SumPool2d's padding, and fail on groups
        weight = np.eye(layer.shape[0])[..., None, None] * np.ones(given.size)
        nodes = {"sum": conv(layer.shape, weight, 0, given.stride, given.padding)}
    else:
        nodes = {"sum": nir.SumPool2d(*np.array([given.size, given.stride, (0, 0)]))}
    ones = np.ones(layer.output_shape, np.float32)
    return nodes | ({"or": nir.IF(ones, ones / 2)} if given.kind == "or" else {})


def dense(taken: tuple[int, ...], weight: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    nodes = {"flatten": nir.Flatten({"input": np.array(taken)}, -len(taken))} if taken[1:] else {}
    matrix = weight.reshape(len(weight), -1).astype(np.float32)
    offset = np.broadcast_to(bias.ravel(), len(matrix)).astype(np.float32)
    return nodes | {"dense": nir.Affine(matrix, offset) if offset.any() else nir.Linear(matrix)}


def convolution(connection: Connection, weight: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """NIR's bias is per channel. One that varies with position comes from a plane of ones."""
    taken, geometry = (
        connection.signal.shape,
        (connection.synapses.stride, connection.synapses.padding),
    )
    if np.array_equal(bias, np.broadcast_to(bias[:, :1, :1], bias.shape)):
        return {"conv": conv(taken, weight, bias[:, 0, 0], *geometry)}
    kernel, widened = _bias_kernel(bias), np.zeros((len(bias) + 1, taken[0], *weight.shape[2:]))
    widened[:-1], side = weight, kernel.shape[-1]
    passing = np.zeros((len(bias), len(widened), side, side))
    passing[:, :-1, side // 2, side // 2], passing[:, -1] = np.eye(len(bias)), kernel
    return {
        "conv": conv(taken, widened, np.eye(len(widened))[-1], *geometry),
        "bias": conv((len(widened), *bias.shape[1:]), passing, 0, (1, 1), (side // 2, side // 2)),  # type: ignore[arg-type]
    }


def conv(
    taken: Shape, weight: np.ndarray, bias: Any = 0, stride: Pair = (1, 1), padding: Pair = (0, 0)
) -> nir.Conv2d:
    """nir takes any kernel for square, so it is made so with zeros where that changes nothing."""
    extra = max(weight.shape[2:]) - np.array(weight.shape[2:])
    room = np.add(taken[1:], np.multiply(padding, 2)) - weight.shape[2:]
    steps = np.where(room < stride, room + 2, stride)  # any will do for a single position
    if np.array_equal((room + extra % 2) // steps, room // steps):
        weight = np.pad(weight, [(0, 0), (0, 0), *(((n + 1) // 2, n // 2) for n in extra)])
        stride, padding = tuple(steps.tolist()), tuple((padding + (extra + 1) // 2).tolist())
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
        reached, middle = np.arange(side)[:, None] + np.arange(size) - size // 2, side // 2
        inside = (reached >= 0) & (reached < side)
        return (inside & inside[middle]).astype(float)

    size = 1
    while True:
        rows, columns = (usable_taps(size, side) for side in bias.shape[1:])
        kernel = (np.linalg.pinv(rows) @ bias @ np.linalg.pinv(columns).T).round(6)
        if np.allclose(rows @ kernel @ columns.T, bias, 0, 1e-3):
            return kernel
        size += 2
