"""Lava's `Conv` and `Dense` with fast models. As subclasses, they need no special RunConfig.

`lanes` is () or a leading axis of the ports, along which several windows run side by side.
"""

from functools import cached_property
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
    """One matrix product a step, where Lava's model calls SciPy for each pair of channels."""

    s_in = PyConvModelFixed.s_in
    a_out = PyConvModelFixed.a_out
    a_buf = PyConvModelFixed.a_buf
    weight = PyConvModelFixed.weight

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        interior, patches = self.views
        interior[:] = self.s_in.recv()
        currents = patches.reshape(-1, len(self.matrix)) @ self.matrix
        self.a_buf[:] = currents.reshape(self.a_buf.shape)
        if shift := -self.weight_exp.item():
            self.a_buf >>= shift

    def on_var_update(self) -> None:
        _forget(self, "matrix", "views")

    @cached_property
    def matrix(self) -> np.ndarray:
        """[patch, out]. Lava's kernels are those of a true convolution, so they flip."""
        flipped = self.weight[:, ::-1, ::-1].reshape(len(self.weight), -1)
        return np.ascontiguousarray(flipped.T, np.float32)

    @cached_property
    def views(self) -> tuple[np.ndarray, np.ndarray]:
        """Of one padded buffer: the input's place, and the patches [..., x, y, dx, dy, channel]."""
        (*lanes, width, height, channels), (left, top) = self.s_in.shape, self.padding.tolist()
        padded = np.zeros((*lanes, width + 2 * left, height + 2 * top, channels), np.float32)
        patches = sliding_window_view(padded, self.weight.shape[1:3], axis=(-3, -2))
        patches = patches[..., :: self.stride[0], :: self.stride[1], :, :, :]
        return padded[..., left : left + width, top : top + height, :], np.moveaxis(patches, -3, -1)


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
