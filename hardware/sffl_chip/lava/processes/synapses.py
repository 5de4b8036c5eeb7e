"""Lava's `Conv` and `Dense` with fast models. As subclasses, they need no special RunConfig.

`lanes` is () or a leading axis of the ports, along which several windows run side by side.
"""

from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.variable import Var
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import AbstractPyConvModel, PyConvModelFixed
from lava.proc.conv.process import Conv
from lava.proc.dense.models import AbstractPyDenseModelBitAcc
from lava.proc.dense.process import Dense
from numpy.lib.stride_tricks import sliding_window_view

_EXACT_IN_FLOAT32 = 2**24
_WORTH_NUMBA = 2**27  # products in a step, since numba takes about a second to start


class FastConv(Conv):
    """For a circuit's layers only: one group, and sums within the checked range.

    Unlike Lava's own, it applies a negative `weight_exp`.
    """

    def __init__(self, *, lanes: tuple[int, ...], **settings: Any) -> None:
        super().__init__(**settings)
        self.s_in = InPort(lanes + self.input_shape)
        self.a_out = OutPort(lanes + self.output_shape)
        self.a_buf = Var(self.a_out.shape, init=0)


class FastDense(Dense):
    """For a circuit's dense layers and readout only, with `graph.exact_weights`."""

    def __init__(self, *, lanes: tuple[int, ...], **settings: Any) -> None:
        super().__init__(**settings)
        outputs, inputs = self.weights.shape
        self.s_in = InPort((*lanes, inputs))
        self.a_out = OutPort((*lanes, outputs))
        self.a_buff = Var(self.a_out.shape, init=0)


@implements(proc=FastConv, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FastConvModel(AbstractPyConvModel):
    """One matrix product a step, where Lava's model calls SciPy for each pair of channels.

    Where numba is installed, a large layer adds only the weights of its input spikes.
    """

    s_in = PyConvModelFixed.s_in
    a_out = PyConvModelFixed.a_out
    a_buf = PyConvModelFixed.a_buf
    weight = PyConvModelFixed.weight

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        inputs = self.s_in.recv()
        fresh, (padded, interior, patches) = "views" not in vars(self), self.views
        if not fresh and np.array_equal(inputs, interior):  # as a still image is
            return
        interior[:] = inputs
        if self.sparse:
            self._add_spikes(padded)
        else:
            currents = patches.reshape(-1, len(self.matrix)) @ self.matrix
            self.a_buf[:] = currents.reshape(self.a_buf.shape)
        if shift := -self.weight_exp.item():
            self.a_buf >>= shift

    def _add_spikes(self, padded: np.ndarray) -> None:
        from sffl_chip.lava.sparse import convolve_spikes

        *_, width, height, channels = padded.shape
        convolve_spikes(
            padded.reshape(-1, width, height * channels),
            self.rows,
            (self.weight.shape[1], self.weight.shape[2] * channels),
            (int(self.stride[0]), int(self.stride[1]) * channels),
            self.a_buf.reshape(-1, *self.a_buf.shape[-3:]),
        )

    def on_var_update(self) -> None:
        _forget(self, "matrix", "rows", "views")

    @cached_property
    def sparse(self) -> bool:
        large = self.a_buf.size * self.weight[0].size >= _WORTH_NUMBA
        return large and not self.num_message_bits.item() and find_spec("numba") is not None

    @cached_property
    def rows(self) -> np.ndarray:
        return np.pad(self.matrix.astype(np.int8), [(0, 1), (0, 0)])

    @cached_property
    def matrix(self) -> np.ndarray:
        """[patch, out]. Lava's kernels are those of a true convolution, so they flip."""
        flipped = self.weight[:, ::-1, ::-1].reshape(len(self.weight), -1)
        return np.ascontiguousarray(flipped.T, np.float32)

    @cached_property
    def views(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A padded buffer, the input's place in it, and patches [..., x, y, dx, dy, channel]."""
        (*lanes, width, height, channels), (left, top) = self.s_in.shape, self.padding.tolist()
        shape = (*lanes, width + 2 * left, height + 2 * top, channels)
        padded = np.zeros(shape, np.uint8 if self.sparse else np.float32)
        patches = sliding_window_view(padded, self.weight.shape[1:3], axis=(-3, -2))
        patches = patches[..., :: self.stride[0], :: self.stride[1], :, :, :]
        interior = padded[..., left : left + width, top : top + height, :]
        return padded, interior, np.moveaxis(patches, -3, -1)


@implements(proc=FastDense, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FastDenseModel(AbstractPyDenseModelBitAcc):
    def run_spk(self) -> None:
        self.a_out.send(self.a_buff)
        sums = self.s_in.recv().astype(self.matrix.dtype) @ self.matrix
        self.a_buff[:] = sums.astype(np.int64) >> -self.weight_exp

    def on_var_update(self) -> None:
        _forget(self, "matrix")

    @cached_property
    def matrix(self) -> np.ndarray:
        peak = int(np.abs(self.weights).sum(axis=1).max()) << self.num_message_bits.item()
        small = peak <= _EXACT_IN_FLOAT32
        return self.weights.astype(np.float32 if small else np.float64).T


def _forget(model: object, *cached: str) -> None:
    """After `Var.set`, so that what was derived from the old value is derived again."""
    for name in cached:
        vars(model).pop(name, None)
